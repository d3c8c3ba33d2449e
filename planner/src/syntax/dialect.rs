//! PostgreSQL's grammar for queries, as far as `sqlparser` lets a dialect shape it.

use std::any::TypeId;

use sqlparser::ast::{Expr, Ident, TypedString, UnaryOperator, Value};
use sqlparser::dialect::{Dialect, PostgreSqlDialect, Precedence};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::Token;

const POSTGRES: PostgreSqlDialect = PostgreSqlDialect {};

/// Stands for `ANY` or `ALL` after an operator for which `sqlparser` takes neither. No word of a script has it.
pub(super) const QUANTIFIER: Keyword = Keyword::EVERY;

macro_rules! keywords {
    ($name:ident: $($keyword:ident)*) => {
        pub(super) fn $name(keyword: Keyword) -> bool {
            matches!(keyword, $(Keyword::$keyword)|*)
        }
    };
}

keywords!(starts_no_expression:
    ALL AND ANY AS ASC BOTH CHECK COLLATE COLUMN CONSTRAINT CREATE CROSS DESC DISTINCT DO ELSE END EXCEPT FETCH FOR
    FOREIGN FROM FULL GRANT GROUP HAVING ILIKE IN INNER INTERSECT INTO IS JOIN LATERAL LEADING LIKE LIMIT NATURAL OFFSET
    ON ONLY OR ORDER OUTER PLACING PRIMARY REFERENCES RETURNING SELECT SIMILAR SOME TABLE TABLESAMPLE THEN TO TRAILING
    UNION UNIQUE USING WHEN WHERE WINDOW WITH);

keywords!(is_reserved_in_expression:
    ARRAY CASE CAST CURRENT_CATALOG CURRENT_DATE CURRENT_TIME CURRENT_TIMESTAMP CURRENT_USER DEFAULT FALSE LEFT
    LOCALTIME LOCALTIMESTAMP NOT NULL OVERLAPS RIGHT SESSION_USER SYMMETRIC TRUE USER);

keywords!(is_unreserved:
    AT BERNOULLI BETWEEN BY CHAR CHARACTER CURRENT DAY DOUBLE ESCAPE EXISTS EXTRACT FILTER FIRST FOLLOWING GROUPS HOUR
    INTERVAL LAST MATERIALIZED MINUTE MONTH NEXT NULLS OPERATOR ORDINALITY OVER OVERLAY PARTITION POSITION PRECEDING
    PRECISION RANGE RECURSIVE REPEATABLE ROW ROWS SECOND SHARE SUBSTRING SYSTEM TIES TIME TIMESTAMP TRIM UNBOUNDED
    UNKNOWN UPDATE VALUES VARYING WITHIN WITHOUT YEAR ZONE);

// Unreserved, yet a parenthesis after one opens an operand and not a call.
keywords!(takes_operand: BETWEEN BY ESCAPE EVERY GROUPS RANGE ROWS ZONE);
keywords!(is_quantifier: ALL ANY SOME);
keywords!(starts_query: SELECT TABLE VALUES WITH);
keywords!(continues_query: EXCEPT FETCH INTERSECT LIMIT OFFSET ORDER UNION);

/// Whether the word can be a name only in quotes or after `AS`.
pub(super) fn is_reserved(keyword: Keyword) -> bool {
    starts_no_expression(keyword) || is_reserved_in_expression(keyword)
}

#[derive(Debug)]
pub(super) struct Millrace;

macro_rules! enable {
    ($($feature:ident)*) => { $(fn $feature(&self) -> bool { true })* };
}

impl Dialect for Millrace {
    enable!(
        allow_extract_custom allow_extract_single_quotes supports_array_typedef_with_brackets
        supports_comma_separated_trim supports_cte_materialization supports_empty_projections
        supports_filter_during_aggregation supports_interval_options supports_named_fn_args_with_assignment_operator
        supports_named_fn_args_with_expr_name supports_order_by_using_operator supports_table_inheritance_markers
        supports_table_versioning supports_tilde_like_match_operator supports_comparison_in_between_low_bound
    );

    fn dialect(&self) -> TypeId {
        POSTGRES.dialect()
    }

    fn is_identifier_start(&self, ch: char) -> bool {
        POSTGRES.is_identifier_start(ch)
    }

    fn is_identifier_part(&self, ch: char) -> bool {
        POSTGRES.is_identifier_part(ch)
    }

    fn prec_value(&self, precedence: Precedence) -> u8 {
        POSTGRES.prec_value(precedence)
    }

    fn is_interval_qualifier(&self, keyword: Keyword) -> bool {
        POSTGRES.is_interval_qualifier(keyword)
    }

    fn is_custom_type_typed_string(&self, first: Keyword, qualified: bool) -> bool {
        POSTGRES.is_custom_type_typed_string(first, qualified)
    }

    fn supports_left_associative_joins_without_parens(&self) -> bool {
        false
    }

    fn supports_string_literal_column_alias(&self, _explicit: bool) -> bool {
        false
    }

    fn supports_string_literal_table_alias(&self, _explicit: bool) -> bool {
        false
    }

    fn is_reserved_for_identifier(&self, keyword: Keyword) -> bool {
        is_reserved(keyword)
    }

    fn is_column_alias(&self, keyword: &Keyword, _parser: &mut Parser) -> bool {
        !is_reserved(*keyword)
    }

    fn is_table_alias(&self, keyword: &Keyword, _parser: &mut Parser) -> bool {
        !is_reserved(*keyword)
    }

    fn is_table_factor(&self, keyword: &Keyword, parser: &mut Parser) -> bool {
        !is_reserved(*keyword) && matches!(parser.get_current_token().token, Token::Word(_))
    }

    fn get_next_precedence(&self, parser: &Parser) -> Option<Result<u8, ParserError>> {
        match parser.peek_tokens_ref().map(|next| &next.token) {
            // `NOT NULL` is a constraint, never an operator.
            [Token::Word(first), Token::Word(second)]
                if (first.keyword, second.keyword) == (Keyword::NOT, Keyword::NULL) =>
            {
                Some(Ok(self.prec_unknown()))
            }
            // `sqlparser` reads the set at the operator's level, which would stop it in `x ~ ANY (a || b)`.
            [operator, Token::Word(word)] if is_pattern_operator(operator) && is_quantifier(word.keyword) => {
                Some(Ok(self.prec_value(Precedence::Like)))
            }
            [operator, _] if is_pattern_operator(operator) => Some(Ok(self.prec_value(Precedence::PgOther))),
            [Token::Word(word), Token::LParen] if word.keyword == Keyword::OPERATOR => {
                Some(Ok(self.prec_value(Precedence::PgOther)))
            }
            _ => POSTGRES.get_next_precedence(parser),
        }
    }

    fn parse_prefix(&self, parser: &mut Parser) -> Option<Result<Expr, ParserError>> {
        let [next, after] = parser.peek_tokens_ref();
        let span = next.span;
        let literal = match &next.token {
            // Without this shortcut, each literal of a long list is first tried as a type name.
            Token::Number(digits, _) => Value::Number(digits.clone(), false),
            Token::SingleQuotedString(text) => Value::SingleQuotedString(text.clone()),
            token if let Some((op, precedence)) = prefix_operator(token) => {
                parser.advance_token();
                let operand = parser.parse_subexpr(self.prec_value(precedence));
                return Some(operand.map(|expr| Expr::UnaryOp { op, expr: Box::new(expr) }));
            }
            Token::LParen if after.token == Token::RParen => {
                parser.advance_token();
                parser.advance_token();
                return Some(Ok(Expr::Tuple(Vec::new())));
            }
            Token::Word(word) if word.keyword == Keyword::INTERVAL && !continues_interval(&after.token) => {
                return Some(parser.parse_identifier().map(Expr::Identifier));
            }
            Token::Word(word) if word.keyword == QUANTIFIER => {
                let name = Ident { value: word.value.clone(), quote_style: word.quote_style, span };
                parser.advance_token();
                return Some(parser.parse_prefix().map(|set| Expr::Named { expr: Box::new(set), name }));
            }
            Token::Word(_) if is_literal_with_modifiers(parser) => {
                return Some(parser.parse_data_type().and_then(|data_type| {
                    let value = parser.parse_value()?;
                    Ok(Expr::TypedString(TypedString { data_type, value, uses_odbc_syntax: false }))
                }));
            }
            Token::LParen if starts_longer_query(parser) => return Some(parser.parse_query().map(Expr::Subquery)),
            Token::Word(word) if word.keyword == Keyword::SYMMETRIC => {
                parser.advance_token();
                let low = parser.parse_subexpr(self.prec_value(Precedence::Between));
                let name = Ident::with_span(span, "symmetric");
                return Some(low.map(|low| Expr::Named { expr: Box::new(low), name }));
            }
            Token::Word(word) if starts_no_expression(word.keyword) => {
                return Some(parser.expected_ref("an expression", next));
            }
            Token::LBrace | Token::Colon => {
                return Some(parser.expected_ref("an expression", next));
            }
            _ => return None,
        };
        parser.advance_token();
        Some(Ok(Expr::Value(literal.with_span(span))))
    }
}

/// The operator, and the level at which its operand ends. A sign binds more tightly than `^`, the others less than `+`.
fn prefix_operator(token: &Token) -> Option<(UnaryOperator, Precedence)> {
    match token {
        Token::Minus => Some((UnaryOperator::Minus, Precedence::AtTz)),
        Token::Plus => Some((UnaryOperator::Plus, Precedence::AtTz)),
        Token::Tilde => Some((UnaryOperator::BitwiseNot, Precedence::PgOther)),
        Token::AtSign => Some((UnaryOperator::PGAbs, Precedence::PgOther)),
        Token::PGSquareRoot => Some((UnaryOperator::PGSquareRoot, Precedence::PgOther)),
        Token::PGCubeRoot => Some((UnaryOperator::PGCubeRoot, Precedence::PgOther)),
        _ => None,
    }
}

/// `sqlparser` ranks these with `=`, and PostgreSQL with `||`.
fn is_pattern_operator(token: &Token) -> bool {
    matches!(
        token,
        Token::Tilde
            | Token::TildeAsterisk
            | Token::ExclamationMarkTilde
            | Token::ExclamationMarkTildeAsterisk
            | Token::DoubleTilde
            | Token::DoubleTildeAsterisk
            | Token::ExclamationMarkDoubleTilde
            | Token::ExclamationMarkDoubleTildeAsterisk
    )
}

/// Whether the next parenthesis opens only the first part of a subquery, as in `((SELECT 1) UNION SELECT 2)`.
fn starts_longer_query(parser: &Parser) -> bool {
    let start = parser.index();
    let token = |index: usize| &parser.token_at(index).token;
    let keyword = |index: usize| if let Token::Word(word) = token(index) { Some(word.keyword) } else { None };
    // In `array_agg((SELECT 1) ORDER BY x)`, the clause belongs to the call.
    let in_call = start >= 2 && keyword(start - 2).is_some_and(|name| !is_reserved(name) && !takes_operand(name));
    if start == 0 || *token(start - 1) != Token::LParen || in_call {
        return false;
    }
    let first_word = (start..).find(|&index| *token(index) != Token::LParen).and_then(keyword);
    if !first_word.is_some_and(starts_query) {
        return false;
    }
    let mut depth = 0;
    let end = (start..).find(|&index| {
        depth += i32::from(*token(index) == Token::LParen) - i32::from(*token(index) == Token::RParen);
        depth == 0 || *token(index) == Token::EOF
    });
    end.and_then(|end| keyword(end + 1)).is_some_and(continues_query)
}

/// After anything else, `interval` is the name of a column.
fn continues_interval(next: &Token) -> bool {
    matches!(next, Token::SingleQuotedString(_) | Token::LParen | Token::Number(..) | Token::Placeholder(_))
}

/// As in `numeric(5, 2) '1.5'`.
fn is_literal_with_modifiers(parser: &Parser) -> bool {
    use Token::{Comma, LParen, Number, RParen, SingleQuotedString};
    matches!(
        parser.peek_tokens_ref::<7>().map(|next| &next.token),
        [_, LParen, Number(..), RParen, SingleQuotedString(_), ..]
            | [_, LParen, Number(..), Comma, Number(..), RParen, SingleQuotedString(_)]
    )
}
