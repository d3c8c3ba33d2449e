//! What `--help` says after the flags, and shell completions.

use std::io::{self, Write};

use clap::Command;
use clap_complete::Shell;

pub(super) const PROGRAM: &str = "\
Examples:
  millrace demo                          See it work, at http://127.0.0.1:6471/d/dns
  millrace                               Serve, with the data in ./millrace-data
  psql -h 127.0.0.1 -p 6470 -U millrace  Connect to it
  millrace run report.sql                Query files without a server

`millrace COMMAND --help` has more on each command.";

pub(super) const SERVE: &str = "\
Environment:
  MILLRACE_PASSWORD  The password of the user millrace. Without it, both ports stay on loopback and trust every client
  MILLRACE_LOG       What is logged to standard error: error, warn, info or debug [default: info]

Examples:
  millrace serve --data-dir /var/lib/millrace --file-root /srv/events --memory-limit 8GB
  MILLRACE_PASSWORD=… millrace serve --listen 0.0.0.0:6470 --http 0.0.0.0:6471 --tls-cert cert.pem --tls-key key.pem

It prints its addresses when it is ready. Ctrl-C or SIGTERM stops it, and loses nothing that was acknowledged.";

pub(super) const DEMO: &str = "\
Examples:
  millrace demo
  millrace demo --rate 200000 --data-dir /tmp/demo

The example is examples/dns.sql. Run again, the demo creates what is missing of it and keeps your changes.
To remove it from a data directory:
  DROP SOURCE dns_queries CASCADE; DROP TABLE countries, networks, blacklist CASCADE;";

pub(super) const RUN: &str = "\
Examples:
  millrace run report.sql --format csv > report.csv
  echo \"CREATE SOURCE s WITH (connector = 'file', path = 'bids.csv', format = 'csv'); SELECT count(*) FROM s\" | millrace run -

Results go to standard output, and warnings to standard error. The first error ends the script with status 1.";

pub(super) const COMPLETIONS: &str = "\
Examples:
  millrace completions bash > ~/.local/share/bash-completion/completions/millrace
  millrace completions zsh > ~/.zfunc/_millrace
  millrace completions fish > ~/.config/fish/completions/millrace.fish";

pub(super) fn print_completions(shell: Shell, mut command: Command) -> Result<(), String> {
    // The generator panics if it cannot write.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "millrace", &mut script);
    io::stdout().write_all(&script).map_err(|error| format!("error: cannot write to standard output: {error}"))
}
