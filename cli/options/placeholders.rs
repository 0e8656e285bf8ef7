//! Mistakes with placeholders that are best caught before any task runs.

use crate::program::check_syntax;
use scavenge_common::input::{InputList, InputRef, column_key};
use scavenge_common::problem::Problem;
use scavenge_common::spec::{BatchSpec, Recipe};
use scavenge_common::template::{
    OWN_NAMES, VALUE_NAMES, Values, braces, code, staged_name, templates,
};
use scavenge_common::text::Text;
use std::path::{Path, PathBuf};

pub fn check(spec: &BatchSpec, inputs: &InputList) -> Result<(), Problem> {
    let Some(first) = inputs.first() else { return Ok(()) };
    let (recipe, options) = (&spec.recipe, &spec.options);
    if options.execution.warm {
        check_warm(recipe, first)?;
    } else if recipe.shell {
        check_line("the command", &values(first).argv(recipe), &recipe.command, first)?;
    }
    if let Some(until) = &options.saving.until {
        check_line(
            "--until",
            &values(first).shell_argv(until),
            std::slice::from_ref(until),
            first,
        )?;
    }
    let command = templates(recipe).filter(|_| !options.execution.warm);
    let words = command
        .chain(&options.outputs.require)
        .chain(&options.saving.until)
        .chain(&options.outputs.makes);
    let names: Vec<&[u8]> = words.flat_map(|word| braces(word.bytes())).map(|it| it.1).collect();
    options.outputs.makes.iter().try_for_each(check_made)?;
    for name in &names {
        check_name(&Text::from(*name), first, spec)?;
    }

    let previous = spec.links.after_each.as_ref().map(|_| Path::new("previous"));
    let takes_all =
        Values { is_warm: options.execution.warm, previous, ..values(first) }.appends_input(recipe);
    check_keys(inputs, first, &names, takes_all)?;
    code::refuse(recipe, options, inputs.iter())
}

/// Whether the values of `--env` have placeholders. Their other braces are checked like the command's.
pub fn are_in_variables(spec: &BatchSpec, inputs: &InputList) -> Result<bool, Problem> {
    let Some(first) = inputs.first() else { return Ok(false) };
    let staged = Vec::from_iter(first.staged().map(|_| PathBuf::new()));
    let previous = spec.links.after_each.as_ref().map(|_| Path::new("previous"));
    let (all, mut has_any) = (Values { staged: &staged, previous, ..values(first) }, false);
    for (name, value) in spec.recipe.variables.iter() {
        let is_filled = all.expand(value) != *value;
        if spec.options.execution.warm && is_filled {
            return Err(Problem::usage(
                format!(
                    "a warm command serves many tasks, so --env {name} cannot stand for one of them"
                ),
                "each request names the input and the folders; if the braces are the program's own, add --no-placeholders",
            ));
        }
        braces(value.bytes())
            .filter(|_| !spec.options.execution.warm)
            .try_for_each(|(_, it)| check_name(&it.into(), first, spec))?;
        has_any |= is_filled;
    }
    Ok(has_any)
}

/// What to write in place of a name that is nearly a placeholder's, or is one that means nothing here.
fn near_miss(name: &str) -> Option<&'static str> {
    let key = column_key(name);
    let key = key.trim_end_matches(char::is_numeric);
    let key = ["dir", "folder", "path", "file", "s"]
        .iter()
        .find_map(|it| key.strip_suffix(it).filter(|it| it.len() > 1))
        .filter(|_| key != "previous")
        .unwrap_or(key);
    Some(match key {
        "out" | "output" | "ouput" | "outpt" | "otu" | "uot" => "write {out}",
        "in" | "input" => "write {} for the input",
        "checkpoint" | "ckpt" | "chkpt" | "chekpoint" | "checkpont" | "checkpiont" => {
            "write {checkpoint}"
        }
        "previous" | "prev" | "previos" | "pervious" => {
            "write {previous}, and give --after-each BATCH"
        }
        "staged" | "stage" => "write {staged}, and give --stage FILE",
        "round" => "write {round}",
        "scratch" => "use $SCAVENGE_SCRATCH, with --shell",
        _ => return None,
    })
}

fn check_made(pattern: &Text) -> Result<(), Problem> {
    let is_own = |name: &str| {
        OWN_NAMES.contains(&name)
            || name == "previous"
            || name.trim_end_matches(char::is_numeric) == staged_name(0)
    };
    match braces(pattern.bytes()).map(|it| Text::from(it.1)).find(|name| is_own(&name.lossy())) {
        Some(name) => Err(Problem::usage(
            format!(
                "--makes is for paths outside the pool, which are the same in each attempt, and cannot have {{{name}}}"
            ),
            "for a file in the output folder, use --require",
        )),
        None => Ok(()),
    }
}

/// Checks that rows of JSON do not differ in the keys that the command uses. It uses the `names`
/// that it has in braces, or, if it has none and so `takes_all`, every cell in order.
fn check_keys(
    inputs: &InputList,
    first: &InputRef,
    names: &[&[u8]],
    takes_all: bool,
) -> Result<(), Problem> {
    let takes_value = names.iter().any(|name| VALUE_NAMES.iter().any(|it| it.as_bytes() == *name));
    let is_used =
        |(at, key): &(usize, &[u8])| takes_all || names.contains(key) || (takes_value && *at == 0);
    let used = Vec::from_iter(keys(first).enumerate().filter(is_used).map(|it| it.1));
    for (number, row) in (1..).zip(inputs.iter()) {
        if used.is_empty() || keys(row).eq(keys(first)) {
            continue;
        }
        if let Some(key) = used.iter().find(|key| !keys(row).any(|it| it == **key)) {
            let cause =
                format!("object {number} has no key {}, which the command uses", Text::from(*key));
            return Err(Problem::usage(cause, "add it there; null gives an empty value"));
        } else if takes_all {
            let cause = format!(
                "object {number} has more keys than the first, and the command gets every value"
            );
            return Err(Problem::usage(cause, "name those that it needs, as {KEY}"));
        }
    }
    Ok(())
}

fn keys(row: &InputRef) -> impl Iterator<Item = &[u8]> {
    row.fields().map(|(key, _)| key)
}

/// Checks a warm command, which can have no placeholders. Braces within inline code are taken for
/// the code's own.
fn check_warm(recipe: &Recipe, example: &InputRef) -> Result<(), Problem> {
    if recipe.shell
        && let Some(line) = (Values { is_warm: true, ..values(example) }).argv(recipe).last()
    {
        check_syntax("the command", line)?;
    }
    if recipe.no_placeholders {
        return Ok(());
    }
    let mut words =
        recipe.command.iter().filter(|word| !word.bytes().iter().any(u8::is_ascii_whitespace));
    match words.find(|it| values(example).expand(it) != **it) {
        None => Ok(()),
        Some(word) => Err(Problem::usage(
            format!("a warm command serves many tasks, so {word} cannot stand for one of them"),
            "leave it out, as each request names the input and the folders; or, if the braces are \
             the program's own, add --no-placeholders",
        )),
    }
}

pub(super) fn values(input: &InputRef) -> Values<'_> {
    Values { output: Path::new("out"), checkpoint: Path::new("saved"), ..Values::of(input, 1) }
}

/// Checks a line of bash, which is made of `words`. `argv` runs that line for the first input.
fn check_line(what: &str, argv: &[Text], words: &[Text], first: &InputRef) -> Result<(), Problem> {
    let Some(script) = argv.last() else { return Ok(()) };
    check_syntax(what, script)?;
    let code = words.iter().map(Text::lossy).collect::<Vec<_>>().join(" ").replace("<<<", "");
    let body = code.split_once("<<").and_then(|(_, rest)| rest.split_once('\n'));
    if let Some((_, body)) = body
        && values(first).expand(&body.into()).bytes() != body.as_bytes()
    {
        return Err(Problem::usage(
            format!(
                "{what} has a placeholder in or after a here-document, where it cannot be quoted"
            ),
            "set a variable first, as in `file={}; cat <<END`, and use $file there",
        ));
    }
    Ok(())
}

fn check_name(name: &Text, example: &InputRef, spec: &BatchSpec) -> Result<(), Problem> {
    let columns: Vec<Text> = example.fields().map(|(column, _)| column.into()).collect();
    let is_staged = (0..example.staged().count()).any(|at| staged_name(at) == name.lossy());
    let is_previous = name.bytes() == b"previous" && spec.links.after_each.is_some();
    let (is_own, is_column) =
        (is_staged || is_previous || OWN_NAMES.contains(&&*name.lossy()), columns.contains(name));
    let is_near = |column: &&Text| {
        !column.bytes().is_empty() && column.lossy().to_lowercase() == name.lossy().to_lowercase()
    };
    if is_own && is_column {
        let cause = format!("{{{name}}} is a placeholder of scavenge's own, and also a column");
        return Err(Problem::usage(cause, "rename the column"));
    }
    let is_word = name.lossy().starts_with(char::is_alphabetic)
        && name.lossy().chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    let near = columns.iter().find(is_near);
    if !(columns.is_empty() || is_own || is_column) && (is_word || near.is_some()) {
        let known: Vec<String> = columns.iter().map(Text::to_string).collect();
        let hint = match near {
            Some(column) => format!("write {{{column}}}"),
            None => {
                "correct the name; if the braces are the program's own, put a space inside".into()
            }
        };
        let cause = format!("the table has no column {name}; it has: {}", known.join(", "));
        return Err(Problem::usage(cause, hint));
    }
    if let Some(remedy) = near_miss(&name.lossy()).filter(|_| is_word && !(is_own || is_column)) {
        let hint = format!(
            "{remedy}; if the braces are the program's own, put a space inside, or add --no-placeholders"
        );
        return Err(Problem::usage(format!("{{{name}}} is no placeholder here"), hint));
    }
    if name.bytes() == b"checkpoint" && !spec.options.saving.saves_itself() {
        let hint = "add --checkpoint, --rounds or --until";
        return Err(Problem::usage("the command uses {checkpoint}, but its tasks have none", hint));
    }
    Ok(())
}
