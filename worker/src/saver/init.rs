//! The first process of a task's namespaces. It starts or restores the task, and dumps it when the
//! worker asks. When it ends, the kernel kills all that is left of the task.

use super::criu::{self, Failure};
use super::mounts::Mounts;
use super::open_files::OpenFiles;
use super::relay::Relay;
use super::tainting::{SIGNALLING_TIME, Signals};
use super::{DUMPED, Dump, Place, Request, SETUP, Setup, TO_RESTORE, VERB};
use super::{freeze, gpu, killed, namespaces, root, write_outcome};
use crate::archive::{read_value, write_value};
use crate::keeper::{self, readable};
use crate::machine::Status;
use crate::shim_folder;
use nix::libc::SIGKILL;
use nix::poll::poll;
use nix::sys::signal::SigSet;
use rustix::process::{WaitOptions, wait};
use rustix::thread::CapabilitySet;
use scavenge_common::process::own_program;
use scavenge_common::time::seconds;
use scavenge_common::verdict::Repeat;
use scavenge_common::{files, tree};
use std::fs::{self, File};
use std::io::{self, PipeWriter};
use std::os::unix::net::UnixStream;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::time::{Duration, Instant};

/// The time of the log of changes says until when the task may have written.
const BETWEEN_SIGNS_OF_LIFE: Duration = seconds(5);
/// A dumped task waits this many times its patience for the worker, which copies its files.
const PATIENCE_FOR_THE_WORKER: u32 = 5;

const LONGEST_START: Duration = seconds(10);

struct Init {
    folder: PathBuf,
    setup: Setup,
    mounts: Mounts,
    relays: [Relay; 2],
    signals: Signals,
    root: i32,
    held: Option<Held>,
    /// When the task was last dumped.
    dumped: Instant,
}

/// A task that stands still.
struct Held {
    stopped: Vec<i32>,
    gpus: Option<gpu::Parked>,
    patience: Duration,
    until: Instant,
}

/// Runs the task that `folder` describes, and ends as its command does.
pub fn start(folder: &Path) -> io::Result<()> {
    namespaces::close_inherited_files();
    SigSet::all().thread_block()?;
    keeper::drop_handlers();
    let setup: Setup = read_value(&mut File::open(folder.join(SETUP))?)?;
    let (mut ending, teller) = io::pipe()?;
    let is_a_restore = setup.dump.is_some();
    let give_up = |error: io::Error| -> ! {
        let cause = error.to_string();
        let why = if is_a_restore { Repeat::Unrestored } else { Repeat::SaveBroke };
        write_outcome(folder, &Status::Repeat(why(cause)));
        std::process::exit(1)
    };
    if namespaces::enter(setup.dump.as_ref().map(|it| it.clocks))
        .unwrap_or_else(|it| give_up(it))
        .is_some()
    {
        drop(teller);
        root::end_like(ExitStatus::from_raw(read_value(&mut ending).unwrap_or(SIGKILL)));
    }
    let (init, worker) = Init::begin(folder, setup).unwrap_or_else(|it| give_up(it));
    init.serve(worker, teller)
}

impl Init {
    fn begin(folder: &Path, setup: Setup) -> io::Result<(Self, UnixStream)> {
        let (signals, mounts) = (Signals::listen()?, Mounts::make(folder, &setup)?);
        let log = setup.changes[0].clone();
        std::thread::spawn(move || {
            loop {
                let _ = files::touch(log.path());
                std::thread::sleep(BETWEEN_SIGNS_OF_LIFE);
            }
        });
        let (folder, relays, dumped) = (folder.to_owned(), Relay::both()?, Instant::now());
        let mut init = Self { folder, setup, mounts, relays, signals, root: 0, held: None, dumped };
        match init.setup.dump.take() {
            Some(dump) => init.restore(dump)?,
            None => init.launch()?,
        }
        let worker = UnixStream::connect(init.setup.socket.path())?;
        Ok((init, worker))
    }

    fn launch(&mut self) -> io::Result<()> {
        namespaces::spread_pids(self.setup.first_pid)?;
        self.link_shims(namespaces::last_pid()? + 1)?;
        // CRIU knows a program by its path, which /proc/self/exe has in another namespace.
        let mut root = Command::new(own_program()?);
        root.args([VERB, "root"]).arg(&self.folder).env_clear().stdin(File::open("/dev/null")?);
        root.stdout(self.relays[0].inlet.try_clone()?).stderr(self.relays[1].inlet.try_clone()?);
        namespaces::with_capabilities(&mut root, CapabilitySet::empty()).spawn().map(drop)
    }

    fn link_shims(&mut self, root: i32) -> io::Result<()> {
        self.root = root;
        self.setup
            .shims
            .iter()
            .try_for_each(|it| shim_folder::mirror(it.path(), &Place::shims().path(), root))
    }

    fn restore(&mut self, dump: Dump) -> io::Result<()> {
        let (image, deadline) =
            (self.folder.join(TO_RESTORE), Instant::now() + self.setup.patience);
        self.link_shims(dump.root)?;
        criu::restore(self.setup.criu.path(), &image, &dump, &self.relays, deadline)?;
        namespaces::set_last_pid(dump.last_pid)?;
        freeze::thaw(&dump.stopped);
        dump.gpus
            .iter()
            .try_for_each(|it| it.unpark(&self.setup.devices[1], true, deadline))
            .map_err(io::Error::other)?;
        tree::remove(&image)
    }

    fn serve(mut self, worker: UnixStream, teller: PipeWriter) -> io::Result<()> {
        let (mut worker, mut teller) = (Some(worker), Some(teller));
        loop {
            let pipes = self.relays.iter().map(|it| readable(&it.pipe));
            let mut wanted = Vec::from_iter(
                pipes.chain([readable(&self.signals.arrivals)]).chain(worker.iter().map(readable)),
            );
            let _ = poll(&mut wanted, self.held.as_ref().map(|_| 1000u16));
            let is_asked = wanted.get(3).is_some_and(|it| it.any() != Some(false));
            self.signals.take_in(self.root);
            let (ending, is_empty) = self.reap();
            self.relays.iter_mut().for_each(Relay::pass_on);
            if let Some(status) = ending {
                // What the command leaves running is for the keeper to judge, and is never saved.
                worker = None;
                if !self.setup.places.iter().all(|(place, source)| place.leads_to(source.path())) {
                    self.end(&Status::Repeat(Repeat::SaveBroke(
                        "its folders were taken from under it".into(),
                    )));
                }
                if ExitStatus::from_raw(status).signal() == Some(SIGKILL) {
                    write_outcome(
                        &self.folder,
                        &if root::sign_of_an_end().exists() {
                            Status::Signal(SIGKILL)
                        } else {
                            killed()
                        },
                    );
                }
                teller.take().iter_mut().try_for_each(|it| write_value(it, &status))?;
            }
            if is_empty {
                return Ok(());
            }
            worker.take_if(|it| is_asked && self.answer(it).is_err());
            if self.held.as_ref().is_some_and(|it| worker.is_none() || it.until < Instant::now()) {
                self.resume();
                self.signals.was_continued = true;
            }
        }
    }

    /// Returns the status of the root if it has ended, and whether no process is left.
    fn reap(&self) -> (Option<i32>, bool) {
        let mut ending = None;
        loop {
            match wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid.as_raw_pid() == self.root => {
                    ending = Some(status.as_raw())
                }
                Ok(Some(_)) => {}
                other => return (ending, other.is_err()),
            }
        }
    }

    fn answer(&mut self, worker: &mut UnixStream) -> io::Result<()> {
        match read_value(worker)? {
            Request::Dump(patience) => match self.dump(patience) {
                Ok(dump) => write_value(worker, &Ok::<_, ()>(dump)),
                Err(Failure::Broke(cause)) => self.end(&Status::Repeat(Repeat::SaveBroke(cause))),
                Err(Failure::Refused(cause)) => {
                    self.resume();
                    write_value(worker, &Err::<(), _>(cause))
                }
            },
            Request::Resume => {
                self.resume();
                write_value(worker, &())
            }
            Request::Confirm => {
                std::thread::sleep(SIGNALLING_TIME.saturating_sub(self.dumped.elapsed()));
                write_value(worker, &self.signals.check(self.root))
            }
            Request::End => self.end(&Status::Saved),
        }
    }

    fn dump(&mut self, patience: Duration) -> Result<Dump, Failure> {
        let refused = |error: io::Error| Failure::Refused(error.to_string());
        let (deadline, folder) = (Instant::now() + patience, self.folder.join(DUMPED));
        self.await_the_command();
        self.signals.was_continued = false;
        self.signals.check(self.root).map_err(Failure::Refused)?;
        tree::remove(&folder).and_then(|()| fs::create_dir(&folder)).map_err(refused)?;
        let gpus = gpu::park(&self.setup.devices[1], deadline)?;
        let frozen = freeze::freeze(deadline);
        let (stopped, until) =
            (frozen.clone().unwrap_or_default(), deadline + patience * PATIENCE_FOR_THE_WORKER);
        self.held = Some(Held { stopped: stopped.clone(), gpus: gpus.clone(), patience, until });
        frozen.map_err(Failure::Refused)?;
        self.relays.iter_mut().for_each(Relay::pass_on);
        let (files, last_pid) =
            (OpenFiles::of(&freeze::processes()), namespaces::last_pid().map_err(refused)?);
        if files.all.keys().any(|it| it.to_string_lossy().contains("/dev/nvidia")) {
            return Err(Failure::Refused(
                "it uses its GPU in a way that NVIDIA's driver cannot save".into(),
            ));
        } else if self.relays.iter().any(|it| it.is_cut) {
            return Err(Failure::Refused(
                "its node had no room for a copy of what it printed".into(),
            ));
        }
        let links = files.link_deleted();
        criu::dump(self.setup.criu.path(), &folder, self.root, deadline)?;
        drop(links);
        self.dumped = Instant::now();
        self.mounts.pack(&folder).map_err(refused)?;
        let open = files.all.into_iter().filter(|(path, _)| {
            !self.mounts.covers(path)
                && path.is_file()
                && !path.starts_with("/proc")
                && !path.starts_with("/sys")
        });
        Ok(Dump {
            root: self.root,
            last_pid,
            clocks: namespaces::clocks(),
            pipes: [
                self.relays[0].name().map_err(refused)?,
                self.relays[1].name().map_err(refused)?,
            ],
            stopped,
            gpus,
            open: open.map(|(path, access)| (path.into(), access)).collect(),
        })
    }

    /// Until the root has started the command, it has no session of its own, and cannot be dumped.
    fn await_the_command(&self) {
        let deadline = Instant::now() + LONGEST_START;
        while namespaces::last_pid().is_ok_and(|it| it <= self.root) && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
    }

    fn resume(&mut self) {
        let Some(Held { stopped, gpus, patience, .. }) = self.held.take() else { return };
        freeze::thaw(&stopped);
        if let Some(Err(cause)) =
            gpus.map(|it| it.unpark(&self.setup.devices[1], false, Instant::now() + patience))
        {
            self.end(&Status::Repeat(Repeat::SaveBroke(cause)));
        }
    }

    fn end(&self, status: &Status) -> ! {
        write_outcome(&self.folder, status);
        std::process::exit(0)
    }
}
