#!/bin/bash
# shellcheck disable=SC2016
# Ids are cut from the output in the ways that people cut them. Each job lists what came before it.
step() { sbatch -o /dev/null "${@:3}" --wrap "$2; echo $1 >>order; ls *.done >$1.saw; touch $1.done"; }
first=$(step first 'until [ -e go ]; do sleep 0.1; done' | awk '{ print $4 }')
second=$(step second true -d "afterok:$first" | cut -d' ' -f4)
third=$(step third true --dependency="afterany:$first:$second")
[[ $third =~ ^Submitted\ batch\ job\ ([0-9]+)$ ]] && third=${BASH_REMATCH[1]}
bad=$(sbatch --parsable -o /dev/null -d "$third" --wrap 'exit 3')
rescue=$(step rescue true --parsable -d "afternotok:$bad")
never=$(step never true --parsable -d "afterok:$bad" --kill-on-invalid-dep=yes)
step last true -d "afterany:$never,afterok:$rescue"
((first < second && second < third)) && echo "ids rise"

# The first job ends only once these have run beside it.
mkdir beside && cd beside || exit
array=$(sbatch --parsable -o /dev/null -a 4-5 --wrap '
    [ $SLURM_ARRAY_TASK_ID = 4 ] || until [ -e one ] && [ -e each4 ]; do sleep 0.1; done
    touch made$SLURM_ARRAY_TASK_ID')
each=$(sbatch --parsable -o /dev/null -a 4-5 -d "aftercorr:$array" --wrap \
    'ls made$SLURM_ARRAY_TASK_ID >each$SLURM_ARRAY_TASK_ID')
sbatch -o /dev/null -d "afterok:${array}_4" --wrap 'ls made* >saw; touch one'
either=$(sbatch --parsable -o /dev/null -d "afterok:$first?afterok:$each" --wrap 'ls each* >either')
sbatch -o /dev/null -d "after:$first,afterok:$either" --wrap 'touch ../go'

for turn in 1 2 3; do
    sbatch -J "one in $PWD" -d singleton -o /dev/null --wrap \
        "echo in $turn >>turns; sleep 0.5; echo out $turn >>turns"
done
