#!/bin/bash
# The same script, submitted again and again. Nothing but the call tells its jobs apart.
printf '#!/bin/sh\nsh program\n' >job.sh
cat >program <<'END'
echo "seed $SEED" >"seed$SEED"
END
for seed in 1 2 3; do SEED=$seed sbatch -o /dev/null job.sh; done

printf '#!/bin/sh\necho agent\n' >agent.sh
for _ in {1..10}; do sbatch agent.sh & done
wait

for size in 1 2 3 4; do
    printf '#!/bin/sh\necho size %s\n' "$size" >filled.sh
    sbatch -o 'filled-%j' filled.sh
done

printf '#!/bin/sh\ncat params.txt >>seen\n' >train.sh
for value in old new; do
    echo "$value" >params.txt
    sbatch --wait -o /dev/null train.sh
done

for folder in case1 case2; do
    mkdir "$folder"
    (cd "$folder" && SLURM_ARRAY_TASK_ID=7 sbatch -o log --wrap 'pwd; printenv SLURM_ARRAY_TASK_ID')
done
sbatch --quiet -o /dev/null --wrap true
