//! The settings that exist, and the values that each can honour.

use std::time::Duration;

use millrace_scalar::{SqlError, SqlResult, SqlState, Zone};

pub(super) struct Definition {
    pub name: &'static str,
    pub default: &'static str,
    pub kind: Kind,
    pub description: &'static str,
}

pub(super) enum Kind {
    ReadOnly,
    Text,
    Bool,
    Duration,
    Zone,
    SchemaList,
    DateStyle,
    Encoding,
    /// PostgreSQL's values that we honour; it may have more.
    OneOf(&'static [&'static str]),
    /// A boolean of which only the default is honoured.
    FixedBool,
}

/// Sent to the client at the start and whenever they change.
pub(super) const REPORTED: [&str; 13] = [
    "application_name",
    "client_encoding",
    "DateStyle",
    "default_transaction_read_only",
    "in_hot_standby",
    "integer_datetimes",
    "IntervalStyle",
    "is_superuser",
    "server_encoding",
    "server_version",
    "session_authorization",
    "standard_conforming_strings",
    "TimeZone",
];

const ISOLATION: Kind = Kind::OneOf(&["read uncommitted", "read committed", "repeatable read", "serializable"]);
const MESSAGE_LEVELS: Kind =
    Kind::OneOf(&["debug5", "debug4", "debug3", "debug2", "debug1", "debug", "log", "notice", "warning", "error"]);
const SERVER_VERSION: &str = concat!("16.0 (Millrace ", env!("CARGO_PKG_VERSION"), ")");

const fn define(name: &'static str, default: &'static str, kind: Kind, description: &'static str) -> Definition {
    Definition { name, default, kind, description }
}

pub(super) const DEFINITIONS: &[Definition] = &[
    define("application_name", "", Kind::Text, "The client's name for itself."),
    define("bytea_output", "hex", Kind::OneOf(&["hex"]), "How bytea is printed."),
    define("client_encoding", "UTF8", Kind::Encoding, "The encoding of text on the wire."),
    define("client_min_messages", "notice", MESSAGE_LEVELS, "The least severe message that the client is sent."),
    define("DateStyle", "ISO, MDY", Kind::DateStyle, "How dates are printed and read."),
    define("default_table_access_method", "heap", Kind::OneOf(&["heap"]), "All tables are stored in one way."),
    define("default_tablespace", "", Kind::OneOf(&[""]), "There is one tablespace."),
    define("default_transaction_isolation", "read committed", ISOLATION, "The isolation of new transactions."),
    define("default_transaction_read_only", "off", Kind::Bool, "Whether new transactions refuse writes."),
    define("extra_float_digits", "1", Kind::OneOf(&["1", "2", "3"]), "Floats print with the fewest exact digits."),
    define("idle_in_transaction_session_timeout", "0", Kind::Duration, "Ends a session idle in a transaction."),
    define("in_hot_standby", "off", Kind::ReadOnly, "Whether this server is a standby."),
    define("integer_datetimes", "on", Kind::ReadOnly, "Times are held as integers."),
    define("IntervalStyle", "postgres", Kind::OneOf(&["postgres"]), "How intervals are printed."),
    define("is_superuser", "on", Kind::ReadOnly, "Whether the user may do everything."),
    define("jit", "off", Kind::FixedBool, "Queries are not compiled to machine code."),
    define("lc_collate", "C", Kind::ReadOnly, "Text sorts by bytes."),
    define("lc_ctype", "C", Kind::ReadOnly, "No locale decides what a letter is."),
    define("lock_timeout", "0", Kind::Duration, "Transactions hold no locks, so any value holds."),
    define("max_identifier_length", "63", Kind::ReadOnly, "The longest name that clients should use."),
    define("max_index_keys", "32", Kind::ReadOnly, "The most columns that clients should put in an index."),
    define("password_encryption", "scram-sha-256", Kind::OneOf(&["scram-sha-256"]), "How passwords are stored."),
    define("role", "none", Kind::Text, "The role whose privileges count, if not the one that logged in."),
    define("row_security", "on", Kind::Bool, "No table has a row policy, so either value holds."),
    define("search_path", "\"$user\", public", Kind::SchemaList, "The schemas in which names are looked up."),
    define("server_encoding", "UTF8", Kind::ReadOnly, "The encoding of stored text."),
    define("server_version", SERVER_VERSION, Kind::ReadOnly, "The PostgreSQL version that this server speaks."),
    define("server_version_num", "160000", Kind::ReadOnly, "That version as a number."),
    define("session_authorization", "millrace", Kind::ReadOnly, "The user's name."),
    define("standard_conforming_strings", "on", Kind::FixedBool, "A backslash in a string is a backslash."),
    define("statement_timeout", "0", Kind::Duration, "Cancels a statement that runs for longer."),
    define("synchronous_commit", "on", Kind::Bool, "Either way, a commit is on disk before it is acknowledged."),
    define("TimeZone", "UTC", Kind::Zone, "The zone in which times are printed and read."),
    define("transaction_isolation", "read committed", ISOLATION, "The isolation of this transaction."),
    define("transaction_read_only", "off", Kind::Bool, "Whether this transaction refuses writes."),
];

pub(super) fn find(name: &str) -> Option<&'static Definition> {
    DEFINITIONS.iter().find(|definition| definition.name.eq_ignore_ascii_case(name))
}

impl Definition {
    /// The value as `SHOW` prints it.
    pub fn accept(&self, value: &str) -> SqlResult<String> {
        let name = self.name;
        let invalid = || {
            let message = format!("invalid value for parameter \"{name}\": \"{value}\"");
            SqlError::new(SqlState::InvalidParameterValue, message)
        };
        let only = |values: &str| {
            SqlError::unsupported(format!("parameter \"{name}\" cannot be set to \"{value}\""))
                .hint(format!("Available values: {values}."))
        };
        let boolean = || match value.to_ascii_lowercase().as_str() {
            "on" | "true" | "t" | "yes" | "y" | "1" => Ok("on"),
            "off" | "false" | "f" | "no" | "n" | "0" => Ok("off"),
            _ => Err(invalid().hint("Available values: on, off.")),
        };
        let lower = value.to_ascii_lowercase();
        match self.kind {
            Kind::ReadOnly => {
                let message = format!("parameter \"{name}\" cannot be changed");
                Err(SqlError::new(SqlState::CantChangeRuntimeParameter, message))
            }
            // PostgreSQL cuts these to the length of a name, too.
            Kind::Text => Ok(value.chars().take(63).collect()),
            Kind::Bool => boolean().map(str::to_owned),
            Kind::FixedBool if boolean()? == self.default => Ok(self.default.to_owned()),
            Kind::FixedBool => Err(only(self.default)),
            Kind::OneOf(values) if values.contains(&lower.as_str()) => Ok(lower),
            Kind::OneOf(values) => Err(only(&values.join(", "))),
            Kind::Duration => parse_duration(value).map(format_duration).ok_or_else(|| {
                invalid().hint("Give milliseconds, or a number with one of the units us, ms, s, min, h and d.")
            }),
            Kind::Zone => Zone::parse(value).map(|zone| zone.to_string()).map_err(|_| invalid()),
            Kind::SchemaList => parse_names(value).map(|_| value.to_owned()).ok_or_else(invalid),
            Kind::DateStyle if lower.split(',').all(|part| matches!(part.trim(), "iso" | "mdy" | "us")) => {
                Ok(self.default.to_owned())
            }
            Kind::DateStyle => Err(only(self.default)),
            Kind::Encoding => match lower.replace(['-', '_', '\''], "").as_str() {
                "utf8" | "unicode" => Ok("UTF8".to_owned()),
                // This asks for no conversion, which is what happens.
                "sqlascii" => Ok("SQL_ASCII".to_owned()),
                _ => Err(only("UTF8")),
            },
        }
    }
}

const UNITS: [(&str, u64); 5] = [("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1)];

/// A number of milliseconds, or a number and a unit.
pub(super) fn parse_duration(text: &str) -> Option<Duration> {
    let text = text.trim();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit_millis = match &text[number.len()..] {
        "" => 1.0,
        "us" => 0.001,
        unit => UNITS.iter().find(|(name, _)| *name == unit)?.1 as f64,
    };
    let millis = (number.trim().parse::<f64>().ok()? * unit_millis).round();
    (0.0..=f64::from(i32::MAX)).contains(&millis).then(|| Duration::from_millis(millis as u64))
}

fn format_duration(duration: Duration) -> String {
    let millis = duration.as_millis() as u64;
    let unit = UNITS.iter().find(|(_, size)| millis > 0 && millis.is_multiple_of(*size));
    unit.map_or_else(|| "0".to_owned(), |(name, size)| format!("{}{name}", millis / size))
}

/// Names between commas, each in double quotes or else folded to lower case.
pub(super) fn parse_names(list: &str) -> Option<Vec<String>> {
    let mut names = Vec::new();
    let mut rest = list.trim();
    while !rest.is_empty() {
        let mut name = String::new();
        if rest.starts_with('"') {
            while let Some((part, after)) = rest.strip_prefix('"').map(|quoted| quoted.split_once('"')).unwrap_or(None)
            {
                name.push_str(part);
                name.extend(after.starts_with('"').then_some('"'));
                rest = after;
            }
        } else {
            let end = rest.find(|c: char| c == ',' || c.is_whitespace()).unwrap_or(rest.len());
            name = rest[..end].to_ascii_lowercase();
            rest = &rest[end..];
        }
        names.push(name);
        rest = rest.trim_start();
        if !rest.is_empty() {
            rest = rest.strip_prefix(',')?.trim_start();
        }
    }
    Some(names)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_show_in_their_largest_whole_unit() {
        let shown = |text| parse_duration(text).map(format_duration);
        for (text, expected) in [("9000", "9s"), ("1.5 s", "1500ms"), ("120min", "2h"), ("0", "0")] {
            assert_eq!(shown(text).as_deref(), Some(expected));
        }
        for text in ["-1", "soon", "1 week", "1e30", ""] {
            assert_eq!(shown(text), None);
        }
    }

    #[test]
    fn schema_lists_keep_quoted_names() {
        assert_eq!(parse_names(r#""$user", Public,"a"",B""#).unwrap(), ["$user", "public", "a\",B"]);
        assert_eq!(parse_names("a b"), None);
        assert_eq!(parse_names("\"open"), None);
    }
}
