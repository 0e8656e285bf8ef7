#!/bin/bash
#SBATCH --array=1-2
#SBATCH --partition=scavenger --gres=gpu:1 --nodelist=n2
#SBATCH --requeue
# shellcheck disable=SC2016

echo "start ${SLURM_RESTART_COUNT:-0}"
if [[ -z $SLURM_RESTART_COUNT ]]; then
    # Slurm may signal the sleep before its shell, which must not end for that.
    srun bash -c 'trap "echo saved >state$SLURM_ARRAY_TASK_ID; exit" TERM; echo holding step >>"$RECORD"
        while :; do sleep 1 & wait; done'
    exec sleep 600
fi
cat "state$SLURM_ARRAY_TASK_ID"
