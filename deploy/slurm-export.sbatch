#!/bin/sh
# Exports one checkpoint on many nodes. The arguments are those of qfs export:
#
#   sbatch --array=0-7 slurm-export.sbatch /shared/model /shared/model-fp8 --view fp8-block128
#
# Array indices must be contiguous from 0. Every node needs access to both
# directories, and qfs on PATH. After a failure, resubmit the same command.
#
#SBATCH --job-name=qfs-export
#SBATCH --array=0-7
#SBATCH --cpus-per-task=4
#SBATCH --mem=2G
#SBATCH --requeue
#SBATCH --open-mode=append
#SBATCH --output=qfs-export-%A_%a.log
set -eu
exec qfs export --part "$SLURM_ARRAY_TASK_ID/$SLURM_ARRAY_TASK_COUNT" "$@"
