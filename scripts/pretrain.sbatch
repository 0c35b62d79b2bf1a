#!/usr/bin/env bash
# Pre-trains on a SLURM cluster. The arguments are those of `jaxdna pretrain`:
#
#   sbatch scripts/pretrain.sbatch hybridmoe-1.2b-published --data /shared/genomes --out /shared/runs/moe
#
# Submit from a shell in which `jaxdna` runs. Submit the same line again to resume.
# sbatch's own options, such as --nodes=32 or --partition, override those below.
#
#SBATCH --job-name=jaxdna
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --cpus-per-task=32
#SBATCH --mem=0
#SBATCH --time=24:00:00
# Ten minutes before the limit, the run finishes its step, saves and exits.
#SBATCH --signal=TERM@600
# After a node's failure or a preemption, SLURM starts this script again, and the run resumes.
#SBATCH --requeue
#SBATCH --open-mode=append

set -euo pipefail

# If one host fails, SLURM stops the others at once. Some of its versions do not pass the CPUs on to srun.
exec srun --kill-on-bad-exit=1 --cpus-per-task="$SLURM_CPUS_PER_TASK" jaxdna pretrain "$@"
