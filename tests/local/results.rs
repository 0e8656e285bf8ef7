//! `results`, as a table and as folders.

use crate::support::{Lab, assert_says};

fn with_results(inputs: &str) -> Lab {
    let lab = Lab::new();
    lab.script("make", r#"mkdir $SCAVENGE_OUTPUT/deep; echo "$1" >$SCAVENGE_OUTPUT/deep/file"#);
    lab.write("rows.csv", &format!("file,kind\n{inputs}"));
    lab.ok("scavenge run --local --table rows.csv -- make {file}");
    lab
}

#[test]
fn cells_that_a_spreadsheet_would_run_stay_text() {
    let lab = Lab::new();
    lab.write("rows.csv", "file,n\n=1+1,-3\n");
    lab.write("result.json", r#"{"@a": "+cmd", "file": 1.50, "list": [1], "tab": "\t=2"}"#);
    lab.ok("scavenge run --local --table rows.csv --no-placeholders -- sh -c 'cp result.json $SCAVENGE_OUTPUT'");
    let output = lab.path("pool/results/sh/1").display().to_string();
    assert_eq!(
        lab.ok("scavenge results"),
        format!(
            "id,input,file,n,output,'@a,result.file,list,tab\nsh/1,'=1+1,'=1+1,-3,{output},'+cmd,1.50,[1],'\t=2\n"
        )
    );
}

#[test]
fn folders_are_laid_out_under_the_users_names_and_outlive_the_batch() {
    let lab = with_results("scans/a.h5,x\nscans/b é.h5,y\n");
    assert_says(
        &lab.exits(0, "scavenge results --to 'out/{kind}/{/.}'").stderr,
        &["laid out 2 results"],
    );
    lab.ok("rm -r out/x; cp -r out copy");
    assert_says(
        &lab.exits(0, "scavenge results --to 'copy/{kind}/{/.}'").stderr,
        &["laid out 1 result; 1 was there"],
    );
    lab.ok("scavenge remove make");
    assert_eq!(
        lab.ok("cat copy/x/a/deep/file 'out/y/b é/deep/file'"),
        "scans/a.h5\nscans/b é.h5\n"
    );
}

#[test]
fn collisions_and_escapes_are_refused_before_anything_is_made() {
    let lab = with_results("one/a.h5,x\ntwo/a.h5,x/y\n../../b.h5,z\n");
    lab.write("taken/3/deep/file", "mine");
    let refusal = |pattern| lab.exits(2, &format!("scavenge results --to '{pattern}'")).stderr;
    assert_says(&refusal("out/{/.}"), &["make/1 and make/2 would both go to out/a", "{#}"]);
    assert_says(&refusal("out/{kind}"), &["out/x/y would lie within that at out/x"]);
    assert_says(&refusal("out/{.}"), &["the input of make/3 would lead its result to out/../../b"]);
    assert_says(
        &refusal("out/{ProblemKind}"),
        &["{ProblemKind} stands for nothing", "{file} {kind}"],
    );
    assert_says(&refusal("taken/{#}"), &["taken/3 exists, and is not the result of make/3"]);
    assert_eq!(lab.ok("ls taken; cat taken/3/deep/file; ls out 2>/dev/null; true"), "3\nmine");
}
