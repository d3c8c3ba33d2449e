mod rotation;

use std::fs::{self, File};
use std::io::Write;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, SystemTime};

use arrow::array::{Array, ArrayRef, Int32Array, RecordBatch};
use crossbeam_channel::{Receiver, unbounded};
use millrace_incremental::Engine;
use millrace_incremental::source::{Extent, Reason, Rejected, Slice, SourceReader};
use millrace_scalar::{Env, Expr, SqlResult, SqlState, SqlType};
use rand::prelude::*;
use tempfile::TempDir;

use crate::testing::{definition, parquet_bytes, show};
use crate::{FileAccess, Slices, Source, SourceDefinition, WatermarkRule};

const ALL: &[bool] = &[true, true];

/// A file root with a source over its folder `in`, and all that the source's live reader has delivered.
struct Fixture {
    root: TempDir,
    engine: Engine,
    definition: SourceDefinition,
    live: Option<(Box<dyn SourceReader>, Receiver<()>)>,
    rows: Vec<String>,
    rejected: Vec<Rejected>,
    history: Vec<Extent>,
    watermark: Option<i64>,
    clock: i64,
}

impl Fixture {
    fn new(second_column: SqlType, options: &[(&str, &str)]) -> Self {
        let root = TempDir::new().unwrap();
        ["in", "data"].iter().for_each(|folder| fs::create_dir(root.path().join(folder)).unwrap());
        let options = [&[("connector", "file"), ("path", "in"), ("format", "csv")], options].concat();
        let definition = definition(&[("n", SqlType::Int4), ("v", second_column)], &options);
        let (rows, rejected, history) = Default::default();
        Self {
            root,
            engine: Engine::start(2),
            definition,
            live: None,
            rows,
            rejected,
            history,
            watermark: None,
            clock: 0,
        }
    }

    fn watermarked(options: &[(&str, &str)]) -> Self {
        let mut fixture = Self::new(SqlType::Timestamp(None), options);
        let expr = Some(Expr::column(1, SqlType::Timestamp(None)));
        fixture.definition.watermark = Some(WatermarkRule {
            column: 1,
            expr,
            allowed_lateness: 0,
            max_lead: 0,
            idle_timeout: None,
            fail_on_late: false,
        });
        fixture
    }

    fn path(&self, name: &str) -> PathBuf {
        self.root.path().join("in").join(name)
    }

    fn append(&self, name: &str, bytes: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        File::options().create(true).append(true).open(self.path(name)).unwrap().write_all(bytes.as_ref()).unwrap();
    }

    fn source(&self) -> SqlResult<Source> {
        let access = FileAccess::new(&[self.root.path().to_owned()], &self.root.path().join("data"))?;
        Source::new(&self.definition, &Env::default(), &access)
    }

    /// Opens a new reader after the history, as a restart does.
    fn open(&mut self, wanted: &[bool]) -> SqlResult<()> {
        let (sender, wakes) = unbounded();
        let waker = Arc::new(move || sender.send(()).unwrap_or(()));
        self.live =
            Some((self.source()?.open(&self.history, self.watermark, wanted, &self.engine.pool(), waker)?, wakes));
        Ok(())
    }

    fn reader(&mut self) -> &mut dyn SourceReader {
        if self.live.is_none() {
            self.open(ALL).unwrap();
        }
        self.live.as_mut().unwrap().0.as_mut()
    }

    fn read_until(&mut self, is_done: impl Fn(&Self, &dyn SourceReader) -> bool) -> SqlResult<()> {
        loop {
            let clock = self.clock;
            let slice = self.reader().read(clock)?;
            self.watermark = self.reader().watermark();
            let is_idle = slice.is_none();
            let Slice { changes, rejected, extents, .. } = slice.unwrap_or_default();
            self.rows.extend(changes.iter().flat_map(|batch| show(batch, &self.definition)));
            self.rejected.extend(rejected);
            self.history.extend(extents);
            let (reader, wakes) = self.live.as_ref().unwrap();
            if is_done(self, reader.as_ref()) {
                return Ok(());
            }
            if is_idle {
                wakes.recv_timeout(Duration::from_secs(60)).expect("a reader with work left calls its waker");
            }
        }
    }

    fn catch_up(&mut self) -> SqlResult<()> {
        let mark = self.reader().mark()?;
        self.read_until(|_, reader| reader.has_reached(&mark))
    }

    fn collect(&self, slices: Slices) -> SqlResult<Vec<String>> {
        let slices: Vec<Slice> = slices.collect::<SqlResult<_>>()?;
        Ok(slices.iter().flat_map(|slice| &slice.changes).flat_map(|batch| show(batch, &self.definition)).collect())
    }

    fn replay(&self) -> SqlResult<Vec<String>> {
        self.collect(self.source()?.replay(&self.history, ALL, &self.engine.pool()))
    }

    fn scan(&self) -> SqlResult<Vec<String>> {
        let (source, pool) = (self.source()?, self.engine.pool());
        let rest = source.read_after(&self.history, self.watermark, ALL, &pool);
        self.collect(Box::new(source.replay(&self.history, ALL, &pool).chain(rest)))
    }

    fn rejections(&self) -> Vec<(&str, Reason)> {
        self.rejected.iter().map(|record| (record.position.as_str(), record.reason)).collect()
    }
}

#[test]
fn rows_do_not_depend_on_how_a_file_grows_or_on_restarts() {
    let text = "\u{feff}v;n\r\n\"é\r\n;\"\"\";1\r\nbad\r\n\"stray\"x;2\r\n😀;3\r\n";
    let utf16: Vec<u8> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (seed, bytes) in [text.as_bytes(), &utf16].into_iter().enumerate() {
        let random = &mut StdRng::seed_from_u64(seed as u64);
        let mut fixture = Fixture::new(SqlType::Text, &[]);
        for byte in bytes.chunks(1) {
            fixture.append("a.csv", byte);
            if random.random_bool(0.2) {
                fixture.open(ALL).unwrap();
            }
            fixture.catch_up().unwrap();
        }
        assert_eq!(fixture.rows, ["1|é\r\n;\"", "3|😀"]);
        assert_eq!(fixture.rejections(), [("in/a.csv:4", Reason::Malformed), ("in/a.csv:5", Reason::Malformed)]);
        assert_eq!(fixture.replay().unwrap(), fixture.rows);
    }
}

#[test]
fn the_waker_tells_of_appends_and_new_files() {
    let mut fixture = Fixture::new(SqlType::Text, &[]);
    fixture.catch_up().unwrap();
    fixture.append("_skipped.csv", "n,v\n0,z\n");
    for (count, (name, bytes)) in
        [("a.csv", "n,v\n1,a\n2,"), ("a.csv", "b\n"), ("day/b.csv", "n,v\n3,c\n")].iter().enumerate()
    {
        fixture.append(name, bytes);
        fixture.read_until(|fixture, _| fixture.rows.len() > count).unwrap();
    }
    assert_eq!(fixture.rows, ["1|a", "2|b", "3|c"]);
    fixture.append("a.csv", "4,d\n5,unfinished");
    assert_eq!(fixture.scan().unwrap(), ["1|a", "2|b", "3|c", "4|d"]);
}

#[test]
fn the_waker_tells_of_changes_to_a_lone_file() {
    let mut fixture = Fixture::new(SqlType::Text, &[("path", "in/a.csv")]);
    fixture.append("a.csv", "n,v\n");
    fixture.catch_up().unwrap();
    fixture.append("a.csv", "1,a\n");
    fixture.read_until(|fixture, _| fixture.rows == ["1|a"]).unwrap();
    fixture.append("b.csv", "n,v\n2,b\n");
    fs::rename(fixture.path("b.csv"), fixture.path("a.csv")).unwrap();
    assert_eq!(fixture.read_until(|_, _| false).unwrap_err().message, "file \"in/a.csv\" was replaced");
}

#[test]
fn chunks_end_between_records_and_columns_can_be_added_midway() {
    let mut fixture = Fixture::new(SqlType::Text, &[("follow", "false")]);
    let value = "line\n".repeat(200);
    fixture.append("a.csv", (0..3000).fold("n,v".to_owned(), |file, n| file + &format!("\n{n},\"{value}\"")));
    let narrow = fixture
        .source()
        .unwrap()
        .read_after(&[], None, &[true, false], &fixture.engine.pool())
        .next()
        .unwrap()
        .unwrap();
    assert!(narrow.changes[0].columns()[1].data_type().is_null());

    fixture.open(&[true, false]).unwrap();
    fixture.reader().build_columns(ALL);
    fixture.catch_up().unwrap();
    assert_eq!(fixture.rows, (0..3000).map(|n| format!("{n}|{value}")).collect::<Vec<_>>());
    assert_eq!(fixture.reader().watermark(), Some(i64::MAX));

    fixture.append("a.csv", "\n3000,after the end\n");
    assert_eq!(fixture.scan().unwrap(), fixture.rows);
}

#[test]
fn a_parquet_file_waits_for_its_footer_and_resumes_between_chunks() {
    let mut fixture = Fixture::new(SqlType::Text, &[("format", "parquet")]);
    let numbers: ArrayRef = Arc::new(Int32Array::from_iter_values(0..70_100));
    let bytes = parquet_bytes(&RecordBatch::try_from_iter([("n", numbers)]).unwrap(), 70_000);
    let (body, footer) = bytes.split_at(bytes.len() - 20);
    fixture.append("a.parquet", body);
    fixture.catch_up().unwrap();
    assert!(fixture.rows.is_empty());
    fixture.append("a.parquet", footer);
    fixture.catch_up().unwrap();
    assert_eq!(fixture.rows, (0..70_100).map(|n| format!("{n}|NULL")).collect::<Vec<_>>());

    assert_eq!(fixture.history.len(), 3);
    fixture.history.truncate(1);
    assert_eq!(fixture.scan().unwrap(), fixture.rows);
}

#[test]
fn an_oversized_record_is_skipped() {
    let mut fixture = Fixture::new(SqlType::Text, &[]);
    fixture.append("a.csv", format!("n,v\n1,a\n2,{}\nbad\n3,c\n", "x".repeat(17 << 20)));
    fixture.catch_up().unwrap();
    assert_eq!(fixture.rows, ["1|a", "3|c"]);
    assert_eq!(fixture.rejections(), [("in/a.csv:3", Reason::Malformed), ("in/a.csv:4", Reason::Malformed)]);
    assert_eq!(fixture.replay().unwrap(), fixture.rows);
}

#[test]
fn each_file_has_its_watermark_and_replay_keeps_the_verdicts() {
    let mut fixture = Fixture::watermarked(&[]);
    fixture.append("a.csv", "n,v\n1,2020-01-05\n2,2020-01-04\n3,\n4,2999-01-01\n");
    fixture.append("b.csv", "n,v\n5,2020-01-02\n");
    fixture.catch_up().unwrap();
    // A new file starts at the relation's watermark, which b.csv holds back.
    fixture.append("c.csv", "n,v\n6,2020-01-01\n7,2020-01-03\n");
    fixture.catch_up().unwrap();
    for name in ["b.csv", "c.csv"] {
        let file = File::options().append(true).open(fixture.path(name)).unwrap();
        file.set_modified(SystemTime::now() - Duration::from_secs(61)).unwrap();
    }
    fixture.catch_up().unwrap();
    fixture.append("b.csv", "8,2020-01-04\n");
    fixture.catch_up().unwrap();

    assert_eq!(fixture.rows.iter().map(|row| &row[..1]).collect::<Vec<_>>(), ["1", "5", "7"]);
    assert_eq!(
        fixture.rejections(),
        [
            ("in/a.csv:3", Reason::Late),
            ("in/a.csv:4", Reason::Malformed),
            ("in/a.csv:5", Reason::Future),
            ("in/c.csv:2", Reason::Late),
            ("in/b.csv:3", Reason::Late),
        ]
    );
    assert_eq!(fixture.replay().unwrap(), fixture.rows);
}

#[test]
fn silent_files_are_left_out_and_then_the_watermark_follows_the_clock() {
    const SECOND: i64 = 1_000_000;
    let mut fixture = Fixture::watermarked(&[]);
    fixture.definition.watermark.as_mut().unwrap().idle_timeout = Some(10 * SECOND);
    fixture.append("a.csv", "n,v\n1,1970-01-01 00:00:01\n");
    let at = |fixture: &mut Fixture, seconds: i64| {
        fixture.clock = seconds * SECOND;
        fixture.catch_up().unwrap();
        let outlook = fixture.reader().outlook();
        (fixture.watermark.unwrap() / SECOND, outlook.laggard.unwrap_or_default(), outlook.alarm.unwrap() / SECOND)
    };
    assert_eq!(at(&mut fixture, 100), (1, "in/a.csv".to_owned(), 110));
    fixture.append("b.csv", "n,v\n2,1970-01-01 00:00:30\n");
    assert_eq!(at(&mut fixture, 105), (1, "in/a.csv".to_owned(), 110));
    assert_eq!(at(&mut fixture, 110), (30, "in/b.csv".to_owned(), 115));
    assert_eq!(at(&mut fixture, 120), (45, String::new(), 121));
}

#[test]
fn a_file_that_does_not_only_grow_fails_the_source() {
    type Change = fn(&Fixture);
    let changes: [(&str, Change); 3] = [
        ("was truncated", |fixture| File::create(fixture.path("a.csv")).map(drop).unwrap()),
        ("was rewritten", |fixture| fs::write(fixture.path("a.csv"), "n,v\n9,z\n2,b\n").unwrap()),
        ("was replaced", |fixture| {
            fixture.append(".new", "n,v\n9,z\n");
            fs::rename(fixture.path(".new"), fixture.path("a.csv")).unwrap();
        }),
    ];
    for (what, change) in changes {
        let mut fixture = Fixture::new(SqlType::Text, &[]);
        fixture.append("a.csv", "n,v\n1,a\n");
        fixture.catch_up().unwrap();
        change(&fixture);
        assert_eq!(fixture.catch_up().unwrap_err().message, format!("file \"in/a.csv\" {what}"));
        assert_eq!(fixture.replay().unwrap_err().state, SqlState::ObjectNotInPrerequisiteState, "{what}");
    }
}

#[test]
fn a_file_that_is_renamed_between_two_readers_is_not_read_again() {
    let mut fixture = Fixture::new(SqlType::Text, &[]);
    fixture.append("a.csv", "n,v\n1,a\n");
    fixture.catch_up().unwrap();
    fs::rename(fixture.path("a.csv"), fixture.path("b.csv")).unwrap();
    fixture.append("b.csv", "2,b\n");
    fixture.open(ALL).unwrap();
    fixture.catch_up().unwrap();
    assert_eq!(fixture.rows, ["1|a", "2|b"]);
    assert_eq!(fixture.replay().unwrap(), fixture.rows);
}

#[test]
fn paths_stay_inside_the_root_and_outside_the_data() {
    let mut fixture = Fixture::new(SqlType::Text, &[]);
    let outside = TempDir::new().unwrap();
    fs::write(outside.path().join("secret.csv"), "n,v\n0,secret\n").unwrap();
    fixture.append("../data/log.csv", "n,v\n0,log\n");
    fixture.append("a.csv", "n,v\n1,a\n");
    fixture.append("sub/b.csv", "n,v\n2,b\n");
    std::os::unix::fs::symlink("a.csv", fixture.path("0-current.csv")).unwrap();
    std::os::unix::fs::symlink(outside.path().join("secret.csv"), fixture.root.path().join("link.txt")).unwrap();
    let mut scan = |path: &str| {
        fixture.definition.options.insert("path".to_owned(), path.to_owned());
        fixture.scan().map(|rows| rows.join(" ")).map_err(|error| error.state)
    };
    assert_eq!(scan("**/*.csv"), Ok("1|a 2|b".to_owned()));
    assert_eq!(scan("in/*.csv"), Ok("1|a".to_owned()));
    assert_eq!(scan("in/missing.csv"), Err(SqlState::UndefinedFile));
    let missing_outside = outside.path().join("missing.csv");
    for path in ["link.txt", "*.txt", ".", "..", "data", "in/../data/log.csv", missing_outside.to_str().unwrap()] {
        assert_eq!(scan(path), Err(SqlState::InsufficientPrivilege), "{path}");
    }
}
