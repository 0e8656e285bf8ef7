//! What to do for a task that has run out of memory, its worker's or its card's.

use super::fit::{calls_for, may_run_on};
use super::search::Search;
use crate::machine::parts::Parts;
use crate::machine::tasks::Class;
use scavenge_common::protocol::worker::Report;
use scavenge_common::seats::Learned;
use scavenge_common::verdict::MemoryShortage;

/// What would let the task do better, or else what the user can do. Each remedy asks for more than
/// the last, so they come to an end.
pub fn oom_remedy(
    parts: &Parts,
    class: Class,
    report: &Report,
    shortage: MemoryShortage,
) -> Result<Learned, &'static str> {
    let (seat, nothing) = (report.seat, Learned::default());
    match shortage {
        MemoryShortage::Memory { limit, peak, others } if others > 0 && seat.memory < limit => {
            let likely = peak.max(seat.memory.saturating_mul(2)).max(fairer_share(limit, others));
            Ok(Learned { likely_memory: likely.min(limit), ..nothing })
        }
        MemoryShortage::Memory { limit, .. } => {
            let fleets = parts
                .fleets
                .registry()
                .iter()
                .filter(|it| calls_for(class, it) && !it.is_a_fallback());
            let fleets = Vec::from_iter(fleets);
            let pilots =
                fleets.iter().filter_map(|it| it.most_memory().or(it.shape().capacity.memory));
            let workers =
                parts.roster.available().filter(|it| may_run_on(&parts.fleets, class, it));
            match pilots.chain(workers.filter_map(|it| it.capacity.memory)).max() {
                Some(most) if most > limit => {
                    Ok(Learned { least_memory: most.min(limit.saturating_mul(2)), ..nothing })
                }
                _ if fleets.is_empty() => Err("run it on a worker that has more"),
                _ if fleets.iter().any(|it| it.most_memory().is_some()) => {
                    Err("a pilot gets no more there, so name a --partition with larger nodes")
                }
                _ => Err(
                    "run it again with a larger --mem, or with none, so that pilots grow as needed",
                ),
            }
        }
        MemoryShortage::GpuMemory(_) if seat.is_a_share() => {
            Ok(Learned { needs_whole_card: true, ..nothing })
        }
        MemoryShortage::GpuMemory(Some(card))
            if card > class.options.resources.needs.learned.outgrown_card
                && Search::new(parts).has_card_above(class, card) =>
        {
            Ok(Learned { outgrown_card: card, ..nothing })
        }
        MemoryShortage::GpuMemory(_) => {
            Err("make it use less, or name larger cards with --gres or --constraint")
        }
    }
}

/// The memory that each seat should hold, so that fewer tasks run at once than when they did not
/// fit.
pub fn fairer_share(limit: u32, others: u32) -> u32 {
    let even = limit / others.saturating_add(1);
    even.saturating_add(even / 4 + 1).min(limit)
}
