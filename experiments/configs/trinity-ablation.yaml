# TrinityDNA's three ideas, added one by one.
recipe: trinity
flops: 1.0e14

variants:
  plain:
    settings: {model.reverse_complement: false, model.groove_fusion: false, model.multi_window: false}
  reverse-complement:
    settings: {model.groove_fusion: false, model.multi_window: false}
  groove-fusion:
    settings: {model.multi_window: false}
  multi-window: {}

measures:
  prokaryotes: {job: evaluate, data: prokaryotes, options: {cut: 16000}}

panels:
  - title: Held-out prokaryotes
    figure: prokaryotes/perplexity
    label: perplexity
    reference: prokaryotes/baselines/neighbours/perplexity

cpu:
  recipe: trinity-tiny
  flops: 5.0e11
