# DNA-HybridMoE-1.2B (1,199,646,876 values), with its card's batch, steps and warm-up.
# The card does not give the optimiser; the settings here are ours.
model:
  architecture: hybridmoe
  context: 8192
  layers: 18
  first_dense: 3
  last_dense: 2
  width: 1024
  dense_width: 4096
  attention:
    heads: 8
    query_rank: 256
    key_value_rank: 256
    plain_width: 128
    rotary_width: 128
    value_width: 256
  experts:
    hidden_width: 2048
    routed: 12
    shared: 1
    per_token: 2
    groups: 3
    kept_groups: 2

data:
  batch: 576
  micro_batch: 2

optimizer:
  steps: 116000
  learning_rate: 3.0e-4
  warmup_steps: 500

execution:
  unroll: true
