//! What commands ask for.

use super::{child_tasks, fleet_size, jobs, steer, submit, sweep};
use crate::machine::effects::{Effect, Outbox};
use crate::machine::event::Ticket;
use crate::machine::format::{Pass, Sweep};
use crate::machine::parts::Parts;
use crate::machine::plan::passes_of;
use scavenge_common::problem::Problem;
use scavenge_common::protocol::client::{Answer, Request, RequestId, SetAside};

pub fn receive(
    parts: &mut Parts,
    out: &mut Outbox,
    ticket: Ticket,
    id: Option<RequestId>,
    request: Request,
) {
    parts.requests.receive(ticket, id, request);
    take_turns(parts, out);
}

pub fn go_on(parts: &mut Parts, out: &mut Outbox) {
    if let Some((ticket, sweep)) = parts.requests.take_sweep(out) {
        advance(parts, out, ticket, sweep);
    }
    take_turns(parts, out);
}

fn take_turns(parts: &mut Parts, out: &mut Outbox) {
    while let Some((ticket, id, request)) = parts.requests.next(out) {
        match grant(parts, out, request) {
            Err(problem) => out.push(Effect::Reply(ticket, Err(problem))),
            Ok((answer, passes)) => {
                let (passes, set_aside) = (passes.into(), SetAside::default());
                let sweep = Sweep { request: id, answer, passes, changed: 0, set_aside };
                advance(parts, out, Some(ticket), sweep);
            }
        }
    }
}

fn advance(parts: &mut Parts, out: &mut Outbox, ticket: Option<Ticket>, mut sweep: Sweep) {
    sweep::advance(parts, out, &mut sweep);
    if !sweep.passes.is_empty() {
        return parts.requests.suspend(ticket, sweep, out);
    }
    let Sweep { request, mut answer, changed, set_aside, .. } = sweep;
    match &mut answer {
        Answer::Changed(count) => *count += changed,
        Answer::Requeued(..) => answer = Answer::Requeued(changed, set_aside),
        Answer::Cancelled(..) => answer = Answer::Cancelled(changed, set_aside.results),
        Answer::Submitted(summary) => {
            summary.requeued += changed;
            summary.set_aside += set_aside;
        }
        _ => {}
    }
    parts.requests.answer(ticket, request, answer, out);
}

/// Carries out a request but for its changes to tasks, which it returns as passes.
fn grant(
    parts: &mut Parts,
    out: &mut Outbox,
    request: Request,
) -> Result<(Answer, Vec<Pass>), Problem> {
    let passes = passes_of(parts, &request)?;
    if matches!(request, Request::Submit(_) | Request::Retry { .. } | Request::Resume) {
        parts.last_asked = parts.now;
    }
    let answer = match request {
        Request::Submit(work) if work.spec.is_job_script() => {
            Answer::Submitted(jobs::submit(parts, out, *work)?)
        }
        Request::Submit(work) => {
            let take = if work.parent.is_some() { child_tasks::adopt } else { submit::submit };
            let (summary, passes) = take(parts, out, *work)?;
            return Ok((Answer::Submitted(summary), passes));
        }
        Request::Retry { .. } | Request::RemoveTasks(_) => Answer::Requeued(0, SetAside::default()),
        Request::Cancel(_) => Answer::Cancelled(0, 0),
        Request::Amend(amendment) => Answer::Changed(super::receipts::amend(parts, out, amendment)),
        Request::Remove(batch) => Answer::Changed(steer::remove(parts, out, &batch)?),
        Request::SetFleet(order) => {
            let name = parts.fleets.registry().name_for(&order);
            fleet_size::overrule(parts, out, &name, order.size);
            parts.fleets.set(name.clone(), *order);
            Answer::Fleet(name)
        }
        Request::ScaleFleet(name, size) => {
            let changed = parts.fleets.scale(&name, size)?;
            fleet_size::overrule(parts, out, &name, size);
            Answer::Changed(changed)
        }
        Request::RemoveFleet(name) => Answer::Changed(parts.fleets.remove(&name)?),
        Request::LiftQuarantine(node) => Answer::Changed(parts.health.lift(node.as_deref(), out)?),
        Request::Stop => Answer::Changed(steer::stop(parts, out)),
        Request::Resume => {
            steer::resume(parts, out);
            Answer::Changed(0)
        }
    };
    Ok((answer, passes))
}
