//! Inputs that are too long to be passed to a program.

use super::{Values, templates};
use crate::input::InputRef;
use crate::problem::Problem;
use crate::spec::{Options, Recipe};
use crate::text::Text;

/// Linux takes 128 KiB in one argument or variable. The rest is left for its name, and for paths.
const LONGEST_STRING: usize = 127 << 10;
/// JSON spells a control character in six bytes, and no quoting takes more.
const MOST_GROWTH: usize = 6;

/// Fails at the first input with which the command could not be started.
pub fn refuse<'a>(
    recipe: &Recipe,
    options: &Options,
    inputs: impl Iterator<Item = &'a InputRef>,
) -> Result<(), Problem> {
    let words = || templates(recipe).map(Text::bytes);
    let uses = words().flatten().filter(|it| **it == b'{').count() + 1;
    // Millions of short inputs need no closer look.
    let harmless =
        LONGEST_STRING.saturating_sub(words().map(<[u8]>::len).sum()) / uses / MOST_GROWTH;
    for input in inputs.filter(|it| it.size() > harmless && !options.execution.warm) {
        let (values, row) =
            (Values::of(input, 1), serde_json::Value::from(input.fields_json()).to_string());
        let variables = values.variables(recipe);
        let lengths =
            values.argv(recipe).into_iter().chain(variables.iter().map(|it| it.1.clone()));
        if let Some(length) =
            lengths.map(|it| it.bytes().len()).chain([row.len()]).find(|it| *it > LONGEST_STRING)
        {
            let start = Text::from(&input.value()[..input.value().len().min(40)]);
            return Err(Problem::usage(
                format!(
                    "the input that starts with {start} makes an argument or a variable of {} KiB, and the limit is 127 KiB",
                    length.div_ceil(1024)
                ),
                "an input is a name or a value; keep bulk data in files, and list those",
            ));
        }
    }
    Ok(())
}
