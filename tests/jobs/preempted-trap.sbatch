#!/bin/bash
#SBATCH --array=1-2
#SBATCH --partition=scavenger --gres=gpu:1 --nodelist=n1
#SBATCH --requeue --signal=B:USR1@60
#SBATCH --output=%x-%a.log --open-mode=append --error=/dev/null

state=state$SLURM_ARRAY_TASK_ID
trap 'echo half >"$state"; exec sleep 600' USR1
echo "start ${SLURM_RESTART_COUNT:-0}, from $(cat "$state" || echo nothing)"
if [[ -z $SLURM_RESTART_COUNT ]]; then
    echo holding "$0" >>"$RECORD"
    sleep 600 &
    wait
fi
echo whole >"$state"
