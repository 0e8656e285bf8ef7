//! What a command runs: its name, its script, and whether it could start at all.

use scavenge_common::ids::Name;
use scavenge_common::problem::Problem;
use scavenge_common::process::{SHELLS, find_program};
use scavenge_common::spec::{Container, Recipe};
use scavenge_common::template::braces;
use scavenge_common::text::{Text, last_lines};
use sha2::{Digest, Sha256};
use std::ffi::OsString;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Command;

/// Programs whose work is named by a later word. Version numbers are ignored.
const RUNNERS: [&str; 16] = [
    "python", "pypy", "ipython", "Rscript", "julia", "perl", "ruby", "node", "octave", "torchrun",
    "env", "time", "nice", "uv", "poetry", "pixi",
];
const SCRIPT_ENDINGS: [&str; 9] = ["py", "sh", "bash", "R", "jl", "pl", "rb", "js", "m"];

pub struct Program<'a> {
    recipe: &'a Recipe,
    /// The command's words. With `--shell`, they are a rough split of the line.
    words: Vec<Text>,
}

impl<'a> Program<'a> {
    pub fn of(recipe: &'a Recipe) -> Self {
        let split = |word: &'a Text| word.bytes().split(|byte| b" \t\n;".contains(byte));
        let words = match recipe.shell {
            true => recipe
                .command
                .iter()
                .flat_map(split)
                .filter(|it| !it.is_empty())
                .map(Text::from)
                .collect(),
            false => recipe.command.clone(),
        };
        Self { recipe, words }
    }

    /// The position of the word that names the work: the script or module behind an interpreter,
    /// or else the program.
    fn subject(&self) -> usize {
        if !self.words.first().is_some_and(is_runner) {
            return 0;
        }
        let mut runner = 0;
        for (at, word) in self.words.iter().enumerate().skip(1) {
            let text = word.lossy();
            if ["-c", "-e", "--eval", "-lc", "-ec"].contains(&&*text) {
                break;
            } else if is_runner(word) {
                runner = at;
            } else if self.words[at - 1].bytes() == b"-m"
                || (!text.starts_with('-')
                    && (looks_like_a_script(word) || self.file(word).is_file()))
            {
                return at;
            }
        }
        runner
    }

    fn file(&self, word: &Text) -> PathBuf {
        self.recipe.folder.path().join(word.path())
    }

    /// The function that `octave --eval` or `matlab -batch` calls, apart from those that prepare for it.
    fn function(&self) -> Option<String> {
        const PREPARING: [&str; 18] = [
            "addpath",
            "genpath",
            "cd",
            "pkg",
            "run",
            "try",
            "catch",
            "end",
            "exit",
            "quit",
            "rng",
            "warning",
            "disp",
            "clear",
            "load",
            "save",
            "maxNumCompThreads",
            "gpuDevice",
        ];
        let line = Vec::from_iter(self.recipe.command.iter().map(Text::lossy)).join(" ");
        let is_an_engine =
            |it: &Text| ["octave", "matlab"].iter().any(|name| base_name(it).starts_with(name));
        self.words.iter().find(|it| is_an_engine(it))?;
        let (_, code) =
            [" --eval", " -batch ", " -r "].iter().find_map(|it| line.split_once(it))?;
        let is_of_a_name = |it: char| it.is_ascii_alphanumeric() || it == '_';
        code.split([';', '\n']).find_map(|statement| {
            let statement = statement.trim_start_matches([' ', '=', '"', '\'']);
            let statement = statement.strip_prefix("try,").unwrap_or(statement);
            let before_arguments = statement.split(['(', '\'', '"']).next()?;
            let called = before_arguments.rsplit('=').next()?.trim_start();
            let name = called.split(|it| !is_of_a_name(it)).next()?;
            let is_a_call = !before_arguments.contains('=') || statement.contains('(');
            (is_a_call && name.starts_with(char::is_alphabetic) && !PREPARING.contains(&name))
                .then(|| name.to_owned())
        })
    }

    pub fn batch_name(&self) -> Name {
        if let Some(function) = self.function() {
            return Name::nearest(&function, "batch");
        }
        let at = self.subject();
        let Some(word) = self.words.get(at).filter(|word| !self.varies(word)) else {
            return Name::nearest("", "batch");
        };
        let is_module = at > 0 && self.words[at - 1].bytes() == b"-m";
        let name = match (is_module, is_runner(word)) {
            (true, _) => word.path().extension().or(word.path().file_name()),
            (_, true) => word.path().file_name(),
            _ => word.path().file_stem(),
        };
        Name::nearest(&name.unwrap_or_default().to_string_lossy(), "batch")
    }

    /// The script or module behind an interpreter, with its arguments.
    pub fn own_words(&self) -> &[Text] {
        let at = self.subject();
        let is_module = at > 0 && self.words[at - 1].bytes() == b"-m";
        self.words.get(at - usize::from(is_module)..).unwrap_or_default()
    }

    /// The file that names the work.
    pub fn script(&self) -> Option<PathBuf> {
        let at = self.subject();
        let word = self.words.get(at).filter(|word| !is_runner(word) && !self.is_the_images(at))?;
        Some(if at == 0 { self.find(word)? } else { self.file(word) }).filter(|path| path.is_file())
    }

    /// The files that the command names, which may be scripts. A wrapper such as `srun` hides
    /// the real one from [`Self::script`].
    pub fn files(&self) -> impl Iterator<Item = PathBuf> {
        let named =
            self.words.iter().filter(|word| looks_like_a_script(word) || is_a_job_script(word));
        self.script().into_iter().chain(named.map(|word| self.file(word)))
    }

    /// Whether the word at `at` may name something that only the container has.
    fn is_the_images(&self, at: usize) -> bool {
        let is_near =
            |word: &Text| word.path().is_relative() && (at > 0 || word.bytes().contains(&b'/'));
        self.recipe.container.is_some() && !self.words.get(at).is_some_and(is_near)
    }

    /// The digest of the script, or of a program named by its path. A program that is merely found
    /// on `PATH` counts only if it is a script: upgrading the system does not change the work.
    pub fn digest(&self) -> Option<String> {
        let (mut file, at) = (File::open(self.script()?).ok()?, self.subject());
        let word = &self.words[at];
        let (mut digest, mut buffer) = (Sha256::new(), vec![0; 1 << 16]);
        let mut length = file.read(&mut buffer).ok()?;
        if at == 0 && !word.bytes().contains(&b'/') && !buffer.starts_with(b"#!") {
            return None;
        }
        while length > 0 {
            digest.update(&buffer[..length]);
            length = file.read(&mut buffer).ok()?;
        }
        Some(hex::encode(digest.finalize()))
    }

    fn search_path(&self) -> Option<OsString> {
        let given = self.recipe.variables.get("PATH").map(|path| path.os().to_owned());
        given.or_else(|| std::env::var_os("PATH"))
    }

    fn find(&self, word: &Text) -> Option<PathBuf> {
        find_program(word.path(), self.search_path().as_deref(), self.recipe.folder.path())
    }

    fn varies(&self, word: &Text) -> bool {
        !self.recipe.no_placeholders && braces(word.bytes()).next().is_some()
    }

    /// Catches what would fail every task. What `--setup` might provide is not checked.
    pub fn check(&self) -> Result<(), Problem> {
        let is_plain = |word: &&Text| {
            let is_code = |byte: &u8| b"=$`'\"()<>|&*?~\\#[{".contains(byte);
            !(self.varies(word) || (self.recipe.shell && word.bytes().iter().any(is_code)))
        };
        let has_runtime =
            || Container::RUNTIMES.iter().any(|it| self.find(&Text::from(*it)).is_some());
        if self.recipe.container.is_some() && self.recipe.setup.is_none() && !has_runtime() {
            return Err(Problem::usage(
                "--container needs apptainer or singularity, and neither is on PATH",
                "load its module first, or add --setup 'module load apptainer'; if only the compute \
                 nodes have it, add --setup true",
            ));
        }
        if let Some(program) = self.words.first().filter(is_plain)
            && !self.is_the_images(0)
        {
            self.check_program(program)?;
        }
        let at = self.subject();
        let is_a_file = at > 0 && self.words.get(at - 1).is_some_and(|flag| flag.bytes() != b"-m");
        let script = if is_a_file { self.words.get(at) } else { None };
        match script.filter(is_plain).filter(|script| !self.file(script).exists()) {
            // A shell searches PATH for its script, and a line of bash may change folder first.
            Some(script)
                if self.find(script).is_none()
                    && !self.is_the_images(at)
                    && !self.recipe.shell
                    && self.recipe.setup.is_none() =>
            {
                Err(Problem::usage(
                    format!("there is no script {script} in {}", self.recipe.folder),
                    "check its spelling, and the folder that you are in",
                ))
            }
            _ => Ok(()),
        }
    }

    fn check_program(&self, program: &Text) -> Result<(), Problem> {
        let here = self.file(program);
        let hint = match self.find(program) {
            Some(_) => return Ok(()),
            _ if program.bytes().contains(&b'/') && here.is_file() => {
                let cause = format!("{program} is not executable");
                return Err(Problem::usage(
                    cause,
                    format!("run `chmod +x {program}`, or name its interpreter"),
                ));
            }
            _ if self.recipe.setup.is_some() => return Ok(()),
            _ if self.recipe.shell && bash(&["-c", "type -- \"$0\""], program).is_ok() => {
                return Ok(());
            }
            _ if here.is_file() => format!("it is not on PATH; write ./{program}"),
            _ if program.bytes().contains(&b' ') => {
                "to run a line of shell, add --shell".to_owned()
            }
            _ => "check its spelling; if a module provides it, add --setup 'module load NAME'"
                .to_owned(),
        };
        Err(Problem::usage(format!("cannot find the program {program}"), hint))
    }
}

/// Refuses a line that bash cannot parse.
pub fn check_syntax(what: &str, line: &Text) -> Result<(), Problem> {
    bash(&["-O", "extglob", "-n", "-c", "--"], line).map_err(|complaint| {
        Problem::usage(
            format!("{what} is not valid bash:\n{complaint}"),
            "check its quotes and brackets",
        )
    })
}

/// Runs bash, and returns its complaint if it fails. A host without bash has no complaint, as the
/// tasks run elsewhere.
fn bash(options: &[&str], last: &Text) -> Result<(), String> {
    match Command::new("bash").args(options).arg(last.os()).output() {
        Ok(output) if !output.status.success() => {
            Err(last_lines(&String::from_utf8_lossy(&output.stderr), 2))
        }
        _ => Ok(()),
    }
}

pub fn base_name(word: &Text) -> String {
    word.path().file_name().unwrap_or_default().to_string_lossy().into_owned()
}

fn is_runner(word: &Text) -> bool {
    let name = base_name(word);
    let name = name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.');
    RUNNERS.contains(&name) || SHELLS.contains(&name)
}

fn is_a_job_script(word: &Text) -> bool {
    word.path()
        .extension()
        .is_some_and(|it| ["sbatch", "slurm", "job"].iter().any(|own| it == *own))
}

fn looks_like_a_script(word: &Text) -> bool {
    let ending = Path::extension(word.path()).unwrap_or_default();
    SCRIPT_ENDINGS.iter().any(|known| ending == *known) && !word.bytes().contains(&b'=')
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_batch_is_named_after_its_script() {
        let cases = [
            ("python3.11 -u src/reconstruct.py {}", "reconstruct"),
            ("env A=b.py uv run python -m pkg.train x.py", "train"),
            ("torchrun --nproc-per-node 2 train.py", "train"),
            ("./bin/fit.sh data.py", "fit"),
            ("holography reconstruct {}", "holography"),
            ("/bin/sh -c x.sh", "sh"),
            ("bash {}", "bash"),
            ("octave -q --eval recon('{}','{out}')", "recon"),
            ("octave-cli --eval=addpath('lib'); n = 3; [a, b] = fit_all('{}', n)", "fit_all"),
            ("matlab -nodisplay -batch try, recon {}; end", "recon"),
            ("octave recon.m {}", "recon"),
            ("octave --eval disp(1)", "octave"),
            ("{}", "batch"),
        ];
        for (command, name) in cases {
            let recipe = Recipe {
                command: command.split(' ').map(Text::from).collect(),
                ..Recipe::default()
            };
            assert_eq!(Program::of(&recipe).batch_name().as_str(), name, "{command}");
        }
    }
}
