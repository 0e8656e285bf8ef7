#!/bin/bash
#SBATCH --job-name="my job"   # a name with a space
#SBATCH -a 2-8:3%2 -c2 --mem 300M
##SBATCH --nodes=2
#SBATCH --gres=gpu:1 --part=scavenger -t 5

for name in ARRAY_TASK_{ID,COUNT,MIN,MAX,STEP} ARRAY_JOB_ID JOB_{ID,NAME,PARTITION,NUM_NODES} JOBID \
    CPUS_{PER_TASK,ON_NODE} MEM_PER_NODE GPUS_ON_NODE NTASKS PROCID LOCALID RESTART_COUNT SUBMIT_{DIR,HOST}; do
    name=SLURM_$name
    echo "$name=${!name-unset}"
done
#SBATCH --nodes=2
echo "threads ${OMP_NUM_THREADS-unset}, $(tr , '\n' <<<"$CUDA_VISIBLE_DEVICES" | wc -l) GPU, in $PWD"
mkdir "run-$SLURM_JOB_ID" && echo $((SLURM_JOB_ID > 0 && SLURM_JOB_ID < 2 ** 31)) >"run-$SLURM_JOB_ID/fits"
