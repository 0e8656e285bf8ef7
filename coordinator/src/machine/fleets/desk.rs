//! The calls to one scheduler, and their pace.
//!
//! Only one is under way at a time, so a listing reflects every earlier submission.

use crate::machine::calls::Call;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_deploy::types::{Listing, Refusal};
use std::time::Duration;

/// The pause between listings while a pilot's state is in doubt. It doubles up to the steady one.
const FIRST_LISTING_PAUSE: Duration = seconds(2);

pub struct Desk {
    pub(super) call: Option<Call>,
    /// False while the scheduler may hold pilots that we do not know of.
    pub(super) is_current: bool,
    /// Why the last listing failed, and how many in a row have.
    pub failure: Option<(Refusal, u32)>,
    /// As the last listing had it.
    pub has_live_jobs: bool,
    /// Its listings are never out of date, so one that is made early is of use.
    pub(super) is_exact: bool,
    listed: Option<Timestamp>,
    /// When something last happened that a listing would explain.
    stirred: Option<Timestamp>,
    listing_pause: Duration,
    submitted: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Interest {
    None,
    Steady,
    /// Beside short tasks, a pilot that never comes is soon missed.
    Brisk,
    /// Work waits for the answer.
    Urgent,
}

impl Default for Desk {
    fn default() -> Self {
        let (call, failure, listed, stirred, submitted) = Default::default();
        let listing_pause = FIRST_LISTING_PAUSE;
        Self {
            call,
            is_current: false,
            failure,
            has_live_jobs: true,
            is_exact: false,
            listed,
            stirred,
            listing_pause,
            submitted,
        }
    }
}

impl Desk {
    pub(super) fn stir(&mut self, now: Timestamp) {
        // A steady run of news must not put the listing off for ever.
        if self.stirred <= self.listed {
            self.stirred = Some(now);
        }
        self.listing_pause = FIRST_LISTING_PAUSE;
    }

    /// `pace` is the least time between submissions, and slows the listings too.
    pub(super) fn is_listing_due(
        &self,
        interest: Interest,
        pace: Duration,
        now: Timestamp,
    ) -> bool {
        let has_passed = |pause, since: Option<_>| since.is_none_or(|it| now.since(it) >= pause);
        // Sites ask for two a minute at most, and new pilots may make one each.
        let steady = seconds(70).saturating_add(pace.saturating_mul(5));
        let early = match interest {
            Interest::None => return false,
            Interest::Steady => steady,
            Interest::Brisk => self.listing_pause.min(steady / 5).max(pace.saturating_mul(2)),
            Interest::Urgent => self.listing_pause.max(pace),
        };
        has_passed(early, self.listed.max(self.stirred)) || has_passed(steady, self.listed)
    }

    pub(super) fn note_listing(&mut self, listing: &Result<Listing, Refusal>, now: Timestamp) {
        (self.listed, self.listing_pause) = (Some(now), self.listing_pause.saturating_mul(2));
        let count = self.failure.take().map_or(1, |(_, count)| count.saturating_add(1));
        match listing {
            Ok(listing) => {
                (self.has_live_jobs, self.is_exact) = (listing.has_live_jobs, listing.is_exact)
            }
            Err(refusal) => self.failure = Some((refusal.clone(), count)),
        }
    }

    pub(super) fn may_submit(&self, pace: Duration, now: Timestamp) -> bool {
        self.is_current && self.submitted.is_none_or(|last| now.since(last) >= pace)
    }

    pub(super) fn note_submission(&mut self, now: Timestamp) {
        self.submitted = Some(now);
        self.stir(now);
    }
}
