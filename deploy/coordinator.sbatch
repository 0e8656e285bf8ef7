#!/bin/sh
# The coordinator as a job, for sites whose compute nodes cannot reach the login node. It takes the
# options of `scavenge coordinator`, and ends with `scavenge stop`:
#   sbatch --partition cpu --time 2-0 coordinator.sbatch --pool DIR
#SBATCH --job-name=coordinator
#SBATCH --cpus-per-task=1
#SBATCH --requeue
#SBATCH --open-mode=append

exec scavenge coordinator "$@"
