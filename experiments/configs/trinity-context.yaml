# Loss against the context's length, with as many bases in each step.
recipe: trinity
flops: 1.0e14

variants:
  context-32:
    settings: {model.context: 32, data.batch: 512}
  context-128:
    settings: {model.context: 128, data.batch: 128}
  context-512: {}
  context-2048:
    settings: {model.context: 2048, data.batch: 8}

measures:
  prokaryotes: {job: evaluate, data: prokaryotes, options: {cut: 16000}}

panels:
  - title: Held-out prokaryotes
    figure: prokaryotes/cross_entropy
    label: cross-entropy
    along: training/context
    along_label: context, in bases

cpu:
  recipe: trinity-tiny
  flops: 5.0e11
  variants:
    context-8:
      settings: {model.context: 8, data.batch: 128}
    context-16:
      settings: {model.context: 16, data.batch: 64}
    context-64: {}
    context-256:
      settings: {model.context: 256, data.batch: 4}
