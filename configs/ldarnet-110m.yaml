# The authors' LDARNet (110,687,296 parameters), with their optimiser and one GPU's share of their batch.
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

data:
  batch: 512
  micro_batch: 16

optimizer:
  steps: 10000
  learning_rate: 5.0e-4
  schedule: warmup-stable-decay
  weight_decay: 0.01

execution:
  unroll: true
