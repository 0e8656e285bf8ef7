#!/bin/bash
# shellcheck disable=SC2016
# What a job and its steps are given.
job() { sbatch -o "$1.out" -e /dev/null "${@:3}" --wrap "$2"; }

# Both steps hold their cards until each has seen the other.
cat >card <<'END'
echo "$CUDA_VISIBLE_DEVICES" >>cards
until [ "$(wc -l <cards)" = 2 ]; do sleep 0.1; done
END
job cards 'for _ in 1 2; do srun -n1 --exact --mem=100 sh card & done; wait; sort cards; rm cards' \
    -n2 --gpus-per-task=1

cat >crowd <<'END'
touch "in/$SLURM_STEP_ID"; sleep 1; ls in | wc -l >>crowds; rm "in/$SLURM_STEP_ID"; echo "$SLURM_STEP_ID" >>numbers
END
job crowd 'mkdir in; for _ in 1 2 3 4 5 6 7 8; do srun -n1 --exclusive --mem=100 sh crowd & done; wait
    echo at most $(sort crowds | tail -1), steps $(sort numbers); rm crowds numbers' -n2

job ranks 'srun printenv SLURM_PROCID | sort' --gres=gpu:2 --ntasks-per-gpu=1
job whole 'echo $CUDA_VISIBLE_DEVICES $SLURM_GPUS_ON_NODE $SLURM_CPUS_ON_NODE' --exclusive --gres=gpu:1
job none 'echo ${CUDA_VISIBLE_DEVICES-unset} ${ROCR_VISIBLE_DEVICES-unset}'

echo 'mkdir -p "runs/$SLURM_JOB_ID"; echo "$SLURM_ARRAY_TASK_ID" >"runs/$SLURM_JOB_ID/$SLURM_PROCID"' >rank
job folders 'srun sh rank; cat runs/$SLURM_JOB_ID/* >element$SLURM_ARRAY_TASK_ID' -a 1-3%1 -N1 --ntasks-per-node=2

printf '0 printenv SLURM_JOB_ID\n1 echo second %%t\n' >programs
job options 'export SEEN=yes
    srun -l --multi-prog programs | sed "s/$SLURM_JOB_ID/own/" | sort
    srun -n1 --export=NONE /bin/sh -c "echo \${SEEN-unseen}"
    srun -n1 -J inner printenv SLURM_JOB_NAME
    for word in first last; do srun -n1 -o step.log echo $word; done
    srun -n1 --time=3 -J timed-$SLURM_JOB_ID sh -c "squeue -hs -o %j=%l | grep \$SLURM_JOB_NAME"' -n2
