//! A dashboard as the statement that makes it.

use millrace_scalar::SqlResult;

use super::dashboard::parse_widget;
use super::spelling::{Spelling, quote_name, quote_path, quote_text, splice};
use crate::catalog::{Catalog, Name, Options};
use crate::dashboard::options::{Takes, listed};
use crate::dashboard::{Body, Dashboard, Layout, Widget, WidgetKind};

impl Layout {
    /// Cuts each statement to its last token. Fails if one is not a single statement, which could end its parentheses.
    pub fn trim_statements(&mut self) -> SqlResult<()> {
        for widget in &mut self.widgets {
            let subject = widget.describe();
            if let Some(sql) = &mut widget.sql {
                sql.truncate(parse_widget(sql, widget.kind).map_err(|error| error.context(subject))?.length);
            }
        }
        Ok(())
    }

    /// The widgets' statements have been read by the parser, or trimmed.
    pub fn statement(&self, name: &Name, or_replace: bool) -> String {
        let widgets: Vec<String> = self.widgets.iter().map(widget_text).collect();
        let (verb, options) = (if or_replace { "CREATE OR REPLACE" } else { "CREATE" }, options_text(&self.options));
        format!("{verb} DASHBOARD {}{options} ({}\n)", quote_path(name), widgets.join(","))
    }
}

fn widget_text(Widget { name, kind, options, ty, sql }: &Widget) -> String {
    let ty = ty.as_ref().map(|ty| format!(" {ty:#}")).unwrap_or_default();
    let sql = sql.as_ref().map(|sql| format!("\n    AS ({sql})")).unwrap_or_default();
    format!("\n  {} {}{ty}{}{sql}", quote_name(name), kind.name().to_uppercase(), options_text(options))
}

fn options_text(options: &Options) -> String {
    let settings = listed(options).map(|(name, takes, value)| match takes {
        Takes::Text | Takes::Column | Takes::Columns => format!("{name} = {}", quote_text(value)),
        Takes::Flag | Takes::Real | Takes::Integer(..) => format!("{name} = {value}"),
    });
    if options.is_empty() { String::new() } else { format!(" WITH ({})", Vec::from_iter(settings).join(", ")) }
}

impl Dashboard {
    /// With statements that name relations and columns as they are called today.
    pub fn current_layout(&self, catalog: &dyn Catalog) -> Layout {
        let mut layout = self.layout.clone();
        for (widget, body) in layout.widgets.iter_mut().zip(&self.bodies) {
            let current = if widget.kind == WidgetKind::Form { current_write } else { current_query };
            widget.sql = body.as_ref().map(|body| current(body, catalog));
        }
        layout
    }
}

fn current_query(body: &Body, catalog: &dyn Catalog) -> String {
    const HEAD: &str = "CREATE VIEW widget AS ";
    let mut view = body.view_definition(format!("{HEAD}{}", body.statement.query));
    view.move_references(|place| place + HEAD.len());
    view.current_sql(catalog).split_off(HEAD.len())
}

/// No subquery can stand for the table that is written to, so only relations' own names are followed.
fn current_write(body: &Body, catalog: &dyn Catalog) -> String {
    let (spelling, mut edits) = (Spelling::of(&body.statement.query), Vec::new());
    for reference in &body.statement.references {
        let Some(now) = catalog.get(reference.relation).filter(|now| now.name != reference.name) else { continue };
        let starts = reference.places.iter().filter_map(|&place| spelling.at(place));
        edits.extend(starts.map(|start| (spelling.bytes(spelling.path(start)), quote_path(&now.name))));
    }
    edits.sort_by_key(|(bytes, _)| bytes.start);
    splice(&body.statement.query, edits)
}
