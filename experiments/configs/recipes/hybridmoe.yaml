# The card's routing: 12 experts and a shared one, of which each base takes 2.
model:
  architecture: hybridmoe
  context: 512
  layers: 3
  first_dense: 1
  last_dense: 0
  width: 64
  dense_width: 128
  # From the card's 0.02, so small a model is slow to learn more than base frequencies.
  initial_std: 0.1
  attention:
    heads: 4
    query_rank: 32
    key_value_rank: 32
    plain_width: 0
    rotary_width: 32
    value_width: 16
    rotary_base: 200
    interleaved: false
  experts:
    hidden_width: 32
  balancing:
    warmup_steps: 100

data:
  sources: [{path: eukaryotes, weight: 1}, {path: prokaryotes, weight: 1}]
  batch: 64
  held_out: 0
optimizer: {learning_rate: 5.0e-3, warmup: 0.05, weight_decay: 0.01, betas: [0.9, 0.98]}
checkpoint: {every: 2000}
log: {every: 25}
