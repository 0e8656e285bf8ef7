//! Pools on real NFS, whose hosts each have caches of their own. Tests take turns on one site.

mod caches;
mod hosts;
mod quota;

use crate::support::{Lab, Process, source, until};
use scavenge_common::text::quoted;
use std::sync::{Arc, Mutex, PoisonError, Weak};

/// It stays up for as long as a test uses it, or waits to.
static SITE: Mutex<Weak<Site>> = Mutex::new(Weak::new());

struct Site {
    lab: Lab,
    /// The number of folders that tests have made.
    turn: Mutex<u32>,
}

/// A new folder on one of the site's mounts, with `pool` as its pool.
pub struct Share<'a> {
    lab: &'a Lab,
    folder: String,
}

fn on_nfs_3_and_4(test: impl Fn(&Share)) {
    on_mounts(&["v3", "v4"], test);
}

fn on_mounts(mounts: &[&str], test: impl Fn(&Share)) {
    let site = {
        let mut known = SITE.lock().unwrap_or_else(PoisonError::into_inner);
        let site = known.upgrade().unwrap_or_else(|| Arc::new(Site::boot()));
        *known = Arc::downgrade(&site);
        site
    };
    let mut turn = site.turn.lock().unwrap_or_else(PoisonError::into_inner);
    for mount in mounts {
        *turn += 1;
        eprintln!("on {mount}");
        let share = Share { lab: &site.lab, folder: format!("/mnt/{mount}/{turn}") };
        site.lab.ok(&format!("site on login mkdir {}", share.folder));
        test(&share);
    }
}

impl Site {
    fn boot() -> Self {
        // The hosts have a /tmp of their own, and may not see the checkout.
        let lab = Lab::under("/var/tmp").privileged().with("SCAVENGE_LISTEN", "0.0.0.0:0");
        let folder = lab.path("site").display().to_string();
        let site = Self { lab: lab.with("SITE", &folder), turn: Mutex::new(0) };
        let scripts = source("tests/nfs").display().to_string();
        site.lab.ok(&format!(
            "mkdir bin && cp {scripts}/{{site,slurm}} bin && strip -o bin/scavenge {} && chmod -R a+rX . && site up site",
            env!("CARGO_BIN_EXE_scavenge")
        ));
        site
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let mut down = std::process::Command::new(source("tests/nfs/site"));
        let _ = down.arg("down").arg(self.lab.path("site")).status();
    }
}

impl Share<'_> {
    fn start(&self, host: &str, line: &str) -> Process {
        let line = format!("cd {} && export SCAVENGE_POOL=$PWD/pool || exit\n{line}", self.folder);
        let line = String::from_utf8(quoted(line.as_bytes())).unwrap();
        self.lab.start(&format!("site on {host} bash -c {line}"))
    }

    /// Its standard output.
    #[track_caller]
    fn ok(&self, host: &str, line: &str) -> String {
        self.start(host, line).exits(0).stdout
    }

    /// On the server's own disk, which shows the truth and disturbs no cache.
    #[track_caller]
    fn truth(&self, line: &str) -> String {
        self.ok("files", line)
    }

    #[track_caller]
    fn await_truth(&self, condition: &str) {
        self.truth(&format!("until {{ {condition}; }} >/dev/null 2>&1; do sleep 0.3; done"));
    }

    fn script(&self, name: &str, text: &str) {
        self.ok("login", &format!("cat >{name} <<'END'\n{text}\nEND"));
    }

    fn worker(&self, host: &str, options: &str) -> Process {
        let worker =
            self.start(host, &format!("echo $$ >/tmp/worker; exec scavenge worker {options}"));
        worker.await_saying("connected");
        worker
    }

    fn evict(&self, host: &str, worker: Process) {
        self.ok(host, "kill $(</tmp/worker)");
        worker.exits(0);
    }

    /// Its host and pid.
    fn coordinator(&self) -> (String, u64) {
        let mut contact = serde_json::Value::Null;
        until("there is a coordinator", || {
            contact = serde_json::from_str(&self.truth("cat pool/coordinator.json || true"))
                .unwrap_or_default();
            contact.is_object()
        });
        (contact["host"].as_str().unwrap().to_owned(), contact["pid"].as_u64().unwrap())
    }
}

impl Drop for Share<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = self.start("files", "tail -n 20 pool/coordinator.log pool/pilots/*; true");
            eprintln!("{}", logs.exits(0).stdout);
        }
        self.start("login", "timeout 60 scavenge stop; true").exits(0);
    }
}
