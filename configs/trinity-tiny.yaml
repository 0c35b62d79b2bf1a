# TrinityDNA for a laptop: a few minutes on two CPU cores.
model:
  architecture: trinity
  context: 64
  layers: 2
  width: 32
  heads: 4
  feed_forward_width: 64
  attention_radii: [4, 8, 16, 32]

data:
  batch: 32

optimizer:
  steps: 2500
  learning_rate: 8.0e-3
  warmup: 0.05

execution:
  unroll: true

checkpoint:
  every: 1000

log:
  every: 50
  held_out_every: 1000
