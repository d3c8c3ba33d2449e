//! `SUBSCRIBE`, `changes()` and `AS OF`: the statements that name epochs.

use millrace_incremental::Epoch;
use millrace_incremental::plan::{ChangesRead, HistoryLimits};
use millrace_scalar::{Datum, SqlError, SqlResult, SqlState, SqlType};
use sqlparser::ast;

use super::call::Call;
use super::naming::start;
use super::query::Bound;
use super::scope::Clause;
use super::settings::Settings;
use super::{Binder, Located, error};
use crate::catalog::{Kind, Relation};
use crate::changelog::{Request, Subject};
use crate::logical::StoredRelation;
use crate::statement::{Statement, Subscribe, SubscribeTarget};
use crate::syntax::ast::{self as syntax, Input};
use crate::syntax::{parse_path, position};

const CHANGES_USAGE: &str = "Call it as changes('name', epoch [, envelope => '…', key => '…', panes => true]).";

/// Takes the options `history` and `history_size`.
pub(super) fn history_limits(settings: &mut Settings) -> SqlResult<HistoryLimits> {
    let default = HistoryLimits::default();
    Ok(HistoryLimits {
        micros: settings.duration("history")?.unwrap_or(default.micros),
        bytes: settings.parsed("history_size", "a size, such as '512MB'", parse_size)?.unwrap_or(default.bytes),
    })
}

/// A number of bytes as PostgreSQL writes it, such as `512MB`.
pub fn parse_size(written: &str) -> Option<u64> {
    let written = written.trim().to_ascii_lowercase();
    let number = written.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = Some(&written[number.len()..]).filter(|unit| !unit.is_empty()).unwrap_or("b");
    let power = ["b", "kb", "mb", "gb", "tb"].iter().position(|name| *name == unit)?;
    number.trim().parse::<u64>().ok()?.checked_mul(1 << (10 * power))
}

fn has_history(relation: &Relation) -> bool {
    matches!(relation.kind, Kind::Table(_) | Kind::MaterializedView(_))
}

fn no_history(subject: &str) -> SqlError {
    SqlError::unsupported(format!("{subject} keeps no history"))
        .hint("Only tables and materialized views do. Create a materialized view over it.")
}

impl Binder<'_> {
    pub(super) fn subscribe(&mut self, written: &syntax::Subscribe) -> SqlResult<Subscribe> {
        let mut settings = Settings::new(&written.options)?;
        let snapshot = settings.flag("snapshot")?.unwrap_or(true);
        let progress = settings.flag("progress")?.unwrap_or(false);
        let (envelope, key) = (settings.text("envelope")?, settings.text("key")?);
        let request = Request { envelope, key, panes: settings.flag("panes")?.unwrap_or(false) };
        settings.finish()?;
        let as_of = written.as_of.as_ref().map(|epoch| self.epoch(epoch, "AS OF")).transpose()?;
        let up_to = written.up_to.as_ref().map(|epoch| self.epoch(epoch, "UP TO")).transpose()?;
        if up_to.is_some() && as_of > up_to && !self.describing() {
            return Err(error(SqlState::InvalidParameterValue, "the epoch of UP TO is before that of AS OF"));
        }
        let catalog = self.context.catalog;
        let (target, columns, changelog) = if let Input::Relation(path) = &written.input
            && let relation = self.relation(path)?
            && has_history(&relation)
        {
            let changelog = Subject::relation(&relation).changelog(request, catalog)?;
            (SubscribeTarget::Stored(relation.id), relation.columns.clone(), changelog)
        } else if let Some(epoch) = &written.as_of {
            return Err(no_history("a source, a plain view or a query")).located(|| start(epoch));
        } else {
            let (columns, plan) = self.maintained(&written.input, "subscription")?;
            let changelog = match self.describing() {
                true => request.outline()?,
                false => Subject::query(&plan, &columns).changelog(request, catalog)?,
            };
            (SubscribeTarget::Plan { plan, dependencies: self.dependencies() }, columns, changelog)
        };
        Ok(Subscribe { target, columns, snapshot, progress, changelog, as_of, up_to })
    }

    pub(super) fn query_as_of(&mut self, query: &ast::Query, epoch: &ast::Expr) -> SqlResult<Statement> {
        self.as_of = Some(self.epoch(epoch, "AS OF")?);
        self.query(query).and_then(|bound| self.query_statement(bound))
    }

    pub(super) fn changes(&mut self, call: &Call) -> SqlResult<Bound> {
        call.check_plain()?;
        if let Some(purpose) = self.maintained_for {
            return Err(SqlError::unsupported(format!("cannot maintain a {purpose} that calls changes()"))
                .detail("Its rows expire with the history."));
        }
        let misused = |message: String| error(SqlState::UndefinedFunction, message).hint(CHANGES_USAGE);
        let [name, after] = call.args[..] else {
            return Err(misused("function changes takes a relation's name and an epoch".to_owned()));
        };
        let written = self.text_argument(name)?;
        let found = parse_path(&written).and_then(|path| self.relation_referenced_at(&path, start(name)));
        let (relation, _) = found.map_err(|mut error| {
            // It counts from the start of the name.
            error.position = Some(start(name));
            error
        })?;
        if !has_history(&relation) {
            return Err(no_history(&format!("{} {}", relation.kind.object_type(), relation.name)));
        }
        let (mut envelope, mut key, mut panes) = (None, None, None);
        for (name, value) in &call.named {
            match name.value.as_str() {
                "envelope" if envelope.is_none() => envelope = Some(self.text_argument(value)?),
                "key" if key.is_none() => key = Some(self.text_argument(value)?),
                "panes" if panes.is_none() => panes = Some(self.shaping_argument(value, &SqlType::Bool)?),
                other => {
                    let message = format!("function changes has no further parameter \"{other}\"");
                    return Err(misused(message).at(position(name)));
                }
            }
        }
        let panes = panes == Some(Datum::Bool(true));
        let request = Request { envelope: envelope.as_deref(), key: key.as_deref(), panes };
        let changelog = Subject::relation(&relation).changelog(request, self.context.catalog)?;
        let (names, types) = changelog.columns(&relation.columns).into_iter().map(|it| (it.name, it.ty)).unzip();
        let changes = Some(ChangesRead { after: self.epoch(after, "changes")?, changelog });
        let query = self.builder.scan(StoredRelation {
            id: relation.id,
            types,
            not_null: Vec::new(),
            append_only: false,
            unique_keys: Vec::new(),
            indexes: Vec::new(),
            changes,
            frontiers: Vec::new(),
            allows_lateness: false,
        });
        Ok(self.bound(query, names))
    }

    /// An epoch before the first is as good as 0.
    fn epoch(&mut self, expr: &ast::Expr, construct: &'static str) -> SqlResult<Epoch> {
        match self.argument(expr, &SqlType::Int8, construct, Datum::Int(0))? {
            Datum::Int(epoch) => Ok(epoch.max(0).cast_unsigned()),
            _ => Err(error(SqlState::NullValueNotAllowed, "an epoch cannot be null")).located(|| start(expr)),
        }
    }

    fn text_argument(&mut self, expr: &ast::Expr) -> SqlResult<String> {
        let Datum::Text(text) = self.shaping_argument(expr, &SqlType::Text)? else { unreachable!("it is text") };
        Ok(text)
    }

    /// An argument that decides the result's columns, so that it must be known when they are described.
    fn shaping_argument(&mut self, expr: &ast::Expr, ty: &SqlType) -> SqlResult<Datum> {
        match self.argument(expr, ty, "changes", Datum::Null)? {
            Datum::Null => Err(SqlError::unsupported("this argument of changes must be a literal that is not null")
                .detail("It decides which columns the result has."))
            .located(|| start(expr)),
            value => Ok(value),
        }
    }

    fn argument(
        &mut self,
        expr: &ast::Expr,
        ty: &SqlType,
        construct: &'static str,
        stand_in: Datum,
    ) -> SqlResult<Datum> {
        let value = self.in_level(Vec::new(), Clause::Row(construct), |this| this.expr_of(expr, ty, construct))?;
        let not_constant =
            || SqlError::unsupported(format!("argument of {construct} must be a constant or a parameter"));
        self.constant(&value, stand_in)?.ok_or_else(not_constant).located(|| start(expr))
    }
}
