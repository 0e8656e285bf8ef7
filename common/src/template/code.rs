//! Inputs that a command would hand to a shell as code.

use super::Values;
use crate::input::InputRef;
use crate::problem::Problem;
use crate::process::SHELLS;
use crate::spec::{Options, Recipe};
use crate::text::{Text, quoted};
use std::path::Path;

/// Fails at the first input that a shell would read as code, or that no program could be given.
pub fn refuse<'a>(
    recipe: &Recipe,
    options: &Options,
    inputs: impl Iterator<Item = &'a InputRef> + Clone,
) -> Result<(), Problem> {
    super::length::refuse(recipe, options, inputs.clone())?;
    if let Some(until) = &options.saving.until {
        refuse_traps("--until", std::slice::from_ref(until), inputs.clone())?;
    }
    match inline_script(&recipe.command) {
        _ if options.execution.warm => Ok(()),
        _ if recipe.shell => refuse_traps("the command", &recipe.command, inputs),
        Some(script) if !recipe.no_placeholders => {
            inputs.into_iter().try_for_each(|input| refuse_inline(script, input))
        }
        _ => Ok(()),
    }
}

/// Wherever bash wants a number, it runs the command in a value such as `a[$(command)]`.
fn refuse_traps<'a>(
    what: &str,
    words: &[Text],
    inputs: impl Iterator<Item = &'a InputRef>,
) -> Result<(), Problem> {
    let code = words.iter().map(Text::lossy).collect::<Vec<_>>().join(" ");
    if !["((", "[", "let ", "-i ", "-v ", "${"].iter().any(|sign| code.contains(sign)) {
        return Ok(());
    }
    let is_trap =
        |value: &&[u8]| value.iter().skip_while(|&&it| it != b'[').any(|it| b"$`".contains(it));
    match inputs.flat_map(InputRef::values).find(is_trap) {
        None => Ok(()),
        Some(value) => Err(Problem::usage(
            format!(
                "bash could read this input as code, if {what} does arithmetic: {}",
                Text::from(value)
            ),
            "pass it to a program without --shell",
        )),
    }
}

/// The code in `sh -c CODE`.
fn inline_script(command: &[Text]) -> Option<&Text> {
    let is_a_shell =
        |word: &Text| SHELLS.iter().any(|shell| word.path().ends_with(Path::new(shell)));
    let shell = command.iter().position(is_a_shell)?;
    let runs_code = |word: &Text| matches!(word.bytes(), [b'-', flags @ ..] if flags.contains(&b'c') && !flags.starts_with(b"-"));
    let options = command[shell + 1..].iter().take_while(|word| word.path().extension().is_none());
    command.get(shell + 2 + options.into_iter().position(runs_code)?)
}

fn refuse_inline(script: &Text, input: &InputRef) -> Result<(), Problem> {
    let is_code = |value: &Text| {
        let ascii: Vec<u8> = value.bytes().iter().copied().filter(u8::is_ascii).collect();
        !ascii.is_empty() && quoted(&ascii) != ascii
    };
    let values = Values::of(input, 1);
    let Some(value) = values.input_values(script).into_iter().find(is_code) else {
        return Ok(());
    };
    let hint = match values.expand(script) == value {
        true => format!("if each input is a line of bash, say so: --shell -- eval {script}"),
        false => "drop the `sh -c` and add --shell, which quotes every value; if one is meant as \
                  code, put `eval` before it"
            .to_owned(),
    };
    Err(Problem::usage(format!("the shell behind -c would read this input as code: {value}"), hint))
}
