//! Saving and resuming, when Scavenge provides a folder for it.

use crate::hologram::{decode, encode};
use anyhow::ensure;
use rustfft::num_complex::Complex32;
use std::fs::{self, File};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

pub struct State {
    pub iterations: u32,
    pub wave: Vec<Complex32>,
}

pub struct Checkpoint {
    file: PathBuf,
    warned: Arc<AtomicBool>,
    handler: signal_hook::SigId,
}

impl Drop for Checkpoint {
    fn drop(&mut self) {
        signal_hook::low_level::unregister(self.handler);
    }
}

impl Checkpoint {
    /// From here on, SIGTERM is a request to save.
    pub fn new(folder: &Path) -> anyhow::Result<Self> {
        let warned = Arc::default();
        let handler =
            signal_hook::flag::register(signal_hook::consts::SIGTERM, Arc::clone(&warned))?;
        Ok(Self { file: folder.join("wave"), warned, handler })
    }

    pub fn is_warned(&self) -> bool {
        self.warned.load(Ordering::Relaxed)
    }

    pub fn load(&self, pixels: usize) -> anyhow::Result<Option<State>> {
        if !self.file.try_exists()? {
            return Ok(None);
        }
        let (iterations, values) = decode(&fs::read(&self.file)?)?;
        ensure!(values.len() == 2 * pixels, "the checkpoint is of another hologram");
        let wave = values.as_chunks().0.iter().map(|&[re, im]| Complex32::new(re, im)).collect();
        Ok(Some(State { iterations, wave }))
    }

    /// Whole or not at all, as a SIGKILL can come at any moment.
    pub fn save(&self, state: &State) -> anyhow::Result<()> {
        let draft = self.file.with_extension("draft");
        let mut file = File::create(&draft)?;
        file.write_all(&encode(
            &state.iterations,
            state.wave.iter().flat_map(|it| [it.re, it.im]),
        )?)?;
        file.sync_all()?;
        Ok(fs::rename(draft, &self.file)?)
    }
}
