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

cpu:
  recipe: trinity-tiny
  flops: 5.0e11
  variants:
    width-16:
      settings: {model.width: 16, model.feed_forward_width: 32, optimizer.learning_rate: 1.6e-2}
    width-32: {}
    width-64:
      settings: {model.width: 64, model.feed_forward_width: 128, optimizer.learning_rate: 4.0e-3}
