//! Pools with workers on this machine.

mod blame;
mod checkpoints;
mod containers;
mod crashes;
mod evictions;
mod failures;
mod faults;
mod frozen;
mod gangs;
mod gate;
mod mistakes;
mod releases;
mod results;
mod same_work;
mod seeing;
mod sharing;
mod spares;
mod steering;
mod tasks;
mod warm;
mod workflows;
