//! `--checkpoint=process`, with the real CRIU. The programs stop at gates, which a test opens.

mod gpus;
mod kills;
mod refusals;
mod restores;

use crate::support::{Lab, Process, source, until};
use nix::sys::signal::Signal;
use serde_json::Value;
use std::path::PathBuf;

pub const OFTEN: &str = "--checkpoint=process --save-every 200ms --retries 0";

impl Lab {
    /// With CRIU, whose dumps are refused while the file `refuse` exists, and hang while `hang` does.
    pub fn with_criu(self) -> Self {
        let (criu, root) = (source("target/tools/bin/criu"), self.path(""));
        let root = root.display();
        self.script("criu", &format!(
            "[[ $1 == dump && -e {root}/refuse ]] && exit 1\n[[ $1 == dump && -e {root}/hang ]] && exec sleep 1000\n\
             [[ $1 == --version && -e {root}/version ]] && exec cat {root}/version\nexec {} \"$@\"",
            criu.display()
        ));
        self.ok(&format!(
            "mkdir -p ~/.cache; cp {}/* bin/; echo old > old-log",
            source("tests/saves/programs").display()
        ));
        self.with_tools()
    }

    /// The gates that the program has come to, in all its attempts.
    pub fn reached(&self) -> Vec<u32> {
        self.read("tmp/.cache/reached").lines().map(|it| it.parse().unwrap()).collect()
    }

    pub fn open(&self, gate: u32) {
        self.write(&format!("tmp/.cache/open.{gate}"), "");
    }

    #[track_caller]
    pub fn await_gate(&self, gate: u32) {
        until(&format!("the program is at gate {gate}"), || self.reached().last() == Some(&gate));
    }

    pub fn images(&self) -> Vec<(u32, PathBuf)> {
        let folders = std::fs::read_dir(self.pool().join("work")).into_iter().flatten().flatten();
        folders.flat_map(|it| scavenge_common::pool::images::list(&it.path())).collect()
    }

    /// Waits for an image of a moment that is yet to come.
    #[track_caller]
    pub fn await_image(&self) {
        let newest = || self.images().last().map_or(0, |it| it.0);
        let now = newest();
        until("there is a new image", || newest() >= now + 2);
    }

    /// Has the program saved at `gate`, and lets it go to the next with no further save.
    #[track_caller]
    fn save_and_pass(&self, gate: u32) {
        self.await_gate(gate);
        self.await_image();
        self.stop_saves();
        self.open(gate);
        self.await_gate(gate + 1);
    }

    fn stop_saves(&self) {
        self.write("refuse", "");
        until("no dump is under way", || !self.runs("criu") && !self.runs("ld-linux-x86-64"));
    }

    /// Kills the worker and its task, and starts another.
    fn replace(&self, worker: Process, options: &str) -> Process {
        self.crash(worker);
        self.worker(options)
    }

    fn crash(&self, worker: Process) {
        worker.signal(Signal::SIGKILL);
        until("its task is gone", || !self.runs("keeper") && !worker.is_running());
        let _ = std::fs::remove_file(self.path("refuse"));
    }

    pub fn open_all(&self) {
        (1..=4).for_each(|it| self.open(it));
    }

    pub fn history(&self, task: &str) -> Vec<Value> {
        self.json(&format!("scavenge why {task} --json"))["history"].as_array().unwrap().clone()
    }

    pub fn restores(&self, task: &str) -> usize {
        self.history(task).iter().filter(|it| !it["saves"]["restore_seconds"].is_null()).count()
    }

    /// Checks that task `t/1` has the output and the standard output of `command`, which is run here in a
    /// folder of its own with all gates open.
    #[track_caller]
    pub fn assert_undisturbed(&self, command: &str) {
        self.ok(&format!(
            "mkdir -p plain/{{out,scratch,tmp,.cache}} && cd plain && touch .cache/open.{{1..4}} && echo old > old-log && \
             export HOME=$PWD TMPDIR=$PWD/tmp SCAVENGE_SCRATCH=$PWD/scratch && \
             unshare -Urm sh -c 'mount -t tmpfs shm /dev/shm && \"$@\"' - {command} $PWD/out > printed"
        ));
        self.ok(
            "diff -r plain/out pool/results/t/1 >&2 && cat $(ls -v pool/logs/t/1.*.out | tail -1) </dev/null | cmp - plain/printed",
        );
    }
}

fn lab() -> Lab {
    Lab::new().with("SCAVENGE_LEASE", "4s").with_criu()
}
