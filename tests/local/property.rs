//! Whatever has happened, a command that exits 0 leaves the results of a run from nothing.

use crate::support::Lab;

const STEPS: usize = 14;
/// It works in place, skips what exists, and keeps a checkpoint of what it has read.
const SCRIPT: &str = r#"source library.sh; saved=$SCAVENGE_CHECKPOINT/data
[[ -e $saved ]] || cp $1 $saved
[[ -e $1.out ]] || { cat $saved; echo ready $1 >>record; while [[ -e hold ]]; do sleep 0.05; done; label; } >$1.out
echo $(cat $saved) $(label) >$2/v"#;

fn play(seed: u64) {
    let (lab, mut random) = (Lab::new(), fastrand::Rng::with_seed(seed));
    lab.script("fit", SCRIPT);
    lab.ok("echo 'label() { echo $(cat config.yaml) $LR; }' >library.sh; echo 0 | tee config.yaml {a,b,c}.in");
    let (mut rate, mut story) = (0, Vec::new());
    let run = |rate, options: &str| {
        format!(
            "LR={rate} scavenge run --slots 2 --checkpoint --glob '*.in' {options} -- fit {{}} {{out}}"
        )
    };
    for step in 1..=STEPS {
        let input = random.choice(["a", "b", "c"]).unwrap();
        let change = match random.u8(..8) {
            0 | 1 => format!("echo {step} >{input}.in"),
            2 => format!("echo {step} >config.yaml"),
            3 => format!("touch {input}.in config.yaml library.sh; echo {step} >notes"),
            4 => format!("rm -rf pool/results/fit/{}", random.u8(1..4)),
            5 => {
                rate = step;
                "true".into()
            }
            _ => format!(
                "rm -f record; touch hold; {} && until grep -qs ready record; do sleep 0.05; done; scavenge stop; rm hold",
                run(rate, "--no-wait --redo")
            ),
        };
        lab.ok(&change);
        story.push(change);
        if random.bool() && step < STEPS {
            continue;
        }
        // A refusal and a mixed batch are both answered by computing again.
        let again = run(rate, "--redo-stale");
        lab.ok(&format!("{} || {again} || {again}", run(rate, "")));
        story.push("run".into());
        let expected =
            lab.ok(&format!("for it in *.in; do echo $(cat $it config.yaml) {rate}; done"));
        let seen = lab.ok("cat pool/results/fit/*/v; for it in *.out; do echo $(cat $it); done");
        assert_eq!(seen, expected.repeat(2), "seed {seed}: {story:#?}");
    }
}

#[test]
fn edits_touches_purges_evictions_and_reruns_end_as_a_run_from_nothing() {
    let seeds = std::env::var("PROPERTY_SEEDS").map_or(3, |it| it.parse().unwrap());
    (0..seeds).for_each(play);
}
