//! Reading a submission as `sbatch` does. Nothing here runs a command or reads a file.

mod directives;
mod line;
mod resources;

pub use directives::{check, directives, without_directives};
pub use line::{Dependency, Line};
pub use resources::Resources;

#[cfg(test)]
mod tests;
