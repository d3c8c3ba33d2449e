//! `to_char` of numbers, by a template such as `FM999,990.00`. The locale is C.

use arrow::array::ArrayRef;

use super::Printer;
use crate::library::memo::Memo;
use crate::registry::Param::{Float4, Float8, Int4, Int8, Numeric, Text};
use crate::registry::{Args, Registry};
use crate::{Datum, SqlError, SqlResult, SqlState, SqlType};

pub fn register(registry: &mut Registry) {
    for number in [Int4, Int8, Numeric, Float4, Float8] {
        registry.add("to_char", &[number, Text], Text, to_char);
    }
}

pub fn ordinal_suffix(number: u64) -> &'static str {
    match (number % 100, number % 10) {
        (11..=13, _) | (_, 0 | 4..) => "th",
        (_, 1) => "st",
        (_, 2) => "nd",
        (_, 3) => "rd",
    }
}

fn to_char(args: &Args) -> SqlResult<ArrayRef> {
    let (texts, mut templates, mut printer) = (args.reader(1), Memo::new(), Printer::new(args.env));
    args.write_valid(args.nulls(), &mut |row, out| {
        let template = &*templates.get(texts.get(row), Template::parse)?;
        if let Datum::Float(value) = args.operands[0].datum(row) {
            // A float is rounded in binary, and shows no more digits than it can be trusted for.
            let trusted = if args.types[0] == SqlType::Float4 { f32::DIGITS } else { f64::DIGITS } as usize;
            let value = value.get() * 10_f64.powi(template.shift as i32);
            let whole_digits = format!("{:.0}", value.abs()).len();
            let scale = template.fraction_digits.min(trusted.saturating_sub(whole_digits));
            let text = if template.is_scientific { format!("{value}") } else { format!("{value:.scale$}") };
            template.write(&text, true, scale, out);
        } else {
            let text = printer.argument(args, 0, row).unwrap_or_default();
            template.write(text, false, template.fraction_digits, out);
        }
        Ok(())
    })
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Piece {
    Digit {
        is_zero: bool,
    },
    Point,
    Group,
    /// `S`, which clings to the digits, and `PR`, which are angle brackets around a negative number.
    Sign,
    Brackets,
    /// `MI`, `PL` and `SG`, which stay where they are.
    Minus,
    Plus,
    PlusOrMinus,
    Ordinal {
        is_upper: bool,
    },
    Roman {
        is_upper: bool,
    },
    Character(char),
}

#[derive(Default)]
struct Template {
    pieces: Vec<Piece>,
    whole_digits: usize,
    fraction_digits: usize,
    /// The digits after `V`, by which the point moves.
    shift: usize,
    is_compact: bool,
    is_scientific: bool,
}

impl Template {
    fn parse(text: &str) -> SqlResult<Self> {
        let invalid = |message| Err(SqlError::new(SqlState::SyntaxError, message));
        let mut template = Self::default();
        let (mut rest, mut is_quoted, mut has_point, mut is_shifting) = (text, false, false, false);
        while let Some(character) = rest.chars().next() {
            let words = ["EEEE", "FM", "MI", "PL", "PR", "RN", "SG", "TH", "0", "9", ".", ",", "D", "G", "L", "S", "V"];
            let is_next = |word: &&str| rest.get(..word.len()).is_some_and(|next| next.eq_ignore_ascii_case(word));
            let word = words.into_iter().find(is_next).filter(|_| !is_quoted);
            rest = &rest[word.map_or(character.len_utf8(), str::len)..];
            let is_upper = character.is_ascii_uppercase();
            let piece = match word {
                Some("0" | "9") => {
                    *if has_point { &mut template.fraction_digits } else { &mut template.whole_digits } += 1;
                    template.shift += usize::from(is_shifting);
                    Piece::Digit { is_zero: character == '0' }
                }
                Some("." | "D") if has_point => return invalid("multiple decimal points"),
                Some("." | "D") => {
                    has_point = true;
                    Piece::Point
                }
                Some("," | "G") => Piece::Group,
                Some("S") if template.pieces.contains(&Piece::Sign) => return invalid("cannot use \"S\" twice"),
                Some("S") => Piece::Sign,
                Some("PR") => Piece::Brackets,
                Some("MI") => Piece::Minus,
                Some("PL") => Piece::Plus,
                Some("SG") => Piece::PlusOrMinus,
                Some("TH") => Piece::Ordinal { is_upper },
                Some("RN") => Piece::Roman { is_upper },
                Some("L") => Piece::Character(' '),
                Some(mode) => {
                    template.is_compact |= mode == "FM";
                    template.is_scientific |= mode == "EEEE";
                    is_shifting |= mode == "V";
                    continue;
                }
                None if character == '"' => {
                    is_quoted = !is_quoted;
                    continue;
                }
                None if character == '\\' && rest.starts_with('"') => {
                    rest = &rest[1..];
                    Piece::Character('"')
                }
                None => Piece::Character(character),
            };
            template.pieces.push(piece);
        }
        if is_shifting && has_point {
            return invalid("cannot use \"V\" and decimal point together");
        }
        Ok(template)
    }

    /// `number` is in plain decimal notation, or is not finite. One that is already shifted and rounded keeps
    /// its sign even if it is zero.
    fn write(&self, number: &str, is_rounded: bool, scale: usize, out: &mut String) {
        let shift = if is_rounded { 0 } else { self.shift };
        let magnitude = number.trim_start_matches('-');
        let is_finite = magnitude.starts_with(|c: char| c.is_ascii_digit());
        let (whole, fraction) = magnitude.split_once('.').unwrap_or((magnitude, ""));
        let digits: Vec<u8> = if is_finite { whole.bytes().chain(fraction.bytes()).collect() } else { Vec::new() };
        if self.is_scientific && is_finite {
            return self.write_scientific(number.starts_with('-'), &digits, whole.len(), out);
        }
        let mut whole = round(&digits, whole.len() + shift + scale);
        let mut fraction = whole.split_off(whole.len() - scale);
        let negative =
            number.starts_with('-') && (is_rounded || whole.iter().chain(&fraction).any(|digit| *digit != b'0'));
        whole.drain(..whole.iter().take_while(|digit| **digit == b'0').count());
        let has_digits = self.whole_digits + self.fraction_digits > 0;
        if !is_finite || has_digits && whole.len() > self.whole_digits {
            (whole, fraction) = (vec![b'#'; self.whole_digits], vec![b'#'; self.fraction_digits]);
        }
        self.lay_out(negative, &whole, &fraction, out);
    }

    fn write_scientific(&self, negative: bool, digits: &[u8], point: usize, out: &mut String) {
        let zeros = digits.iter().position(|digit| *digit != b'0').unwrap_or(point - 1);
        let rounded = round(&digits[zeros..], self.fraction_digits + 1);
        let carried = rounded[0] != b'0';
        let kept = &rounded[usize::from(!carried)..][..=self.fraction_digits];
        out.extend([if negative { '-' } else { ' ' }, char::from(kept[0])]);
        out.extend((kept.len() > 1).then_some('.'));
        out.extend(kept[1..].iter().copied().map(char::from));
        out.push_str(&format!("e{:+03}", point as i64 - zeros as i64 - 1 + i64::from(carried)));
    }

    fn lay_out(&self, negative: bool, whole: &[u8], fraction: &[u8], out: &mut String) {
        let has = |piece| self.pieces.contains(&piece);
        let is_zero = |piece: &Piece| *piece == Piece::Digit { is_zero: true };
        let positions: Vec<Piece> =
            self.pieces.iter().copied().filter(|piece| matches!(piece, Piece::Digit { .. })).collect();
        let (whole_positions, fraction_positions) = positions.split_at(self.whole_digits);
        // A whole part of zero is left out before a fraction.
        let whole = if whole.is_empty() && fraction_positions.is_empty() { b"0" } else { whole };
        let padding = self.whole_digits.saturating_sub(whole.len());
        let first_shown = whole_positions.iter().position(is_zero).unwrap_or(padding).min(padding);
        let fraction_shown = if self.is_compact {
            let significant = fraction.iter().rposition(|digit| *digit != b'0');
            significant.max(fraction_positions.iter().rposition(is_zero)).map_or(0, |last| last + 1).min(fraction.len())
        } else {
            fraction.len()
        };
        let blank = (!self.is_compact).then_some(' ');
        let sign = if negative { '-' } else { '+' };
        let is_numeral = |piece: &Piece| matches!(piece, Piece::Digit { .. } | Piece::Point);
        let last_numeral = self.pieces.iter().rposition(is_numeral);
        let (mut opening, closing) = match self.pieces.iter().position(|piece| *piece == Piece::Sign) {
            Some(at) if self.pieces[..at].iter().any(is_numeral) && !self.pieces[at..].iter().any(is_numeral) => {
                (None, Some(sign))
            }
            Some(_) => (Some(sign), None),
            None if has(Piece::Brackets) && negative => (Some('<'), Some('>')),
            None if has(Piece::Brackets) => (blank, blank),
            None if has(Piece::Minus) || has(Piece::PlusOrMinus) => (None, None),
            None => (if negative { Some('-') } else { blank }, None),
        };
        let value = whole.iter().try_fold(0_u64, |value, digit| {
            Some(value.saturating_mul(10).saturating_add(char::from(*digit).to_digit(10)?.into()))
        });
        let mut position: usize = 0;
        for (index, piece) in self.pieces.iter().enumerate() {
            match *piece {
                Piece::Digit { .. } if position < first_shown => out.extend(blank),
                Piece::Digit { .. } => {
                    out.extend(opening.take());
                    let digit = match position.checked_sub(self.whole_digits) {
                        Some(place) => fraction[..fraction_shown].get(place).copied(),
                        None => Some(position.checked_sub(padding).map_or(b'0', |place| whole[place])),
                    };
                    out.extend(digit.map(char::from));
                }
                Piece::Point => {
                    out.extend(opening.take());
                    let would_be_bare =
                        first_shown == self.whole_digits && self.whole_digits > 0 && fraction_shown == 0;
                    out.extend(would_be_bare.then_some('0'));
                    out.extend((self.is_compact && self.fraction_digits > 0 || fraction_shown > 0).then_some('.'));
                }
                Piece::Group if position > first_shown => out.push(','),
                Piece::Group => out.extend(blank),
                Piece::Minus => out.extend(if negative { Some('-') } else { blank }),
                Piece::Plus => out.extend(if negative { blank } else { Some('+') }),
                Piece::PlusOrMinus => out.push(sign),
                Piece::Ordinal { is_upper } => {
                    let suffix = value.filter(|_| !negative && !has(Piece::Point)).map_or("", ordinal_suffix);
                    out.push_str(&if is_upper { suffix.to_uppercase() } else { suffix.to_owned() });
                }
                Piece::Roman { is_upper } => {
                    let numeral = roman(value.filter(|_| !negative));
                    let numeral = if is_upper { numeral } else { numeral.to_lowercase() };
                    out.push_str(&format!("{numeral:>0$}", if self.is_compact { 0 } else { 15 }));
                }
                Piece::Character(character) => out.push(character),
                Piece::Sign | Piece::Brackets => {}
            }
            position += usize::from(matches!(piece, Piece::Digit { .. }));
            out.extend(closing.filter(|_| Some(index) == last_numeral));
        }
    }
}

/// The first `count` digits, rounded half up, after one more digit for the carry.
fn round(digits: &[u8], count: usize) -> Vec<u8> {
    let mut kept: Vec<u8> =
        [b'0'].iter().chain(digits).copied().chain(std::iter::repeat(b'0')).take(count + 1).collect();
    if digits.get(count).is_some_and(|digit| *digit >= b'5') {
        let last = kept.iter().rposition(|digit| *digit != b'9').unwrap_or(0);
        kept[last] += 1;
        kept[last + 1..].fill(b'0');
    }
    kept
}

fn roman(value: Option<u64>) -> String {
    const VALUES: [u64; 13] = [1000, 900, 500, 400, 100, 90, 50, 40, 10, 9, 5, 4, 1];
    const LETTERS: [&str; 13] = ["M", "CM", "D", "CD", "C", "XC", "L", "XL", "X", "IX", "V", "IV", "I"];
    let Some(mut rest @ 1..4000) = value else { return "#".repeat(15) };
    let mut numeral = String::new();
    for (value, letters) in VALUES.into_iter().zip(LETTERS) {
        numeral.push_str(&letters.repeat((rest / value) as usize));
        rest %= value;
    }
    numeral
}
