//! `SHOW`: of settings, and of the catalog's relations.

use millrace_planner::catalog::{Catalog, ObjectType};
use millrace_scalar::{Column, SqlError, SqlResult, SqlState, SqlType};

use super::{Outcome, Rows, Session, Values};
use crate::database::{Context, Snapshot};

pub(super) fn setting_columns(settings: &Values, name: Option<&str>) -> SqlResult<Vec<Column>> {
    let names = match name {
        Some(name) => vec![settings.get(name)?.0],
        None => vec!["name", "setting", "description"],
    };
    Ok(names.into_iter().map(|name| Column::new(name, SqlType::Text)).collect())
}

impl Session {
    /// With no name, all of them.
    pub(super) fn show_setting(&self, name: Option<&str>, context: &Context) -> SqlResult<Outcome> {
        let settings = self.settings();
        let rows: Vec<Vec<String>> = match name {
            Some(name) => vec![vec![settings.get(name)?.1.to_owned()]],
            None => settings.all().map(|row| row.map(str::to_owned).into()).collect(),
        };
        Ok(Rows::text(setting_columns(settings, name)?, rows.into_iter(), "SHOW", context).into())
    }

    /// The names of the relations of one type, in `schema` or else on the search path.
    pub(super) fn list_objects(
        &self,
        snapshot: &Snapshot,
        object_type: ObjectType,
        schema: Option<&str>,
    ) -> SqlResult<Vec<String>> {
        let on_path = self.settings().search_path.iter();
        let schemas: Vec<&str> = match schema {
            Some(schema) if snapshot.has_schema(schema) => vec![schema],
            Some(schema) => {
                return Err(SqlError::new(SqlState::InvalidSchemaName, format!("schema \"{schema}\" does not exist")));
            }
            None => {
                on_path.map(|schema| if schema == "$user" { &self.identity.user } else { schema }.as_str()).collect()
            }
        };
        let mut names: Vec<String> = (snapshot.catalog.relations())
            .filter(|relation| relation.kind.object_type() == object_type)
            .filter(|relation| schemas.contains(&relation.name.schema.as_str()))
            .map(|relation| if schema.is_some() { relation.name.name.clone() } else { relation.name.to_string() })
            .collect();
        names.sort();
        Ok(names)
    }
}
