//! `scavenge debug`.

use crate::support::{Lab, assert_says};

/// All that the pool holds but for the coordinator's own files, and what it says of its tasks.
fn state(lab: &Lab) -> String {
    lab.await_no_work_folders();
    lab.ok("find pool -path 'pool/private/*' ! -path 'pool/private/snapshots*' -prune -o -type f -print | grep -v coordinator | sort | xargs cksum; scavenge tasks --json")
}

#[test]
fn a_task_runs_with_all_that_it_had_and_changes_nothing() {
    let lab = Lab::new();
    lab.write("project/fit.sh", "echo frozen $1 $OLD $SET $GIVEN $(cat $SCAVENGE_STAGED) | tee $2/said stray; exit ${FAIL:-0}\n");
    lab.write("weights", "w1");
    lab.ok("cd project; OLD=old scavenge run --local --input a --env GIVEN=x{} --setup 'export SET=set' --stage ../weights --snapshot . -- sh fit.sh {} {out}");
    lab.ok("echo false >project/fit.sh; rm weights; chmod -R u+w pool/private/snapshots; find pool/private/snapshots -name stray -delete");
    let before = state(&lab);
    let tried = lab.exits(0, "scavenge debug a");
    assert_eq!(tried.stdout, "frozen a old set xa w1\n");
    assert_says(&tried.stderr, &["what this wrote is in pool-trials/fit-1."]);
    assert_eq!(lab.ok("cat pool-trials/*/output/said"), tried.stdout);
    let typed = "echo 'echo $SCAVENGE_TASK $SET $#; scavenge submit -- true; scavenge remove fit; exit 7' | scavenge debug a -- bash";
    assert_eq!(lab.exits(7, typed).stdout, "fit/1 set 0\ntrue\n");
    assert_eq!(state(&lab), before);
}

#[test]
fn pdb_stops_in_the_tasks_script_with_a_copy_of_its_checkpoint() {
    let lab = Lab::new();
    lab.write("train.py", "import os, sys\nsave = os.environ['SCAVENGE_CHECKPOINT'] + '/step'\nopen(save, 'a').write('x')\nraise KeyError(sys.argv[1])\n");
    lab.exits(1, "scavenge run --local --checkpoint --retries 0 --input a -- python3 train.py");
    let session = lab.ok(
        "printf 'c\\np open(save).read(), sys.argv\\n' | scavenge debug train/1 -- python3 -m pdb",
    );
    assert_says(&session, &["('xx', ['train.py', 'a'])"]);
    assert_eq!(lab.ok("find pool -name step | xargs cat"), "x");
}

#[test]
fn a_result_in_place_is_never_written_over() {
    let lab = Lab::new();
    lab.ok("scavenge run --local --input a --shell -- 'echo $$ >{}.out'");
    assert_says(
        &lab.exits(2, "scavenge debug a").stderr,
        &["would write over its result at a.out"],
    );
    lab.ok("mv a.out kept; scavenge debug a; test -e a.out");
}

const SKIPS: &str = "#!/bin/bash
[[ -e made ]] && exit
[[ $(<stage) == early ]] && exit 3
exec >made; echo half; [[ $(<stage) == mended ]] || exit $(<stage); echo whole";

#[test]
fn a_failure_comes_again_though_its_script_skips_the_file_that_it_has_left() {
    // A file that is still open is moved at once, and one that was closed only once it is skipped.
    for script in [SKIPS, "#!/bin/bash\n[[ -e made ]] && exit\necho half >made; exit 4"] {
        let lab = Lab::new();
        lab.write("job.sh", script);
        lab.write("stage", "4");
        lab.exits(1, "scavenge sbatch --local --wait job.sh");
        lab.exits(4, "scavenge debug job");
        assert_eq!(lab.ok("cat pool-trials/*/unfinished/*/*.made"), "half\n");
    }
}

#[test]
fn a_retry_does_not_skip_the_file_that_a_trial_has_left_half_written() {
    // A debugger that is quit exits with 0.
    for code in [0, 4] {
        let lab = Lab::new();
        lab.write("job.sh", SKIPS);
        lab.write("stage", "early");
        lab.exits(1, "scavenge sbatch --local --wait job.sh");
        lab.exits(code, &format!("echo {code} >stage; scavenge debug job"));
        lab.ok("echo mended >stage; scavenge retry job; scavenge wait");
        assert_eq!(lab.read("made"), "half\nwhole\n");
    }
}

#[test]
fn job_scripts_gangs_and_warm_commands_can_be_tried() {
    let lab = Lab::new();
    lab.write(
        "job.sh",
        "#!/bin/sh\n#SBATCH --array=4-5\necho element $SLURM_ARRAY_TASK_ID $1; exit 3\n",
    );
    let id = lab.ok("scavenge sbatch --parsable --local job.sh word");
    assert_eq!(lab.exits(3, &format!("scavenge debug {}_5", id.trim())).stdout, "element 5 word\n");
    lab.ok(" scavenge submit --name ddp --gang 4 -- sh -c 'echo $PET_NODE_RANK $PET_NNODES'");
    assert_eq!(lab.ok("scavenge debug ddp"), "0 1\n");
    lab.ok("scavenge submit --name warm --warm --input b -- sh -c 'cat $SCAVENGE_REQUESTS'");
    assert_eq!(lab.json("scavenge debug warm")["input"], "b");
}
