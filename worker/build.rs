//! Builds the library that is preloaded into tasks. The program carries it inside itself, once as it
//! records which files a task uses, and once with what a task needs whose processes are saved.

fn main() {
    println!("cargo::rerun-if-changed=src/recorder/library");
    for (name, define) in [("trace.so", "-USAVING"), ("saving.so", "-DSAVING")] {
        let library = std::path::Path::new(&std::env::var_os("OUT_DIR").unwrap()).join(name);
        let mut compiler =
            cc::Build::new().opt_level(2).debug(false).pic(true).get_compiler().to_command();
        compiler.args([
            "-std=gnu11",
            "-shared",
            "-nostdlib",
            "-ffreestanding",
            "-fno-stack-protector",
        ]);
        // Each mapping fewer saves every process that a task starts some microseconds.
        compiler.args([
            "-fvisibility=hidden",
            "-Wl,-z,norelro,-z,noseparate-code,-z,now,-s",
            define,
        ]);
        let status = compiler.arg("src/recorder/library/hooks.c").arg("-o").arg(library).status();
        assert!(status.expect("a C compiler is needed").success());
    }
}
