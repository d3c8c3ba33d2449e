//! What a new source would read without an error, and probably not as its author expects.

use millrace_scalar::{SqlError, SqlResult, SqlState};

use super::FileSource;
use super::contents::Contents;
use super::fetch::{OpenFile, Shape};
use crate::envelope::Envelope;

const SAMPLE_BYTES: u64 = 64 << 10;

impl FileSource {
    /// Judges by the first file.
    pub fn warnings(&self) -> SqlResult<Vec<SqlError>> {
        let files = self.location.matching()?;
        let Some(first) = files.first().filter(|_| !self.format.is_parquet()) else { return Ok(Vec::new()) };
        let file = OpenFile { source: self, contents: Contents::open(&self.location, &first.name)? };
        let warning = |problem: String| SqlError::new(SqlState::Warning, format!("file \"{}\" {problem}", first.name));
        let mut warnings = Vec::new();

        if let (Some(Shape::Lines(layout)), Envelope::Plain) = (file.shape()?, &self.schema.envelope) {
            let mut head = file.contents.read_up_to(0..SAMPLE_BYTES)?;
            head.truncate(if (head.len() as u64) < SAMPLE_BYTES { head.len() } else { layout.whole_records(&head) });
            let lacking = layout.lacking_fields(head, &self.schema).join(", ");
            let hint = "Such columns are NULL. Leave out the list of columns to see which fields the file has.";
            warnings.extend((!lacking.is_empty()).then(|| warning(format!("has no field for {lacking}")).hint(hint)));
        }

        let len = first.stamp.len;
        if self.follow && !self.location.is_bucket() && !file.contents.is_compressed() {
            let end = file.contents.read_up_to(len.saturating_sub(4)..len)?;
            // In UTF-16, a zero may follow.
            if end.iter().rfind(|byte| !b"\0 ".contains(byte)).is_some_and(|last| !b"\n\r]".contains(last)) {
                let hint =
                    "A followed file's last line waits for its end. If the file is complete, set follow = false.";
                warnings.push(warning("ends in the middle of a line".to_owned()).hint(hint));
            }
        }
        Ok(warnings)
    }
}
