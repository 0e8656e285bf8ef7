//! Gangs: one attempt with several members, which start together and have one verdict.

use crate::machine::format::{Gang, Member, MemberEnd, PastSeat, WorkerSeat};
use scavenge_common::protocol::gang::{GangCommand, MemberState, Rendezvous};
use scavenge_common::protocol::worker::{OutputSummary, Report};
use scavenge_common::verdict::{Eviction, Failure, Verdict};

/// How a gang has ended, as if it had been one process.
pub enum GangEnd {
    Success(Report, Vec<PastSeat>),
    /// The end of the member that caused the gang's, with the folders of the first member.
    Other(MemberEnd),
}

impl Gang {
    pub fn new(seats: &[WorkerSeat]) -> Self {
        let members = seats.iter().map(|&seat| Member { seat, rendezvous: None, end: None });
        Self { members: members.collect(), is_halted: false }
    }

    pub fn command(&self) -> Option<GangCommand> {
        if self.is_halted || self.cannot_meet() {
            return Some(GangCommand::Halt);
        }
        let proposal = || self.members.first()?.rendezvous.clone().map(GangCommand::Probe);
        self.agreement().map(GangCommand::Start).or_else(proposal)
    }

    /// Once all members are ready: the rendezvous, with the hosts that all of them reach.
    fn agreement(&self) -> Option<Rendezvous> {
        let mut agreed = self.members.first()?.rendezvous.clone()?;
        for member in &self.members {
            let reached = &member.rendezvous.as_ref()?.hosts;
            agreed.hosts.retain(|host| reached.contains(host));
        }
        Some(agreed)
    }

    fn cannot_meet(&self) -> bool {
        self.agreement().is_some_and(|rendezvous| rendezvous.hosts.is_empty())
    }

    pub(super) fn is_news(&self, rank: u32, member_state: &MemberState) -> bool {
        match member_state {
            MemberState::Ready(_) => self.members[rank as usize].rendezvous.is_none(),
            MemberState::Stopping => !self.is_halted,
        }
    }

    pub(super) fn note_stage(&mut self, rank: u32, member_state: MemberState) {
        match member_state {
            MemberState::Ready(rendezvous) => {
                self.members[rank as usize].rendezvous = Some(rendezvous)
            }
            MemberState::Stopping => self.is_halted = true,
        }
    }

    pub(super) fn end_member(&mut self, end: MemberEnd) {
        self.is_halted |= !went_well(&end.report);
        let rank = end.report.attempt.rank as usize;
        self.members[rank].end = Some(end);
    }

    /// How the gang has ended, or `None` until every member has ended.
    pub fn end(&self) -> Option<GangEnd> {
        let ends: Vec<&MemberEnd> =
            self.members.iter().map(|member| member.end.as_ref()).collect::<Option<_>>()?;
        // Of the members that failed, the first to do so brought the others down.
        let order = |it: &Report| (precedence(&it.verdict), it.summary.shortage.is_none(), it.took);
        let worst = ends.iter().min_by_key(|it| order(&it.report))?;
        let (first, lead) = (ends[0], &ends[0].report);
        let lead_is_done = lead.verdict == Verdict::Done;
        if went_well(&worst.report) && lead_is_done {
            let seats = ends.iter().filter_map(|end| end.seat.clone()).collect();
            let mut report = lead.clone();
            for other in ends.iter().filter_map(|it| it.report.summary.receipt.as_deref()) {
                report.summary.receipt.iter_mut().for_each(|it| it.add(other));
            }
            return Some(GangEnd::Success(report, seats));
        }
        let cause = if went_well(&worst.report) { first } else { worst };
        let has_saved = lead.summary.has_saved || (lead_is_done && lead.resumable);
        let OutputSummary { shortage, forbids_retry, .. } = cause.report.summary;
        let mut report = Report {
            attempt: lead.attempt,
            folder: lead.folder,
            resumable: lead.resumable,
            summary: OutputSummary { has_saved, shortage, forbids_retry, ..lead.summary.clone() },
            in_gang: true,
            ..cause.report.clone()
        };
        if self.cannot_meet() {
            let node = first.seat.as_ref().map(|seat| seat.node.clone()).unwrap_or_default();
            report.verdict = Verdict::Failed(Failure::CannotMeet(node));
        }
        let is_gone = ends.iter().all(|end| end.is_gone);
        Some(GangEnd::Other(MemberEnd { report, seat: cause.seat.clone(), is_gone }))
    }
}

fn went_well(report: &Report) -> bool {
    matches!(report.verdict, Verdict::Done | Verdict::NextRound)
}

/// The member whose verdict has the lowest precedence speaks for its gang. When one member goes,
/// the others fail or are recalled, so an eviction explains a failure, and a failure a recall.
fn precedence(verdict: &Verdict) -> u8 {
    match verdict {
        Verdict::Evicted(Eviction::Preempted | Eviction::TimeLimit) => 0,
        Verdict::Evicted(Eviction::Lost | Eviction::Cancelled) => 1,
        Verdict::DiskFull | Verdict::Repeat(_) => 2,
        Verdict::Sliced | Verdict::Requeued => 3,
        Verdict::Failed(_) => 4,
        Verdict::Evicted(Eviction::Recalled) => 5,
        Verdict::Unstarted => 6,
        Verdict::Done | Verdict::NextRound => 7,
    }
}
