//! Builds the shim for DPDK, if that feature is on.

fn main() {
    println!("cargo::rerun-if-changed=src/dpdk/shim.c");
    #[cfg(feature = "dpdk")]
    {
        let dpdk = pkg_config::Config::new().atleast_version("22.11").cargo_metadata(false).probe("libdpdk");
        dpdk.unwrap_or_else(|error| panic!("the dpdk feature needs DPDK 22.11 or later (Debian: libdpdk-dev){error}"));
        // DPDK's headers also need its `-include` and `-march`, which the crate does not pass on.
        let flags = std::process::Command::new("pkg-config")
            .args(["--cflags", "libdpdk"])
            .output()
            .expect("pkg-config has just run");
        let mut shim = cc::Build::new();
        String::from_utf8_lossy(&flags.stdout).split_whitespace().for_each(|flag| _ = shim.flag(flag));
        shim.flag("-Werror=implicit-function-declaration")
            .define("ALLOW_EXPERIMENTAL_API", None)
            .file("src/dpdk/shim.c")
            .compile("offramp_dpdk");
        // After the shim, which needs them.
        pkg_config::probe_library("libdpdk").expect("it has just been found");
    }
}
