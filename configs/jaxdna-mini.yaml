# The recipe of the shipped language model, a TrinityDNA of 921,984 parameters.
#
#   jaxdna pretrain jaxdna-mini --data GENOMES --out DIR
#
# GENOMES holds the folders prokaryotes/ and eukaryotes/. The model's card lists their files.
model:
  architecture: trinity
  context: 512
  layers: 4
  width: 128
  heads: 4
  feed_forward_width: 256
  attention_radii: [4, 16, 64, 256]

stages:
  - name: mixed
    data:
      sources:
        - {path: "eukaryotes/human_*.fa.gz", weight: 3}
        - {path: "eukaryotes/[!h]*.fa.gz", weight: 3}
        - {path: "prokaryotes/*.fna.gz", weight: 4}
      batch: 64

optimizer:
  steps: 8000
  learning_rate: 3.0e-3
  warmup: 0.04
  floor: 0.02

execution:
  unroll: true

checkpoint:
  every: 4000

log:
  every: 200
  held_out_every: 4000
