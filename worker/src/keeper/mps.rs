//! Taking a command's processes off the MPS server before they are killed.
//!
//! NVIDIA's manual says that a client which dies with work on the GPU can hang or corrupt the other
//! clients, unless `terminate_client` has succeeded for it first.

use crate::machine::Status;
use scavenge_common::text::Text;
use serde::{Deserialize, Serialize};
use std::process::{Command, Stdio};

/// The control program has been seen to hang.
const MOST_SECONDS: &str = "5";
/// It gets the control program and the pids. The answer 0 is CUDA's code for success.
const TERMINATE: &str = r#"control=$1; shift
servers=$(echo get_server_list | "$control") || exit
for server in $servers; do
    for client in $(echo "get_client_list $server" | "$control"); do
        case " $* " in *" $client "*)
            [ "$(echo "terminate_client $server $client" | "$control")" = 0 ] || exit
        esac
    done
done"#;

/// The daemon that a command's processes may be clients of.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct MpsControl {
    pub program: Text,
    pub pipes: Text,
}

pub struct Clients {
    control: MpsControl,
    /// Whether taking them off has worked, once it was tried.
    have_left: Option<bool>,
    has_crashed: bool,
}

impl Clients {
    pub fn new(control: MpsControl) -> Self {
        Self { control, have_left: None, has_crashed: false }
    }

    /// Takes those of these processes off the server that are its clients. It does that only once.
    pub fn take_off(&mut self, pids: &[i32]) {
        if self.have_left.is_none() && !pids.is_empty() {
            let mut command = Command::new("timeout");
            command.args(["-s", "KILL", MOST_SECONDS, "sh", "-c", TERMINATE, "sh"]);
            command.arg(self.control.program.os()).args(pids.iter().map(i32::to_string));
            command.env("CUDA_MPS_PIPE_DIRECTORY", self.control.pipes.os());
            command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(Stdio::null());
            self.have_left = Some(command.status().is_ok_and(|it| it.success()));
        }
    }

    /// Takes in how the command has ended. A shell adds 128 to the signal that ended its program.
    pub fn note_end(&mut self, status: &Status) {
        let is_sudden = matches!(status, Status::Signal(_) | Status::Code(129..=159));
        self.has_crashed |= is_sudden && self.have_left != Some(true);
    }

    pub fn may_have_harmed_others(&self) -> bool {
        self.has_crashed || self.have_left == Some(false)
    }
}
