//! A file source's columns, from its first files.

use millrace_scalar::{Column, SqlResult};

use super::contents::{Contents, Stored};
use super::fetch::CHUNK_BYTES;
use super::{Location, unreadable};
use crate::FileAccess;
use crate::format::{Format, ParquetFile, Spelling};
use crate::infer::{Survey, cannot_infer, named};
use crate::options::Options;

const SAMPLED_FILES: usize = 8;

pub(crate) fn infer_columns(options: Options, access: &FileAccess) -> SqlResult<Vec<Column>> {
    let marks: &[&str] = match options.get("envelope").map(str::to_ascii_lowercase).as_deref() {
        Some("retract") => &["_epoch", "_diff"],
        Some("upsert") => &["_epoch", "_op"],
        Some("debezium") => return Err(cannot_infer("its rows are inside change events")),
        _ => &[],
    };
    let mut columns = fields(options, access)?;
    columns.retain(|column| !marks.contains(&column.name.as_str()));
    Ok(columns)
}

fn fields(options: Options, access: &FileAccess) -> SqlResult<Vec<Column>> {
    let (format, location) = (Format::named(options)?, Location::new(options, access)?);
    let mut files = location.matching()?;
    files.retain(|file| file.stamp.len > 0);
    let first = files.first().ok_or_else(|| cannot_infer("no file with records matches its path"))?;
    if format.is_parquet() {
        let footer = Stored::open(&location, &first.name, None)?.parquet_footer()?;
        let columns = ParquetFile::columns(&footer).map_err(|error| unreadable(&first.name, error))?;
        return columns.into_iter().map(|Column { name, ty }| named(name.to_lowercase(), ty)).collect();
    }
    let mut survey = Survey::new(Spelling::new(options.0)?);
    for file in files.iter().take(SAMPLED_FILES) {
        let head = Contents::open(&location, &file.name)?.read_up_to(0..CHUNK_BYTES)?;
        let sample = format.sample(&head, (head.len() as u64) < CHUNK_BYTES);
        sample.map_err(|error| unreadable(&file.name, error))?.into_iter().try_for_each(|sample| survey.add(sample))?;
    }
    survey.columns()
}
