# The recipe of jaxdna-genes: `jaxdna train-annotator jaxdna-genes --data GENOMES --out DIR`.
# README.md gives the genomes' accessions. Bacillus, Corynebacterium and Pyrococcus are kept for the test.
model:
  architecture: ldarnet
  context: 6144
  layout: [M3]
  fold: 3
  groove_sizes: [3, 9, 27]
  widths: [192]
  feed_forward_widths: [128]
  attention_heads: [0]
  rotary_widths: [0]
  attention_radii: [null]
  state_size: 16
  mamba_head_width: 32
  expand: 1
  initial_std: 0.06
  embedding_std: 1.0

genomes:
  - sequence: aliivibrio_fischeri.fna.gz
    annotation: aliivibrio_fischeri.gff3.gz
  - sequence: brevibacterium_aurantiacum.fna.gz
    annotation: brevibacterium_aurantiacum.gff3.gz
  - sequence: ecoli_k12_mg1655.fna.gz
    annotation: ecoli_k12_mg1655.gff3.gz
  - sequence: halobacterium_salinarum.fna.gz
    annotation: halobacterium_salinarum.gff3.gz
  - sequence: herbaspirillum_hiltneri.fna.gz
    annotation: herbaspirillum_hiltneri.gff3.gz
  - sequence: lactiplantibacillus_plantarum.fna.gz
    annotation: lactiplantibacillus_plantarum.gff3.gz
  - sequence: methanosarcina_mazei.fna.gz
    annotation: methanosarcina_mazei.gff3.gz
  - sequence: pelagibacter_ubique.fna.gz
    annotation: pelagibacter_ubique.gff3.gz
  - sequence: puniceispirillum_marinum.fna.gz
    annotation: puniceispirillum_marinum.gff3.gz
  - sequence: thermus_thermophilus.fna.gz
    annotation: thermus_thermophilus.gff3.gz
  - sequence: vagococcus_teuberi.fna.gz
    annotation: vagococcus_teuberi.gff3.gz
  - sequence: caulobacter_cb15.fna.gz
    annotation: caulobacter_cb15.gff3.gz
    trust_starts: false
  - sequence: methanococcus_maripaludis.fna.gz
    annotation: methanococcus_maripaludis.gff3.gz
    trust_starts: false
  - sequence: mjannaschii.fna.gz
    annotation: mjannaschii.gff3.gz
    trust_starts: false
  - sequence: prochlorococcus_marinus.fna.gz
    annotation: prochlorococcus_marinus.gff3.gz
    trust_starts: false
  - sequence: synechococcus_elongatus.fna.gz
    annotation: synechococcus_elongatus.gff3.gz
    trust_starts: false

# The saved weights are an average over the last steps, so the rate need not fall.
stages:
  - augmentation: {shortened_genes: 0.5}
    optimizer: {steps: 2900, learning_rate: 3.0e-3, warmup_steps: 100, floor: 1.0, betas: [0.9, 0.98]}

save_every: 100

execution:
  unroll: true
