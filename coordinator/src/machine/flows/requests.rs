//! What commands ask for.

use super::{adopt, intake, steer};
use crate::machine::effects::Outbox;
use crate::machine::parts::Parts;
use scavenge_common::protocol::client::{Answer, Reply, Request};

pub fn grant(parts: &mut Parts, out: &mut Outbox, request: Request) -> Reply {
    Ok(match request {
        Request::Submit(work) if work.parent.is_some() => {
            Answer::Submitted(adopt::adopt(parts, out, *work)?)
        }
        Request::Submit(work) => Answer::Submitted(intake::submit(parts, out, *work)?),
        Request::Retry { tasks, redo } => Answer::Changed(steer::retry(parts, out, &tasks, redo)?),
        Request::Cancel(tasks) => Answer::Changed(steer::cancel(parts, out, &tasks)?),
        Request::Remove(batch) => Answer::Changed(steer::remove(parts, out, &batch)?),
        Request::SetFleet(order) => {
            let name = parts.fleets.name_for(&order);
            parts.fleets.set(name.clone(), order);
            Answer::Fleet(name)
        }
        Request::ScaleFleet(name, size) => Answer::Changed(parts.fleets.scale(&name, size)?),
        Request::RemoveFleet(name) => Answer::Changed(parts.fleets.remove(&name)?),
        Request::LiftQuarantine(node) => Answer::Changed(parts.health.lift(node.as_deref(), out)?),
        Request::Stop => Answer::Changed(steer::stop(parts, out)),
        Request::Resume => {
            steer::resume(parts, out);
            Answer::Changed(0)
        }
    })
}
