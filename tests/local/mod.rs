//! Pools with workers on this machine.

mod advice;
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
mod inheritance;
mod mistakes;
mod outputs;
mod releases;
mod results;
mod same_work;
mod seeing;
mod sharing;
mod spares;
mod stalls;
mod steering;
mod tasks;
mod warm;
mod warnings;
mod workflows;
