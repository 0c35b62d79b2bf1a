# Loss against the context's length, with as many bases in each step.
recipe: trinity
flops: 1.2e14

variants:
  context-32:
    settings: {model.context: 32, data.batch: 1024}
  context-128:
    settings: {model.context: 128, data.batch: 256}
  context-512: {}
  context-2048:
    settings: {model.context: 2048, data.batch: 16}

measures:
  prokaryotes: {job: evaluate, data: prokaryotes, options: {cut: 16000}}

panels:
  - title: Held-out prokaryotes
    figure: prokaryotes/cross_entropy
    label: cross-entropy
    along: training/context
    along_label: context, in bases
