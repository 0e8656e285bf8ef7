//! Refusing `--checkpoint=process` where it cannot work, before any task runs.

use scavenge_common::problem::Problem;
use scavenge_common::spec::BatchSpec;
use scavenge_common::template::has_placeholder;

pub fn check(spec: &BatchSpec) -> Result<(), Problem> {
    if !spec.options.saving.saves_processes() {
        return Ok(());
    } else if let Some(option) = spec.obstacle_to_saving(&spec.options) {
        let hint = match option {
            "--signal" => {
                "a script that saves itself at a signal needs no --checkpoint; leave one of them out"
            }
            _ => "leave one of them out; a program that can save itself needs only --checkpoint",
        };
        return Err(Problem::usage(
            format!("--checkpoint=process does not work with {option}"),
            hint,
        ));
    } else if has_placeholder(&spec.recipe, "checkpoint") {
        let cause =
            "the command uses {checkpoint}, and with --checkpoint=process its tasks have none";
        return Err(Problem::usage(
            cause,
            "a program that can save itself needs only --checkpoint",
        ));
    }
    let refusal = |it: Problem| {
        Problem::usage(format!("--checkpoint=process needs CRIU, and {}", it.cause), it.hint)
    };
    scavenge_worker::saver::find_criu(&spec.environment).map(drop).map_err(refusal)
}

pub fn vain_interval() -> Problem {
    Problem::usage(
        "--save-every is for --checkpoint=process",
        "add that; a program that saves itself picks its own times",
    )
}
