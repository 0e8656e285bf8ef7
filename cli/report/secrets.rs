//! Keeping the values of secret variables out of a page that is made to be sent to others.

use scavenge_common::text::Text;
use serde_json::Value;
use std::cmp::Reverse;

const MASK: &str = "[secret]";

/// The longest come first, as one secret may hold another.
pub struct Secrets(Vec<String>);

impl Secrets {
    /// An error shows only some lines of what a task printed, so each line of a value counts too.
    pub fn new(values: &[Text]) -> Self {
        let values = Vec::from_iter(values.iter().map(Text::lossy));
        let lines =
            values.iter().flat_map(|it| it.lines()).map(str::trim).filter(|it| it.len() >= 4);
        let in_json = |it: &str| Value::from(it).to_string().trim_matches('"').to_owned();
        let mut all = Vec::from_iter(lines.flat_map(|it| [it.to_owned(), in_json(it)]));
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

    pub fn mask_within(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.mask(text),
            Value::Array(items) => items.iter_mut().for_each(|it| self.mask_within(it)),
            Value::Object(fields) => fields.values_mut().for_each(|it| self.mask_within(it)),
            _ => {}
        }
    }
}
