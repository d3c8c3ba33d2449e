//! The SQL in the README and the manual runs, and gives the results that it shows. `docs/testing.md` has the rules.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use millrace_sql_tests::{Server, Sql, describe_error};

fn project() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..")
}

#[test]
fn the_examples_of_each_page_run_in_order() {
    let manual = fs::read_dir(project().join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages =
        manual.filter(|path| path.extension().is_some_and(|it| it == "md")).chain([project().join("README.md")]);
    let (mut failures, mut rows_compared) = (Vec::new(), 0);
    for page in pages {
        match run_page(&page) {
            Ok(rows) => rows_compared += rows,
            Err(failure) => failures.push(format!("{}: {failure}", page.file_name().unwrap().display())),
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n\n"));
    assert!(rows_compared > 0);
}

/// Gives how many rows it has compared.
fn run_page(page: &Path) -> Result<usize, String> {
    let text = fs::read_to_string(page).unwrap();
    let blocks = text.split("```sql").skip(1).map(|rest| rest.split_once("```")?.0.split_once('\n'));
    let blocks: Vec<_> = blocks.collect::<Option<_>>().ok_or("a block is not closed")?;
    if blocks.iter().all(|(mark, _)| *mark == " sketch") {
        return Ok(0);
    }
    let name = page.file_stem().unwrap();
    let server = if name == "demo" { Server::demo(&["--rate", "100"]) } else { Server::start(2) };
    let mut client = server.connect();
    copy_folder(&project().join("sql-tests/documentation").join(name), &server.file_root());
    let setup = fs::read_to_string(server.file_root().join("setup.sql")).unwrap_or_default();
    let mut rows_compared = 0;
    for (mark, block) in [("", setup.as_str())].into_iter().chain(blocks) {
        match mark {
            " sketch" => {}
            // A query string is parsed whole before any of it runs, and the first error ends it.
            " peer" if client.error_code(&format!("SELECT 1 / 0; {block}")) == "22012" => {}
            " peer" => return Err(format!("this does not parse:\n{block}")),
            "" if ["'kafka'", "'postgres'", "s3://"].iter().any(|sign| block.contains(sign)) => {
                return Err(format!("this needs the mark `peer`:\n{block}"));
            }
            "" => {
                for example in examples(block) {
                    example.run(&server, &mut client).map_err(|failure| format!("{failure}\n{}", example.sql))?;
                    rows_compared += example.rows.len();
                }
            }
            _ => return Err(format!("unknown mark{mark}")),
        }
    }
    Ok(rows_compared)
}

fn copy_folder(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).into_iter().flatten().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy_folder(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

struct Example<'a> {
    sql: String,
    /// The comments right after a query.
    rows: Vec<&'a str>,
    /// A comment at the end of its last line that is a SQLSTATE.
    error: Option<&'a str>,
}

fn examples(block: &str) -> Vec<Example<'_>> {
    let (mut examples, mut sql, mut lines) = (Vec::new(), String::new(), block.lines().peekable());
    while let Some(line) = lines.next() {
        let (code, comment) = line.split_once(" -- ").unwrap_or((line, ""));
        if !line.starts_with("--") {
            sql = format!("{sql}\n{code}").trim().to_owned();
        }
        let is_in_body = sql.matches("$$").count() % 2 == 1 || sql.contains("BEGIN ATOMIC") && !sql.ends_with("END;");
        if sql.ends_with(';') && !is_in_body || sql.starts_with('\\') || lines.peek().is_none() && !sql.is_empty() {
            let rows =
                std::iter::from_fn(|| lines.next_if(|line| sql.starts_with("SELECT") && line.starts_with("-- ")));
            let rows = rows.map(|line| &line["-- ".len()..]).collect();
            let error =
                Some(comment).filter(|it| it.len() == 5 && it.starts_with(|first: char| first.is_ascii_digit()));
            examples.push(Example { sql: std::mem::take(&mut sql), rows, error });
        }
    }
    examples
}

impl Example<'_> {
    fn run(&self, server: &Server, client: &mut postgres::Client) -> Result<(), String> {
        let describe = |error| describe_error(&error);
        if let Some((table, rest)) = self.sql.strip_prefix("\\copy ").and_then(|rest| rest.split_once(" FROM '")) {
            let (file, options) = rest.split_once('\'').ok_or("the file's name is not closed")?;
            let data = fs::read(server.file_root().join(file)).map_err(|error| error.to_string())?;
            let mut copy = client.copy_in(&format!("COPY {table} FROM STDIN {options}")).map_err(describe)?;
            copy.write_all(&data).map_err(|error| error.to_string())?;
            return copy.finish().map(drop).map_err(describe);
        }
        if self.sql.starts_with("COPY (SUBSCRIBE") {
            // It has no end, so it only has to start, on a connection that ends with the server.
            let mut subscriber = server.connect();
            let started = subscriber.copy_out(&self.sql).map(drop).map_err(describe);
            std::mem::forget(subscriber);
            return started;
        }
        match (client.try_rows(&self.sql).map_err(describe), self.error) {
            (Err(error), Some(code)) if error.starts_with(code) => Ok(()),
            (Err(error), _) => Err(error),
            (Ok(_), Some(code)) => Err(format!("it does not fail with {code}")),
            (Ok(rows), None) => {
                let rows: Vec<String> = rows.iter().map(|row| row.join(" ")).collect();
                if self.rows.is_empty() || rows == self.rows { Ok(()) } else { Err(format!("it gives {rows:?}")) }
            }
        }
    }
}
