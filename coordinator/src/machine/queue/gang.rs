//! Gangs: one attempt with several members, which start together and have one verdict.

use super::Queue;
use super::batch::Batch;
use super::health::Site;
use super::task::{Berth, State, Task};
use scavenge_common::ids::{AttemptId, TaskId, WorkerId};
use scavenge_common::protocol::gang::{Cue, Meeting, Stage};
use scavenge_common::protocol::worker::{Findings, Folders, Report, ToWorker};
use scavenge_common::seats::Seat;
use scavenge_common::verdict::{Eviction, Failure, Verdict};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gang {
    /// By rank.
    members: Vec<Member>,
    is_halted: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Member {
    berth: Berth,
    /// What it said when it was ready.
    meeting: Option<Meeting>,
    end: Option<End>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct End {
    report: Report,
    site: Option<Site>,
    /// Its processes are known to be gone.
    is_reported: bool,
}

impl Gang {
    pub(super) fn new(berths: &[Berth]) -> Self {
        let members = berths.iter().map(|&berth| Member { berth, meeting: None, end: None });
        Self { members: members.collect(), is_halted: false }
    }

    pub(super) fn size(&self) -> u32 {
        self.members.len() as u32
    }

    pub(super) fn holders(&self) -> impl Iterator<Item = (WorkerId, Option<Seat>)> {
        self.members.iter().map(|it| (it.berth.0, it.end.is_none().then_some(it.berth.1)))
    }

    /// Once all are ready: the meeting, with the hosts that all of them reach.
    fn agreement(&self) -> Option<Meeting> {
        let mut agreed = self.members.first()?.meeting.clone()?;
        for member in &self.members {
            let reached = &member.meeting.as_ref()?.hosts;
            agreed.hosts.retain(|host| reached.contains(host));
        }
        Some(agreed)
    }

    fn cannot_meet(&self) -> bool {
        self.agreement().is_some_and(|meeting| meeting.hosts.is_empty())
    }

    fn cue(&self) -> Option<Cue> {
        if self.is_halted || self.cannot_meet() {
            return Some(Cue::Halt);
        }
        let proposal = || self.members.first()?.meeting.clone().map(Cue::Knock);
        self.agreement().map(Cue::Start).or_else(proposal)
    }
}

/// Which member's verdict speaks for its gang: the lowest. When one member goes, the others fail
/// or are recalled, so an eviction explains a failure, and a failure a recall.
fn precedence(verdict: &Verdict) -> u8 {
    match verdict {
        Verdict::Evicted(Eviction::Preempted | Eviction::TimeLimit) => 0,
        Verdict::Evicted(Eviction::Lost | Eviction::Cancelled) => 1,
        Verdict::DiskFull => 2,
        Verdict::Sliced | Verdict::Requeued => 3,
        Verdict::Failed(_) => 4,
        Verdict::Evicted(Eviction::Recalled) => 5,
        Verdict::Unstarted => 6,
        Verdict::Done | Verdict::NextRound => 7,
    }
}

impl Queue {
    /// The gang of which `attempt` is a member that has yet to end.
    pub(super) fn gang_of(&self, attempt: AttemptId) -> Option<&Gang> {
        let task = self.task(attempt.task).filter(|task| task.attempts == attempt.number)?;
        let gang = task.lease()?.gang.as_deref()?;
        gang.members.get(attempt.rank as usize)?.end.is_none().then_some(gang)
    }

    pub(super) fn note_stage(&mut self, attempt: AttemptId, stage: Stage) {
        let (Some(gang), rank) = (self.gang_of(attempt), attempt.rank as usize) else { return };
        match stage {
            Stage::Ready(meeting) if gang.members[rank].meeting.is_none() => {
                self.edit_gang(attempt, |gang| gang.members[rank].meeting = Some(meeting));
            }
            Stage::Stopping if !gang.is_halted => {
                self.edit_gang(attempt, |gang| gang.is_halted = true);
            }
            _ => {}
        }
    }

    pub(super) fn send_cue(&mut self, attempt: AttemptId) {
        let Some(gang) = self.gang_of(attempt) else { return };
        let (worker, _) = gang.members[attempt.rank as usize].berth;
        if let Some(cue) = gang.cue() {
            self.send(worker, ToWorker::Cue(attempt, cue));
        }
    }

    /// Tells the members if the change moves them on.
    fn edit_gang(&mut self, member: AttemptId, edit: impl FnOnce(&mut Gang)) {
        let mut cued = 0;
        self.edit(member.task, |task| {
            let State::Running(lease) = &mut task.state else { return };
            let Some(gang) = &mut lease.gang else { return };
            let before = gang.cue();
            edit(gang);
            cued = if gang.cue() == before { 0 } else { gang.size() };
        });
        (0..cued).for_each(|rank| self.send_cue(AttemptId { rank, ..member }));
    }

    pub(super) fn end_member(&mut self, from: WorkerId, report: Report, is_reported: bool) {
        let (attempt, site) = (report.attempt, self.write_history(from, &report));
        let mut ended = None;
        self.edit_gang(attempt, |gang| {
            gang.is_halted |= !matches!(report.verdict, Verdict::Done | Verdict::NextRound);
            gang.members[attempt.rank as usize].end = Some(End { report, site, is_reported });
            ended = gang.members.iter().all(|it| it.end.is_some()).then(|| gang.clone());
        });
        if let Some(gang) = ended {
            self.conclude_gang(attempt.task, gang);
        }
    }

    fn conclude_gang(&mut self, id: TaskId, gang: Gang) {
        let cannot_meet = gang.cannot_meet();
        let ends: Vec<End> = gang.members.into_iter().filter_map(|member| member.end).collect();
        // Of those that failed, the first to do so brought the others down.
        let cause = ends.iter().min_by_key(|it| (precedence(&it.report.verdict), it.report.took));
        let (Some(first), Some(cause)) = (ends.first(), cause) else { return };
        let went_well = matches!(cause.report.verdict, Verdict::Done | Verdict::NextRound);
        if went_well && first.report.verdict == Verdict::Done {
            let sites = ends.iter().filter_map(|end| end.site.clone()).collect();
            return self.accept(first.report.clone(), sites);
        }
        let (cause, lead) = (if went_well { first } else { cause }, &first.report);
        let lead_is_done = lead.verdict == Verdict::Done;
        let has_saved = lead.findings.has_saved || (lead_is_done && lead.resumable);
        let mut report = Report {
            attempt: lead.attempt,
            resumable: lead.resumable,
            findings: Findings { has_saved, ..lead.findings.clone() },
            ..cause.report.clone()
        };
        if cannot_meet {
            let node = first.site.as_ref().map(|site| site.node.clone()).unwrap_or_default();
            report.verdict = Verdict::Failed(Failure::CannotMeet(node));
        }
        // The first member's success, repeated or late, is not the gang's.
        self.edit(id, Task::close_attempts);
        self.conclude(&report, cause.site.clone(), ends.iter().all(|end| end.is_reported));
        let leaves_output = lead_is_done && !lead.resumable;
        self.discard(id, leaves_output.then_some(Folders::only(lead.folder)));
    }

    /// The seats that the batch could have at once, if Slurm granted every pilot.
    pub(in crate::machine) fn most_seats(&self, batch: &Batch) -> u64 {
        let needs = batch.limits().needs;
        let offers = self.offers.iter().filter(|(fleet, ..)| batch.may_use(Some(fleet)));
        let pilots = offers.map(|(_, shape, size)| (shape.capacity, *size));
        let others = self.workers.values().filter(|it| it.info.pilot.is_none() && it.takes_tasks());
        let others = others.filter(|it| batch.may_run_on(&it.info)).map(|it| (it.info.capacity, 1));
        let seats = pilots.chain(others).map(|(each, count)| (each.seats_for(needs), count));
        seats.map(|(each, count)| u64::from(each) * u64::from(count)).sum()
    }

    pub(in crate::machine) fn can_gather(&self, batch: &Batch) -> bool {
        batch.limits().gang.is_none_or(|size| self.most_seats(batch) >= size.into())
    }

    /// Whether the worker should stay though idle, as a gang is about to need it.
    pub(in crate::machine) fn expects_gang(&self, id: WorkerId) -> bool {
        let Some(worker) = self.workers.get(&id) else { return false };
        let mut gangs = self.batches.values().filter(|batch| batch.limits().members() > 1);
        gangs.any(|batch| {
            let is_member = worker.attempts.iter().any(|it| it.task.batch == batch.record.id);
            (is_member || batch.counts.waiting > 0)
                && self.is_open(batch)
                && self.can_gather(batch)
                && self.search().suits(batch, id)
        })
    }
}
