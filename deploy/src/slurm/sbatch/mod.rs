//! Reading a submission as `sbatch` does. Nothing here runs a command or reads a file.

mod dependency;
mod directives;
mod line;
mod resources;

pub use dependency::dependencies;
pub use directives::{check, directives};
pub use line::Line;
pub use resources::Resources;

#[cfg(test)]
mod tests;
