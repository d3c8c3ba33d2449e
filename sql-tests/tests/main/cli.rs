//! The command line: `run`, and what `serve` refuses.

use std::fs;
use std::process::Command;

use millrace_sql_tests::{Server, binary};
use tempfile::TempDir;

struct Finished {
    succeeded: bool,
    out: String,
    err: String,
}

fn finish(command: &mut Command) -> Finished {
    let output = command.output().unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    Finished { succeeded: output.status.success(), out: text(output.stdout), err: text(output.stderr) }
}

fn run(sql: &str, format: &str, files: &[(&str, &str)]) -> Finished {
    let folder = TempDir::new().unwrap();
    for (name, contents) in files.iter().chain(&[("script.sql", sql)]) {
        fs::write(folder.path().join(name), contents).unwrap();
    }
    finish(Command::new(binary()).args(["run", "script.sql", "--format", format]).current_dir(&folder))
}

#[test]
fn run_prints_each_format() {
    let sql = "CREATE TABLE t (n int, name text, list float8[]);
               INSERT INTO t VALUES (1, 'a,\"b', '{0.5,NaN}'), (200, NULL, NULL);
               SELECT * FROM t ORDER BY n";
    let table = " n   | name | list\n-----+------+-----------\n   1 | a,\"b | {0.5,NaN}\n 200 |      |\n(2 rows)\n\n";
    assert_eq!(run(sql, "table", &[]).out, table);
    assert_eq!(run(sql, "csv", &[]).out, "n,name,list\n1,\"a,\"\"b\",\"{0.5,NaN}\"\n200,,\n");
    let json = [r#"{"n":1,"name":"a,\"b","list":[0.5,"NaN"]}"#, r#"{"n":200,"name":null,"list":null}"#];
    assert_eq!(run(sql, "json", &[]).out.lines().collect::<Vec<_>>(), json);
}

#[test]
fn run_stops_at_an_error_and_names_its_place() {
    let Finished { succeeded, out, err } = run("SELECT 'é' AS a;\nSELECT 1,\n  nothing;\nSELECT 3", "csv", &[]);
    assert!(!succeeded && err.starts_with("script.sql:3:3: error 42703"), "{err}");
    assert_eq!(out, "a\né\n");
    let err = run("CREATE TABLE t (n int NOT NULL);\n\n-- A comment.\nINSERT INTO t VALUES (NULL)", "csv", &[]).err;
    assert!(err.starts_with("script.sql:4:1: error 23502"), "{err}");
}

#[test]
fn run_quotes_no_line_that_holds_a_password() {
    let err = run("CREATE ROLE millrace PASSWORD 'hunter2'", "csv", &[]).err;
    assert!(err.starts_with("script.sql:1:1: error 42710") && !err.contains("hunter2"), "{err}");
    let err = run("CREATE ROLE ann PASSWORD 'hunter2';\nSELECT nothing", "csv", &[]).err;
    assert!(err.contains("\n  SELECT nothing\n"), "{err}");
}

#[test]
fn run_waits_for_sources_and_warns_of_rejected_rows() {
    let sql = "CREATE SOURCE s (n int) WITH (connector = 'file', path = 'n.csv', format = 'csv', follow = false);
               CREATE MATERIALIZED VIEW total AS SELECT sum(n) FROM s;
               SELECT * FROM total";
    let Finished { succeeded, out, err } = run(sql, "csv", &[("n.csv", "n\n1\nmany\n2\n")]);
    assert!(succeeded && err.contains("warning: \"s\" rejected 1 row"), "{err}");
    assert_eq!(out, "sum\n3\n");
}

#[test]
fn help_and_completions_cover_every_command() {
    let completions = finish(Command::new(binary()).args(["completions", "bash"])).out;
    for (command, flag) in [("serve", "--data-dir"), ("demo", "--rate"), ("run", "--format"), ("completions", "--help")]
    {
        let Finished { succeeded, out, .. } = finish(Command::new(binary()).args([command, "--help"]));
        assert!(succeeded && out.contains(flag) && out.contains("Examples:"), "{out}");
        assert!(completions.contains(command) && completions.contains(flag));
    }
}

#[test]
fn serve_refuses_wrong_flags_before_it_touches_anything() {
    let folder = TempDir::new().unwrap();
    for (name, value, reason) in [
        ("MILLRACE_LISTEN", "0.0.0.0:0", "loopback"),
        ("MILLRACE_HTTP", "0.0.0.0:0", "loopback"),
        ("MILLRACE_WORKERS", "0", "--workers"),
        ("MILLRACE_CHECKPOINT_INTERVAL", "often", "--checkpoint-interval"),
        ("MILLRACE_FILE_ROOT", "missing", "--file-root"),
    ] {
        let Finished { succeeded, err, .. } = finish(Command::new(binary()).env(name, value).current_dir(&folder));
        assert!(!succeeded && err.contains(reason), "{err}");
    }
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
}

#[test]
fn a_data_directory_serves_one_server() {
    let server = Server::start(1);
    let mut second = Command::new(binary());
    let Finished { succeeded, err, .. } =
        finish(second.args(["serve", "--listen", "127.0.0.1:0", "--data-dir"]).arg(server.data_dir()));
    assert!(!succeeded && err.contains("is locked"), "{err}");
}
