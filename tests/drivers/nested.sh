#!/bin/bash
# Jobs that submit jobs.
cat >fan.sh <<'END'
#!/bin/bash
if [[ -z $1 ]]; then for part in a b c; do sbatch -o "part-$part" "$0" $part; done; fi
echo "$1 as $SLURM_JOB_NAME"
END
sbatch fan.sh

mkdir run1 && echo 1 >run1/step
cat >run1/job.sh <<'END'
#!/bin/bash
step=$(cat step)
echo "step $step in ${PWD##*/} as $SLURM_JOB_NAME with $SLURM_CPUS_ON_NODE CPUs, for $MASTER_PORT"
((step < 3)) || exit 0
next=../run$((step + 1))
mkdir $next && cp job.sh $next && echo $((step + 1)) >$next/step && cd $next
MASTER_PORT=$step sbatch -J "step$((step + 1))" -c 2 job.sh
END
(cd run1 && sbatch job.sh)

cat >train.sh <<'END'
#!/bin/bash
sbatch -o evaluated <<INNER
#!/bin/sh
#SBATCH --dependency=afterok:$SLURM_JOB_ID
cat model
INNER
spare=$(sbatch --parsable -d "afternotok:$SLURM_JOB_ID" --wrap 'touch needless')
sleep 1
echo trained >model
scancel "$spare"
END
sbatch train.sh

cat >master.sh <<'END'
#!/bin/bash
helper=$(sbatch --parsable -o /dev/null --wrap 'sleep 1; echo polled for >helped')
while squeue -j "$helper" | grep -q "$helper"; do sleep 0.2; done
cat helped
sbatch --wait -o /dev/null --wrap 'sleep 1; echo waited for >helped' &>/dev/null
cat helped
sbatch -N 2 -o wide 2>/dev/null <<<$'#!/bin/sh\necho $SLURM_NNODES nodes'
END
sbatch master.sh

cat >waves.sh <<'END'
#!/bin/bash -x
{
    if [[ -z $(squeue -h -j "$SLURM_ARRAY_JOB_ID" -t pd) && $1 == 1 ]]; then
        SLURM_MINE=kept sbatch -a 0-1%1 -o "wave2-%a" "$0" 2
    fi
} &>/dev/null
echo "$SLURM_MINE"
END
sbatch -a 0-1%1 -o "wave1-%a" waves.sh 1

sbatch -o crashed --wrap 'sbatch -o survivor --wrap "echo it ran"; exit 7'
