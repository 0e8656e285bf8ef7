//! Builds the library that records which files a task uses. The program carries it inside itself.

fn main() {
    println!("cargo::rerun-if-changed=src/recorder/library");
    let library = std::path::Path::new(&std::env::var_os("OUT_DIR").unwrap()).join("trace.so");
    let mut compiler =
        cc::Build::new().opt_level(2).debug(false).pic(true).get_compiler().to_command();
    compiler.args(["-std=gnu11", "-shared", "-nostdlib", "-ffreestanding", "-fno-stack-protector"]);
    // Each mapping fewer saves every process that a task starts some microseconds.
    compiler.args(["-fvisibility=hidden", "-Wl,-z,norelro,-z,noseparate-code,-z,now,-s"]);
    let status = compiler.arg("src/recorder/library/hooks.c").arg("-o").arg(library).status();
    assert!(status.expect("a C compiler is needed").success());
}
