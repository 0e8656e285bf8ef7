//! Builds the library that is preloaded into tasks. The program carries it inside itself, once as it
//! records which files a task uses, and once with what a task needs whose processes are saved.

use std::path::PathBuf;
use std::process::Command;

fn main() {
    println!("cargo::rerun-if-changed=src/recorder/library");
    let compiler = cc::Build::new().opt_level(2).debug(false).pic(true).get_compiler();
    let folder = PathBuf::from(std::env::var_os("OUT_DIR").unwrap());
    for (name, define) in [("trace.so", "-USAVING"), ("saving.so", "-DSAVING")] {
        // These are two steps, as Zig, which builds the wheel, hides libc's headers under -nostdlib.
        let (object, mut compile, mut link) =
            (folder.join("hooks.o"), compiler.to_command(), compiler.to_command());
        compile.args([
            "-std=gnu11",
            "-ffreestanding",
            "-fno-stack-protector",
            "-fvisibility=hidden",
            define,
        ]);
        run(compile.args(["-c", "src/recorder/library/hooks.c", "-o"]).arg(&object));
        // Each mapping fewer saves every process that a task starts some microseconds.
        link.args(["-shared", "-nostdlib", "-Wl,-z,norelro,-z,now,-s"]);
        link.args(compiler.is_like_gnu().then_some("-Wl,-z,noseparate-code"));
        run(link.arg(object).arg("-o").arg(folder.join(name)));
    }
}

fn run(command: &mut Command) {
    assert!(command.status().expect("a C compiler is needed").success());
}
