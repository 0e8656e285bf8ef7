#!/bin/bash
#SBATCH --array=0-2 --output=logs/%A_%a

wave=${WAVE:-1}
echo "wave $wave, element $SLURM_ARRAY_TASK_ID" >"wave$wave-$SLURM_ARRAY_TASK_ID"
if ((SLURM_ARRAY_TASK_ID == SLURM_ARRAY_TASK_MAX && wave < 3)); then
    sbatch --dependency="afterany:$SLURM_ARRAY_JOB_ID" --export=ALL,WAVE=$((wave + 1)) "$0" &>/dev/null
fi
