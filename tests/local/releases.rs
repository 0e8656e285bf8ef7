//! Pools that earlier releases wrote.

use crate::support::{Lab, assert_says, source};
use scavenge_common::pool::{FORMAT, Pool};
use serde_json::{Value, json};

#[test]
fn a_pool_of_every_format_opens_whole_and_can_be_finished() {
    for format in 1..=FORMAT {
        let lab = Lab::new();
        let archive = source(&format!("tests/pools/format-{format}.tar.gz"));
        lab.ok(&format!("tar -xf {} --no-same-owner", archive.display()));
        let other = Pool::create(&lab.path("other")).unwrap();
        std::fs::rename(other.key_file(), lab.path("pool/private/key.pem")).unwrap();
        assert_says(&lab.read("pool/private/pool.json"), &[&format!(r#""format":{format},"#)]);

        assert_eq!(lab.column("state"), ["done", "failed", "waiting", "waiting"]);
        assert_eq!(lab.column("evictions"), [0, 0, 1, 0]);
        assert_says(&lab.ok("scavenge why old/2"), &["node1", "not mended"]);

        lab.ok("touch pool/mended; scavenge resume; scavenge retry");
        let _worker = lab.start("scavenge worker");
        lab.ok("scavenge wait");
        let attempts: [Value; 4] = [1, 2, 2, 1].map(|attempt| json!({ "attempt": attempt }));
        assert_eq!(lab.column("result"), attempts);
        assert_eq!(lab.read("pool/results/old/3/state"), "half\n");
        lab.await_no_work_folders();
    }
}
