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
  sources: [{path: eukaryotes, weight: 1}, {path: prokaryotes, weight: 1}]
  batch: 32
  held_out: 0
optimizer: {learning_rate: 2.5e-3, warmup: 0.05, weight_decay: 0.01, betas: [0.9, 0.98]}
execution: {unroll: true}
log: {every: 50}
