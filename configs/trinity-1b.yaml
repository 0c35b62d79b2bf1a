# TrinityDNA at the paper's largest size (1,073,977,344 parameters), for 80 GB cards. The shapes are ours.
model:
  architecture: trinity
  context: 8192
  layers: 24
  width: 2048
  heads: 16
  feed_forward_width: 4096
  attention_radii: [64, 256, 1024, 4096]

data:
  batch: 128
  micro_batch: 1

optimizer:
  steps: 100000
  learning_rate: 3.0e-4
  warmup: 0.02

execution:
  unroll: true
