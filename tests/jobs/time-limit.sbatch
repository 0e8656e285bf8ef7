#!/bin/bash
#SBATCH --time=2
#SBATCH --signal=B:USR1@115
#SBATCH --open-mode=append
#SBATCH --error=/dev/null

trap 'echo "told that time is short"; kill -0 $! && echo "its child lives"; scontrol requeue $SLURM_JOB_ID' USR1
if [[ -z $SLURM_RESTART_COUNT ]]; then
    sleep 600 &
    wait
    exec sleep 600
fi
echo "resumed $SLURM_RESTART_COUNT"
