# LDARNet as its authors train it: 1,536 windows a step, from the human genome and many species.
# They count in epochs. The steps here are ours, about 63 billion bases; --steps changes them.
#
#   jaxdna pretrain ldarnet-110m-published --data FOLDER --out DIR
#
# FOLDER holds hg38.fa.gz, the Basenji split human-sequences.bed, and in multispecies/ the genomes of the
# Nucleotide Transformer's collection.
model:
  architecture: ldarnet
  context: 4096
  layout: [m3t1, [M10], m4]
  widths: [512, 768]
  feed_forward_widths: [0, 2560]
  attention_heads: [16, 16]
  rotary_widths: [32, 48]
  attention_radii: [1023, null]
  state_size: 128
  compression: 4
  boundaries: learned

seed: 1337

log:
  held_out_bases: 4194304

stages:
  - name: human-and-multispecies
    data:
      sources:
        - {path: hg38.fa.gz, bed: human-sequences.bed}
        - multispecies
      # So only the human `valid` rows are held out.
      held_out: 0
      length: 4096
      batch: 1536
      micro_batch: 16
    optimizer: {steps: 10000, learning_rate: 5.0e-4, schedule: warmup-stable-decay, weight_decay: 0.01}
    execution: {unroll: true}
