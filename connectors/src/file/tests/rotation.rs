use std::fs::{self, File};
use std::io::Write;
use std::time::{Duration, SystemTime};

use flate2::Compression;
use flate2::write::GzEncoder;
use millrace_incremental::source::Extent;
use millrace_scalar::{SqlState, SqlType};
use rand::prelude::*;

use super::{ALL, Fixture};
use crate::join_extents;

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn zstd(bytes: &[u8]) -> Vec<u8> {
    zstd::encode_all(bytes, 1).unwrap()
}

fn numbers(rows: &[String]) -> Vec<u32> {
    let mut numbers: Vec<u32> = rows.iter().map(|row| row.split('|').next().unwrap().parse().unwrap()).collect();
    numbers.sort_unstable();
    numbers
}

/// Takes the steps of a rotation one by one, and lets the reader look, or not, or restart, between any two.
struct Rotator {
    fixture: Fixture,
    random: StdRng,
    written: u32,
    generations: u32,
}

impl Rotator {
    fn pause(&mut self) {
        match self.random.random_range(0..4) {
            0 => self.fixture.catch_up().unwrap(),
            1 => self.fixture.open(ALL).unwrap(),
            _ => {}
        }
    }

    fn write(&mut self, name: &str) {
        for _ in 0..self.random.random_range(0..3) {
            let header = if self.fixture.path(name).metadata().is_ok_and(|file| file.len() > 0) { "" } else { "n,v\n" };
            let padding = "x".repeat(*[1, 3000].choose(&mut self.random).unwrap());
            self.fixture.append(name, format!("{header}{},{padding}\n", self.written));
            self.written += 1;
            self.pause();
        }
    }

    fn rename(&mut self, from: &str, to: &str) {
        if fs::rename(self.fixture.path(from), self.fixture.path(to)).is_ok() {
            self.pause();
        }
    }

    /// In two writes, as a large file would be.
    fn copy(&mut self, from: &str, to: &str, encode: fn(&[u8]) -> Vec<u8>) {
        let bytes = encode(&fs::read(self.fixture.path(from)).unwrap());
        for half in <[_; 2]>::from(bytes.split_at(bytes.len() / 2)) {
            self.fixture.append(to, half);
            self.pause();
        }
    }

    fn rotate(&mut self, copies: bool, compresses: bool) {
        self.generations += 1;
        let extension = if compresses { ".gz" } else { "" };
        for number in (1..self.generations).rev() {
            self.rename(&format!("app.log.{number}{extension}"), &format!("app.log.{}{extension}", number + 1));
        }
        if copies {
            self.copy("app.log", "app.log.1", <[u8]>::to_vec);
        } else {
            self.rename("app.log", "app.log.1");
            self.write("app.log.1");
        }
        File::create(self.fixture.path("app.log")).unwrap();
        self.pause();
        if compresses {
            self.copy("app.log.1", "app.log.1.gz", gzip);
            fs::remove_file(self.fixture.path("app.log.1")).unwrap();
        }
    }
}

#[test]
fn a_rotated_log_is_read_once_and_can_be_replayed() {
    for seed in 0..24 {
        let path = ["in", "in/app.log", "in/*.log"][seed % 3];
        let fixture = Fixture::new(SqlType::Text, &[("path", path), ("rotated_since", "2000-01-01")]);
        let mut log = Rotator { fixture, random: StdRng::seed_from_u64(seed as u64), written: 1, generations: 0 };
        log.fixture.append("app.log", "n,v\n0,first\n");
        log.pause();
        for _ in 0..4 {
            log.write("app.log");
            log.rotate(seed & 4 > 0, seed & 8 > 0);
        }
        log.write("app.log");
        log.fixture.catch_up().unwrap();
        assert_eq!(numbers(&log.fixture.rows), (0..log.written).collect::<Vec<_>>(), "seed {seed}");
        assert_eq!(log.fixture.rejections(), [], "seed {seed}");
        assert_eq!(log.fixture.replay().unwrap(), log.fixture.rows, "seed {seed}");
    }
}

#[test]
fn generations_from_before_the_source_are_read_only_if_the_path_names_them() {
    let mut fixture = Fixture::new(SqlType::Text, &[("path", "in/app.log"), ("rotated_since", "2000-01-01")]);
    fixture.append("app.log.1", "n,v\n0,old\n");
    File::open(fixture.path("app.log.1")).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    fixture.append("app.log", "n,v\n1,a\n");
    fixture.catch_up().unwrap();
    fs::rename(fixture.path("app.log.1"), fixture.path("app.log.2")).unwrap();
    fs::rename(fixture.path("app.log"), fixture.path("app.log.1")).unwrap();
    fixture.append("app.log", "n,v\n2,b\n");
    fixture.read_until(|fixture, _| fixture.rows.len() == 2).unwrap();

    // The oldest generation that was read falls off the end.
    fs::rename(fixture.path("app.log"), fixture.path("app.log.1")).unwrap();
    fixture.append("app.log", "n,v\n3,c\n");
    fixture.catch_up().unwrap();
    fixture.open(ALL).unwrap();
    fixture.catch_up().unwrap();
    assert_eq!(fixture.rows, ["1|a", "2|b", "3|c"]);
    let expired = fixture.source().unwrap().expired(&fixture.history, &fixture.engine.pool()).unwrap();
    assert_eq!(expired, fixture.history[..1]);
}

#[test]
fn a_line_between_the_copy_and_the_truncation_does_not_stop_the_source() {
    let mut fixture = Fixture::new(SqlType::Text, &[]);
    fixture.append("app.log", format!("n,v\n0,{}\n", "x".repeat(5000)));
    fs::copy(fixture.path("app.log"), fixture.path("app.log.1")).unwrap();
    fixture.append("app.log", "1,between\n");
    fixture.catch_up().unwrap();
    fs::write(fixture.path("app.log"), "n,v\n2,after\n").unwrap();
    fixture.catch_up().unwrap();
    assert_eq!(numbers(&fixture.rows), [0, 1, 2]);
    assert_eq!(fixture.replay().unwrap_err().state, SqlState::ObjectNotInPrerequisiteState);
}

#[test]
fn a_compressed_file_is_read_as_it_grows_and_resumes_anywhere() {
    let lines =
        |rows: std::ops::Range<u32>| rows.map(|n| format!("{n},{}\n", "value ".repeat(100))).collect::<String>();
    for compress in [gzip, zstd] {
        let mut fixture = Fixture::new(SqlType::Text, &[]);
        let members = [format!("n,v\n{}", lines(0..4000)), lines(4000..4100) + "4100,no end"];
        let bytes = members.map(|member| compress(member.as_bytes())).concat();
        for (index, piece) in
            [&bytes[..1], &bytes[1..9]].into_iter().chain(bytes[9..].chunks(bytes.len() / 4)).enumerate()
        {
            fixture.append("a", piece);
            if index == 4 {
                fixture.open(ALL).unwrap();
            }
            fixture.catch_up().unwrap();
        }
        assert_eq!(numbers(&fixture.rows), (0..=4100).collect::<Vec<_>>());
        assert_eq!(fixture.scan().unwrap(), fixture.rows);

        fixture.history.clear();
        fixture.definition.options.insert("follow".to_owned(), "false".to_owned());
        fs::write(fixture.path("a"), &bytes[..bytes.len() - 5]).unwrap();
        assert_eq!(fixture.scan().unwrap_err().message, "cannot read file \"in/a\": its compressed data is cut off");
    }
}

#[test]
fn joined_extents_are_few_and_keep_every_verdict() {
    let random = &mut StdRng::seed_from_u64(0);
    let mut fixture = Fixture::watermarked(&[]);
    for name in ["a.csv", "b.csv"] {
        fixture.append(name, "n,v\n");
    }
    for n in 0..120 {
        let (name, second) = (["a.csv", "b.csv"].choose(random).unwrap(), n / 3 + random.random_range(0..3));
        fixture.append(name, format!("{n},2020-01-01 00:00:{second:02}\n"));
        if n % 40 == 0 {
            // The other file's watermark now lifts this one's.
            let quiet = SystemTime::now() - Duration::from_secs(61);
            File::open(fixture.path("a.csv")).unwrap().set_modified(quiet).unwrap();
        }
        fixture.catch_up().unwrap();
    }
    let mut joined: Vec<Extent> = Vec::new();
    for extent in std::mem::take(&mut fixture.history) {
        let last = joined.iter_mut().rfind(|earlier| earlier.partition == extent.partition);
        match last.and_then(|last| Some((join_extents(last, &extent)?, last))) {
            Some((both, last)) => *last = both,
            None => joined.push(extent),
        }
    }
    assert!(joined.len() < 10 && fixture.rejected.len() > 10, "{} extents", joined.len());
    fixture.history = joined;
    assert_eq!(numbers(&fixture.scan().unwrap()), numbers(&fixture.rows));
}

#[test]
fn a_file_from_the_future_holds_the_watermark_no_longer_than_any_other() {
    let mut fixture = Fixture::watermarked(&[]);
    fixture.append("a.csv", "n,v\n1,2020-01-01\n");
    File::open(fixture.path("a.csv")).unwrap().set_modified(SystemTime::now() + Duration::from_secs(3600)).unwrap();
    fixture.catch_up().unwrap();
    let first = fixture.reader().outlook().wait.unwrap();
    fixture.catch_up().unwrap();
    assert!(fixture.reader().outlook().wait < Some(first) && first <= Duration::from_secs(60));
}
