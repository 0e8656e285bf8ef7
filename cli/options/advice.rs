//! Warnings about what a submission may do, but seldom means to.

use crate::program::Program;
use crate::render::shown_path;
use scavenge_common::problem::Problem;
use scavenge_common::seats::WHOLE_GPU;
use scavenge_common::spec::{BatchSpec, Recipe};
use scavenge_common::template::has_placeholder;
use scavenge_common::text::command_line;
use scavenge_deploy::slurm::variables::{ARRAY_INDEX, ARRAY_PREFIX};
use std::io::Read;

/// How many bytes of each script are looked at.
const LONGEST_SCRIPT: u64 = 1 << 20;

/// A command or script: its name in a warning, and its text.
type Source = (String, String);

pub fn on(spec: &BatchSpec) -> Vec<Problem> {
    let sources = sources(spec);
    let mut advice = Vec::from_iter(race_in_place(spec, &sources));
    advice.extend(job_script(&sources));
    advice.extend(lone_rank(spec, &sources));
    advice
}

/// The command, and the scripts that it names.
fn sources(spec: &BatchSpec) -> Vec<Source> {
    let read = |path: std::path::PathBuf| {
        let (file, mut bytes) = (path.is_file().then(|| std::fs::File::open(&path))?, Vec::new());
        file.ok()?.take(LONGEST_SCRIPT).read_to_end(&mut bytes).ok()?;
        // Compiled programs are skipped, as they name every variable that their libraries know.
        let text = String::from_utf8_lossy(&bytes).into_owned();
        (!text.contains('\0')).then(|| (shown_path(&path).to_string(), text))
    };
    let line = ("the command".to_owned(), command_line(&spec.recipe.command).lossy().into_owned());
    [line].into_iter().chain(Program::of(&spec.recipe).files().filter_map(read)).collect()
}

fn names_its_output(recipe: &Recipe, sources: &[Source]) -> bool {
    has_placeholder(recipe, "out")
        || sources.iter().any(|(_, text)| text.contains("SCAVENGE_OUTPUT"))
}

fn race_in_place(
    BatchSpec { recipe, options, .. }: &BatchSpec,
    sources: &[Source],
) -> Option<Problem> {
    (options.execution.race && !options.execution.warm && !names_its_output(recipe, sources)).then(|| {
        Problem::usage(
            "the command names no {out}, and with --race two copies would write to the same files",
            "have it write only to {out}, or leave --race out",
        )
    })
}

fn job_script(sources: &[Source]) -> Vec<Problem> {
    let first = |is_in: fn(&str) -> bool| sources.iter().find(|it| is_in(&it.1)).map(|it| &it.0);
    let directives = first(|text| text.lines().any(|line| line.starts_with("#SBATCH"))).map(|it| {
        Problem::usage(
            format!("{it} has #SBATCH lines, which are not read"),
            "`scavenge sbatch SCRIPT` reads them; here, give them as options: --gpus, --cpus and \
             --timeout for a task, and --pilots N with --partition, --mem and --time for the pilots",
        )
    });
    let array = first(|text| text.contains(ARRAY_PREFIX)).map(|it| {
        Problem::usage(
            format!("{it} names a {ARRAY_PREFIX} variable, and tasks have none"),
            format!("use `scavenge sbatch --array=1-N SCRIPT`; or give the indices as --range 1-N, and read \
             $SCAVENGE_INPUT in place of {ARRAY_INDEX}"),
        )
    });
    [directives, array].into_iter().flatten().collect()
}

fn lone_rank(spec: &BatchSpec, sources: &[Source]) -> Option<Problem> {
    let gpus =
        spec.options.resources.needs.gpus.map(|gpus| gpus / WHOLE_GPU).filter(|gpus| *gpus > 1)?;
    let says = |words: &str| sources.iter().any(|(_, text)| text.contains(words));
    let mut variables = [&spec.environment, &spec.recipe.variables].into_iter();
    let is_told = says("--nproc") || variables.any(|it| it.get("PET_NPROC_PER_NODE").is_some());
    ((says("torchrun") || says("torch.distributed.run")) && !is_told).then(|| {
        Problem::usage(
            format!("torchrun starts one process, though each task has {gpus} GPUs"),
            format!("write `torchrun --nproc-per-node {gpus}`"),
        )
    })
}
