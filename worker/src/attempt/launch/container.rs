//! A command, inside Apptainer or Singularity.

use crate::keeper::Command;
use crate::machine::{Image, MpsDaemon};
use crate::node::devices::{CUDA, HIP, ORDER, ROCR};
use scavenge_common::environment::Environment;
use scavenge_common::text::Text;

/// Wraps `command` to run in `image`. `given` are the variables of `--env`. `gpus` is the flag for
/// the node's kind of GPU, and its MPS daemon, if the command has any.
pub fn contained(
    mut command: Command,
    image: &Image,
    given: &Environment,
    gpus: Option<(&str, Option<&MpsDaemon>)>,
) -> Command {
    let mut argv = vec![image.runtime.clone(), "--quiet".into(), "exec".into()];
    argv.extend(gpus.map(|(flag, _)| flag.into()));
    let pipes = gpus.and_then(|(_, mps)| mps).map(|mps| Text::from(mps.pipes.clone()));
    for bind in image.binds.iter().cloned().chain(pipes) {
        argv.extend(["--bind".into(), bind]);
    }
    argv.extend(["--pwd".into(), command.folder.clone(), image.path.clone()]);
    argv.append(&mut command.argv);

    // Variables pass into the container by themselves, but yield to the image's own. Those in
    // `firm` must not yield.
    let environment = &mut command.environment;
    let devices = [CUDA, ROCR, HIP, ORDER].into_iter();
    let devices = devices.filter_map(|name| Some((name.into(), environment.get(name)?.clone())));
    let given = given.iter().map(|(name, value)| (name.clone(), value.clone()));
    let tools = image.tools.clone().map(|folder| ("APPEND_PATH".into(), folder));
    let firm: Vec<(Text, Text)> = given.chain(devices).chain(tools).collect();
    let is_apptainer = image.runtime.path().ends_with("apptainer");
    for runtime in ["APPTAINER", "SINGULARITY"].into_iter().take(if is_apptainer { 1 } else { 2 }) {
        // Without this, a shell would evaluate the variables' values.
        environment.set(&format!("{runtime}_NO_EVAL"), "1");
        for (name, value) in &firm {
            environment.set(&format!("{runtime}ENV_{}", name.lossy()), value.clone());
        }
    }
    Command { argv, ..command }
}
