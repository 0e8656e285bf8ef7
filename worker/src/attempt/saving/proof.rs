//! Saving and restoring a tiny program, before a node is trusted with a task's.

use super::room::Room;
use super::{Folder, Runner};
use crate::keeper::Command;
use crate::machine::Launch;
use crate::node::devices::{CUDA, Device};
use crate::node::gpu_usage::kind_of_gpus;
use crate::recorder;
use crate::saver::{
    self, DUMPED, Dump, Link, Listener, Place, Setup, TO_RESTORE, TRIAL_ENDS, TRIAL_IS_READY,
};
use crate::workspace::Fit;
use parking_lot::Mutex;
use scavenge_common::environment::Environment;
use scavenge_common::files;
use scavenge_common::node_dir::NodeDir;
use scavenge_common::problem::Problem;
use scavenge_common::process::own_program;
use scavenge_common::receipt::digest;
use scavenge_common::text::{Text, last_lines};
use scavenge_common::time::seconds;
use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io;
use std::path::PathBuf;
use std::process::{Child, Stdio};
use std::sync::Arc;
use std::time::{Duration, Instant};

const PATIENCE: Duration = seconds(60);

/// What a node that has proved itself saves with.
pub struct Tools {
    pub criu: PathBuf,
    pub library: PathBuf,
    pub accounts: Vec<(Text, Text)>,
    pub fit: Fit,
}

/// The outcome for each `PATH` on which CRIU is looked for, with and without a GPU.
#[derive(Default)]
pub struct Proofs(Mutex<BTreeMap<(Option<Text>, bool), Proof>>);

type Proof = Result<Arc<Tools>, Problem>;

impl Proofs {
    pub fn for_attempt(&self, runner: &Runner, Launch { work, .. }: &Launch, room: &Room) -> Proof {
        let seat = Vec::from_iter(work.assignment.seat.devices.pick(&runner.node.devices).cloned());
        let key = (work.spec.environment.get("PATH").cloned(), !seat.is_empty());
        let spare = |pid| runner.keepers.spare(Some(pid));
        self.0
            .lock()
            .entry(key)
            .or_insert_with(|| prove(&work.spec.environment, &seat, room, &spare).map(Arc::new))
            .clone()
    }
}

/// Whether this node can save a task that has these variables, on the first of its `devices`.
pub fn try_out(environment: &Environment, devices: &[Device]) -> Result<(), Problem> {
    let folder = NodeDir::new()
        .map_err(|it| Problem::pool(format!("it has no folder for temporary files: {it}"), ""))?;
    prove(environment, &devices[..devices.len().min(1)], &Room::find(folder.path()), &drop)
        .map(drop)
}

/// What a worker says of the images that fit its node, unless the node lets nothing be saved.
pub fn image_kind(devices: &[Device]) -> Option<u64> {
    saver::probe().ok().map(|()| digest((kind_of_cpu() + &kind_of_gpus(devices)).as_bytes()))
}

fn kind_of_cpu() -> String {
    let all = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let is_telling = |line: &&str| {
        ["model name", "flags", "Features", "CPU part"].iter().any(|it| line.starts_with(it))
    };
    all.lines().take_while(|it| !it.is_empty()).filter(is_telling).collect()
}

/// `started` is told the id of each process that this starts.
fn prove(
    environment: &Environment,
    seat: &[Device],
    room: &Room,
    started: &dyn Fn(u32),
) -> Result<Tools, Problem> {
    saver::probe()?;
    let criu = saver::find_criu(environment)?;
    let version = saver::criu_version(&criu).unwrap_or_default();
    let library = recorder::install(recorder::SAVING, &[room.path()]).ok_or_else(|| {
        Problem::pool(
            "its folder for temporary files lets no library be loaded",
            "set TMPDIR to one that does",
        )
    })?;
    let fit = Fit { cpu: kind_of_cpu(), gpus: kind_of_gpus(seat), criu: version };
    let tools = Tools { criu, library, accounts: saver::accounts(), fit };
    let trial = |devices: &str| {
        let trial = Trial { tools: &tools, devices: devices.into(), started };
        // One stroke of bad luck must not leave all of a worker's tasks unsaved.
        trial.run(room).or_else(|_| trial.run(room))
    };
    trial("").map_err(|error| {
        let hint = "an administrator could provide a kernel with CONFIG_CHECKPOINT_RESTORE, and let users trace their own processes";
        Problem::pool(format!("it failed to save and restore a tiny program: {error}"), hint)
    })?;
    seat.first().into_iter().try_for_each(|it| trial(&it.token)).map_err(|error| {
        let hint = "an administrator could install NVIDIA's driver 580 or later; MIG and other makers' GPUs cannot be saved";
        Problem::pool(format!("it failed to save and restore a tiny CUDA program: {error}"), hint)
    })?;
    Ok(tools)
}

struct Trial<'a> {
    tools: &'a Tools,
    /// The GPU that the program uses, if any.
    devices: Text,
    started: &'a dyn Fn(u32),
}

/// One run of a saver, which ends with this.
struct Life {
    saver: Child,
    folder: Folder,
    deadline: Instant,
}

impl Trial<'_> {
    fn run(&self, room: &Room) -> io::Result<()> {
        let (mut first, mut link) = self.start(room.new_folder()?, None)?;
        let is_ready = first.folder.path().join("tmp").join(TRIAL_IS_READY);
        first.wait_for(|_| is_ready.exists())?;
        let dump = link.dump(PATIENCE).map_err(|_| first.failure())?.map_err(io::Error::other)?;
        if dump.uses_a_gpu() == self.devices.bytes().is_empty() {
            return Err(io::Error::other("NVIDIA's driver has no calls to save it with"));
        }
        link.end()?;
        first.wait_for(|it| it.try_wait().is_ok_and(|it| it.is_some()))?;
        let folder = room.new_folder()?;
        fs::rename(first.folder.path().join(DUMPED), folder.path().join(TO_RESTORE))?;
        let (mut second, _link) = self.start(folder, Some(dump))?;
        fs::write(second.folder.path().join("tmp").join(TRIAL_ENDS), "")?;
        second.wait_for(|it| it.try_wait().is_ok_and(|it| it.is_some_and(|it| it.success())))
    }

    fn start(&self, folder: Folder, dump: Option<Dump>) -> io::Result<(Life, Link)> {
        let (listener, mut environment) = (Listener::new()?, Environment::current(|_| true));
        environment.set(CUDA, self.devices.clone());
        let argv = [own_program()?.into(), saver::VERB.into(), "trial".into()].into_iter();
        let argv =
            argv.chain(Some(self.devices.clone()).filter(|it| !it.bytes().is_empty())).collect();
        let program = Command {
            argv,
            environment,
            folder: Place::temporary().path().into(),
            ..Command::default()
        };
        let setup = Setup {
            criu: Text::from(&*self.tools.criu),
            socket: listener.path().into(),
            patience: PATIENCE,
            devices: [self.devices.clone(), self.devices.clone()],
            dump,
            ..Setup::default()
        };
        let argv = saver::prepare(folder.path(), &setup, &program.into())?;
        let mut command = std::process::Command::new(argv[0].os());
        command.args(argv[1..].iter().map(Text::os)).stdin(Stdio::null()).stdout(Stdio::null());
        let saver = command.stderr(File::create(folder.path().join("said"))?).spawn()?;
        (self.started)(saver.id());
        let mut life = Life { saver, folder, deadline: Instant::now() + PATIENCE * 2 };
        let link = listener.accept(|| life.is_over()).map_err(|_| life.failure())?;
        Ok((life, link))
    }
}

impl Life {
    fn is_over(&mut self) -> bool {
        Instant::now() > self.deadline || !matches!(self.saver.try_wait(), Ok(None))
    }

    fn wait_for(&mut self, is_met: impl Fn(&mut Child) -> bool) -> io::Result<()> {
        while !self.is_over() && !is_met(&mut self.saver) {
            std::thread::sleep(Duration::from_millis(5));
        }
        if is_met(&mut self.saver) { Ok(()) } else { Err(self.failure()) }
    }

    fn failure(&self) -> io::Error {
        let said = last_lines(&files::tail(&self.folder.path().join("said")), 1);
        let said = Some(said.trim_start_matches("error: ").to_owned()).filter(|it| !it.is_empty());
        io::Error::other(
            saver::outcome(self.folder.path())
                .map(|it| it.to_string())
                .or(said)
                .unwrap_or("it did not finish".into()),
        )
    }
}

impl Drop for Life {
    fn drop(&mut self) {
        if let Ok(None) = self.saver.try_wait() {
            crate::keeper::kill_descendants(self.saver.id().cast_signed());
            let _ = self.saver.wait();
        }
    }
}
