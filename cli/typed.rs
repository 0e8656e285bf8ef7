//! The command line that made a batch, kept so that it can be typed again.

use crate::client::{Client, answer_of};
use crate::parent::Parent;
use crate::secrets::Secrets;
use scavenge_common::ids::Name;
use scavenge_common::protocol::client::Query;
use scavenge_common::text::{Text, command_line};

const LONGEST: usize = 8 << 10;
/// What these ask for is not meant a second time.
const FOR_ONCE: [&str; 3] = ["--redo", "--redo-stale", "--keep-done"];

/// This process's arguments, unless a task has given them or they are too many to type.
pub fn line() -> Option<Vec<Text>> {
    let mut is_ours = true;
    let mut words = Vec::from_iter(std::env::args_os().skip(1).map(Text::from));
    words.retain(|word| {
        is_ours &= word.bytes() != b"--";
        !(is_ours && FOR_ONCE.contains(&&*word.lossy()))
    });
    let length: usize = words.iter().map(|it| it.bytes().len()).sum();
    (length <= LONGEST && Parent::current().is_none()).then_some(words)
}

/// The batch's command line and its folder, without secrets. One that is `for_others` has no value of
/// `--env` either.
pub async fn of(
    client: &mut Client,
    batch: &Name,
    secrets: &Secrets,
    for_others: bool,
) -> anyhow::Result<Option<String>> {
    let words = answer_of!(Typed, client.query(Query::Typed(batch.clone())).await?);
    let latest = answer_of!(Latest, client.query(Query::Latest(batch.clone())).await?);
    let Some((words, (spec, _))) = words.zip(latest) else { return Ok(None) };
    let (mut shown, mut is_a_variable) = (vec![Text::from("scavenge")], false);
    for word in words {
        let text = word.lossy();
        let start = ["--env=", "--export="]
            .iter()
            .find(|it| text.starts_with(**it))
            .map_or(0, |it| it.len());
        let name = text[start..].find('=').filter(|_| for_others && (is_a_variable || start > 0));
        is_a_variable = text == "--env" || text == "--export";
        shown.push(match name {
            Some(length) => format!("{}=...", &text[..start + length]).into(),
            None => secrets.mask_word(&word),
        });
    }
    let folder = command_line(&[spec.recipe.original_folder().into()]);
    Ok(Some(format!("cd {} && {}", folder.lossy(), command_line(&shown).lossy())))
}
