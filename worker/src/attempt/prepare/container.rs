//! Making sure, once for each batch, that its container starts on this node.

use super::Preparer;
use crate::attempt::launch::contained;
use crate::keeper::Command;
use crate::machine::{Image, Status};
use scavenge_common::environment::Environment;
use scavenge_common::process::{find_program, own_program};
use scavenge_common::spec::{BatchSpec, Container};
use scavenge_common::text::{Text, last_lines};
use scavenge_common::time::{brief, seconds};
use scavenge_common::tree;
use std::path::Path;
use std::time::Duration;
use tokio::sync::mpsc::unbounded_channel;
use tokio::time::timeout;

/// How long a call to the container runtime may take: enough to unpack a large image.
const PATIENCE: Duration = seconds(1800);

pub async fn provide(
    preparer: &Preparer<'_>,
    spec: &BatchSpec,
    environment: Environment,
) -> Result<Image, String> {
    let (node, folder) = (preparer.node, spec.recipe.folder.path());
    let path = spec.recipe.container.as_ref().map(|it| it.image.clone()).unwrap_or_default();
    let search = environment.get("PATH").map(Text::os);
    let runtime =
        Container::RUNTIMES.iter().find_map(|it| find_program(it.as_ref(), search, folder));
    let runtime =
        runtime.ok_or(format!("neither apptainer nor singularity is on PATH on {}", node.name))?;
    if !path.path().exists() {
        return Err(format!("there is no image {path} on {}", node.name));
    }
    let program = own_program().ok();
    let own = [&*node.pool_folder, folder, &node.scratch].into_iter();
    let own = own.chain(environment.get("TMPDIR").map(Text::path)).chain(program.as_deref());
    let binds = bindable(own.chain(spec.attachments.binds.iter().map(Text::path)));
    let tools = program.as_deref().and_then(Path::parent).map(Text::from);
    let mut image = Image { runtime: runtime.into(), path, is_unpacked: false, binds, tools };

    let log = &preparer.log;
    let command = |argv| Command {
        argv,
        environment: environment.clone(),
        folder: spec.recipe.folder.clone(),
        logs: [log.clone(), log.clone()],
        ..Command::default()
    };
    let probe = |image: &Image| {
        contained(
            command(["/bin/sh", "-c", ":"].map(Text::from).into()),
            image,
            &spec.recipe.variables,
            None,
        )
    };
    let Err(cause) = run(preparer, probe(&image)).await else { return Ok(image) };
    // Where an ordinary user cannot mount an image file, it can still be unpacked.
    let copy = Text::from(node.fresh_path("image"));
    let unpack = vec![
        image.runtime.clone(),
        "build".into(),
        "--sandbox".into(),
        copy.clone(),
        image.path.clone(),
    ];
    if image.path.path().is_file() && run(preparer, command(unpack)).await.is_ok() {
        (image.path, image.is_unpacked) = (copy.clone(), true);
        if run(preparer, probe(&image)).await.is_ok() {
            return Ok(image);
        }
    }
    let _ = tree::remove(copy.path());
    Err(format!("on {}, {cause}", node.name))
}

async fn run(preparer: &Preparer<'_>, command: Command) -> Result<(), String> {
    let runtime = command.argv[0].clone();
    match timeout(PATIENCE, preparer.keepers.run(command, &mut unbounded_channel().1)).await {
        Ok(exit) if exit.status == Status::Code(0) => Ok(()),
        Ok(exit) => {
            Err(format!("{runtime} failed ({}):\n{}", exit.status, last_lines(&exit.log_tail, 3)))
        }
        Err(_) => Err(format!("{runtime} hung for {}", brief(PATIENCE))),
    }
}

/// The paths to bind: those that are on this node and not within another. `--bind` cannot spell a
/// comma or a colon, so a path with one is reached through a folder above it.
fn bindable<'a>(paths: impl Iterator<Item = &'a Path>) -> Vec<Text> {
    let is_plain =
        |path: &&Path| !path.as_os_str().as_encoded_bytes().iter().any(|it| b",:\"\n".contains(it));
    let plain = paths.filter_map(|path| path.ancestors().find(is_plain));
    let mut paths: Vec<&Path> =
        plain.filter(|it| it.is_absolute() && it.parent().is_some() && it.exists()).collect();
    paths.sort_unstable();
    paths.dedup_by(|inner, outer| inner.starts_with(outer));
    paths.into_iter().map(Text::from).collect()
}
