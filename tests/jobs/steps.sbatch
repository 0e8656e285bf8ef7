#!/bin/bash -l
#SBATCH --array=1-2
#SBATCH --ntasks=2
#SBATCH --nodes=1
#SBATCH --export=ALL
# shellcheck disable=SC2016

srun -o 'both-%A_%a.%t' sh -c 'echo "$SLURM_PROCID of $SLURM_NTASKS, for $SLURM_ARRAY_TASK_ID"'
srun -n1 -o 'one-%A_%a-%j' printenv SLURM_JOB_ID SLURM_PROCID
# The id of an array's last element also stands for the others.
scontrol show job "$SLURM_JOB_ID" | grep -oE '(Command|WorkDir|JobName|Restarts)=\S*' | sort -u
squeue -h -j "$SLURM_JOB_ID" -o %T | grep -m1 RUNNING
