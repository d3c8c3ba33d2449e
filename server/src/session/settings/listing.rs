//! The settings as `pg_settings`, `current_setting` and `set_config` see them.

use millrace_scalar::SqlResult;

use super::definitions::{DEFINITIONS, Definition, Kind, find, parse_duration};
use super::{Values, accept, canonical_name};
use crate::database::{Setting, Settings};

impl Settings for Values {
    fn search_path(&self) -> &[String] {
        &self.search_path
    }

    fn list(&self) -> Vec<Setting> {
        DEFINITIONS.iter().map(|definition| describe(definition, &self.text[definition.name])).collect()
    }

    fn value(&self, name: &str) -> SqlResult<String> {
        self.get(name).map(|(_, value)| value.to_owned())
    }

    fn check(&self, name: &str, value: Option<&str>) -> SqlResult<String> {
        let name = canonical_name(name)?;
        accept(&name, value.or_else(|| Some(find(&name)?.default)).unwrap_or_default())
    }
}

fn describe(Definition { name, default, kind, description }: &Definition, value: &str) -> Setting {
    let is_duration = matches!(kind, Kind::Duration);
    let millis = parse_duration(value).filter(|_| is_duration).map(|duration| duration.as_millis().to_string());
    Setting {
        name,
        value: millis.unwrap_or_else(|| value.to_owned()),
        default: (*default).to_owned(),
        unit: is_duration.then_some("ms"),
        description,
        kind: match kind {
            Kind::Bool | Kind::FixedBool => "bool",
            Kind::Duration => "integer",
            Kind::OneOf(_) => "enum",
            _ => "string",
        },
        choices: if let Kind::OneOf(choices) = kind { Some(choices) } else { None },
        is_read_only: matches!(kind, Kind::ReadOnly),
    }
}
