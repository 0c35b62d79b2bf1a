model:
  architecture: trinity
  context: 64
  layers: 2
  width: 32
  heads: 4
  feed_forward_width: 64
  attention_radii: [2, 4, 8, 32]

data: {sources: [prokaryotes], batch: 16, held_out: 0}
optimizer: {learning_rate: 8.0e-3, warmup: 0.05}
execution: {unroll: true}
log: {every: 50}
