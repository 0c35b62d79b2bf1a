# The ablation for a laptop: the sizes of trinity-tiny, a few seconds a run.
recipe: trinity-tiny
flops: 1.2e11

variants:
  plain:
    settings: {model.reverse_complement: false, model.groove_fusion: false, model.multi_window: false}
  reverse-complement:
    settings: {model.groove_fusion: false, model.multi_window: false}
  groove-fusion:
    settings: {model.multi_window: false}
  multi-window: {}

measures:
  prokaryotes: {job: evaluate, data: prokaryotes, options: {cut: 16000, bases: 64000}}

panels:
  - title: Held-out prokaryotes
    figure: prokaryotes/perplexity
    label: perplexity
    reference: prokaryotes/baselines/neighbours/perplexity
