//! The keeper itself. Its standard input is a socket to the worker.

use super::poller::Poller;
use super::process_tree::ProcessTree;
use super::warm::WarmHost;
use super::{KeeperMessage, KeeperOrder, Program};
use crate::machine::{Exit, Status};
use crate::recorder::Recorder;
use std::io;

pub fn main() -> io::Result<()> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let _ = nix::sys::prctl::set_name(c"keeper");
    // Commands inherit this, and so the kernel kills one of them for memory before the worker.
    let _ = std::fs::write("/proc/self/oom_score_adj", "500");
    let (mut poller, mut host) = (Poller::listen()?, WarmHost::default());
    let mut recorder = Recorder::default();
    loop {
        while !host.idle(&poller) {}
        let Some(order) = poller.order() else { break };
        let exit = match order {
            KeeperOrder::Brief(brief) => {
                recorder.brief(*brief);
                continue;
            }
            KeeperOrder::Run(program) => run(program, &mut poller, &mut recorder),
            KeeperOrder::Host(program, folder) => {
                host.set_program(program, folder);
                continue;
            }
            KeeperOrder::Ask(request) => host.ask(request, &mut poller, &mut recorder),
            KeeperOrder::Retire => {
                host.retire(&mut poller);
                recorder.forget_process();
                Status::Code(0).into()
            }
            // The command that these orders were meant for has ended.
            KeeperOrder::Warn(_)
            | KeeperOrder::Signal(..)
            | KeeperOrder::Record
            | KeeperOrder::Kill => continue,
        };
        poller.tell(&KeeperMessage::Exit(exit));
    }
    host.retire(&mut poller);
    Ok(())
}

fn run(mut program: Program, poller: &mut Poller, recorder: &mut Recorder) -> Exit {
    if let Some(Err(repeat)) = program.plan.take().map(|it| recorder.begin(*it)) {
        return Status::Repeat(repeat).into();
    }
    let (exit, was_ordered) = match ProcessTree::spawn(&program) {
        Ok(mut tree) => {
            tree.watch(poller, None, recorder);
            let was_ordered = tree.was_ordered();
            (tree.finish(), was_ordered)
        }
        Err(cause) => (Status::CannotStart(cause).into(), false),
    };
    super::receipt::add_receipt(exit, recorder, was_ordered, false)
}
