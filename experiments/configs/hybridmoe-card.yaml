# The three evaluations of HybridMoE's model card, beside the same model with random weights.
recipe: hybridmoe
flops: 7.0e13

variants:
  trained: {}
  untrained:
    trained: false
    skip: [masked]

measures:
  masked: {job: evaluate, data: eukaryotes, options: {cut: 512, table: true}}
  # Only the test splits are at hand, so the probe holds out a tenth of each to test, and one to choose C.
  enhancers: {job: probe, data: genomic_benchmarks/human_enhancers_cohn/test.tsv.gz}
  promoters: {job: probe, data: genomic_benchmarks/human_nontata_promoters/test.tsv.gz}
  clinvar:
    job: score
    data: {variants: variants/clinvar_20180701_brca1.vcf.gz, reference: variants/hg19_brca_Npadded.fa.gz}
    options: {window: 512}

panels:
  - title: Masked bases
    figure: masked/table/*/accuracy
    label: accuracy
    along: masked/table/*/mask_rate
    along_label: mask rate
    reference: masked/baselines/base_frequencies/accuracy
  - {title: Probe on enhancers, figure: enhancers/test/accuracy, label: accuracy}
  - {title: Probe on promoters, figure: promoters/test/accuracy, label: accuracy}
  - {title: "ClinVar's SNVs in BRCA1", figure: clinvar/snv/auroc, label: AUROC, reference: 0.5}

cpu:
  recipe: hybridmoe-tiny
  flops: 1.5e12
  measures.masked.options.bases: 128000
  measures.clinvar.options.window: 64
