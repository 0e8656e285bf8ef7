//! Values arrive as they were, and secrets go no further.

use crate::support::{Lab, assert_says};
use serde_json::json;

#[test]
fn numbers_that_json_lacks_reach_the_table_and_a_path_leads_into_the_result() {
    let lab = Lab::new();
    lab.write("fit.py", r#"import json, sys
open(sys.argv[1] + "/best", "w").write("weights")
values = dict(loss=float("nan"), up=float("inf"), down=-float("inf"), note='a "NaN", inf', acc=0.9, best=sys.argv[1] + "/best")
json.dump(values, open(sys.argv[1] + "/result.json", "w"))"#);
    let said = lab.exits(0, "scavenge run --local -- python3 fit.py {out}").stderr;
    assert!(!said.contains("warning"), "{said}");
    let best = lab.pool().join("results/fit/1/best");
    let result = json!({"loss": "NaN", "up": "Infinity", "down": "-Infinity", "note": "a \"NaN\", inf", "acc": 0.9, "best": best});
    assert_eq!(lab.column("result"), [result]);
    assert_says(&lab.ok("scavenge results"), &[",NaN,Infinity,-Infinity,"]);
    assert_says(
        &lab.read("pool/results/fit/1/result.json"),
        &["\"loss\": NaN", best.to_str().unwrap()],
    );
}

#[test]
fn env_takes_placeholders_and_a_near_miss_is_refused() {
    let lab = Lab::new();
    lab.script("look", r#"echo "saw $A $#" >>record"#);
    lab.ok("scavenge run --local --name a --input 'a b' --env 'A=runs/{}' -- look");
    lab.ok(r#"scavenge run --local --name b --input x --env 'A={"n": 1}' -- look"#);
    lab.ok("scavenge run --local --name c --input x --env 'A={out}' --no-placeholders -- look");
    lab.ok("scavenge run --local --name d --grid output=7 --env 'A={output}' -- look '{ output }'");
    assert_eq!(lab.recorded("saw"), ["runs/a b 0", "{\"n\": 1} 1", "{out} 0", "7 1"]);
    for (options, hint) in [
        ("-- look {output}", "write {out}"),
        ("-- look --to={OUT_DIR}/x", "write {out}"),
        ("--env A={input} -- look", "write {} for"),
        ("--checkpoint -- look {ckpt}", "write {checkpoint}"),
        ("-- look {previous}", "--after-each"),
        ("--warm --env A={} -- look", "--no-placeholders"),
    ] {
        assert_says(&lab.exits(2, &format!("scavenge submit --input 1 {options}")).stderr, &[hint]);
    }
}

#[test]
fn a_glob_keeps_out_of_pools_and_a_line_that_names_a_file_is_no_comment() {
    let lab = Lab::new();
    lab.ok("mkdir scans; touch scans/a.h5 '#1.h5'; printf '# scans\\n#1.h5\\n' >list");
    lab.ok("scavenge run --local --glob 'scans/*' -- cp {} {out}/copy.h5");
    let inputs =
        |source: &str| lab.ok(&format!("scavenge submit --dry-run {source} --name x -- ls"));
    assert_eq!(inputs("--glob '**/*.h5'"), "ls '#1.h5'\nls scans/a.h5\n");
    assert_eq!(inputs("--glob '*/'").lines().filter(|it| it.contains("pool")).count(), 0);
    lab.exits(2, "scavenge submit --glob \"$PWD/**/copy.h5\" -- ls");
    assert_eq!(inputs("--glob './pool/results/*/*/*.h5'"), "ls pool/results/cp/1/copy.h5\n");
    assert_eq!(inputs("--list list"), "ls '#1.h5'\n");
}

#[test]
fn a_cell_that_a_program_would_misread_is_refused_where_the_command_uses_it() {
    let lab = Lab::new();
    for cell in [
        "#DIV/0!",
        "#N/A",
        "#WERT!",
        "Err:502",
        "0,5",
        "-1,5E-3",
        "1.234,5",
        "1,234.5",
        "1 000",
        "12\u{a0}345,6",
        "1\u{202f}000",
    ] {
        lab.write("t.csv", &format!("name;lr\na;0.1\nb;{cell}\n"));
        for command in ["-- echo {lr}", "-- echo", "--env LR={LR} -- true"] {
            let said = lab.exits(2, &format!("scavenge submit --table t.csv {command}")).stderr;
            assert_says(&said, &["t.csv: line 3 has", "on purpose, give the table as JSON Lines"]);
            lab.write("t.jsonl", said.rsplit_once("as in ").unwrap().1);
        }
        assert_says(&lab.ok("scavenge submit --dry-run --table t.jsonl -- echo {lr}"), &[cell]);
        lab.ok("scavenge submit --dry-run --table t.csv -- echo {name}");
    }
    lab.write("t.csv", "lr\n#1.h5\n2024-01-02 10:00\nscan 1\n\"1,2,3\"\n");
    assert_eq!(
        lab.exits(0, "scavenge submit --dry-run --table t.csv -- echo {lr}").stderr,
        "a dry run, which changes nothing; the real command would say:\nbatch echo: 4 new tasks\n"
    );
}

#[test]
fn a_snapshot_covers_packages_that_are_installed_as_editable() {
    let lab = Lab::new().with_tools();
    lab.ok("python -m venv --without-pip env");
    let site = lab.ok("echo env/lib/python3.*[0-9][0-9]/site-packages").trim().to_owned();
    let project = lab.path("project").display().to_string();
    // Installers name a folder, or add a finder that knows each package's.
    lab.write(&format!("{site}/editable.pth"), &format!("{project}/src\nimport finder\n"));
    lab.write(
        &format!("{site}/finder.py"),
        &format!(
            "import sys, importlib.util
class Finder:
    def find_spec(name, path=None, target=None):
        if name == 'mapped':
            return importlib.util.spec_from_file_location(name, '{project}/lib/__init__.py')
sys.meta_path.append(Finder)"
        ),
    );
    lab.write(&format!("{site}/sitecustomize.py"), "print('theirs')");
    lab.write("project/train.py", "import listed, mapped.part; print(listed.K, mapped.part.K)");
    lab.ok("cd project; mkdir src lib; touch lib/__init__.py; echo 'K = 1' | tee src/listed.py lib/part.py");
    lab.ok("cd project; scavenge submit --snapshot . --setup \". $OLDPWD/env/bin/activate\" -- python train.py");
    lab.ok("cd project; echo 'K = 22' | tee src/listed.py lib/part.py");
    let _worker = lab.worker("");
    assert_eq!(lab.ok("scavenge wait; scavenge logs train"), "theirs\n1 1\n");
}

#[test]
fn the_report_masks_secrets_and_remove_takes_them_off_the_disk() {
    let lab = Lab::new();
    lab.script("leak", r#"echo "401 for $HF_TOKEN $API_KEY $TOKENIZERS_MODE" >&2; exit 1"#);
    lab.ok("scavenge run --local --name stays --range 1-2 --shell -- 'echo {} >{out}/result.json'");
    lab.exits(1, "HF_TOKEN=hidden_one TOKENIZERS_MODE=shown scavenge run --local --input 1 --retries 0 --env API_KEY=hidden_two -- leak");
    lab.ok("OTHER=hidden_three scavenge submit --input 2 --env API_KEY=hidden_two -- leak");
    let page = lab.ok("scavenge report --to -");
    assert!(page.contains("401 for [secret] [secret] shown") && !page.contains("hidden_"));
    let holders = || {
        lab.ok("grep -rla hidden_ pool tmp --exclude '[0-9]*.out' --exclude '[0-9]*.err' || true")
    };
    assert_says(&holders(), &["pool/private/store.", "pool/private/ledger."]);
    lab.ok("scavenge remove leak");
    assert_eq!(holders(), "");
    assert_eq!(lab.column("result"), [1, 2]);
    lab.kill_coordinator();
    lab.ok("scavenge run --local --name stays --range 1-3 --shell -- 'echo {} >{out}/result.json'");
    assert_eq!(lab.column("result"), [1, 2, 3]);
}
