//! A definition as the statement that would make it today.
//!
//! A query goes on meaning the relations and columns that it named when it was created. Where those have been renamed
//! or have grown since, the text names the relation as it is now, and gives it its old shape by an alias or a subquery.

use sqlparser::tokenizer::Token;

use super::dialect::is_reserved;
use super::secrets::hide_secrets;
use super::spelling::{Edit, Spelling, quote_name, quote_names, quote_path, quote_text, splice};
use super::trigger_text;
use crate::catalog::{Catalog, Definition, Kind, Reference};

impl Definition {
    /// What `SHOW CREATE` gives. It holds no secret.
    pub fn current_sql(&self, catalog: &dyn Catalog) -> String {
        let references = match &self.kind {
            Kind::View(view) => &view.references,
            Kind::MaterializedView(view) => &view.references,
            Kind::Sink(sink) => &sink.references,
            Kind::Index(index) if let Some(on) = catalog.get(index.on) => {
                let (unique, name) = (if index.unique { "UNIQUE " } else { "" }, quote_name(&self.name.name));
                let columns = quote_names(index.columns.iter().map(|&column| &on.columns[column].name));
                return format!("CREATE {unique}INDEX {name} ON {} ({columns})", quote_path(&on.name));
            }
            Kind::Trigger(trigger) => return trigger_text::current(self, trigger, catalog),
            Kind::Dashboard(dashboard) => {
                let layout = dashboard.current_layout(catalog);
                return if layout == dashboard.layout { self.sql.clone() } else { layout.statement(&self.name, false) };
            }
            _ => {
                let mut definition = self.clone();
                definition.spell_out_columns();
                return hide_secrets(&definition.sql);
            }
        };
        let spelling = Spelling::of(&self.sql);
        let mut edits = Vec::new();
        for reference in references {
            let Some(now) = catalog.get(reference.relation) else { continue };
            let starts = reference.places.iter().filter_map(|&place| spelling.at(place));
            edits.extend(starts.filter_map(|start| respelled(&spelling, start, reference, &now)));
        }
        edits.sort_by_key(|(bytes, _)| bytes.start);
        hide_secrets(&splice(&self.sql, edits))
    }

    /// The query of a view, a materialized view or a sink, if it has one.
    pub fn current_query(&self, catalog: &dyn Catalog) -> Option<String> {
        if !matches!(self.kind, Kind::View(_) | Kind::MaterializedView(_) | Kind::Sink(_)) {
            return None;
        }
        let sql = self.current_sql(catalog);
        let spelling = Spelling::of(&sql);
        let (start, mut end) = (spelling.query_start() + 1, spelling.len());
        if start < end && (spelling.word(end - 2), spelling.word(end - 1)) == ("with", "data") {
            end -= 2;
        }
        (start < end).then(|| spelling.text(start..end).to_owned())
    }
}

/// What replaces the name that starts at a token, with its alias, unless it still means the same.
fn respelled(spelling: &Spelling, start: usize, reference: &Reference, now: &Definition) -> Option<Edit> {
    if spelling.name(start) != reference.written[0] {
        // The argument of changes() names it, and no alias can give it its old columns.
        let is_lone_string =
            matches!(spelling.token(start), Token::SingleQuotedString(_)) && spelling.token(start + 1) == &Token::Comma;
        return (is_lone_string && now.name != reference.name)
            .then(|| (spelling.bytes(start..start + 1), quote_text(&quote_path(&now.name))));
    }
    let present: Vec<&String> = now.columns.iter().map(|column| &column.name).collect();
    let (kept, added) = present.split_at(reference.columns.len().min(present.len()));
    let is_used = |name: &str| (0..spelling.len()).any(|index| spelling.name(index) == name);
    let has_star = (1..spelling.len()).any(|index| {
        spelling.token(index) == &Token::Mul
            && (matches!(spelling.token(index - 1), Token::Comma | Token::Period)
                || matches!(spelling.word(index - 1), "select" | "distinct" | "all")
                || spelling.word(index + 1) == "from")
    });
    let is_whole = spelling.word(start - 1) == "table" && !is_argument(spelling, start - 1);
    let is_sink_input = spelling.query_start() == spelling.len();
    let is_whole_row = names_whole_row(spelling, start, reference);
    let takes_all = has_star || is_whole_row || is_whole || is_sink_input || is_used("natural");
    let is_wider = !added.is_empty() && (takes_all || added.iter().any(|name| is_used(name)));
    let renamed = kept.iter().zip(&reference.columns).rposition(|(now, then)| *now != then).map_or(0, |last| last + 1);
    if now.name == reference.name && !is_wider && renamed == 0 {
        return None;
    }

    let (path, source) = (spelling.path(start), quote_path(&now.name));
    let shown = |(now, then): (&&String, &String)| match *now == then {
        true => quote_name(now),
        false => format!("{} AS {}", quote_name(now), quote_name(then)),
    };
    let columns: Vec<String> = kept.iter().zip(&reference.columns).map(shown).collect();
    let subquery = format!("SELECT {} FROM {source}", columns.join(", "));
    let is_reshaped = is_wider || renamed > 0;
    if is_sink_input && is_reshaped {
        let options = spelling.options();
        let text = format!("{} AS {subquery}", spelling.text(options.clone()));
        return Some((spelling.bytes(start - 1..options.end), text));
    } else if is_whole && is_reshaped {
        return Some((spelling.bytes(start - 1..path.end), subquery));
    } else if is_sink_input || is_whole {
        return Some((spelling.bytes(path), source));
    }
    let first = start - usize::from(spelling.word(start - 1) == "table");
    if is_argument(spelling, first) {
        return Some(match is_reshaped {
            true => (spelling.bytes(path), format!("({subquery})")),
            false => (spelling.bytes(path), source),
        });
    }

    // A temporal join needs the relation itself, and has its alias after the time.
    let is_temporal = (spelling.word(path.end), spelling.word(path.end + 1)) == ("for", "system_time");
    let after = if is_temporal { after_time(spelling, path.end + 4) } else { path.end };
    let alias = alias(spelling, after);
    let list = alias.map_or(after..after, |alias| spelling.parenthesized(alias + 1));
    let is_subquery = is_wider && !is_temporal;
    let mut names: Vec<String> = spelling.items(list.clone()).iter().map(|it| spelling.name(it.start).into()).collect();
    if !is_subquery {
        names.extend(reference.columns[..renamed].iter().skip(names.len()).cloned());
    }
    let old_name = spelling.name(path.end - 1);
    let qualifies = |index: usize| spelling.name(index) == old_name && spelling.token(index + 1) == &Token::Period;
    let mut text = if is_subquery { format!("({subquery})") } else { source };
    if is_temporal {
        text = format!("{text} {}", spelling.text(path.end..after));
    }
    if alias.is_some() || is_subquery || !names.is_empty() || (0..spelling.len()).any(qualifies) {
        text = format!("{text} AS {}", quote_name(alias.map_or(old_name, |alias| spelling.name(alias))));
    }
    if !names.is_empty() {
        text = format!("{text} ({})", quote_names(&names));
    }
    Some((spelling.bytes(start..list.end), text))
}

/// Whether the relation that is named at a token also stands somewhere for its whole row, as in `to_jsonb(t)`.
fn names_whole_row(spelling: &Spelling, start: usize, reference: &Reference) -> bool {
    let end = spelling.path(start).end;
    let own = alias(spelling, end).unwrap_or(end - 1);
    let starts = reference.places.iter().filter_map(|&place| spelling.at(place));
    let definitions: Vec<usize> = starts.flat_map(|start| spelling.path(start)).chain([own]).collect();
    let is_bare = |index| spelling.name(index) == spelling.name(own) && spelling.token(index + 1) != &Token::Period;
    (0..spelling.len()).any(|index| is_bare(index) && !definitions.contains(&index))
}

/// Whether the token is the first argument of a function in `FROM`, such as `TUMBLE`.
fn is_argument(spelling: &Spelling, index: usize) -> bool {
    let is_function = |token: &Token| matches!(token, Token::Word(word) if !is_reserved(word.keyword));
    spelling.token(index - 1) == &Token::RArrow
        || (spelling.token(index - 1) == &Token::LParen && is_function(spelling.token(index - 2)))
}

/// Past the column or the call that follows `FOR SYSTEM_TIME AS OF`.
fn after_time(spelling: &Spelling, start: usize) -> usize {
    spelling.parenthesized(spelling.path(start).end).end
}

/// The token of the alias that may follow a relation here.
fn alias(spelling: &Spelling, index: usize) -> Option<usize> {
    match spelling.token(index) {
        _ if spelling.word(index) == "as" => Some(index + 1),
        _ if matches!(spelling.word(index), "emit" | "match_recognize" | "tablesample") => None,
        Token::Word(word) if !is_reserved(word.keyword) => Some(index),
        _ => None,
    }
}
