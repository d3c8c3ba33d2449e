//! Finds the `millrace` binary.

use std::env;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

/// `MILLRACE_TEST_BINARY` if that is set, and otherwise a fresh build in the tests' own profile.
pub fn binary() -> &'static Path {
    static BINARY: LazyLock<PathBuf> =
        LazyLock::new(|| env::var_os("MILLRACE_TEST_BINARY").map_or_else(build, PathBuf::from));
    &BINARY
}

/// Cargo builds a package's binary only for that package's own tests.
fn build() -> PathBuf {
    let test = env::current_exe().expect("the test's path");
    let profile_dir = test.ancestors().nth(2).expect("a test is in TARGET/PROFILE/deps");
    let mut cargo = Command::new(env!("CARGO"));
    // Selecting the workspace and a test gives the dependencies the features that the tests were built with.
    cargo.args(["build", "--quiet", "--workspace", "--bin", "millrace", "--test", "main"]);
    cargo.current_dir(env!("CARGO_MANIFEST_DIR"));
    cargo.arg("--target-dir").arg(profile_dir.parent().expect("the target directory"));
    if let Some(profile) = profile_dir.file_name().filter(|&name| name != "debug") {
        cargo.arg("--profile").arg(profile);
    }
    // Some build scripts run again when these differ from what they were under the outer Cargo.
    for (name, _) in env::vars_os() {
        if ["CARGO_PKG_", "CARGO_MANIFEST_", "OUT_DIR"].iter().any(|set| name.to_string_lossy().starts_with(set)) {
            cargo.env_remove(name);
        }
    }
    assert!(cargo.status().expect("Cargo runs").success(), "millrace does not build");
    profile_dir.join("millrace")
}
