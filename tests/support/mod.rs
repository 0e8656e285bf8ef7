//! A folder in which a test types commands, as a user would.

pub mod examples;
mod process;
mod site;

pub use process::{Process, is_alive, signal};
pub use site::Site;

use nix::sys::signal::Signal;
use scavenge_common::pool::Pool;
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

/// Only a failing test waits this long. `TEST_PATIENCE` gives other seconds.
static PATIENCE: LazyLock<Duration> = LazyLock::new(|| {
    Duration::from_secs(std::env::var("TEST_PATIENCE").map_or(120, |it| it.parse().unwrap()))
});
/// Every process that a lab starts inherits this, with the lab's folder as its value.
const MARK: &str = "SCAVENGE_TEST_LAB";

/// Without Slurm on its `PATH`, which it would try.
pub const DOCTOR: &str = "PATH=$(dirname $(command -v scavenge)) scavenge doctor";

/// `nobody`, and its group.
const USER: u32 = 65534;

pub struct Lab {
    /// Whom its commands run as, if the tests run as root. Root would pass whatever the permissions.
    user: Option<u32>,
    folder: tempfile::TempDir,
    variables: BTreeMap<String, String>,
    started: AtomicUsize,
    /// Leads its commands into a site of their own. It takes a user, and then the command.
    pub door: Option<PathBuf>,
}

pub struct Ended {
    pub stdout: String,
    pub stderr: String,
}

#[track_caller]
pub fn until(what: &str, condition: impl FnMut() -> bool) {
    within(*PATIENCE, what, condition);
}

#[track_caller]
pub fn within(patience: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let started = Instant::now();
    while !condition() {
        assert!(started.elapsed() < patience, "gave up waiting until {what}");
        std::thread::sleep(
            (started.elapsed() / 10).clamp(Duration::from_millis(10), Duration::from_millis(150)),
        );
    }
}

#[track_caller]
pub fn assert_says(text: &str, phrases: &[&str]) {
    for phrase in phrases {
        assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
    }
}

/// Compares with `tests/snapshots/NAME.snap`, leaving out what differs from run to run.
#[track_caller]
pub fn assert_snapshot(name: &str, text: &str) {
    let host = scavenge_common::process::host_name();
    let mut settings = insta::Settings::new();
    settings.set_snapshot_path(source("tests/snapshots"));
    settings.set_prepend_module_to_snapshot(false);
    settings.set_omit_expression(true);
    for (pattern, stand_in) in [
        (r"/tmp/lab\w+", "LAB"),
        (r"\d{4}-\d\d-\d\dT[\d:]+Z", "DATE"),
        (r"\b(\d+(ms|s|m|h))+\b", "TIME"),
        (r"\b\d+(\.\d+(e-\d+)?|e-\d+)\b", "N.N"),
        (r"(at least )?(N\.N|\d+) (B|[KMGT]iB)", "SIZE"),
        (r#"("(pid|\w+_bytes|is_exact)": ?)\w+"#, "${1}N"),
        (r"\b[0-9a-f]{16}\b", "ID"),
        (r":\d{4,5}\b", ":PORT"),
        (r"(\S)  +", "$1  "),
    ] {
        settings.add_filter(pattern, stand_in);
    }
    settings.bind(|| insta::assert_snapshot!(name, text.replace(&host, "HOST")));
}

/// A file of this repository.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

impl Lab {
    /// With the programs of `tests/tasks` on its `PATH`. The lease is so long that a test which
    /// depends on it by mistake fails.
    pub fn new() -> Self {
        Self::under("/tmp")
    }

    pub fn under(parent: &str) -> Self {
        let folder = tempfile::Builder::new().prefix("lab").tempdir_in(parent).unwrap();
        let root = folder.path().display().to_string();
        fs::create_dir(folder.path().join("tmp")).unwrap();
        let built =
            Path::new(env!("CARGO_BIN_EXE_scavenge")).parent().unwrap().display().to_string();
        let (tasks, inherited) = (source("tests/tasks"), std::env::var("PATH").unwrap());
        let variables = [
            ("PATH", format!("{root}/bin:{built}:{}:{inherited}", tasks.display())),
            ("HOME", format!("{root}/tmp")),
            ("SHELL", "/bin/bash".into()),
            ("TMPDIR", format!("{root}/tmp")),
            ("SCAVENGE_POOL", format!("{root}/pool")),
            ("SCAVENGE_LISTEN", "127.0.0.1:0".into()),
            ("SCAVENGE_LEASE", "10m".into()),
            ("CUDA_VISIBLE_DEVICES", String::new()),
            (MARK, root),
        ];
        let variables =
            variables.into_iter().map(|(name, value)| (name.to_owned(), value)).collect();
        let user = nix::unistd::geteuid().is_root().then_some(USER);
        let lab = Self { user, folder, variables, started: AtomicUsize::new(0), door: None };
        lab.hand_over(lab.folder.path());
        lab
    }

    /// Gives the lab's user what the test itself has made.
    pub fn hand_over(&self, path: &Path) {
        let _ = std::os::unix::fs::lchown(path, self.user, self.user);
        let entries = fs::read_dir(path).into_iter().flatten().flatten();
        entries.for_each(|entry| self.hand_over(&entry.path()));
    }

    /// For a test whose commands enter namespaces or signal Slurm's daemons.
    pub fn privileged(mut self) -> Self {
        self.user = Some(0);
        self.hand_over(self.folder.path());
        self
    }

    pub fn with(mut self, name: &str, value: &str) -> Self {
        self.variables.insert(name.into(), value.into());
        self
    }

    /// With the Python package, and the Python, PyTorch and Apptainer that `.ci/run` installs.
    pub fn with_tools(self) -> Self {
        let (own, rest) = self.variables["PATH"].split_once(':').unwrap();
        let path = format!("{own}:{}:{rest}", source("target/tools/bin").display());
        let lab = self.with("PATH", &path).with("PYTHONDONTWRITEBYTECODE", "1");
        lab.with("PYTHONPATH", &source("python").display().to_string())
    }

    /// With a stand-in for NVIDIA's library.
    pub fn with_nvml(self) -> Self {
        self.ok(&format!(
            "cc -shared -fPIC $NVML_FLAGS {} -o libnvidia-ml.so.1 && ln -s libnvidia-ml.so.1 libcuda.so.1",
            source("tests/tasks/nvml.c").display()
        ));
        let folder = self.path("").display().to_string();
        self.with("LD_LIBRARY_PATH", &folder)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn pool(&self) -> PathBuf {
        self.variables["SCAVENGE_POOL"].clone().into()
    }

    /// Empty if there is no such file.
    pub fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.path(name)).unwrap_or_default()).into_owned()
    }

    pub fn write(&self, name: &str, text: &str) {
        let path = self.path(name);
        let new = path.ancestors().take_while(|it| !it.exists()).last().map(Path::to_owned);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, text).unwrap();
        new.inspect(|new| self.hand_over(new));
    }

    /// Puts a bash script on the lab's `PATH`.
    pub fn script(&self, name: &str, body: &str) {
        // Through a copy: a file that this process has open for writing cannot be run by a child
        // that another test's thread has just forked.
        self.write("bin/draft", &format!("#!/bin/bash\n{body}\n"));
        fs::set_permissions(self.path("bin/draft"), fs::Permissions::from_mode(0o755)).unwrap();
        self.ok(&format!("cp bin/draft bin/{name}"));
    }

    /// Starts a line of bash. A single command becomes the process itself.
    pub fn start(&self, line: &str) -> Process {
        self.start_as(self.user, line)
    }

    /// For what only an administrator can do. Returns its standard output.
    #[track_caller]
    pub fn as_root(&self, line: &str) -> String {
        self.start_as_root(line).exits(0).stdout
    }

    pub fn start_as_root(&self, line: &str) -> Process {
        self.start_as(None, line)
    }

    fn start_as(&self, user: Option<u32>, line: &str) -> Process {
        let number = self.started.fetch_add(1, Ordering::Relaxed);
        let logs = ["out", "err"].map(|stream| self.path(&format!("tmp/{number}.{stream}")));
        let mut bash = Command::new(self.door.as_deref().unwrap_or("bash".as_ref()));
        if self.door.is_some() {
            bash.args([&user.unwrap_or(0).to_string(), "bash"]);
        } else if let Some(user) = user {
            bash.uid(user).gid(user);
        }
        bash.args(["-c", line]).current_dir(self.folder.path()).env_clear().envs(&self.variables);
        Process::start(bash.stdin(Stdio::null()), line, logs)
    }

    /// Starts a worker, in a pool that need not exist yet.
    pub fn worker(&self, options: &str) -> Process {
        self.create_pool();
        self.start(&format!("scavenge worker {options}"))
    }

    #[track_caller]
    pub fn start_coordinator(&self, options: &str) -> Process {
        let coordinator = self.start(&format!("scavenge coordinator {options}"));
        coordinator.await_saying("coordinating");
        coordinator
    }

    pub fn create_pool(&self) -> Pool {
        let is_new = !self.pool().exists();
        let pool = Pool::create(&self.pool()).unwrap();
        if is_new {
            self.hand_over(pool.root());
        }
        pool
    }

    #[track_caller]
    pub fn exits(&self, code: i32, line: &str) -> Ended {
        self.start(line).exits(code)
    }

    /// Its standard output.
    #[track_caller]
    pub fn ok(&self, line: &str) -> String {
        self.exits(0, line).stdout
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.ok(line)).unwrap()
    }

    pub fn status(&self) -> Value {
        self.json("scavenge status --json")
    }

    pub fn count(&self, state: &str) -> u64 {
        self.status()["tasks"][state].as_u64().unwrap()
    }

    /// One field of every task.
    pub fn column(&self, field: &str) -> Vec<Value> {
        let tasks = self.json("scavenge tasks --json");
        tasks.as_array().unwrap().iter().map(|task| task[field].clone()).collect()
    }

    pub fn total(&self, field: &str) -> u64 {
        self.column(field).iter().map(|value| value.as_u64().unwrap()).sum()
    }

    /// The tasks' own record: what follows `word` on each line that starts with it.
    pub fn recorded(&self, word: &str) -> Vec<String> {
        let record = self.read("record");
        record
            .lines()
            .filter_map(|line| Some(line.strip_prefix(word)?.strip_prefix(' ')?.to_owned()))
            .collect()
    }

    pub fn sorted_record(&self, word: &str) -> Vec<String> {
        let mut lines = self.recorded(word);
        lines.sort();
        lines
    }

    #[track_caller]
    pub fn await_record(&self, word: &str, count: usize) {
        until(&format!("{count} lines start with {word}"), || self.recorded(word).len() >= count);
    }

    /// The inputs that the record shows with `word`, in order of value, repeats included.
    pub fn inputs_that(&self, word: &str) -> Vec<u32> {
        let first = |line: &String| line.split(' ').next().unwrap().parse().unwrap();
        let mut inputs: Vec<u32> = self.recorded(word).iter().map(first).collect();
        inputs.sort_unstable();
        inputs
    }

    /// Checks that each of the `witness` batch's results is from one attempt that really finished.
    #[track_caller]
    pub fn assert_whole_results(&self, count: u32) {
        let (finished, results) = (self.recorded("finish"), self.pool().join("results/witness"));
        assert_eq!(fs::read_dir(&results).unwrap().count(), count as usize);
        for number in 1..=count {
            let read = |file| fs::read_to_string(results.join(format!("{number}/{file}"))).unwrap();
            assert_eq!(read("begun"), read("ended"));
            assert!(finished.contains(&format!("{number} {}", read("ended").trim())));
        }
    }

    #[track_caller]
    pub fn await_no_work_folders(&self) {
        until("work/ is empty", || fs::read_dir(self.pool().join("work")).unwrap().count() == 0);
    }

    pub fn contact(&self) -> Option<Value> {
        serde_json::from_slice(&fs::read(self.pool().join("coordinator.json")).ok()?).ok()
    }

    pub fn coordinator(&self) -> u32 {
        self.contact().unwrap()["pid"].as_u64().unwrap() as u32
    }

    pub fn kill_coordinator(&self) {
        let pid = self.coordinator();
        signal(pid, Signal::SIGKILL);
        until("the coordinator is dead", || !is_alive(pid));
    }

    /// The live processes that descend from this lab's commands.
    pub fn processes(&self) -> Vec<u32> {
        let mark = format!("{MARK}={}", self.variables[MARK]);
        let is_ours = |pid: &u32| {
            let variables = fs::read(format!("/proc/{pid}/environ")).unwrap_or_default();
            variables.split(|&byte| byte == 0).any(|it| it == mark.as_bytes())
        };
        let entries = fs::read_dir("/proc").unwrap().flatten();
        entries.filter_map(|it| it.file_name().to_str()?.parse().ok()).filter(is_ours).collect()
    }

    /// Those of them that have this name.
    pub fn processes_named(&self, name: &str) -> Vec<u32> {
        let has_it = |pid: &u32| {
            fs::read_to_string(format!("/proc/{pid}/comm")).is_ok_and(|it| it.trim_end() == name)
        };
        self.processes().into_iter().filter(has_it).collect()
    }

    pub fn runs(&self, name: &str) -> bool {
        !self.processes_named(name).is_empty()
    }

    /// Ends all that the lab has started.
    pub fn clear(&self) {
        // SIGTERM first lets a coordinator remove its socket's folder.
        let started = Instant::now();
        while let Some(pids) = Some(self.processes()).filter(|pids| !pids.is_empty()) {
            let is_patient = started.elapsed() < Duration::from_millis(500);
            for pid in pids {
                signal(pid, if is_patient { Signal::SIGTERM } else { Signal::SIGKILL });
            }
            std::thread::sleep(Duration::from_millis(50));
        }
    }
}

impl Drop for Lab {
    fn drop(&mut self) {
        self.clear();
        if std::thread::panicking() {
            self.folder.disable_cleanup(true);
            let log = scavenge_common::files::tail(&self.pool().join("coordinator.log"));
            eprintln!("kept {}; its coordinator's log ends:\n{log}", self.folder.path().display());
        }
    }
}
