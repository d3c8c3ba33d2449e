//! Hides passwords, keys and tokens in whatever is shown or logged.

use std::ops::Range;

use sqlparser::tokenizer::Token;

use super::spelling::{quote_text, splice};
use super::tokens::{Lexeme, tokenize};

const HIDDEN: &str = "********";

/// An option or a parameter of a URL holds a secret if its name has one of these in it.
const SECRET_WORDS: &[&str] = &[
    "access_key",
    "api_key",
    "apikey",
    "authorization",
    "credential",
    "jaas",
    "key_pem",
    "oauthbearer_config",
    "passphrase",
    "password",
    "private_key",
    "secret",
    "signature",
    "token",
    "user_info",
];

pub fn is_secret(option: &str) -> bool {
    let name = option.to_ascii_lowercase().replace(['.', '-'], "_");
    SECRET_WORDS.iter().any(|word| name.contains(word))
}

/// An option's value as it may be shown: none of a secret, and a URL or a connection string without its password.
pub fn hide_option(name: &str, value: &str) -> String {
    if is_secret(name) {
        return HIDDEN.to_owned();
    }
    let mut secrets = secret_parameters(value);
    secrets.extend(url_password(value));
    secrets.sort_by_key(|secret| secret.start);
    // An `@` in a parameter looks like the end of a login, so the two can overlap.
    secrets.dedup_by(|next, kept| {
        let overlaps = next.start <= kept.end;
        if overlaps {
            kept.end = kept.end.max(next.end);
        }
        overlaps
    });
    splice(value, secrets.into_iter().map(|secret| (secret, HIDDEN.to_owned())).collect())
}

/// A script without the passwords of roles and the secrets in the options of sources and sinks. It need not be valid.
pub fn hide_secrets(script: &str) -> String {
    let Ok(lexemes) = tokenize(script) else {
        // Nobody can say where the strings of such a text end.
        return script.find(['\'', '"', '$']).map_or_else(|| script.to_owned(), |at| [&script[..at], HIDDEN].concat());
    };
    splice(script, lexemes.split(|lexeme| lexeme.token.token == Token::SemiColon).flat_map(secrets_in).collect())
}

fn secrets_in(statement: &[Lexeme]) -> Vec<(Range<usize>, String)> {
    let is_about = |words: &[&str]| statement.iter().take(4).any(|it| it.word().is_some_and(|it| words.contains(&it)));
    let (has_options, has_password) = (is_about(&["source", "sink"]), is_about(&["role", "user", "group"]));
    let (mut edits, mut depth, mut option) = (Vec::new(), 0_usize, None::<String>);
    for (previous, lexeme) in statement.iter().zip(statement.iter().skip(1)) {
        let value = match &lexeme.token.token {
            Token::SingleQuotedString(text) | Token::Number(text, _) => Some(text),
            Token::Word(word) => Some(&word.value),
            _ => None,
        };
        let is_value = previous.token.token == Token::Eq || matches!(lexeme.token.token, Token::SingleQuotedString(_));
        match (&lexeme.token.token, &mut option, value) {
            (Token::LParen, ..) => {
                depth += 1;
                let opens_options = has_options && depth == 1 && matches!(previous.word(), Some("with" | "set"));
                option = option.or(opens_options.then(String::new));
            }
            (Token::RParen, ..) => {
                depth = depth.saturating_sub(1);
                option = option.filter(|_| depth > 0);
            }
            (Token::Comma, Some(name), _) => name.clear(),
            (_, Some(name), Some(value)) if is_value => {
                let shown = hide_option(name, value);
                edits.extend((shown != *value).then(|| (lexeme.bytes.clone(), quote_text(&shown))));
            }
            (_, Some(name), Some(part)) => name.extend([part, "."]),
            (_, None, Some(_))
                if has_password && previous.word() == Some("password") && lexeme.word() != Some("null") =>
            {
                edits.push((lexeme.bytes.clone(), quote_text(HIDDEN)));
            }
            _ => {}
        }
    }
    edits
}

/// People leave `@` and `/` in a password unescaped, so it reaches to the last `@`. A lone user may be a token.
fn url_password(value: &str) -> Option<Range<usize>> {
    let start = value.find("://")? + 3;
    let end = start + value[start..].rfind('@')?;
    match value[start..end].find(':') {
        Some(colon) => Some(start + colon + 1..end),
        None => (value.starts_with("http") && !value[start..end].contains('/')).then_some(start..end),
    }
}

/// The values in `?password=…&…`, and in `host=… password='…'`.
fn secret_parameters(value: &str) -> Vec<Range<usize>> {
    let separator = if value.contains("://") { '&' } else { ' ' };
    let mut secrets: Vec<Range<usize>> = Vec::new();
    for (equals, _) in value.match_indices('=') {
        let name = value[..equals].trim_end().rsplit(['?', '&', ';', ' ', '=']).next().unwrap_or_default();
        if !is_secret(name) || secrets.last().is_some_and(|last| last.end > equals) {
            continue;
        }
        let rest = value[equals + 1..].trim_start();
        let (mut is_quoted, mut is_escaped) = (false, false);
        let end = rest.find(|character| {
            let is_plain = !is_escaped;
            is_escaped = is_plain && character == '\\';
            is_quoted ^= is_plain && character == '\'';
            is_plain && !is_quoted && character == separator
        });
        let start = value.len() - rest.len();
        secrets.push(start..start + end.unwrap_or(rest.len()));
    }
    secrets
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go_and_all_else_stays() {
        let cases = [
            ("CREATE SOURCE s (a int) WITH (topic = 't', properties.sasl.password = ", "'it''s'", ")"),
            ("ALTER SINK s SET (\"Secret_Access_Key\" = ", "$$abc$$", ", key = 'id')"),
            ("SELECT 1; ALTER ROLE r PASSWORD ", "'abc'", "; SELECT 'abc'"),
            ("CREATE SINK s WITH (token = ", "abc", ") AS SELECT * FROM t WHERE (token = 'abc')"),
        ];
        for (before, secret, after) in cases {
            assert_eq!(hide_secrets(&[before, secret, after].concat()), [before, "'********'", after].concat());
        }
        assert_eq!(hide_secrets("CREATE ROLE r PASSWORD 'abc"), "CREATE ROLE r PASSWORD ********");
    }

    #[test]
    fn an_address_loses_only_its_password() {
        let cases = [
            ("postgres://me:", "p@/ss", "@localhost:5432/db"),
            ("postgres://me@localhost/db?password=", "a b", "&sslmode=require"),
            ("postgres://me@localhost:", "5432/db?password=p@ss", "&sslmode=require"),
            ("host=localhost password = ", r"'a \' b'", " user=me"),
            ("https://", "token", "@localhost/registry"),
        ];
        for (before, secret, after) in cases {
            assert_eq!(hide_option("url", &[before, secret, after].concat()), [before, HIDDEN, after].concat());
        }
    }
}
