# LDARNet for a laptop: a few minutes on two CPU cores.
model:
  architecture: ldarnet
  context: 256
  layout: [m1t1, [M2], m1]
  widths: [64, 64]
  feed_forward_widths: [0, 128]
  attention_heads: [2, 2]
  rotary_widths: [32, 32]
  attention_radii: [63, null]
  state_size: 16
  compression: 4
  boundaries: learned

data:
  batch: 16

optimizer:
  steps: 1000
  learning_rate: 2.0e-3
  schedule: warmup-stable-decay
  weight_decay: 0.01

checkpoint:
  every: 200

log:
  every: 10
  held_out_every: 500
