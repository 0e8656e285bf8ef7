//! All that the coordinator knows. Each part keeps its own state, and names no other.

use super::account::Account;
use super::chores::Chores;
use super::fleets::Fleets;
use super::health::{Health, Holds, Unfit};
use super::links::{After, Lineage};
use super::requests::Requests;
use super::roster::Roster;
use super::seating::Seating;
use super::space::DiskPause;
use super::tasks::Tasks;
use scavenge_common::time::Timestamp;
use std::time::Duration;

/// The machine's state, which has no rules of its own: `plan` and `show` read it, and `flows` carry
/// news between its parts.
pub struct Parts {
    pub now: Timestamp,
    /// When work was last asked for, or else when this coordinator started.
    pub last_asked: Timestamp,
    pub is_stopped: bool,
    pub tasks: Tasks,
    pub roster: Roster,
    pub health: Health,
    pub unfit: Unfit,
    pub holds: Holds,
    pub chores: Chores,
    pub space: DiskPause,
    pub account: Account,
    pub lineage: Lineage,
    pub after: After,
    pub fleets: Fleets,
    pub seating: Seating,
    pub requests: Requests,
}

impl Parts {
    pub fn new(lease: Duration, is_stopped: bool, now: Timestamp) -> Self {
        Self {
            now,
            last_asked: now,
            is_stopped,
            tasks: Tasks::default(),
            roster: Roster::new(lease),
            health: Health::default(),
            unfit: Unfit::default(),
            holds: Holds::default(),
            chores: Chores::default(),
            space: DiskPause::default(),
            account: Account::default(),
            lineage: Lineage::default(),
            after: After::default(),
            fleets: Fleets::new(lease, now),
            seating: Seating::default(),
            requests: Requests::default(),
        }
    }
}
