//! The keeper itself. Its standard input is a socket to the worker.

use super::poller::Poller;
use super::process_tree::ProcessTree;
use super::warm::WarmHost;
use super::{KeeperMessage, KeeperOrder};
use crate::machine::Status;
use std::io;

pub fn main() -> io::Result<()> {
    nix::sys::prctl::set_child_subreaper(true)?;
    let _ = nix::sys::prctl::set_name(c"keeper");
    // Commands inherit this, and so the kernel kills one of them for memory before the worker.
    let _ = std::fs::write("/proc/self/oom_score_adj", "500");
    let (mut poller, mut host) = (Poller::listen()?, WarmHost::default());
    loop {
        while !host.idle(&poller) {}
        let Some(order) = poller.order() else { break };
        let exit = match order {
            KeeperOrder::Run(program) => match ProcessTree::spawn(&program) {
                Ok(mut tree) => {
                    tree.watch(&mut poller, None);
                    tree.finish()
                }
                Err(cause) => Status::CannotStart(cause).into(),
            },
            KeeperOrder::Host(program, folder) => {
                host.set_program(program, folder);
                continue;
            }
            KeeperOrder::Ask(request) => host.ask(request, &mut poller),
            KeeperOrder::Retire => {
                host.retire(&mut poller);
                Status::Code(0).into()
            }
            // The command that these orders were meant for has ended.
            KeeperOrder::Warn(_) | KeeperOrder::Signal(..) | KeeperOrder::Kill => continue,
        };
        poller.tell(&KeeperMessage::Exit(exit));
    }
    host.retire(&mut poller);
    Ok(())
}
