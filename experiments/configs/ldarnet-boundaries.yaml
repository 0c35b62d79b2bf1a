# LDARNet's learned boundaries against a fixed grid of every fourth base.
recipe: ldarnet
flops: 2.5e13

variants:
  learned: {}
  fixed:
    settings: {model.boundaries: fixed}
    skip: [fly, promoters]
  untrained:
    trained: false
    skip: [eukaryotes, histone]

measures:
  eukaryotes: {job: evaluate, data: eukaryotes, options: {cut: 16000}}
  fly:
    job: boundaries
    data: {genome: eukaryotes/dmelanogaster_1pct.fa.gz, sites: eukaryotes/dmelanogaster_1pct.gff3.gz}
    options: {motifs: [GT], flank: 15}
  promoters:
    job: boundaries
    data: {positives: gue/prom/prom_300_tata/train.csv.gz}
    options: {motifs: [TATAWAWR], flank: 15}
  # The task has no training split here, so its dev split stands in. A tenth of that chooses the step.
  histone:
    job: finetune
    data: {train: gue/EMP/H3K4me3/dev.csv.gz, test: gue/EMP/H3K4me3/test.csv.gz}
    options: {steps: 250, batch: 64, evaluations: 5}

panels:
  - {title: Held-out eukaryotes, figure: eukaryotes/cross_entropy, label: cross-entropy}
  - {title: H3K4me3, figure: histone/test/mcc, label: test MCC}
  - {title: Bases for each token, figure: fly/bases_per_token, label: in the fly, reference: 4}
  - {title: Splice donors, figure: fly/enrichment/splice donors/fold, label: times the control, reference: 1}
  - {title: Splice acceptors, figure: fly/enrichment/splice acceptors/fold, label: times the control, reference: 1}
  - {title: TATA boxes, figure: promoters/enrichment/TATAWAWR/fold, label: times the control, reference: 1}
  - title: Around splice donors
    figure: fly/enrichment/splice donors/profile/rate
    label: share that begin a token
    along: fly/enrichment/splice donors/profile/offsets
    along_label: bases downstream
  - title: Around any GT
    figure: fly/enrichment/GT/profile/rate
    label: share that begin a token
    along: fly/enrichment/GT/profile/offsets
    along_label: bases downstream
  - title: Around TATA boxes
    figure: promoters/enrichment/TATAWAWR/profile/rate
    label: share that begin a token
    along: promoters/enrichment/TATAWAWR/profile/offsets
    along_label: bases downstream

cpu:
  recipe: ldarnet-tiny
  flops: 1.0e12
  measures.eukaryotes.options.bases: 256000
  # H3K4me3 takes more training than this to rise clear of chance.
  measures.histone:
    job: finetune
    data: {train: gue/EMP/H3/dev.csv.gz, test: gue/EMP/H3/test.csv.gz}
    options: {steps: 200, batch: 8, evaluations: 4}
  panels.1.title: H3
