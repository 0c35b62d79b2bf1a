# The authors' small LDARNet (2,011,288 parameters), with their optimiser and window length.
model:
  architecture: ldarnet
  context: 4096
  layout: [m3t1, [M6], m3]
  widths: [64, 128]
  feed_forward_widths: [0, 384]
  attention_heads: [2, 4]
  rotary_widths: [32, 32]
  attention_radii: [1023, null]
  state_size: 128
  compression: 4
  boundaries: learned

seed: 1337

data:
  batch: 32
  micro_batch: 4

optimizer:
  steps: 10000
  learning_rate: 5.0e-4
  schedule: warmup-stable-decay
  weight_decay: 0.01

execution:
  unroll: true
