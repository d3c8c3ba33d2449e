//! What time means to process functions and patterns.

use millrace_incremental::plan::{Op, Plan, Program, Sequence};
use millrace_scalar::{SqlError, SqlResult};

use super::progress::{Columns, Progress};

/// A match that is still to come starts less than `WITHIN` before the horizon, which bounds its times.
pub(super) fn output_progress(sequence: &Sequence, time: &Progress) -> Option<Columns> {
    let Program::Pattern(pattern) = &sequence.program else { return None };
    let mut bound = time.shifted(-pattern.within?)?;
    (bound.is_closed, bound.is_padded) = (false, true);
    let outputs = 0..pattern.outputs.len();
    Some(outputs.map(|output| pattern.passes_column(output, sequence.time).then(|| bound.clone())).collect())
}

/// Refuses a maintained plan in which a row could be retracted after it was seen, or would never be seen.
pub(in crate::optimize) fn check_sequences(plan: &Plan) -> SqlResult<()> {
    for node in &plan.nodes {
        let Op::Sequence(sequence) = &node.op else { continue };
        let what = match sequence.program {
            Program::Pattern(_) => "MATCH_RECOGNIZE",
            Program::Process { .. } => "a process function",
        };
        if !plan.nodes[node.inputs[0]].facts.append_only {
            return Err(SqlError::unsupported(format!("cannot maintain {what} over input that can be retracted"))
                .detail("It sees each row once, and cannot take back what it made of it.")
                .hint("Read a source or a table with a WATERMARK, or windows under EMIT AFTER WATERMARK."));
        } else if node.timing.expiry[0].is_none() {
            return Err(SqlError::unsupported(format!(
                "cannot maintain {what} ordered by a column without a watermark"
            ))
            .detail("Nothing would tell it that no earlier row can arrive.")
            .hint("Order by the column that has the WATERMARK, or by one declared AS proctime()."));
        }
    }
    Ok(())
}
