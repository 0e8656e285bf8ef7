#!/usr/bin/python3 -u
#SBATCH --export=GIVEN=1,INHERITED
import os
import sys

print(sys.argv[1:], os.path.basename(sys.argv[0]))
for name in ["GIVEN", "INHERITED", "LEFT_OUT", "SLURM_ARRAY_TASK_ID", "SLURM_JOB_NAME"]:
    print(name, os.environ.get(name))
