# Prokaryotes first and eukaryotes afterwards, against their mixture from the start. The two runs have the
# same stages, lengths and schedules, and see as many bases of each kind; only the order differs.
recipe: trinity
flops: 1.0e14

variants:
  evolutionary:
    settings:
      stages:
        - name: short
          data: {sources: [prokaryotes]}
        - name: long
          data: {sources: [{path: eukaryotes, weight: 4}, {path: prokaryotes, weight: 1}], length: 2048, batch: 8}
  mixed:
    settings:
      stages:
        - name: short
          data: {sources: &mixture [{path: eukaryotes, weight: 2}, {path: prokaryotes, weight: 3}]}
        - name: long
          data: {sources: *mixture, length: 2048, batch: 8}

measures:
  eukaryotes: {job: evaluate, data: eukaryotes, options: {cut: 16000}}
  prokaryotes: {job: evaluate, data: prokaryotes, options: {cut: 16000}}

panels:
  - {title: Held-out eukaryotes, figure: eukaryotes/perplexity, label: perplexity}
  - {title: Held-out prokaryotes, figure: prokaryotes/perplexity, label: perplexity}

cpu:
  recipe: trinity-tiny
  flops: 5.0e11
  variants.evolutionary.settings.stages.1.data.length: 256
  variants.evolutionary.settings.stages.1.data.batch: 4
  variants.mixed.settings.stages.1.data.length: 256
  variants.mixed.settings.stages.1.data.batch: 4
