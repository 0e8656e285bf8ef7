//! The patterns by which `sbatch` and `srun` name files.

use scavenge_common::ids::JobId;
use scavenge_common::text::Text;

const WIDEST: usize = 10;
/// Slurm's index for a job that is in no array.
const NO_INDEX: u64 = u32::MAX as u64 - 1;

pub enum Field {
    Number(u64),
    Text(Text),
}

/// What a pattern can say of a job.
pub struct JobFields {
    pub id: JobId,
    /// The id of the job's array, and the job's index in it.
    pub element: Option<(JobId, u64)>,
    pub name: Text,
    /// How often the job has been started before.
    pub restarts: u32,
}

impl JobFields {
    /// The field of a job's script, or of its step with this number.
    pub fn get(&self, letter: u8, step: Option<u32>) -> Option<Field> {
        let (array, index) = self.element.unwrap_or((self.id, NO_INDEX));
        Some(match letter {
            b'j' => Field::Number(self.id.0),
            b'A' => Field::Number(array.0),
            b'a' => Field::Number(index),
            b'b' => Field::Number(index % 10),
            b'x' => Field::Text(self.name.clone()),
            b'r' => Field::Number(self.restarts.into()),
            b'S' => Field::Text(self.sluid().into()),
            b'J' => step.map_or(Field::Number(self.id.0), |it| {
                Field::Text(format!("{}.{it}", self.id).into())
            }),
            b's' => step.map_or(Field::Text("batch".into()), |it| Field::Number(it.into())),
            _ => return None,
        })
    }

    /// An id in the form of Slurm's SLUID: `s` and 13 digits of base 32, which these decimal ones
    /// are too. Each start of a job has another.
    pub fn sluid(&self) -> String {
        format!("s{:010}{:03}", self.id.0, self.restarts % 1000)
    }

    /// The file for a job's script, or for the first process of one of its steps.
    pub fn file(&self, pattern: &[u8], step: Option<u32>, node: &str, user: &str) -> Text {
        if pattern.contains(&b'\\') {
            return Vec::from_iter(pattern.iter().copied().filter(|it| *it != b'\\')).into();
        }
        fill(pattern, |letter| match letter {
            b'n' | b't' => Some(Field::Number(0)),
            b'N' => Some(Field::Text(node.into())),
            b'u' => Some(Field::Text(user.into())),
            b'%' => Some(Field::Text("%".into())),
            _ => self.get(letter, step),
        })
    }
}

/// Fills in the `%` fields of `pattern`. Any that `field` does not know stays as it is.
pub fn fill(pattern: &[u8], field: impl Fn(u8) -> Option<Field>) -> Text {
    let (mut name, mut rest) = (Vec::new(), pattern);
    while let Some(at) = rest.iter().position(|&byte| byte == b'%') {
        let digits = rest[at + 1..].iter().take_while(|it| it.is_ascii_digit()).count();
        let Some(&letter) = rest.get(at + 1 + digits) else { break };
        let (whole, after) = rest.split_at(at + digits + 2);
        let width = String::from_utf8_lossy(&whole[at + 1..][..digits]).parse().unwrap_or(0);
        let width = WIDEST.min(width);
        name.extend(match field(letter) {
            Some(Field::Number(it)) => [&whole[..at], format!("{it:0width$}").as_bytes()].concat(),
            Some(Field::Text(text)) => [&whole[..at], text.bytes()].concat(),
            None => whole.to_vec(),
        });
        rest = after;
    }
    [&name, rest].concat().into()
}
