# TrinityDNA's evolutionary training, for 80 GB cards: bacteria and archaea first (TrinityMicroDNA), then
# many species at a growing length. The order and the first and last lengths are the paper's; the rest is ours.
#
#   jaxdna pretrain trinity-evolutionary --data GENOMES --out DIR
#
# GENOMES is a folder that holds the folders prokaryotes/ and eukaryotes/.
model:
  architecture: trinity
  context: 8192
  layers: 24
  width: 2048
  heads: 16
  feed_forward_width: 4096
  attention_radii: [64, 256, 1024, 4096]

data:
  micro_batch: 1

optimizer:
  warmup: 0.02

# Each step takes about a million bases.
stages:
  - name: prokaryotes
    data: {sources: [prokaryotes], length: 8192, batch: 128}
    optimizer: {steps: 100000, learning_rate: 3.0e-4}
    execution: {unroll: true}

  - name: eukaryotes
    data:
      sources: &many_species
        - {path: eukaryotes, weight: 4}
        - {path: prokaryotes, weight: 1}
      length: 32768
      batch: 32
    optimizer: {steps: 50000, learning_rate: 1.0e-4}
    execution: {remat: true}

  - name: long-context
    data: {sources: *many_species, length: 102400, batch: 10}
    optimizer: {steps: 10000, learning_rate: 5.0e-5}
    execution: {remat: true}
