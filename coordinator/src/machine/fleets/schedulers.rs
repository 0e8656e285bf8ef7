//! Where each fleet's scheduler is, and the pace of the calls to each.
//!
//! Only one call to a scheduler is under way at a time, so a listing reflects every earlier
//! submission.

use crate::machine::calls::Call;
use scavenge_common::fleet::Site;
use scavenge_common::ids::Name;
use scavenge_common::time::{Timestamp, seconds};
use scavenge_deploy::types::{Listing, Refusal};
use std::collections::BTreeMap;
use std::time::Duration;

/// The pause between listings while a pilot's state is in doubt. It doubles up to the steady one.
const FIRST_LISTING_PAUSE: Duration = seconds(2);

#[derive(Default)]
pub struct Schedulers {
    /// The site of each fleet, and of removed ones, whose pilots have yet to be cancelled there.
    sites: BTreeMap<Name, Site>,
    pacing: BTreeMap<Site, Pacing>,
}

pub struct Pacing {
    pub(super) call: Option<Call>,
    /// False while the scheduler may hold pilots that we do not know of.
    pub(super) is_current: bool,
    /// Why the last listing failed, and how many in a row have.
    pub failure: Option<(Refusal, u32)>,
    /// Whether the last listing showed any job of this user's.
    pub has_live_jobs: bool,
    /// The scheduler's listings are never out of date, so one that is made early is of use.
    pub(super) is_exact: bool,
    listed: Option<Timestamp>,
    /// When something last happened that a listing would explain.
    last_news: Option<Timestamp>,
    listing_pause: Duration,
    submitted: Option<Timestamp>,
    /// When the submission before the last was made.
    submitted_before: Option<Timestamp>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ListingNeed {
    None,
    Steady,
    /// The fleet's tasks are short, so a pilot that never comes is soon missed.
    Frequent,
    /// Work waits for the answer.
    Urgent,
}

impl Schedulers {
    pub(super) fn locate(&mut self, fleet: &Name, site: &Site) {
        self.sites.insert(fleet.clone(), site.clone());
    }

    /// Whether the fleet is at that site. An unknown fleet is taken to be where a listing first
    /// shows it.
    pub(super) fn find_at(&mut self, fleet: &Name, site: &Site) -> bool {
        self.sites.entry(fleet.clone()).or_insert_with(|| site.clone()) == site
    }

    pub(super) fn site_of(&self, fleet: &Name) -> &Site {
        static UNKNOWN: Site = Site(None);
        self.sites.get(fleet).unwrap_or(&UNKNOWN)
    }

    pub fn pacing_of(&self, fleet: &Name) -> Option<&Pacing> {
        self.pacing.get(self.site_of(fleet))
    }

    pub(super) fn get(&self, site: &Site) -> Option<&Pacing> {
        self.pacing.get(site)
    }

    pub(super) fn at(&mut self, site: &Site) -> &mut Pacing {
        self.pacing.entry(site.clone()).or_default()
    }

    pub fn is_calling(&self) -> bool {
        self.pacing.values().any(|it| it.call.is_some())
    }

    pub(super) fn listing_failures(&self) -> impl Iterator<Item = &Refusal> {
        self.pacing.values().filter_map(|it| Some(&it.failure.as_ref()?.0))
    }
}

impl Default for Pacing {
    fn default() -> Self {
        let (call, failure, listed, last_news, submitted) = Default::default();
        let listing_pause = FIRST_LISTING_PAUSE;
        Self {
            call,
            is_current: false,
            failure,
            has_live_jobs: true,
            is_exact: false,
            listed,
            last_news,
            listing_pause,
            submitted,
            submitted_before: None,
        }
    }
}

impl Pacing {
    pub(super) fn note_news(&mut self, now: Timestamp) {
        // A steady run of news must not put the listing off for ever.
        if self.last_news <= self.listed {
            self.last_news = Some(now);
        }
        self.listing_pause = FIRST_LISTING_PAUSE;
    }

    /// `pace` is the least time between submissions, and slows the listings too.
    pub(super) fn is_listing_due(&self, need: ListingNeed, pace: Duration, now: Timestamp) -> bool {
        let has_passed = |pause, since: Option<_>| since.is_none_or(|it| now.since(it) >= pause);
        // Sites ask for two listings a minute at most, and new pilots may make one each.
        let steady = seconds(70).saturating_add(pace.saturating_mul(5));
        let early = match need {
            ListingNeed::None => return false,
            ListingNeed::Steady => steady,
            ListingNeed::Frequent => self.listing_pause.min(steady / 5).max(pace.saturating_mul(2)),
            ListingNeed::Urgent => self.listing_pause.max(pace),
        };
        has_passed(early, self.listed.max(self.last_news)) || has_passed(steady, self.listed)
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
        self.may_submit_early(pace, now)
            && self.submitted.is_none_or(|last| now.since(last) >= pace)
    }

    /// Whether a submission may go right behind the last, with no more than two in twice the `pace`.
    pub(super) fn may_submit_early(&self, pace: Duration, now: Timestamp) -> bool {
        self.is_current
            && self.submitted_before.is_none_or(|it| now.since(it) >= pace.saturating_mul(2))
    }

    pub(super) fn note_submission(&mut self, now: Timestamp) {
        self.submitted_before = self.submitted.replace(now);
        self.note_news(now);
    }
}
