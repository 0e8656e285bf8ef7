//! What made a result, in `why`, `status`, the report and the manifest.

use crate::support::{Lab, assert_says};

const RUN: &str =
    "API_TOKEN=hunter2-x scavenge run --local --devices 0 --glob 'data/*' --env DB=private-url";

fn run(lab: &Lab, more: &str) {
    lab.ok(&format!("{RUN} {more} -- sh fit.sh {{}} {{out}} hunter2-x"));
}

fn with_results() -> Lab {
    let lab = Lab::new();
    lab.write("fit.sh", ". ./model.sh; cp $1 $2/$NAME\n");
    lab.write("model.sh", "NAME=first\n");
    lab.ok("mkdir data; echo a >data/a; echo b >data/b; git init -q; git add *.sh; git -c user.name=t -c user.email=t@localhost commit -qm one");
    run(&lab, "");
    lab
}

#[test]
fn why_shows_the_command_and_what_it_read_and_what_has_changed() {
    let lab = with_results();
    let commit = lab.ok("git rev-parse HEAD")[..12].to_owned();
    let story = lab.ok("scavenge why data/a");
    assert_says(
        &story,
        &[
            "sh fit.sh data/a '{out}'",
            &format!("commit:    {commit}\n"),
            "input:     data/a",
            "fit.sh, model.sh",
            "nothing that it was made from has changed",
        ],
    );
    lab.write("model.sh", "NAME=second\n");
    assert_says(&lab.ok("scavenge why data/a"), &["stale: model.sh has changed"]);
    lab.ok("scavenge retry --keep-done fit/2");
    assert_says(&lab.ok("scavenge why data/b"), &["accepted:  model.sh has changed"]);
    run(&lab, "--redo-stale");
    assert_says(
        &lab.ok("scavenge why data/a"),
        &[&format!("{commit}, but with edits to model.sh")],
    );
}

#[test]
fn why_shows_where_a_running_task_writes() {
    let lab = Lab::new();
    lab.ok("scavenge run --local --no-wait --shell -- 'echo 1 >{out}/loss; exec sleep 600'");
    crate::support::until("it writes", || {
        let folder = lab.json("scavenge why --json echo")["output_so_far"].clone();
        folder.as_str().is_some_and(|it| std::path::Path::new(it).join("loss").exists())
    });
    assert_says(&lab.ok("scavenge why echo"), &["it writes its output to pool/"]);
}

#[test]
fn a_jobs_status_has_its_own_failures_and_not_those_of_its_namesakes() {
    let lab = Lab::new();
    lab.write("job.sh", "#!/bin/sh\nexit 3");
    let ids = ["1-3", "1-2"].map(|range| {
        lab.exits(1, &format!("scavenge sbatch --local --parsable --wait -a {range} job.sh")).stdout
    });
    let count = |word: &str| {
        lab.json(&format!("scavenge status --json {}", word.trim()))["failures"][0]["count"].clone()
    };
    assert_eq!([count(&ids[0]), count(&ids[1]), count("job")], [3, 2, 5]);
}

#[test]
fn a_batchs_status_has_its_own_hours_and_a_line_that_can_be_typed_again() {
    let lab = Lab::new();
    lab.ok("scavenge run --local --devices 0 --range 1-3 --redo -- echo 'a b' {}; scavenge run --local --devices 0 -- true");
    lab.ok("scavenge run --local --devices 0 --input 4 -- echo 'a b' {}");
    let (own, all) = (lab.json("scavenge status echo --json"), lab.status());
    assert_eq!((&own["tasks"]["done"], own["batches"].as_array().unwrap().len()), (&4.into(), 1));
    assert!(
        own["gpu_hours"]["useful"].as_f64() > Some(0.0)
            && own["gpu_hours"]["held"].as_f64() < all["gpu_hours"]["held"].as_f64()
    );
    let screen = lab.ok("scavenge status echo");
    assert_says(
        &lab.exits(0, &format!("cd /; {}", screen.lines().last().unwrap())).stderr,
        &["0 new tasks, 3 already done"],
    );
    lab.exits(2, "scavenge status nothing");
}

#[test]
fn what_is_handed_over_says_what_made_it_and_holds_no_secret() {
    let lab = with_results();
    let both =
        lab.ok("scavenge results --to 'out/{/}'; cat out/MANIFEST.json; scavenge report --to -");
    assert!(!both.contains("hunter2") && !both.contains("private-url"), "{both}");
    assert_says(&both, &["--glob 'data/*' --env DB=... -- sh fit.sh"]);
    let entry = &lab.json("cat out/MANIFEST.json")[1];
    assert_eq!(
        [&entry["folder"], &entry["input"], &entry["files"][0]["path"]],
        ["b", "data/b", "first"]
    );
    assert_eq!(entry["command"], "sh fit.sh data/b '{out}' [secret]");
    assert_eq!(entry["receipt"]["read"][0]["sha256_start"], lab.ok("sha256sum data/b")[..16]);
}

#[test]
fn the_report_hides_the_values_of_a_jobs_export_list() {
    let lab = Lab::new();
    lab.write("job.sh", "#!/bin/sh\n#SBATCH -o /dev/null\n");
    lab.ok("scavenge sbatch --local --wait --export=ALL,DB=private-url job.sh");
    let page = lab.ok("scavenge report --to -");
    assert!(page.contains("--export=ALL,DB=...") && !page.contains("private-url"));
}

#[test]
fn an_export_follows_a_redo_and_never_overwrites_what_others_put_there() {
    let lab = with_results();
    let export = "scavenge results --to 'out/{/}'";
    lab.ok(export);
    lab.write("model.sh", "NAME=second\n");
    run(&lab, "--redo-stale");
    lab.ok("echo mine >out/b/notes");
    assert_says(&lab.exits(2, export).stderr, &["out/b has been changed"]);
    assert_eq!(lab.ok("ls out/a; mv out/b/notes ."), "first\n");
    assert_says(&lab.exits(0, export).stderr, &["2 took the place of an earlier one"]);
    assert_eq!(lab.ok("ls out/a; ls -A out"), "second\nMANIFEST.json\na\nb\n");

    // These are the only copies now, and no result of the new batch.
    lab.ok("scavenge remove fit");
    lab.write("model.sh", "NAME=third\n");
    run(&lab, "");
    assert_says(&lab.exits(2, export).stderr, &["out/a exists"]);
    lab.ok("scavenge results --to 'out/new-{/}'");
    assert_eq!(lab.json("cat out/MANIFEST.json").as_array().unwrap().len(), 4);
    lab.ok("mkdir theirs; echo '{}' >theirs/MANIFEST.json");
    assert_says(&lab.exits(2, "scavenge results --to 'theirs/{/}'").stderr, &["is no manifest"]);
}

#[test]
fn results_that_an_array_wrote_in_place_are_in_the_manifest() {
    let lab = Lab::new();
    lab.write(
        "job.sh",
        "#!/bin/sh\n#SBATCH -a 1-2 -o /dev/null\necho four >$SLURM_ARRAY_TASK_ID.csv\n",
    );
    lab.ok("scavenge sbatch --local --wait job.sh; scavenge results --to 'out/{}'; scavenge results --to 'out/{}'");
    let manifest = lab.json("cat out/MANIFEST.json");
    assert_eq!(manifest.as_array().unwrap().len(), 2);
    let file = &manifest[1]["files"][0];
    assert_eq!((file["path"].as_str(), &file["bytes"]), (lab.path("2.csv").to_str(), &5.into()));
}

#[test]
fn an_evicted_attempt_whose_output_holds_a_save_is_told_of() {
    let lab = Lab::new();
    lab.ok("scavenge submit --name train --shell -- 'touch {out}/model.pt saved; exec sleep 600'");
    let worker = lab.worker("--slots 1");
    crate::support::until("it saves", || lab.path("saved").exists());
    worker.terminate();
    assert_says(
        &lab.ok("scavenge status"),
        &["seems to hold a save", "--checkpoint alone lets it resume"],
    );
}

#[test]
#[ignore = "needs Octave and R"]
fn the_summary_of_a_failure_in_octave_or_r_is_its_error() {
    let lab = Lab::new().with_tools();
    lab.write("recon.m", "function recon(file)\n  error('no calibration for %s', file);\nend\n");
    lab.write("fit.R", "fit <- function(f) read.csv(f)\nfit(commandArgs(TRUE)[1])\n");
    lab.exits(1, "scavenge run --local --retries 0 --input a -- octave --eval \"recon('{}')\"");
    lab.exits(1, "scavenge run --local --retries 0 --input a -- Rscript fit.R");
    assert_says(
        &lab.ok("scavenge status"),
        &["like recon/1: exit code 1: error: no calibration for a", "cannot open the connection"],
    );
}
