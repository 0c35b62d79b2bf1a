# TrinityDNA at the paper's smallest size (6,304,512 parameters), for one GPU. Shapes and rates are ours.
model:
  architecture: trinity
  context: 8192
  layers: 8
  width: 256
  heads: 4
  feed_forward_width: 512
  attention_radii: [64, 256, 1024, 4096]

data:
  batch: 32
  micro_batch: 4

optimizer:
  steps: 20000
  learning_rate: 1.0e-3
  warmup: 0.02

execution:
  unroll: true
