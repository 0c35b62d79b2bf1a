# HybridMoE for a laptop: a few minutes on two CPU cores.
model:
  architecture: hybridmoe
  context: 64
  layers: 3
  first_dense: 1
  last_dense: 1
  width: 32
  dense_width: 64
  # From the card's 0.02, so small a model is slow to learn more than base frequencies.
  initial_std: 0.15
  attention:
    heads: 4
    query_rank: 16
    key_value_rank: 16
    plain_width: 0
    rotary_width: 16
    value_width: 8
    rotary_base: 50
    interleaved: false
  experts:
    hidden_width: 32
  balancing:
    warmup_steps: 100

data:
  batch: 32

optimizer:
  steps: 5500
  learning_rate: 2.5e-3
  warmup_steps: 100
  floor: 0.02
  weight_decay: 0.01
  betas: [0.9, 0.98]

execution:
  unroll: true

checkpoint:
  every: 1000

log:
  every: 50
  held_out_every: 3000
