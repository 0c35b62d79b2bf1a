# Loss against the model's size. At equal compute, a larger model takes fewer steps.
recipe: trinity
flops: 1.0e14

variants:
  width-64:
    settings: {model.width: 64, model.feed_forward_width: 128, optimizer.learning_rate: 8.0e-3}
  width-128: {}
  width-256:
    settings: {model.width: 256, model.feed_forward_width: 512, optimizer.learning_rate: 2.0e-3}

measures:
  prokaryotes: {job: evaluate, data: prokaryotes, options: {cut: 16000}}

panels:
  - title: Held-out prokaryotes
    figure: prokaryotes/cross_entropy
    label: cross-entropy
    along: training/parameters
    along_label: parameters
