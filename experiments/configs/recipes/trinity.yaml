# The paper's windows and context, a sixteenth as long.
model:
  architecture: trinity
  context: 512
  layers: 4
  width: 128
  heads: 4
  feed_forward_width: 256
  attention_radii: [4, 16, 64, 256]

data: {sources: [prokaryotes], batch: 32, held_out: 0}
optimizer: {learning_rate: 4.0e-3, warmup: 0.05}
checkpoint: {every: 2000}
log: {every: 50}
