//! The worker, the keeper, the saver and CRIU are killed at any moment, and images are damaged.

use crate::support::{Lab, signal, until, within};
use nix::sys::signal::Signal;
use std::os::unix::fs::FileExt;
use std::time::Duration;

const BLOWS_AT_A_GATE: usize = 3;

fn criu(lab: &Lab) -> Vec<u32> {
    ["criu", "ld-linux-x86-64", "ld-linux-aarch6"].map(|it| lab.processes_named(it)).concat()
}

/// `SAVE_SEEDS` gives other seeds, as in `5-50`.
#[test]
#[ignore = "needs CRIU"]
fn no_kill_and_no_damage_gives_a_wrong_result() {
    let seeds = std::env::var("SAVE_SEEDS").unwrap_or("1-3".into());
    let (first, last) = seeds.split_once('-').unwrap();
    let mut restores = 0;
    for seed in first.parse().unwrap()..=last.parse().unwrap() {
        eprintln!("seed {seed}");
        restores += survive(fastrand::Rng::with_seed(seed));
    }
    assert!(restores > 0);
}

fn survive(mut random: fastrand::Rng) -> usize {
    let lab = super::lab().with("SCAVENGE_LEASE", "2s");
    lab.ok("scavenge submit --name t --checkpoint=process --save-every 50ms --retries 0 -- steps {out}");
    let mut worker = lab.worker("--slots 1");
    for gate in 1..=3 {
        lab.await_gate(gate);
        for blow in 0..BLOWS_AT_A_GATE {
            if blow == 1 {
                lab.open(gate);
            }
            until("the node has proved itself", || lab.runs("keeper"));
            // CRIU runs in each save and restore, so the moments around it are those that matter.
            let began = std::time::Instant::now();
            within(Duration::from_secs(60), "CRIU runs", || {
                began.elapsed().as_secs() > 10 || (0..50).any(|_| !criu(&lab).is_empty())
            });
            let longest = if random.bool() { 20_000 } else { 500_000 };
            std::thread::sleep(Duration::from_micros(random.u64(..longest)));
            let victims = match random.u8(..6) {
                0 | 1 => criu(&lab),
                2 => lab.processes_named("keeper"),
                3 => Vec::from_iter(random.choice(lab.processes_named("exe"))),
                damages => {
                    lab.crash(worker);
                    random
                        .choice(lab.images())
                        .filter(|_| damages == 5)
                        .into_iter()
                        .for_each(|it| damage(&it.1, &mut random));
                    worker = lab.worker("--slots 1");
                    continue;
                }
            };
            victims.into_iter().for_each(|it| signal(it, Signal::SIGKILL));
        }
    }
    lab.open_all();
    lab.ok("scavenge wait");
    lab.assert_undisturbed("steps");
    lab.await_no_work_folders();
    lab.restores("t/1")
}

fn damage(image: &std::path::Path, random: &mut fastrand::Rng) {
    let file = std::fs::File::options().write(true).open(image).unwrap();
    let at = random.u64(..file.metadata().unwrap().len());
    if random.bool() { file.set_len(at) } else { file.write_all_at(&[0; 4096], at & !4095) }
        .unwrap();
}
