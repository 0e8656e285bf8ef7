#!/bin/sh -e
#SBATCH --array=0-3
#SBATCH --output=logs/%x.%A.%3a.%u.out
#SBATCH --error logs/%j%%.err

seq 20 | awk -v all="$SLURM_ARRAY_TASK_COUNT" -v own="$SLURM_ARRAY_TASK_ID" 'NR % all == own' >"shard$SLURM_ARRAY_TASK_ID"
printf '[%s]' "$@" '{}' '{out}'
echo complaint >&2
[ "$SLURM_ARRAY_TASK_ID" != 2 ]
echo well
