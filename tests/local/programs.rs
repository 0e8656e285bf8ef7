//! Receipts of other people's programs, which watching must not disturb.

use crate::support::{Lab, assert_says};

/// Runs the command, which prints "old", and sees that it counts as done until `file` is changed.
/// Returns what `why` says.
#[track_caller]
pub fn assert_notices(lab: &Lab, options: &str, file: &str) -> String {
    let run = format!("scavenge run --name it --local --retries 0 {options}");
    let said = lab.exits(0, &format!("{run} && {run}")).stderr;
    assert!(said.contains("1 already done") && !said.contains("warning"), "{options}: {said}");
    assert_eq!(lab.ok("cat pool/logs/it/1.1.*"), "old\n", "{options}");
    let why = lab.ok("scavenge why it");
    let said = lab.exits(2, &format!("cp -p {file} saved; echo >>{file}; {run}")).stderr;
    assert_says(&said, &[&format!("{file} has changed")]);
    lab.ok(&format!("mv saved {file}; scavenge remove it"));
    why
}

#[test]
fn python_is_watched_behind_any_wrapper() {
    let lab = Lab::new().with_tools().with("PYTHONDONTWRITEBYTECODE", "");
    lab.write("package/model.py", "K = 'old'\n");
    lab.write("train.py", "from package import model; print(model.K)");
    lab.write("wrapper.sh", "python train.py");
    lab.write(
        "forks.py",
        "import subprocess; subprocess.run(['python', '../train.py'], cwd='package')",
    );
    lab.ok("echo 'int unused;' | cc -shared -x c - -o own.so");
    for options in [
        "-- python -m train",
        "-- timeout 60 python train.py",
        "-- stdbuf -oL python train.py",
        "-- bash wrapper.sh",
        "-- python forks.py",
        "--shell -- 'cd package && python ../train.py'",
        "--commands wrapper.sh",
        "--env LD_PRELOAD=$PWD/own.so -- python train.py",
        "--shell -- 'LD_PRELOAD=$PWD/own.so python train.py'",
    ] {
        assert!(!assert_notices(&lab, options, "package/model.py").contains("note"), "{options}");
    }
}

#[test]
fn octave_and_bash_are_watched() {
    let lab = Lab::new();
    lab.write("recon.m", "function recon(); disp(helper()); end\n");
    lab.write("helper.m", "function it = helper(); it = 'old'; end\n");
    assert_notices(&lab, "-- octave --no-gui --quiet --no-history --eval 'recon()'", "helper.m");
    lab.write("library.bash", "say() { echo old; }\n");
    lab.script("fit", "source library.bash; say");
    assert_notices(&lab, "-- fit", "library.bash");
}

#[test]
fn a_compiled_program_counts_with_its_library_and_a_sanitizer_does_not_mind() {
    let lab = Lab::new();
    lab.write("word.c", r#"const char *word(void) { return "old"; }"#);
    lab.write(
        "main.c",
        r#"#include <stdio.h>
        const char *word(void);
        int main(void) { fclose(fopen("table", "r")); puts(word()); }"#,
    );
    lab.ok("echo 1 >table; cc -shared -fPIC word.c -o libword.so; cc main.c -L. -lword -Wl,-rpath,$PWD -o plain
        cc -fsanitize=address main.c word.c -o checked; cc -static main.c word.c -o alone");
    for file in ["plain", "libword.so", "table"] {
        assert_notices(&lab, "-- ./plain", file);
    }
    assert_notices(&lab, "--env ASAN_OPTIONS=detect_leaks=1 -- ./checked", "table");
    assert_notices(
        &lab,
        "--shell -- \"python3 -c 'import ctypes, glob; ctypes.CDLL(glob.glob(\\\"./libw*\\\")[0]); print(\\\"old\\\")'\"",
        "libword.so",
    );

    lab.script("calls", "./alone table");
    lab.script("clears", "env -i ./plain table");
    for (options, why) in [
        ("-- ./alone table", "`alone` is a static program"),
        ("-- calls", "`alone` is a static program"),
        ("-- clears", "`plain` cannot be watched"),
        ("--no-trace -- ./plain table", "it ran with --no-trace"),
    ] {
        assert_says(
            &assert_notices(&lab, options, "table"),
            &[why, "only the files that its command and its input name"],
        );
    }
}

#[test]
fn watching_changes_no_descriptor_no_error_and_no_variable_but_its_own() {
    let lab = Lab::new();
    lab.write("probe.py", r#"import ctypes, os
c = ctypes.CDLL(None, use_errno=True)
for name, flags in (b"probe.py", 0), (b"none", 0), (b"made", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), (None, 0), (b"x" * 5000, 0):
    ctypes.set_errno(77)
    print(c.open(name, flags, 0o640), ctypes.get_errno())
print(oct(os.stat("made").st_mode), sorted(os.listdir("/proc/self/fd")), sorted(set(os.environ) - {"LD_PRELOAD", "SCAVENGE_TRACE"}))
os.remove("made")
os.system("sbatch; apptainer")"#);
    for name in ["sbatch", "apptainer"] {
        lab.script(name, "printenv LD_PRELOAD SCAVENGE_TRACE");
    }
    let printed = |options| {
        lab.ok(&format!("scavenge run --local --redo {options} -- python3 probe.py >&2; scavenge logs --stdout probe"))
    };
    let watched = printed("");
    assert_says(&watched, &["3 77\n-1 2\n4 77\n-1 14\n-1 36\n"]);
    assert_eq!(watched, printed("--no-trace"));
}
