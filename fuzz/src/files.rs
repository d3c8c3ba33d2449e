//! The records of a file source: its formats and envelopes.

use std::collections::BTreeMap;
use std::fs;

use millrace_connectors::{FileAccess, Source, SourceDefinition, infer_columns, split_records};
use millrace_incremental::{Changes, Engine};
use millrace_scalar::{Column, Datum, Env, SqlType, json as jsonb};
use serde_json::Value;
use tempfile::TempDir;

use super::{accepted, first_line_and_rest};

/// The input may set only these, so that it never chooses what is read.
const OPTIONS: [&str; 9] =
    ["format", "envelope", "header", "delimiter", "null", "encoding", "date_order", "decimal_separator", "epoch_unit"];

thread_local! {
    static ENGINE: Engine = Engine::start(1);
}

/// The first line has options as `name=value`, and the rest is the file. Its columns are declared, and also inferred.
pub fn records(input: &[u8]) {
    let Some((options, contents)) = first_line_and_rest(input) else { return };
    let options = options.split(' ').filter_map(|option| option.split_once('='));
    let file = File::new(contents, options.filter(|(name, _)| OPTIONS.contains(name)));
    let types = [
        ("n", SqlType::Int4),
        ("s", SqlType::Text),
        ("x", SqlType::Float8),
        ("ts", SqlType::Timestamp(None)),
        ("j", SqlType::Jsonb),
        ("a", SqlType::Int8.array_of()),
    ];
    file.read(types.map(|(name, ty)| Column::new(name, ty)).into());
    accepted(infer_columns(&file.options, &file.access));
    split_records(contents);
}

/// Both of our JSON parsers take a line exactly when `serde_json` does, and find the same values in it.
pub fn json(input: &[u8]) {
    for line in input.split(|byte| b"\n\r".contains(byte)) {
        let text = str::from_utf8(line).unwrap_or("?");
        // A source also takes a line that was cut from an array.
        let text = text.trim_end_matches([' ', '\t']).strip_suffix(',').unwrap_or(text);
        let is_valid = serde_json::from_str::<&serde_json::value::RawValue>(text).is_ok();
        let value = serde_json::from_str::<Value>(text).ok();
        // They differ on deep nesting, half a surrogate and U+0000.
        if is_valid != value.is_some() || text.contains("\\u0000") {
            continue;
        }
        assert_eq!(accepted(jsonb::validate(text)).is_some(), is_valid, "{text}");
        if !line.starts_with(b"{") || line.contains(&0) {
            continue;
        }
        let file = File::new(&[b"{}\n", line, b"\n"].concat(), [("format", "json")].into_iter());
        let rows = file.read(vec![Column::new("_1", SqlType::Jsonb)]).expect("a bad line fails only itself");
        let member = value.map(|object| Some(object["_1"].to_string()).filter(|member| member != "null"));
        // A number may be too large for `jsonb`, even in a member that a later one of its name replaces.
        if member.is_some() && jsonb::canonical(text).is_err() {
            continue;
        }
        let canonical = |member: String| Datum::text(jsonb::canonical(&member).unwrap());
        assert_eq!(
            rows.get(1).map(|row| &row[0]),
            member.map(|it| it.map_or(Datum::Null, canonical)).as_ref(),
            "{text}"
        );
    }
}

struct File {
    options: BTreeMap<String, String>,
    access: FileAccess,
    _folder: TempDir,
}

impl File {
    fn new<'a>(contents: &[u8], options: impl Iterator<Item = (&'a str, &'a str)>) -> Self {
        let folder = TempDir::new().unwrap();
        let data_dir = folder.path().join("data");
        fs::create_dir(&data_dir).and(fs::write(folder.path().join("input"), contents)).unwrap();
        let options = options.chain([("connector", "file"), ("path", "input"), ("follow", "false")]);
        Self {
            options: options.map(|(name, value)| (name.to_owned(), value.to_owned())).collect(),
            access: FileAccess::new(&[folder.path().to_owned()], &data_dir).unwrap(),
            _folder: folder,
        }
    }

    /// Also checks that the ranges which the log would keep give the same rows again.
    fn read(&self, columns: Vec<Column>) -> Option<Vec<Vec<Datum>>> {
        let is_keyed = self.options.get("envelope").is_some_and(|envelope| envelope == "upsert");
        let (wanted, pool) = (vec![true; columns.len()], ENGINE.with(Engine::pool));
        let definition = SourceDefinition {
            columns,
            generated: Vec::new(),
            not_null: Vec::new(),
            key: Vec::from_iter(is_keyed.then_some(0)),
            metadata: Vec::new(),
            watermark: None,
            options: self.options.clone(),
        };
        let source = accepted(Source::new(&definition, &Env::default(), &self.access))?;
        let slices: Vec<_> = accepted(source.read_after(&[], None, &wanted, &pool).collect())?;
        let rows: Vec<_> = slices.iter().flat_map(|slice| &slice.changes).flat_map(Changes::to_rows).collect();
        let extents: Vec<_> = slices.into_iter().flat_map(|slice| slice.extents).collect();
        let again = source.replay(&extents, &wanted, &pool).flat_map(|slice| slice.unwrap().changes);
        assert_eq!(again.flat_map(|changes| changes.to_rows()).collect::<Vec<_>>(), rows);
        Some(rows.into_iter().map(|(row, _)| row).collect())
    }
}
