#!/bin/bash
#SBATCH --array=1-2
#SBATCH --open-mode=append
#SBATCH --error=/dev/null

echo "start ${SLURM_RESTART_COUNT:-0}"
echo "$SLURM_JOB_ID" >>"ids$SLURM_ARRAY_TASK_ID"
if ((${SLURM_RESTART_COUNT:-0} < SLURM_ARRAY_TASK_ID)); then
    scontrol requeue "${SLURM_ARRAY_JOB_ID}_$SLURM_ARRAY_TASK_ID"
    exec sleep 600
fi
echo "$(sort -u "ids$SLURM_ARRAY_TASK_ID" | wc -l) id"
