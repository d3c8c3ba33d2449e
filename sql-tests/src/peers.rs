//! What a test does without a program that it needs.

use std::env;
use std::io::{Write, stderr};

/// Fails the test under `MILLRACE_REQUIRE_PEERS=1`. Otherwise it says that the test is skipped, and gives `None`.
pub fn missing_peer<T>(name: &str) -> Option<T> {
    let is_required = env::var_os("MILLRACE_REQUIRE_PEERS").is_some_and(|value| value == "1");
    assert!(!is_required, "MILLRACE_REQUIRE_PEERS is set, but {name} is not installed");
    // Unlike `eprintln!`, this shows when the test passes.
    writeln!(stderr(), "{name} is not installed, so a test that needs it is skipped.").expect("standard error is open");
    None
}
