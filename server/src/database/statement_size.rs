//! How long a client's statement may be, given the memory that the process may use.

use std::fs;

use millrace_planner::Parsed;
use millrace_scalar::SqlResult;
use nix::sys::resource::{Resource, getrlimit};

use super::Database;

const MAX_TOKENS: usize = 10_000_000;
/// What parsing and planning take at their peak.
const BYTES_PER_TOKEN: usize = 600;

pub(super) fn most_tokens(memory_limit: Option<usize>) -> usize {
    let of_container = fs::read_to_string("/sys/fs/cgroup/memory.max").ok().and_then(|text| text.trim().parse().ok());
    // Half of the address space goes to stacks and to the allocator's reserves.
    let of_process = [Resource::RLIMIT_AS, Resource::RLIMIT_DATA]
        .map(|resource| getrlimit(resource).ok().and_then(|(soft, _)| usize::try_from(soft / 2).ok()));
    let caps = [memory_limit, of_container].into_iter().chain(of_process).flatten();
    caps.map(|bytes| bytes / BYTES_PER_TOKEN).fold(MAX_TOKENS, usize::min)
}

impl Database {
    /// Reads the statements in one message of a client.
    pub fn parse(&self, sql: &str) -> SqlResult<Vec<Parsed>> {
        millrace_planner::check_size(sql, self.most_tokens)?;
        millrace_planner::parse(sql)
    }
}
