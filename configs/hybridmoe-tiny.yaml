# HybridMoE for a laptop: a few minutes on two CPU cores.
model:
  architecture: hybridmoe
  context: 64
  layers: 3
  first_dense: 1
  last_dense: 1
  width: 64
  dense_width: 128
  attention:
    heads: 2
    query_rank: 32
    key_value_rank: 32
    plain_width: 16
    rotary_width: 16
    value_width: 32
  experts:
    hidden_width: 32

data:
  batch: 32

optimizer:
  steps: 4000
  learning_rate: 3.0e-3
  warmup_steps: 100
