# LDARNet for a laptop: a few minutes on two CPU cores. In that time, attention earns less than it costs.
model:
  architecture: ldarnet
  context: 256
  layout: [M2, [M1], m1]
  widths: [32, 32]
  feed_forward_widths: [128, 128]
  attention_heads: [2, 2]
  rotary_widths: [16, 16]
  attention_radii: [63, null]
  state_size: 16
  mamba_head_width: 32
  # From the authors' 0.02, so narrow a model learns slowly.
  initial_std: 0.1
  embedding_std: 0.5

data:
  batch: 8

optimizer:
  steps: 3800
  learning_rate: 1.2e-3
  warmup: 0.04
  floor: 0.02
  weight_decay: 0.1
  betas: [0.9, 0.99]

execution:
  unroll: true

checkpoint:
  every: 500

log:
  every: 50
  held_out_every: 1000
