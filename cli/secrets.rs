//! Keeping the values of secret variables out of what is made to be sent to others.

use crate::client::{Client, answer_of};
use scavenge_common::protocol::client::Query;
use scavenge_common::text::Text;
use serde_json::Value;
use std::cmp::Reverse;

const MASK: &str = "[secret]";

/// The longest come first, as one secret may hold another.
pub struct Secrets(Vec<String>);

impl Secrets {
    pub async fn of(client: &mut Client) -> anyhow::Result<Self> {
        Ok(Self::new(&answer_of!(Secrets, client.query(Query::Secrets).await?)))
    }

    /// An error shows only some lines of what a task printed, so each line of a value counts too.
    fn new(values: &[Text]) -> Self {
        let values = Vec::from_iter(values.iter().map(Text::lossy));
        let lines =
            values.iter().flat_map(|it| it.lines()).map(str::trim).filter(|it| it.len() >= 4);
        let in_a_shell = |it: &str| it.replace('\'', r"'\''");
        let in_json = |it: &str| Value::from(it).to_string().trim_matches('"').to_owned();
        let mut all =
            Vec::from_iter(lines.flat_map(|it| [it.to_owned(), in_json(it), in_a_shell(it)]));
        all.sort_by_key(|it| (Reverse(it.len()), it.clone()));
        all.dedup();
        Self(all)
    }

    pub fn mask(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| match text.contains(secret) {
            true => text.replace(secret, MASK),
            false => text,
        })
    }

    /// Masks a word before it is quoted, which could hide a secret from [`Self::mask`].
    pub fn mask_word(&self, word: &Text) -> Text {
        let masked = self.mask(&word.lossy());
        if masked == word.lossy() { word.clone() } else { masked.into() }
    }

    pub fn mask_within(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.mask(text),
            Value::Array(items) => items.iter_mut().for_each(|it| self.mask_within(it)),
            Value::Object(fields) => fields.values_mut().for_each(|it| self.mask_within(it)),
            _ => {}
        }
    }
}
