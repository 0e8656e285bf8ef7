#!/bin/bash
#SBATCH --output=job.log
count() {
    for step in 1 2 3 4; do
        srun echo "step $step"
        gate "$step"
    done
}
count | tee results.txt
count | tee -a results.txt
