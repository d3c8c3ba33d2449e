//! `GET /metrics`: the system relations in Prometheus's text format.

use axum::http::header;
use axum::response::IntoResponse;
use millrace_scalar::{SqlResult, text};

use super::HttpError;
use super::sql::{Unattended, rows};
use super::visit::Visit;
use crate::session::Session;

/// All subscriptions share one label, since every page and every value of an input would add another series.
macro_rules! by_relation {
    ($sum:literal) => {
        concat!(
            r"SELECT regexp_replace(relation, '^subscription \d+$', 'subscriptions') AS relation, ",
            $sum,
            " GROUP BY 1"
        )
    };
}

/// A metric's name, its help, and its query: the labels, and then the value. A name in `_total` is a counter's.
const METRICS: &[[&str; 3]] = &[
    ["epoch", "The newest durable epoch.", "SELECT current_epoch()"],
    ["sessions", "Other sessions, on both ports.", "SELECT count(*) - 1 FROM pg_catalog.pg_stat_activity"],
    ["source_status", "1 for a source's status.", "SELECT name AS source, status, 1 FROM millrace.sources"],
    ["source_rows_read_total", "Rows read.", "SELECT name AS source, rows_read FROM millrace.sources"],
    ["source_rows_rejected_total", "Rows rejected.", "SELECT name AS source, rows_rejected FROM millrace.sources"],
    [
        "source_lag_seconds",
        "How far a source's watermark is behind the clock.",
        "SELECT name AS source, extract(epoch FROM lag)::float8 FROM millrace.sources",
    ],
    ["sink_status", "1 for a sink's status.", "SELECT name AS sink, status, 1 FROM millrace.sinks"],
    ["sink_committed_epoch", "The last epoch delivered.", "SELECT name AS sink, committed_epoch FROM millrace.sinks"],
    ["sink_rows_written_total", "Records delivered.", "SELECT name AS sink, rows_written FROM millrace.sinks"],
    ["rows_in_total", "Changes taken in.", "SELECT name AS relation, rows_in FROM millrace.relations"],
    ["rows_out_total", "Changes passed on.", "SELECT name AS relation, rows_out FROM millrace.relations"],
    ["live_queries", "Queries that run for pages.", "SELECT count(*) FROM millrace.live_queries"],
    ["state_rows", "Rows of operator state.", by_relation!("sum(state_rows) FROM millrace.operators")],
    ["state_bytes", "Size of operator state.", by_relation!("sum(state_bytes) FROM millrace.operators")],
    ["failed_rows", "Rows left out for an error.", by_relation!("sum(count) FROM millrace.errors")],
    ["checkpoint_epoch", "The epoch of the last checkpoint.", "SELECT max(epoch) FROM millrace.checkpoints"],
    [
        "checkpoint_duration_seconds",
        "How long the last checkpoint took.",
        "SELECT extract(epoch FROM duration)::float8 FROM millrace.checkpoints ORDER BY epoch DESC LIMIT 1",
    ],
    [
        "checkpoint_bytes",
        "Size of the last checkpoint.",
        "SELECT total_bytes FROM millrace.checkpoints ORDER BY epoch DESC LIMIT 1",
    ],
];

pub(super) async fn metrics(visit: Visit) -> Result<impl IntoResponse, HttpError> {
    let page: String =
        visit.run(|session, _| METRICS.iter().map(|metric| format_metric(session, metric)).collect()).await?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], page))
}

fn format_metric(session: &mut Session, [name, help, query]: &[&str; 3]) -> SqlResult<String> {
    let kind = if name.ends_with("_total") { "counter" } else { "gauge" };
    let mut lines = format!("# HELP millrace_{name} {help}\n# TYPE millrace_{name} {kind}\n");
    let mut rows = rows(session, query)?;
    let (columns, env) = (rows.columns.clone(), session.env());
    session.deliver(&mut rows, None, &mut Unattended::default(), |_, batch| {
        for (row, _) in batch.to_rows() {
            let mut fields =
                row.iter().zip(&*columns).map(|(it, column)| (column, text::format_datum(it, &column.ty, &env)));
            let Some((_, Some(value))) = fields.next_back() else { continue };
            let labels =
                fields.map(|(column, text)| format!("{}=\"{}\"", column.name, escape(&text.unwrap_or_default())));
            let labels = labels.collect::<Vec<_>>().join(",");
            let labels = if labels.is_empty() { labels } else { format!("{{{labels}}}") };
            lines.push_str(&format!("millrace_{name}{labels} {value}\n"));
        }
        Ok(())
    })?;
    Ok(lines)
}

fn escape(label: &str) -> String {
    label.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}
