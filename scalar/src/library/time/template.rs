//! The templates of `to_char`, `to_timestamp` and `to_date`, such as `YYYY-MM-DD HH24:MI`.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Code {
    Hour24,
    Hour12,
    Minute,
    Second,
    /// So many digits of the second's fraction.
    Fraction(u32),
    SecondOfDay,
    Meridiem {
        dotted: bool,
    },
    Era {
        dotted: bool,
    },
    /// The last digits of the year; 4 stands for all.
    Year(u32),
    IsoYear(u32),
    YearWithComma,
    Century,
    Quarter,
    Month,
    MonthName {
        short: bool,
    },
    RomanMonth,
    DayName {
        short: bool,
    },
    DayOfMonth,
    DayOfYear,
    IsoDayOfYear,
    DayOfWeek,
    IsoDayOfWeek,
    WeekOfMonth,
    WeekOfYear,
    IsoWeek,
    Julian,
    ZoneName,
    Offset,
    OffsetHour,
    OffsetMinute,
}

/// Each comes before those that are its prefixes.
const CODES: &[(&str, Code)] = &[
    ("HH24", Code::Hour24),
    ("HH12", Code::Hour12),
    ("HH", Code::Hour12),
    ("MI", Code::Minute),
    ("SSSSS", Code::SecondOfDay),
    ("SSSS", Code::SecondOfDay),
    ("SS", Code::Second),
    ("MS", Code::Fraction(3)),
    ("US", Code::Fraction(6)),
    ("FF1", Code::Fraction(1)),
    ("FF2", Code::Fraction(2)),
    ("FF3", Code::Fraction(3)),
    ("FF4", Code::Fraction(4)),
    ("FF5", Code::Fraction(5)),
    ("FF6", Code::Fraction(6)),
    ("AM", Code::Meridiem { dotted: false }),
    ("PM", Code::Meridiem { dotted: false }),
    ("A.M.", Code::Meridiem { dotted: true }),
    ("P.M.", Code::Meridiem { dotted: true }),
    ("AD", Code::Era { dotted: false }),
    ("BC", Code::Era { dotted: false }),
    ("A.D.", Code::Era { dotted: true }),
    ("B.C.", Code::Era { dotted: true }),
    ("Y,YYY", Code::YearWithComma),
    ("YYYY", Code::Year(4)),
    ("YYY", Code::Year(3)),
    ("YY", Code::Year(2)),
    ("Y", Code::Year(1)),
    ("IYYY", Code::IsoYear(4)),
    ("IYY", Code::IsoYear(3)),
    ("IY", Code::IsoYear(2)),
    ("IDDD", Code::IsoDayOfYear),
    ("ID", Code::IsoDayOfWeek),
    ("IW", Code::IsoWeek),
    ("I", Code::IsoYear(1)),
    ("CC", Code::Century),
    ("Q", Code::Quarter),
    ("MM", Code::Month),
    ("MONTH", Code::MonthName { short: false }),
    ("MON", Code::MonthName { short: true }),
    ("RM", Code::RomanMonth),
    ("DAY", Code::DayName { short: false }),
    ("DY", Code::DayName { short: true }),
    ("DDD", Code::DayOfYear),
    ("DD", Code::DayOfMonth),
    ("D", Code::DayOfWeek),
    ("WW", Code::WeekOfYear),
    ("W", Code::WeekOfMonth),
    ("J", Code::Julian),
    ("TZH", Code::OffsetHour),
    ("TZM", Code::OffsetMinute),
    ("TZ", Code::ZoneName),
    ("OF", Code::Offset),
];

pub const ROMAN_MONTHS: [&str; 12] = ["I", "II", "III", "IV", "V", "VI", "VII", "VIII", "IX", "X", "XI", "XII"];

/// How a code is spelt, which is how its name is written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Case {
    Upper,
    Capitalized,
    Lower,
}

#[derive(Clone, Copy, Debug)]
pub struct Field {
    pub code: Code,
    pub name: &'static str,
    pub case: Case,
    /// No `FM` prefix.
    pub is_padded: bool,
    /// A `TH` or `th` suffix.
    pub ordinal: Option<Case>,
}

#[derive(Clone, Copy, Debug)]
pub enum Piece {
    Field(Field),
    Character { character: char, is_quoted: bool },
}

pub fn parse(template: &str) -> Vec<Piece> {
    let (mut pieces, mut rest, mut is_quoted) = (Vec::new(), template, false);
    while let Some(character) = rest.chars().next() {
        if !is_quoted {
            if take(&mut rest, "FX").is_some() {
                continue;
            }
            let is_padded = take(&mut rest, "FM").is_none();
            let is_translated = take(&mut rest, "TM").is_some();
            if let Some(field) = take_field(&mut rest, is_padded, is_translated) {
                pieces.push(Piece::Field(field));
                continue;
            }
            if !is_padded || is_translated {
                continue;
            }
        }
        rest = &rest[character.len_utf8()..];
        match (character, rest.chars().next()) {
            ('"', _) => is_quoted = !is_quoted,
            ('\\', Some(character)) if is_quoted || character == '"' => {
                rest = &rest[character.len_utf8()..];
                pieces.push(Piece::Character { character, is_quoted });
            }
            _ => pieces.push(Piece::Character { character, is_quoted }),
        }
    }
    pieces
}

fn take_field(rest: &mut &str, is_padded: bool, is_translated: bool) -> Option<Field> {
    CODES.iter().find_map(|&(name, code)| {
        let is_name = matches!(code, Code::MonthName { .. } | Code::DayName { .. });
        let capitalized = || format!("{}{}", &name[..1], name[1..].to_ascii_lowercase());
        let case = take(rest, name).or_else(|| {
            *rest = rest.strip_prefix(&is_name.then(capitalized)?)?;
            Some(Case::Capitalized)
        })?;
        Some(Field { code, name, case, is_padded: is_padded && !(is_translated && is_name), ordinal: take(rest, "TH") })
    })
}

/// Consumes `word`, if it is there wholly in upper or in lower case.
fn take(rest: &mut &str, word: &str) -> Option<Case> {
    let (found, tail) = rest.split_at_checked(word.len())?;
    let is_lower = || found.bytes().eq(word.bytes().map(|byte| byte.to_ascii_lowercase()));
    let case = if found == word { Case::Upper } else { is_lower().then_some(Case::Lower)? };
    *rest = tail;
    Some(case)
}
