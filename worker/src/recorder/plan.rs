//! What a recorder is told: once of a batch, and then of each attempt.

use scavenge_common::environment::Environment;
use scavenge_common::ids::{AttemptId, Name};
use scavenge_common::input::Input;
use scavenge_common::receipt::{Item, Terms};
use scavenge_common::text::Text;
use scavenge_common::time::Timestamp;
use serde::{Deserialize, Serialize};

/// What is the same for all tasks of one command.
#[derive(Default, Serialize, Deserialize)]
pub struct Brief {
    pub terms: Terms,
    pub folder: Text,
    /// The submitter's variables.
    pub environment: Environment,
    /// The words of the command and the values of `--env`, before placeholders are replaced.
    pub words: Vec<Text>,
    /// Whether each input is a line of bash.
    pub runs_its_input: bool,
    /// A job script's text.
    pub script: Option<Text>,
    /// The files that `--setup` named, as they were when it ran.
    pub of_setup: Vec<Item>,
    pub image: Option<Text>,
    /// Where the library's records go, or else why the commands are not watched.
    pub ring: Option<Text>,
    pub unwatched: Option<String>,
    pub is_warm: bool,
    pub is_on_a_cluster: bool,
    pub pool: Text,
    pub results: Text,
    /// The folders that hold the attempts' own, and the node's folders for temporary files.
    pub own_folders: Vec<Text>,
    pub temporary: Vec<Text>,
    /// Where the notes on files in place are, of all batches and of this one. With `--race`,
    /// several attempts of a task run at once, and none may move another's files.
    pub notes: Option<(Text, Text)>,
    /// The batch's folder in `kept/`, and the word that starts the name of a file which is moved there.
    pub kept: Text,
    pub kept_as: String,
    /// What tasks of other batches have in common with these if they write the same files.
    pub likeness: u64,
}

#[derive(Serialize, Deserialize)]
pub struct Plan {
    pub attempt: AttemptId,
    pub input: Input,
    /// The words of the command that the input has gone into.
    pub words: Vec<Text>,
    pub output: Text,
    pub made: Vec<Text>,
    /// When work was last asked for. Nothing that was known before then is trusted.
    pub asked: Timestamp,
    pub awaited: Vec<(Name, u64)>,
    /// Whether the attempt goes on from what earlier ones have saved.
    pub goes_on: bool,
    /// If the attempt is restored from an image, the files that the task had created in place by then.
    pub restored: Option<Vec<Text>>,
    /// The file that holds the receipt of the task's saves, if it makes any.
    pub saves_receipt: Option<Text>,
    /// Whether saves that were made from other data may be given up.
    pub may_start_over: bool,
    /// The keys of what the batch's tasks have written in place.
    pub written: Vec<u64>,
    /// Whether this is a trial by hand, which never finishes the task's work.
    pub is_a_trial: bool,
}
