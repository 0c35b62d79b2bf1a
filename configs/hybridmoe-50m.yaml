# HybridMoE for one GPU: the card's routing and proportions, at a quarter of its context.
model:
  architecture: hybridmoe
  context: 2048
  layers: 9
  first_dense: 2
  last_dense: 2
  width: 384
  dense_width: 1536
  attention:
    heads: 6
    query_rank: 128
    key_value_rank: 128
    plain_width: 32
    rotary_width: 32
    value_width: 64
  experts:
    hidden_width: 512

data:
  batch: 64
  micro_batch: 16

optimizer:
  steps: 20000
  learning_rate: 1.0e-3
  warmup_steps: 500

execution:
  unroll: true
