#!/bin/bash
#SBATCH -J chain

echo "round ${ROUND:=1} with $*, after ${SLURM_RESTART_COUNT:-no} restarts"
if ((ROUND < 3)); then
    export ROUND=$((ROUND + 1))
    sbatch --dependency="afterany:$SLURM_JOB_ID" "$0" "from $ROUND"
    exit 1
fi
