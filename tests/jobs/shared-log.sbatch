#!/usr/bin/env bash
#SBATCH --array=07,9,11%1
#SBATCH --chdir=logs
#SBATCH -o all.log --open-mode=append
#SBATCH --input=../input.txt
#SBATCH --export=ALL,GIVEN=here

read -r line
echo "$line $GIVEN $INHERITED ${PWD##*/} $(ls "$SLURM_SUBMIT_DIR"/*.txt)"
touch "index$SLURM_ARRAY_TASK_ID"
[[ -f /dev/stdout ]] && echo "to a file"
exit 75
