#!/bin/bash
# Jobs on two nodes that are taken back while the jobs hold.
cat >job.sh <<'END'
#!/bin/bash
#SBATCH --partition=scavenger --gres=gpu:1 --nodelist=n3 --requeue --open-mode=append -e /dev/null
echo "seed $SEED, start ${SLURM_RESTART_COUNT:-0}"
[[ $SLURM_RESTART_COUNT ]] || { echo holding seed >>"$RECORD"; exec sleep 600; }
echo "$SEED" >"result$SEED"
END
for seed in 1 2; do ids+=:$(SEED=$seed sbatch job.sh | cut -d' ' -f4); done
sbatch -o summary -d "afterok$ids" --wrap 'cat result*'

cat >chain.sh <<'END'
#!/bin/bash
#SBATCH --partition=scavenger --gres=gpu:2 --nodelist=n4 --signal=B:USR1@60 --no-requeue -e /dev/null
echo "piece $1"
(($1 < 2)) || exit 0
trap 'sbatch "$0" $(($1 + 1)); exit' USR1
echo holding piece >>"$RECORD"
sleep 600 &
wait
END
sbatch chain.sh 1
