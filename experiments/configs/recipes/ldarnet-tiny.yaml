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

data: {sources: [eukaryotes], batch: 8, held_out: 0}
optimizer: {learning_rate: 1.2e-3, warmup: 0.05, weight_decay: 0.1, betas: [0.9, 0.99]}
execution: {unroll: true}
log: {every: 50}
