use std::{env, process::Command};

fn main() {
    let out = env::var("OUT_DIR").unwrap();
    let is_native = env::var("TARGET") == env::var("HOST");
    let cc = if is_native { "cc" } else { "aarch64-linux-gnu-gcc" };
    let (object, archive) = (format!("{out}/native.o"), format!("{out}/libnative.a"));
    assert!(Command::new(cc).args(["-O2", "-fPIC", "-c", "native.c", "-o", &object]).status().unwrap().success());
    assert!(Command::new("ar").args(["crs", &archive, &object]).status().unwrap().success());
    println!("cargo:rustc-link-search={out}\ncargo:rustc-link-lib=static=native\ncargo:rerun-if-changed=native.c");
}
