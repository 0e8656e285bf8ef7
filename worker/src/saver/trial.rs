//! The tiny program with which a node proves that it can save and restore.

use crate::node::cuda::Cuda;
use std::path::Path;
use std::time::{Duration, Instant};
use std::{fs, io};

/// The file that the program makes in its scratch folder, and the one there that ends it.
pub const TRIAL_IS_READY: &str = "ready";
pub const TRIAL_ENDS: &str = "end";

/// Keeps a number in memory, in a file and perhaps on a GPU, and exits 0 if they agree in the end.
pub fn main(uses_a_gpu: bool) -> io::Result<()> {
    let (number, began) = (fastrand::u64(..), Instant::now());
    let cuda = uses_a_gpu.then(Cuda::load).transpose().map_err(io::Error::other)?;
    let address = cuda.as_ref().map(|it| it.store(number)).transpose().map_err(io::Error::other)?;
    fs::write("/dev/shm/.scavenge/number", number.to_string())?;
    fs::write(TRIAL_IS_READY, "")?;
    while !Path::new(TRIAL_ENDS).exists() && began.elapsed() < Duration::from_secs(600) {
        std::thread::sleep(Duration::from_millis(10));
    }
    let on_the_gpu = cuda
        .zip(address)
        .map_or(Ok(number), |(cuda, it)| cuda.fetch(it))
        .map_err(io::Error::other)?;
    let is_right = on_the_gpu == number
        && fs::read_to_string("/dev/shm/.scavenge/number")? == number.to_string();
    if is_right { Ok(()) } else { Err(io::Error::other("its memory came back changed")) }
}
