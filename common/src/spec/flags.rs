//! Options as the flags that set them, to say what a command has changed.

use super::{Caps, Links, Options};
use crate::ids::Name;
use crate::text::Text;
use crate::time::brief;
use std::collections::BTreeMap;
use std::time::Duration;

/// Each flag that is given, with its value. A switch has an empty one.
#[derive(Default)]
pub struct Flags(BTreeMap<String, String>);

/// A value as it is typed after its flag. `None` if the flag is not given.
pub(super) trait Shown {
    fn shown(&self) -> Option<String>;
}

/// Adds these fields, each under the flag that has its name. Those after the `;` are not flags.
macro_rules! show {
    ($flags:ident, $type:ident { $($field:ident),+ $(; $($other:ident),+)? } = $value:expr) => {
        let $type { $($field),+ $($(, $other: _)+)? } = $value;
        $($flags.set(&stringify!($field).replace('_', "-"), $crate::spec::flags::Shown::shown($field));)+
    };
}
pub(super) use show;

impl Flags {
    /// The flags that all of a batch's tasks have in common.
    pub fn of_batch(links: &Links, caps: &Caps) -> Self {
        let mut flags = Self::default();
        links.show(&mut flags);
        caps.show(&mut flags);
        flags
    }

    /// The flags of a task that has these `options` .
    pub fn of_task(options: &Options) -> Self {
        let Options { resources, retries, outputs, saving, execution, home } = options;
        let mut flags = Self::default();
        resources.show(&mut flags);
        retries.show(&mut flags);
        outputs.show(&mut flags);
        saving.show(&mut flags);
        execution.show(&mut flags);
        home.show(&mut flags);
        flags
    }

    /// The differences in `new`, each as `--timeout 1h (was 30m)` or `no --checkpoint`.
    pub fn changes_to(&self, new: &Self) -> Vec<String> {
        let (old, new) = (&self.0, &new.0);
        // The default of `--grace` comes and goes with `--checkpoint`.
        let is_news =
            |flag: &String| flag != "--grace" || old.contains_key(flag) == new.contains_key(flag);
        let set = new.iter().filter(|(flag, value)| is_news(flag) && old.get(*flag) != Some(value));
        let set = set.map(|(flag, value)| {
            let was = old.get(flag).map(|earlier| format!(" (was {earlier})")).unwrap_or_default();
            format!("{flag} {value}{was}").trim_end().to_owned()
        });
        let dropped = old.keys().filter(|flag| is_news(flag) && !new.contains_key(*flag));
        set.chain(dropped.map(|flag| format!("no {flag}"))).collect()
    }

    pub(super) fn names(self) -> impl Iterator<Item = String> {
        self.0.into_keys()
    }

    pub(super) fn set(&mut self, long: &str, value: Option<String>) {
        self.0.extend(value.map(|value| (format!("--{long}"), value)));
    }
}

macro_rules! shown_as_displayed {
    ($($type:ty),+) => {$(
        impl Shown for $type {
            fn shown(&self) -> Option<String> {
                Some(self.to_string())
            }
        }
    )+};
}
shown_as_displayed!(u32, i32, f64, Name, Text);

impl Shown for bool {
    fn shown(&self) -> Option<String> {
        self.then(String::new)
    }
}

impl Shown for Duration {
    fn shown(&self) -> Option<String> {
        Some(brief(*self))
    }
}

impl<T: Shown> Shown for Option<T> {
    fn shown(&self) -> Option<String> {
        self.as_ref()?.shown()
    }
}

impl<T: Shown> Shown for Vec<T> {
    fn shown(&self) -> Option<String> {
        self.iter().filter_map(T::shown).reduce(|one, other| format!("{one}, {other}"))
    }
}
