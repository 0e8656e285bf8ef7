//! What a task has of its submitter and of `--setup`, besides plain variables.

use crate::support::Lab;

#[test]
fn a_task_has_its_submitters_umask_and_ulimits_and_then_those_of_its_setup() {
    let lab = Lab::new();
    lab.script("look", "echo saw $(umask) $(ulimit -s) $(ulimit -Sn) $(ulimit -St) >>record; echo hi | tee $1/file");
    lab.create_pool();
    let _worker = lab.start(
        "umask 077; ulimit -Ss 4096 -Sn 300; scavenge resume; exec scavenge worker --slots 1",
    );
    let run = |before: &str, options: &str| {
        crate::support::until("the worker is there", || lab.status()["workers"] == 1);
        lab.ok(&format!("{before}; scavenge run {options} -- look {{out}}"));
    };
    run("umask 077; ulimit -Ss 2048 -Sn 200", "--name private");
    // A login node's limit on CPU time must not end a task.
    run("umask 002; ulimit -Ss unlimited -Sn 500 -St 900", "--name shared --keep-checkpoint");
    run("umask 002; ulimit -Sn 500", "--name set --setup 'umask 027; ulimit -s 9000 -t 800'");
    assert_eq!(
        lab.recorded("saw"),
        ["0077 2048 200 unlimited", "0002 unlimited 500 unlimited", "0027 9000 500 800"]
    );
    let modes = |paths: &str| lab.ok(&format!("cd pool; stat -c %a {paths} | xargs"));
    assert_eq!(
        modes("results results/shared{,/1,/1/file} logs/shared/1.1.out"),
        "755 755 775 444 664\n"
    );
    assert_eq!(modes("results/private{,/1,/1/file} results/set{,/1}"), "700 700 400 750 750\n");
}

#[test]
#[ignore = "needs root, to be another member of a group"]
fn results_in_a_groups_folder_are_readable_by_the_group() {
    let lab = Lab::new();
    lab.as_root("chmod 711 .; install -d -o nobody -g 4242 -m 2770 project");
    let member = |user: u32| format!("setpriv --reuid {user} --regid {user} --groups 4242");
    lab.as_root(&format!(
        "export SCAVENGE_POOL=$PWD/project/pool; {} bash -ec '
        umask 007; scavenge submit --name first -- true; scavenge stop
        (umask 077; scavenge resume)
        scavenge run --local --keep-checkpoint --shell -- \"echo ours | tee {{out}}/file {{checkpoint}}/file\"'",
        member(65534)
    ));
    let read = format!("{} cat project/pool/results/echo/1/{{file,checkpoint/file}}", member(4243));
    assert_eq!(lab.as_root(&read), "ours\nours\n");
}

#[test]
fn cpus_set_the_thread_counts_unless_the_user_has() {
    let lab = Lab::new();
    lab.script(
        "look",
        "echo saw $SLURM_CPUS_PER_TASK,$OMP_NUM_THREADS,$MKL_NUM_THREADS,$OPENBLAS_NUM_THREADS >>record",
    );
    lab.ok("run() { scavenge run --slots 1 --name \"$@\" -- look; }
        run a --cpus 3; run b --cpus 3 --env MKL_NUM_THREADS=1; OMP_NUM_THREADS=1 run c --cpus 3; run d");
    assert_eq!(lab.recorded("saw"), ["3,3,3,3", "3,3,1,3", "3,1,,", ",,,"]);
}

#[test]
fn a_device_list_that_setup_unsets_stays_unset_and_the_other_is_still_the_seats() {
    let lab = Lab::new();
    lab.script(
        "look",
        "echo saw ${CUDA_VISIBLE_DEVICES-none} ${ROCR_VISIBLE_DEVICES-none} >>record",
    );
    lab.ok("run() { ROCR_VISIBLE_DEVICES= scavenge run --devices 4,5 --name $1 --setup \"$2\" -- look; }
        run a 'unset ROCR_VISIBLE_DEVICES'; run b 'export CUDA_VISIBLE_DEVICES=9'");
    assert_eq!(lab.recorded("saw"), ["4 none", "4 4"]);
}
