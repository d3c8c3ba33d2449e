//! Data directories and savepoints that earlier builds wrote must open, hold the same, and go on alike.
//!
//! A fixture is a folder of `fixtures/`: `data` (a checkpoint and a log), `savepoint`, the `files` of sources and sinks,
//! and a transcript of what the server that wrote them answered next, without ever restarting.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

use millrace_sql_tests::{Server, Sql};
use postgres::Client;
use tempfile::TempDir;

const FLAGS: [&str; 4] = ["--clock", "manual", "--checkpoint-interval", "3600s"];
/// Starts a line of a transcript that is a step. The other lines are the step's rows.
const STEP: &str = "> ";
/// Starts a step that adds a line to the file of the sources.
const APPEND: &str = "append ";
const STORED: &str = "SELECT 'TABLE ' || relname FROM pg_class
                      WHERE relkind IN ('r', 'm') AND relnamespace = 'public'::regnamespace ORDER BY 1";

fn fixtures() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("fixtures")
}

fn script(name: &str) -> Vec<String> {
    let text = fs::read_to_string(fixtures().join(name)).unwrap();
    let code: String = text.lines().filter(|line| !line.starts_with("--")).flat_map(|line| [line, "\n"]).collect();
    code.split_terminator(";\n").map(|statement| statement.trim().replace('\n', " ")).collect()
}

fn round(number: usize) -> Vec<String> {
    let lines = [r#"{"k": 1, "n": #}"#, r#"{"k": #, "n": #0}"#, "{bad"].map(|line| format!("{APPEND}{line}"));
    lines.into_iter().chain(script("round.sql")).map(|step| step.replace('#', &number.to_string())).collect()
}

/// Gives the step's rows, sorted.
fn perform(server: &Server, client: &mut Client, step: &str) -> Vec<String> {
    if let Some(line) = step.strip_prefix(APPEND) {
        let mut file = fs::File::options().append(true).open(server.file_root().join("lines.json")).unwrap();
        file.write_all(format!("{line}\n").as_bytes()).unwrap();
        return Vec::new();
    }
    let mut rows = client.lines(step);
    rows.sort();
    rows
}

/// Leaves out what a server makes anew at each start.
fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        match (entry.file_name(), entry.path()) {
            (name, _) if name == "lock" || name == "catalog-v1" => {}
            (name, path) if path.is_dir() => copy_folder(&path, &to.join(name)),
            (name, path) => drop(fs::copy(path, to.join(name)).unwrap()),
        }
    }
}

fn write(fixture: &Path) {
    let server = Server::start_with(2, &FLAGS);
    let mut client = server.connect();
    fs::write(server.file_root().join("lines.json"), "{\"k\": 0, \"n\": 0}\n").unwrap();
    let steps = [script("create.sql"), round(1), vec!["CHECKPOINT".into()], round(2), vec!["CHECKPOINT".into()]];
    for step in [steps.concat(), script("tail.sql"), round(3)].concat() {
        perform(&server, &mut client, &step);
    }
    copy_folder(&server.data_dir(), &fixture.join("data"));
    copy_folder(&server.file_root(), &fixture.join("files"));
    client.run("CREATE SAVEPOINT TO 'savepoint'");
    copy_folder(&server.file_root().join("savepoint"), &fixture.join("savepoint"));

    let contents = [client.lines(STORED), script("contents.sql")].concat();
    let ending = [
        "ALTER TABLE events ADVANCE WATERMARK TO '2000-01-01 01:00'",
        "ALTER SINK held RESUME; WAIT FOR held",
        "CREATE SOURCE output (n int) WITH (connector = 'file', path = 'held', format = 'csv', envelope = 'retract')",
        "WAIT FOR output; TABLE output",
    ];
    let mut transcript = String::new();
    for step in [contents.clone(), round(4), round(5), ending.map(String::from).into(), contents].concat() {
        let rows = perform(&server, &mut client, &step);
        transcript.extend([format!("{STEP}{step}")].into_iter().chain(rows).map(|line| line + "\n"));
    }
    fs::write(fixture.join("transcript.txt"), transcript).unwrap();
}

fn check(fixture: &Path) {
    let (transcript, savepoint) =
        (fs::read_to_string(fixture.join("transcript.txt")).unwrap(), fixture.join("savepoint"));
    for (workers, restore) in [(3, &[][..]), (1, &["--restore", savepoint.to_str().unwrap()])] {
        let mut server = Server::start_with(1, &[&FLAGS[..], restore].concat());
        server.kill();
        fs::remove_dir_all(server.data_dir()).and(fs::remove_dir_all(server.file_root())).unwrap();
        copy_folder(&fixture.join("files"), &server.file_root());
        if restore.is_empty() {
            copy_folder(&fixture.join("data"), &server.data_dir());
        }
        server.restart(workers);
        let (mut client, mut lines) = (server.connect(), transcript.lines().peekable());
        while let Some(step) = lines.next() {
            let rows: Vec<&str> = std::iter::from_fn(|| lines.next_if(|line| !line.starts_with(STEP))).collect();
            assert_eq!(perform(&server, &mut client, &step[STEP.len()..]), rows, "{fixture:?} {restore:?}\n{step}");
        }
    }
}

/// With `MILLRACE_WRITE_FIXTURE` set, it becomes the fixture of this version.
#[test]
fn a_new_fixture() {
    let folder = TempDir::new().unwrap();
    write(folder.path());
    check(folder.path());
    if env::var_os("MILLRACE_WRITE_FIXTURE").is_some() {
        let kept = fixtures().join(env!("CARGO_PKG_VERSION"));
        fs::create_dir_all(&kept).and(fs::remove_dir_all(&kept)).unwrap();
        copy_folder(folder.path(), &kept);
    }
}

#[test]
fn every_kept_fixture() {
    let entries = fs::read_dir(fixtures()).unwrap().map(|entry| entry.unwrap().path());
    assert!(entries.filter(|path| path.is_dir()).inspect(|fixture| check(fixture)).count() > 0);
}
