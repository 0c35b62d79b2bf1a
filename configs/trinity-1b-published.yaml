# TrinityDNA's published run, for 16 cards of 80 GB: bacteria and archaea at 8,192 bases, then many species
# up to 102,400. The order and those two lengths are the paper's; shapes, batches and rates are ours.
#
#   jaxdna pretrain trinity-1b-published --data FOLDER --out DIR
#
# FOLDER holds the folders prokaryotes/ and eukaryotes/.
model:
  architecture: trinity
  context: 8192
  layers: 24
  width: 2048
  heads: 16
  feed_forward_width: 4096
  attention_radii: [64, 256, 1024, 4096]

data:
  held_out: 0.001
  micro_batch: 1

optimizer:
  warmup: 0.02

checkpoint:
  every: 200

log:
  held_out_bases: 4194304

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
    data: {sources: *many_species, length: 102400, batch: 16}
    optimizer: {steps: 6250, learning_rate: 5.0e-5}
    execution: {remat: true}
