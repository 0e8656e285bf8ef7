//! Placeholders: from a batch's command and one input to an argument vector.

pub mod code;
mod length;
mod pipes;
mod shell;

use crate::environment::Environment;
use crate::input::InputRef;
use crate::spec::Recipe;
use crate::text::{Text, command_line};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// What the placeholders of one attempt stand for.
pub struct Values<'a> {
    pub input: &'a InputRef,
    pub number: u32,
    pub round: u32,
    pub output: &'a Path,
    pub checkpoint: &'a Path,
    pub staged: &'a [PathBuf],
    /// With `--after-each`, the result folder of the task before it.
    pub previous: Option<&'a Path>,
    /// Whether the command is warm. It then serves many tasks, so only its staged files have
    /// placeholders.
    pub is_warm: bool,
}

/// The placeholder names that are not columns.
pub const OWN_NAMES: [&str; 3] = ["out", "checkpoint", "round"];
/// The placeholder names that stand for the input's value, or a part of it.
pub const VALUE_NAMES: [&str; 5] = ["", "/", "//", ".", "/."];

enum Piece<'a> {
    Literal(&'a [u8]),
    Value { bytes: Vec<u8>, from_input: bool },
}

impl<'a> Values<'a> {
    /// The values for the first round of a task that has no folders.
    pub fn of(input: &'a InputRef, number: u32) -> Self {
        let (output, checkpoint) = (Path::new(""), Path::new(""));
        Self {
            input,
            number,
            round: 1,
            output,
            checkpoint,
            staged: &[],
            previous: None,
            is_warm: false,
        }
    }
}

impl Values<'_> {
    /// The argument vector to run.
    pub fn argv(&self, recipe: &Recipe) -> Vec<Text> {
        if recipe.runs_its_input {
            return strict_bash("-o", self.input.value());
        }
        let words = self.words(recipe);
        if recipe.shell {
            return strict_bash("-eo", shell::script(&joined(words)).bytes());
        }
        words.iter().map(|word| plain(word)).collect()
    }

    /// The command as a person would type it.
    pub fn shown(&self, recipe: &Recipe) -> Text {
        if recipe.runs_its_input {
            return self.input.value().into();
        } else if recipe.shell {
            return shell::shown(&joined(self.words(recipe)));
        }
        command_line(&self.argv(recipe))
    }

    /// The argument vector that runs `line` in bash.
    pub fn shell_argv(&self, line: &Text) -> Vec<Text> {
        strict_bash("-eo", shell::script(&self.pieces(line)).bytes())
    }

    pub fn expand(&self, word: &Text) -> Text {
        plain(&self.pieces(word))
    }

    /// The variables of `--env`, with their placeholders replaced if they take any.
    pub fn variables(&self, recipe: &Recipe) -> Environment {
        let value =
            |text: &Text| if recipe.fills_variables { self.expand(text) } else { text.clone() };
        recipe.variables.iter().map(|(name, text)| (name.clone(), value(text))).collect()
    }

    /// Whether the command gets the input as further arguments, as nothing else tells its tasks
    /// apart.
    pub fn appends_input(&self, recipe: &Recipe) -> bool {
        let names_previous = self.previous.is_some() && has_placeholder(recipe, "previous");
        let uses_input = |piece: &Piece| matches!(piece, Piece::Value { from_input: true, .. });
        let mut pieces = templates(recipe).flat_map(|word| self.pieces(word));
        !(recipe.no_placeholders
            || self.is_warm
            || names_previous
            || pieces.any(|it| uses_input(&it)))
    }

    /// What the input puts into `word`.
    pub fn input_values(&self, word: &Text) -> Vec<Text> {
        let from_input = |piece| match piece {
            Piece::Value { bytes, from_input: true } => Some(bytes.into()),
            _ => None,
        };
        self.pieces(word).into_iter().filter_map(from_input).collect()
    }

    fn words<'a>(&self, recipe: &'a Recipe) -> Vec<Vec<Piece<'a>>> {
        if recipe.no_placeholders {
            return recipe.command.iter().map(|word| vec![Piece::Literal(word.bytes())]).collect();
        }
        let mut words: Vec<_> = recipe.command.iter().map(|word| self.pieces(word)).collect();
        if self.appends_input(recipe) {
            let cells = self.input.values();
            words.extend(cells.map(|it| vec![Piece::Value { bytes: it.into(), from_input: true }]));
        }
        words
    }

    fn pieces<'a>(&self, word: &'a Text) -> Vec<Piece<'a>> {
        let (mut pieces, mut copied) = (Vec::new(), 0);
        for (start, name) in braces(word.bytes()) {
            if let Some(value) = self.look_up(name) {
                pieces.extend([Piece::Literal(&word.bytes()[copied..start]), value]);
                copied = start + name.len() + 2;
            }
        }
        pieces.push(Piece::Literal(&word.bytes()[copied..]));
        pieces
    }

    fn look_up(&self, name: &[u8]) -> Option<Piece<'static>> {
        let own = |bytes: &[u8]| Some(Piece::Value { bytes: bytes.into(), from_input: false });
        let mut staged = self.staged.iter().enumerate();
        if let Some((_, file)) = staged.find(|(at, _)| staged_name(*at).as_bytes() == name) {
            return own(file.as_os_str().as_bytes());
        }
        let value = self.input.value();
        let part = match name {
            _ if self.is_warm => return None,
            b"#" => return own(self.number.to_string().as_bytes()),
            b"round" => return own(self.round.to_string().as_bytes()),
            b"out" => return own(self.output.as_os_str().as_bytes()),
            b"checkpoint" => return own(self.checkpoint.as_os_str().as_bytes()),
            b"previous" if self.previous.is_some() => {
                return own(self.previous?.as_os_str().as_bytes());
            }
            b"" => value,
            b"/" => split_path(value).1,
            b"//" => split_path(value).0,
            b"." => without_extension(value),
            b"/." => without_extension(split_path(value).1),
            _ => self.input.fields().find(|(column, _)| *column == name)?.1,
        };
        Some(Piece::Value { bytes: part.into(), from_input: true })
    }
}

/// The placeholder name of the staged file at `index`: `staged`, `staged2`, `staged3`…
pub fn staged_name(index: usize) -> String {
    if index == 0 { "staged".to_owned() } else { format!("staged{}", index + 1) }
}

/// Whether the command has the placeholder `{name}`.
pub fn has_placeholder(recipe: &Recipe, name: &str) -> bool {
    templates(recipe).flat_map(|word| braces(word.bytes())).any(|(_, it)| it == name.as_bytes())
}

/// The words of the command, and the values of `--env`, in which placeholders are replaced.
pub fn templates(recipe: &Recipe) -> impl Iterator<Item = &Text> {
    let values = recipe.variables.iter().map(|(_, value)| value).filter(|_| recipe.fills_variables);
    recipe.command.iter().filter(|_| !recipe.no_placeholders).chain(values)
}

/// Each `{name}` in `word` that is not a shell's `${name}`, with its position.
pub fn braces(word: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let opens = |&at: &usize| word[at] == b'{' && (at == 0 || word[at - 1] != b'$');
    (0..word.len()).filter(opens).filter_map(|at| {
        let rest = &word[at + 1..];
        let end = rest.iter().position(|byte| b"{}".contains(byte))?;
        (rest[end] == b'}').then(|| (at, &rest[..end]))
    })
}

fn plain(pieces: &[Piece]) -> Text {
    let bytes = pieces.iter().flat_map(|piece| match piece {
        Piece::Literal(bytes) => bytes,
        Piece::Value { bytes, .. } => bytes.as_slice(),
    });
    bytes.copied().collect::<Vec<u8>>().into()
}

fn joined(words: Vec<Vec<Piece>>) -> Vec<Piece> {
    let spaced = words.into_iter().flat_map(|word| [Piece::Literal(b" ")].into_iter().chain(word));
    spaced.skip(1).collect()
}

/// The argument vector that runs `script` in bash. Without `--norc`, and with `SSH_CLIENT` set,
/// bash would read `~/.bashrc`, which may change any variable.
pub fn bash(script: Text) -> Vec<Text> {
    vec!["bash".into(), "--norc".into(), "-c".into(), script]
}

/// As [`bash`], with these `flags` and `pipefail`.
fn strict_bash(flags: &str, script: &[u8]) -> Vec<Text> {
    let mut argv = bash(pipes::sparing_early_readers(script).into());
    argv.splice(2..2, [flags.into(), "pipefail".into()]);
    argv
}

/// Splits a path as `dirname` and `basename` would.
fn split_path(path: &[u8]) -> (&[u8], &[u8]) {
    fn trimmed(path: &[u8]) -> &[u8] {
        let end = path.iter().rposition(|&byte| byte != b'/').map_or(1, |last| last + 1);
        &path[..end.min(path.len())]
    }
    let path = trimmed(path);
    match path.iter().rposition(|&byte| byte == b'/') {
        Some(slash) => (trimmed(&path[..=slash]), &path[slash + 1..]),
        None => (b".", path),
    }
}

fn without_extension(path: &[u8]) -> &[u8] {
    match path.iter().rposition(|byte| b"./".contains(byte)) {
        Some(dot) if path[dot] == b'.' => &path[..dot],
        _ => path,
    }
}

#[cfg(test)]
mod tests;
