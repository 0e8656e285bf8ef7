//! The example by itself: both solvers, against the phantom and against each other.

use serde_json::Value;
use std::process::{Command, Output};

struct Bench(tempfile::TempDir);

impl Bench {
    fn with_hologram(size: u32) -> Self {
        let bench = Self(tempfile::tempdir().unwrap());
        assert!(bench.run(&format!("simulate 1 --size {size}"), &[]).status.success());
        bench
    }

    fn run(&self, line: &str, variables: &[(&str, &str)]) -> Output {
        let mut command = Command::new(env!("CARGO_BIN_EXE_holography"));
        command.args(line.split(' ')).current_dir(self.0.path()).env_remove("CUDA_VISIBLE_DEVICES");
        command.envs(variables.iter().copied()).output().unwrap()
    }

    /// The result and the picture's pixels.
    fn reconstruct(&self, backend: &str, iterations: u32) -> (Value, Vec<u16>) {
        let line = format!(
            "reconstruct holograms/0001.holo out --backend {backend} --iterations {iterations}"
        );
        let output = self.run(&line, &[]);
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
        let file =
            std::io::Cursor::new(std::fs::read(self.0.path().join("out/phase.png")).unwrap());
        let mut reader = png::Decoder::new(file).read_info().unwrap();
        let mut bytes = vec![0; reader.output_buffer_size().unwrap()];
        reader.next_frame(&mut bytes).unwrap();
        (self.result(), bytes.as_chunks().0.iter().copied().map(u16::from_be_bytes).collect())
    }

    fn result(&self) -> Value {
        serde_json::from_slice(&std::fs::read(self.0.path().join("out/result.json")).unwrap())
            .unwrap()
    }
}

fn error(result: &Value) -> f64 {
    result["error"].as_f64().unwrap()
}

#[test]
fn the_reference_recovers_the_phantom() {
    let bench = Bench::with_hologram(64);
    assert_eq!(error(&bench.reconstruct("reference", 0).0), 1.0);
    let (result, pixels) = bench.reconstruct("reference", 200);
    assert!(error(&result) < 1e-3 && result["backend"] == "rustfft", "{result}");
    assert!(pixels.len() == 64 * 64 && pixels[0] == 0 && pixels.iter().any(|&level| level > 4000));
}

#[test]
#[ignore = "needs an OpenCL device, such as pocl-opencl-icd"]
fn the_opencl_kernel_agrees_with_the_reference_and_the_phantom() {
    for size in [16, 64, 1024] {
        let bench = Bench::with_hologram(size);
        // Long before they converge, where a wrong kernel could not be pulled right.
        let ((result, ours), (_, reference)) =
            (bench.reconstruct("opencl", 3), bench.reconstruct("reference", 3));
        assert_eq!(result["backend"], "opencl");
        assert!(ours.iter().zip(&reference).all(|(a, b)| a.abs_diff(*b) <= 2), "size {size}");
    }
    assert!(error(&Bench::with_hologram(64).reconstruct("opencl", 200).0) < 1e-3);
}

#[test]
fn a_task_that_was_given_a_gpu_never_falls_back_silently() {
    let bench = Bench::with_hologram(16);
    let no_opencl = [("CUDA_VISIBLE_DEVICES", "3"), ("OCL_ICD_VENDORS", "/nonexistent")];
    let output = bench.run("reconstruct holograms/0001.holo out", &no_opencl);
    assert!(String::from_utf8_lossy(&output.stderr).contains("warning: this task was given GPU 3"));
    assert!(bench.result()["fallback"].is_string());
    let strict = bench.run("reconstruct holograms/0001.holo out --backend gpu", &no_opencl);
    assert_eq!(strict.status.code(), Some(1));
}

#[test]
fn a_damaged_hologram_is_an_error() {
    let bench = Bench::with_hologram(16);
    let path = bench.0.path().join("holograms/0001.holo");
    std::fs::write(&path, &std::fs::read(&path).unwrap()[..500]).unwrap();
    let output = bench.run("reconstruct holograms/0001.holo out", &[]);
    assert!(String::from_utf8_lossy(&output.stderr).contains("the wrong number of pixels"));
    assert_eq!(output.status.code(), Some(1));
}
