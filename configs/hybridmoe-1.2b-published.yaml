# DNA-HybridMoE-1.2B as its card describes the run: 116,000 steps of 576 records on 16 A100s.
# The card does not give the optimiser; the settings here are ours.
#
#   jaxdna pretrain hybridmoe-1.2b-published --data FOLDER --out DIR
#
# FOLDER holds refseq/, with Parquet shards of 8,192-base RefSeq records or any other sequence files.
model:
  architecture: hybridmoe
  context: 8192
  layers: 18
  first_dense: 3
  last_dense: 2
  width: 1024
  dense_width: 4096
  attention:
    heads: 8
    query_rank: 256
    key_value_rank: 256
    plain_width: 128
    rotary_width: 128
    value_width: 256
  experts:
    hidden_width: 2048
    routed: 12
    shared: 1
    per_token: 2
    groups: 3
    kept_groups: 2

execution:
  unroll: true

checkpoint:
  every: 100

log:
  held_out_every: 500
  held_out_bases: 4194304

stages:
  - name: refseq
    data: {sources: [refseq], held_out: 0.001, length: 8192, batch: 576, micro_batch: 2}
    optimizer: {steps: 116000, learning_rate: 3.0e-4, warmup_steps: 500}
