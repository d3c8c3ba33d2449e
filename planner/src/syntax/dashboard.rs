//! The grammar of `CREATE DASHBOARD`, and of the statements in it, where `:name` is a parameter.

use millrace_scalar::{SqlError, SqlResult, SqlState, SqlType};
use sqlparser::tokenizer::Token;

use super::ast::{Ast, Path, Setting, SettingValue};
use super::dialect::is_reserved;
use super::grammar::Grammar;
use super::procedure::ProcedureAst;
use super::tokens::{Lexeme, tokenize};
use super::{Parsed, height, position, respell, syntax_error, written};
use crate::catalog::Options;
use crate::dashboard::{Layout, Widget, WidgetKind, options};

const MAX_NAMES: usize = 200;

#[derive(Debug)]
pub struct CreateDashboard {
    pub name: Path,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub layout: Layout,
    /// One for each widget.
    pub places: Vec<Place>,
}

/// Where in the script a widget and its statement start.
#[derive(Clone, Copy, Debug)]
pub struct Place {
    widget: usize,
    statement: usize,
}

impl Place {
    /// Makes an error in the widget point into the script.
    pub fn locate(self, error: SqlError) -> SqlError {
        let within = error.position.filter(|&position| position > 0);
        let mut error = error;
        error.position = Some(within.map_or(self.widget, |position| self.statement + position - 1));
        error
    }
}

pub struct WidgetStatement {
    /// In it, the first parameter is `$1`.
    pub parsed: Parsed,
    /// Each name, and where it first appears.
    pub parameters: Vec<(String, usize)>,
    /// The bytes up to the end of the last token.
    pub length: usize,
}

impl Parsed {
    /// The name and the layout, if this is a `CREATE DASHBOARD`.
    pub fn dashboard(&self) -> Option<(String, &Layout)> {
        let Ast::Dashboard(create) = self.ast() else { return None };
        let mut parts: Vec<&str> = create.name.iter().map(|part| part.value.as_str()).collect();
        // Its own dot would otherwise be taken for the end of a schema.
        if matches!(parts[..], [name] if name.contains('.')) {
            parts.insert(0, "public");
        }
        Some((parts[parts.len().saturating_sub(2)..].join("."), &create.layout))
    }
}

impl Grammar<'_> {
    /// `None` if another statement comes next.
    pub fn dashboard_statement(&mut self) -> SqlResult<Option<Ast>> {
        let creations = [("create dashboard", false), ("create or replace dashboard", true)];
        let Some(or_replace) = self.accept_one(&creations) else { return Ok(None) };
        let (if_not_exists, name) = (!or_replace && self.accept("if not exists"), self.path()?);
        let mut layout = Layout { options: self.widget_options(None)?, widgets: Vec::new() };
        let places = self.parenthesized(|this| match this.peek(0) {
            Token::RParen => Ok(Vec::new()),
            _ => this.list(|this| this.widget(&mut layout)),
        })?;
        Ok(Some(Ast::Dashboard(Box::new(CreateDashboard { name, or_replace, if_not_exists, layout, places }))))
    }

    fn widget(&mut self, layout: &mut Layout) -> SqlResult<Place> {
        let mut place = Place { widget: self.position(), statement: 0 };
        let name = self.label()?.value;
        let kind = self.accept_one(&WidgetKind::ALL.map(|kind| (kind.name(), kind))).ok_or_else(|| {
            let kinds = WidgetKind::ALL.map(WidgetKind::name).join(", ").to_uppercase();
            self.unexpected().hint(format!("A widget's name is followed by its kind: {kinds}."))
        })?;
        let ty = (kind == WidgetKind::Input).then(|| self.input_type()).transpose()?;
        let (options, mut sql) = (self.widget_options(Some(kind))?, None);
        if self.accept("as") {
            let opening = self.position();
            let ((), enclosed) = self.with_text(Self::skip_parenthesized)?;
            let inner = &enclosed[1..enclosed.len() - 1];
            let text = inner.trim_start();
            place.statement = opening + 1 + inner[..inner.len() - text.len()].chars().count();
            sql = Some(text[..parse_widget(text, kind).map_err(|error| place.locate(error))?.length].to_owned());
        } else if !matches!(self.peek(0), Token::Comma | Token::RParen) {
            return Err(self.unexpected());
        }
        layout.add(Widget { name, kind, options, ty, sql }).map_err(|error| error.at(place.widget))?;
        Ok(place)
    }

    /// `sqlparser` would take the `WITH` of the options for the start of `WITH TIME ZONE`.
    fn input_type(&mut self) -> SqlResult<SqlType> {
        fn ends(this: &Grammar) -> bool {
            let has_options = this.sees("with") && this.peek(1) == &Token::LParen;
            this.at_end() || this.sees("as") || has_options || matches!(this.peek(0), Token::Comma | Token::RParen)
        }
        if ends(self) {
            return Err(self.unexpected().hint("An input has a type, as in: country INPUT text."));
        }
        let position = self.position();
        let ((), text) = self.with_text(|this| {
            while !ends(this) {
                if this.peek(0) == &Token::LParen { this.skip_parenthesized() } else { this.skip() }?;
            }
            Ok(())
        })?;
        written::data_type(&text).map_err(|error| error.at(position))
    }

    fn widget_options(&mut self, kind: Option<WidgetKind>) -> SqlResult<Options> {
        let mut set = Options::new();
        for Setting { name, value } in self.with_options()? {
            let SettingValue::Text(value) = value else { unreachable!("only text follows an equals sign") };
            options::set(&mut set, kind, &name.value.to_lowercase(), &value).map_err(|it| it.at(position(&name)))?;
        }
        Ok(set)
    }

    fn skip_parenthesized(&mut self) -> SqlResult<()> {
        self.expect_token(Token::LParen)?;
        let mut depth = 1;
        while depth > 0 {
            depth += i32::from(self.peek(0) == &Token::LParen) - i32::from(self.peek(0) == &Token::RParen);
            self.skip()?;
        }
        Ok(())
    }

    fn skip(&mut self) -> SqlResult<()> {
        if self.at_end() { Err(self.unexpected()) } else { self.library(|parser| Ok(parser.next_token())).map(drop) }
    }
}

/// Reads the one statement of a widget. Positions count from the start of `text`.
pub fn parse_widget(text: &str, kind: WidgetKind) -> SqlResult<WidgetStatement> {
    let is_semicolon = |lexeme: &Lexeme| lexeme.token.token == Token::SemiColon;
    let mut lexemes = tokenize(text)?;
    while lexemes.pop_if(|last| is_semicolon(last)).is_some() {}
    if let Some(semicolon) = lexemes.iter().find(|lexeme| is_semicolon(lexeme)) {
        return Err(syntax_error("only one statement may stand here").at(semicolon.position()));
    }
    let length = lexemes.last().map_or(0, |last| last.bytes.end);
    let (lexemes, parameters) = number_parameters(lexemes)?;
    let lexemes = respell::respell(&lexemes)?;
    height::check_height(&lexemes, text)?;
    let mut grammar = Grammar::new(text, lexemes);
    let parsed = grammar.parsed(|this| match this.sees("call") {
        true => this.procedure_statement().map(|call| call.expect("CALL was seen")),
        false => this.data_statement(),
    })?;
    grammar.expect_end()?;
    let writes = match parsed.ast() {
        Ast::Query(_) => Some(false),
        Ast::Insert(_) | Ast::Modify(_) => Some(true),
        Ast::Procedure(statement) if matches!(**statement, ProcedureAst::Call(_)) => Some(true),
        _ => None,
    };
    let refusal = match (kind == WidgetKind::Form, writes) {
        (true, Some(true)) | (false, Some(false)) => return Ok(WidgetStatement { parsed, parameters, length }),
        (true, _) => "the statement of a form must be INSERT, UPDATE, DELETE or CALL",
        (false, _) => "only a query of the present can be shown live",
    };
    Err(SqlError::unsupported(refusal).at(parsed.position()))
}

type Named = Vec<(String, usize)>;

/// Makes one token, such as `$1`, of each `:name`.
fn number_parameters(lexemes: Vec<Lexeme>) -> SqlResult<(Vec<Lexeme>, Named)> {
    let (mut out, mut names, mut brackets) = (Vec::<Lexeme>::new(), Named::new(), Vec::new());
    for lexeme in lexemes {
        match &lexeme.token.token {
            Token::LParen | Token::LBracket => brackets.push(lexeme.token.token == Token::LBracket),
            Token::RParen | Token::RBracket => drop(brackets.pop()),
            Token::Placeholder(name) => {
                return Err(SqlError::new(SqlState::UndefinedParameter, format!("there is no parameter {name}"))
                    .hint("A widget reads an input as :name.")
                    .at(lexeme.position()));
            }
            Token::Word(word)
                if let [before @ .., colon] = &mut out[..]
                    && (&colon.token.token, colon.bytes.end) == (&Token::Colon, lexeme.bytes.start)
                    // As in `list[1:n]`.
                    && !(brackets.last() == Some(&true) && before.last().is_some_and(ends_value)) =>
            {
                let index = names.iter().position(|(name, _)| *name == word.value).unwrap_or_else(|| {
                    names.push((word.value.clone(), colon.position()));
                    names.len() - 1
                });
                (colon.token.token, colon.bytes.end) =
                    (Token::Placeholder(format!("${}", index + 1)), lexeme.bytes.end);
                if names.len() > MAX_NAMES {
                    let message = format!("a statement can have at most {MAX_NAMES} inputs and fields");
                    return Err(SqlError::new(SqlState::ProgramLimitExceeded, message).at(colon.position()));
                }
                continue;
            }
            _ => {}
        }
        out.push(lexeme);
    }
    Ok((out, names))
}

fn ends_value(lexeme: &Lexeme) -> bool {
    match &lexeme.token.token {
        Token::Word(word) => !is_reserved(word.keyword),
        token => matches!(token, Token::Number(..) | Token::Placeholder(_) | Token::RParen | Token::RBracket),
    }
}
