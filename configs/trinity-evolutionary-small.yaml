# The evolutionary recipe for a laptop: a few minutes on two CPU cores.
#
#   jaxdna pretrain trinity-evolutionary-small --data GENOMES --out DIR
#
# GENOMES is a folder that holds the folders prokaryotes/ and eukaryotes/.
model:
  architecture: trinity
  context: 64
  layers: 2
  width: 32
  heads: 4
  feed_forward_width: 64
  attention_radii: [4, 8, 16, 32]

optimizer:
  warmup: 0.05

checkpoint:
  every: 500

log:
  every: 25
  held_out_every: 1000
  held_out_bases: 131072

stages:
  - name: prokaryotes
    data: {sources: [prokaryotes], length: 64, batch: 32}
    optimizer: {steps: 2000, learning_rate: 8.0e-3}

  - name: eukaryotes
    data:
      sources:
        - {path: eukaryotes, weight: 4}
        - {path: prokaryotes, weight: 1}
      length: 512
      batch: 4
    optimizer: {steps: 1000, learning_rate: 2.0e-3}
