//! Joins and quotes values of any type as text.

use arrow::array::{Array, ArrayRef};

use super::char_count;
use crate::library::{check_size, invalid_parameter};
use crate::registry::Param::{Any, AnyNonArray, Text};
use crate::registry::{Args, Registry};
use crate::{Datum, Env, SqlError, SqlResult, SqlState, SqlType, inet, text};

/// The keywords that cannot be a column's name in every place without quotes.
const KEYWORDS: &str = "all analyse analyze and any array as asc asymmetric authorization between bigint binary bit \
    boolean both case cast char character check coalesce collate collation column concurrently constraint create \
    cross current_catalog current_date current_role current_schema current_time current_timestamp current_user dec \
    decimal default deferrable desc distinct do else end except exists extract false fetch float for foreign freeze \
    from full grant greatest group grouping having ilike in initially inner inout int integer intersect interval \
    into is isnull join lateral leading least left like limit localtime localtimestamp national natural nchar none \
    normalize not notnull null nullif numeric offset on only or order out outer overlaps overlay placing position \
    precision primary real references returning right row select session_user setof similar smallint some substring \
    symmetric system_user table tablesample then time timestamp to trailing treat trim true union unique user using \
    values varchar variadic verbose when where window with xmlattributes xmlconcat xmlelement xmlexists xmlforest \
    xmlnamespaces xmlparse xmlpi xmlroot xmlserialize xmltable";

pub fn register(registry: &mut Registry) {
    registry.add("||", &[Text, Text], Text, |args| {
        args.write2(|left: &str, right: &str, out| {
            check_size(left.len() + right.len())?;
            out.extend([left, right]);
            Ok(())
        })
    });
    for params in [[Text, AnyNonArray], [AnyNonArray, Text]] {
        registry.add("||", &params, Text, |args| {
            let mut printer = Printer::new(args.env);
            args.write_valid(args.nulls(), &mut |row, out| {
                (0..2).for_each(|index| out.push_str(printer.cast(args, index, row).unwrap_or_default()));
                check_size(out.len())
            })
        });
    }
    registry.add("concat", &[Any], Text, |args| concat(args, false)).variadic().takes_nulls();
    registry.add("concat_ws", &[Text, Any], Text, |args| concat(args, true)).variadic().takes_nulls();
    registry.add("format", &[Text], Text, format);
    registry.add("format", &[Text, Any], Text, format).variadic().takes_nulls();
    registry.add("quote_ident", &[Text], Text, |args| args.map1(quote_identifier)).infallible();
    registry.add("quote_literal", &[Any], Text, |args| {
        let mut printer = Printer::new(args.env);
        args.map_rows(|row| quote_literal(printer.cast(args, 0, row)))
    });
    registry
        .add("quote_nullable", &[Any], Text, |args| {
            let mut printer = Printer::new(args.env);
            args.map_valid(None, |row| quote_literal(printer.cast(args, 0, row)))
        })
        .takes_nulls();
}

/// Gives the text of values, one at a time, from a buffer that it reuses.
pub struct Printer<'a> {
    env: &'a Env,
    buffer: Vec<u8>,
}

impl<'a> Printer<'a> {
    pub fn new(env: &'a Env) -> Self {
        Self { env, buffer: Vec::new() }
    }

    pub fn value(&mut self, array: &dyn Array, position: usize, ty: &SqlType) -> Option<&str> {
        array.is_valid(position).then(|| {
            self.buffer.clear();
            text::format(array, position, ty, self.env, &mut self.buffer);
            self.text()
        })
    }

    pub fn argument(&mut self, args: &Args, index: usize, row: usize) -> Option<&str> {
        let operand = &args.operands[index];
        self.value(&operand.array, operand.position(row), &args.types[index])
    }

    /// As a cast to text gives it, which for two types is not how they are printed.
    fn cast(&mut self, args: &Args, index: usize, row: usize) -> Option<&str> {
        if !matches!(args.types[index], SqlType::Bool | SqlType::Inet) {
            return self.argument(args, index, row);
        }
        match args.operands[index].datum(row) {
            Datum::Bool(value) => Some(if value { "true" } else { "false" }),
            Datum::Bytes(address) => {
                self.buffer.clear();
                inet::format_with_mask(&address, &mut self.buffer);
                Some(self.text())
            }
            _ => None,
        }
    }

    fn text(&self) -> &str {
        str::from_utf8(&self.buffer).expect("values are printed as UTF-8")
    }
}

fn concat(args: &Args, is_separated: bool) -> SqlResult<ArrayRef> {
    let separators = is_separated.then(|| args.reader::<&str>(0));
    let nulls = args.operands[0].nulls(args.len).filter(|_| is_separated);
    let mut printer = Printer::new(args.env);
    args.write_valid(nulls, &mut |row, out| {
        let mut separator = "";
        for index in usize::from(is_separated)..args.operands.len() {
            if let Some(text) = printer.argument(args, index, row) {
                out.extend([separator, text]);
                check_size(out.len())?;
                separator = separators.as_ref().map_or("", |separators| separators.get(row));
            }
        }
        Ok(())
    })
}

pub fn quote_identifier(name: &str) -> String {
    let is_plain = name.starts_with(|c: char| !c.is_ascii_digit())
        && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
        && !KEYWORDS.split(' ').any(|keyword| keyword == name);
    if is_plain { name.to_owned() } else { format!("\"{}\"", name.replace('"', "\"\"")) }
}

fn quote_literal(text: Option<&str>) -> String {
    let Some(text) = text else { return "NULL".to_owned() };
    let prefix = if text.contains('\\') { "E" } else { "" };
    format!("{prefix}'{}'", text.replace('\'', "''").replace('\\', "\\\\"))
}

/// Each specifier is `%[position$][-][width | *[position$]]type`.
fn format(args: &Args) -> SqlResult<ArrayRef> {
    let (templates, mut printer) = (args.reader::<&str>(0), Printer::new(args.env));
    args.write_valid(args.operands[0].nulls(args.len), &mut |row, out| {
        let (mut rest, mut last) = (templates.get(row), 0);
        let mut choose = |position: Option<usize>| {
            last = position.unwrap_or(last + 1);
            match last {
                0 => Err(invalid_parameter("format specifies argument 0, but arguments are numbered from 1")),
                index if index < args.operands.len() => Ok(index),
                _ => Err(invalid_parameter("too few arguments for format()")),
            }
        };
        while let Some((plain, specifier)) = rest.split_once('%') {
            out.push_str(plain);
            rest = specifier;
            if take(&mut rest, '%') {
                out.push('%');
                continue;
            }
            let position = take_position(&mut rest);
            let mut on_left = false;
            while take(&mut rest, '-') {
                on_left = true;
            }
            let width = if take(&mut rest, '*') {
                let width = printer.argument(args, choose(take_position(&mut rest))?, row).unwrap_or("0");
                let width: i32 = width.trim().parse().map_err(|_| invalid_parameter("the width must be an integer"))?;
                on_left |= width < 0;
                width.unsigned_abs() as usize
            } else {
                take_number(&mut rest).unwrap_or(0)
            };
            let kind = take_kind(&mut rest)?;
            let text = match (kind, printer.argument(args, choose(position)?, row)) {
                ('L', value) => quote_literal(value),
                ('I', Some(name)) => quote_identifier(name),
                ('I', None) => {
                    let message = "null values cannot be formatted as an SQL identifier";
                    return Err(SqlError::new(SqlState::NullValueNotAllowed, message));
                }
                (_, value) => value.unwrap_or_default().to_owned(),
            };
            check_size(width.saturating_add(out.len() + text.len()))?;
            let padding = " ".repeat(width.saturating_sub(char_count(&text)));
            out.extend(if on_left { [text, padding] } else { [padding, text] });
        }
        out.push_str(rest);
        Ok(())
    })
}

fn take(rest: &mut &str, character: char) -> bool {
    rest.strip_prefix(character).map(|tail| *rest = tail).is_some()
}

fn take_number(rest: &mut &str) -> Option<usize> {
    let digits;
    (digits, *rest) = rest.split_at(rest.bytes().take_while(u8::is_ascii_digit).count());
    (!digits.is_empty()).then(|| digits.parse().unwrap_or(usize::MAX))
}

fn take_position(rest: &mut &str) -> Option<usize> {
    let mut ahead = *rest;
    let position = take_number(&mut ahead).filter(|_| take(&mut ahead, '$'))?;
    *rest = ahead;
    Some(position)
}

fn take_kind(rest: &mut &str) -> SqlResult<char> {
    let problem = match rest.chars().next() {
        Some(kind @ ('s' | 'I' | 'L')) => {
            *rest = &rest[1..];
            return Ok(kind);
        }
        Some(other) => format!("unrecognized format() type specifier \"{other}\""),
        None => "unterminated format() type specifier".to_owned(),
    };
    Err(invalid_parameter(problem).hint("For a single \"%\" use \"%%\"."))
}
