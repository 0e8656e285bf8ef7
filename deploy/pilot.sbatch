#!/bin/sh
# A pilot that you submit yourself. It takes the options of `scavenge worker`:
#   sbatch --partition scavenger --gres gpu:2 --array 1-4 pilot.sbatch --pool DIR
#SBATCH --job-name=pilot
#SBATCH --gres=gpu:1
# Nothing else replaces it when it is preempted.
#SBATCH --requeue
#SBATCH --open-mode=append

# Under proctrack/cgroup, only the script's own process gets SIGTERM, hence exec.
exec scavenge worker --heal "$@"
