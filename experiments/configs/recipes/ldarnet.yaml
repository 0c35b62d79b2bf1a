model:
  architecture: ldarnet
  context: 512
  layout: [m2, [M2], m1]
  widths: [64, 96]
  feed_forward_widths: [0, 128]
  attention_heads: [0, 0]
  rotary_widths: [0, 0]
  attention_radii: [null, null]
  state_size: 32
  mamba_head_width: 32
  # From the authors' 0.02, so narrow a model learns slowly.
  initial_std: 0.07
  embedding_std: 0.5

data: {sources: [eukaryotes], batch: 64, held_out: 0}
optimizer: {learning_rate: 2.0e-3, warmup: 0.05, betas: [0.9, 0.98]}
checkpoint: {every: 2000}
log: {every: 25}
