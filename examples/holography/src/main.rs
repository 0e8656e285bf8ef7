//! Near-field phase retrieval: an example of a task for Scavenge.
//!
//! It knows Scavenge only through the public contract: its arguments, `CUDA_VISIBLE_DEVICES`,
//! `SCAVENGE_CHECKPOINT`, SIGTERM, `result.json` and the warm protocol.

mod checkpoint;
mod hologram;
mod opencl;
mod optics;
mod phantom;
mod reconstruct;
mod reference;
mod serve;
mod simulate;
mod solver;

use clap::Parser;
use std::process::ExitCode;

/// Simulates near-field holograms, and recovers the phase of the object from them.
#[derive(Parser)]
enum Command {
    /// Write holograms of known phantoms, and their list, datasets.txt
    Simulate(simulate::Simulate),
    /// Write a hologram's phase as phase.png, and the error and device as result.json
    Reconstruct(reconstruct::Reconstruct),
    /// Reconstruct one hologram after another for `scavenge run --warm`, building the kernels once
    Serve(reconstruct::Settings),
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::Simulate(command) => command.run().map(|()| ExitCode::SUCCESS),
        Command::Reconstruct(command) => command.run(),
        Command::Serve(settings) => serve::serve(settings).map(|()| ExitCode::SUCCESS),
    };
    outcome.unwrap_or_else(|error| {
        eprintln!("error: {error:#}");
        ExitCode::FAILURE
    })
}
