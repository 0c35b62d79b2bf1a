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
