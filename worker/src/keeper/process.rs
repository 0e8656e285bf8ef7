//! The keeper itself. Its standard input is a socket to the worker.

use super::cues::Cues;
use super::folders::Maker;
use super::kept::Kept;
use super::warm::Host;
use super::{News, Order};
use crate::machine::Status;
use std::io;

pub fn main() -> io::Result<()> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let _ = nix::sys::prctl::set_name(c"keeper");
    // Commands inherit this, and so the kernel kills one of them for memory before the worker.
    let _ = std::fs::write("/proc/self/oom_score_adj", "500");
    let (mut cues, mut maker, mut host) = (Cues::listen()?, Maker::default(), Host::default());
    loop {
        while !host.idle(&cues, maker.deadline()) {
            maker.remove_if_due();
        }
        let Some(order) = cues.order() else { break };
        let exit = match order {
            Order::Run(program, folders) => {
                maker.set_umask(program.umask);
                maker.around(folders, || match Kept::spawn(&program) {
                    Ok(mut kept) => {
                        kept.watch(&mut cues, None);
                        let mut exit = kept.finish();
                        if let Some(files) = &program.job_files {
                            exit.last_words = files.last_words();
                        }
                        exit
                    }
                    Err(cause) => Status::CannotStart(cause).into(),
                })
            }
            Order::Host(program, folder) => {
                maker.set_umask(program.umask);
                host.take_on(program, folder);
                continue;
            }
            Order::Ask(request, folders) => {
                maker.around(Some(folders), || host.ask(request, &mut cues))
            }
            Order::Retire => {
                maker.remove();
                host.retire(&mut cues);
                Status::Code(0).into()
            }
            // What they were meant for has ended.
            Order::Warn(_) | Order::Signal(..) | Order::Kill => continue,
        };
        cues.tell(&News::Exit(exit));
    }
    maker.remove();
    host.retire(&mut cues);
    Ok(())
}
