//! The views of `information_schema`. They show what the session's role has some right to, and as in
//! PostgreSQL, no materialized views.

use millrace_planner::access::{Object, Privileges, RoleId};
use millrace_planner::catalog::Name;
use millrace_scalar::{SqlType, Volatility};

use super::Computed;
use super::classes::{connector, sources};
use super::typing::COLLATIONS;
use crate::database::pg_catalog::directory::{Class, Constraint, Rule};
use crate::database::pg_catalog::routines::Proc;
use crate::database::pg_catalog::sheet::{Rows, Sheet};
use crate::database::pg_catalog::types::{self, measures, standard_name};
use crate::database::pg_catalog::{CATALOG_SCHEMA, Viewer};

pub const ALL: &[Computed] = &[
    (13000, "applicable_roles", applicable_roles),
    (13001, "character_sets", character_sets),
    (13002, "check_constraints", check_constraints),
    (13003, "collations", collations),
    (13004, "column_privileges", column_privileges),
    (13005, "columns", columns),
    (13006, "constraint_column_usage", constraint_column_usage),
    (13007, "enabled_roles", enabled_roles),
    (13008, "foreign_tables", foreign_tables),
    (13009, "information_schema_catalog_name", catalog_name),
    (13010, "key_column_usage", key_column_usage),
    (13011, "parameters", parameters),
    (13012, "role_table_grants", table_privileges),
    (13013, "routines", routines),
    (13014, "schemata", schemata),
    (13015, "table_constraints", table_constraints),
    (13016, "table_privileges", table_privileges),
    (13017, "tables", tables),
    (13018, "view_table_usage", view_table_usage),
    (13019, "views", views),
];

fn yes_or_no(answer: bool) -> &'static str {
    if answer { "YES" } else { "NO" }
}

impl<'a, T> Rows<'_, 'a, T> {
    /// The columns `…_catalog`, `…_schema` and `…_name`.
    fn named(&mut self, prefix: &str, name: impl Fn(&T) -> (String, String)) -> &mut Self {
        self.database(&format!("{prefix}_catalog"))
            .add(&format!("{prefix}_schema name"), |item| name(item).0)
            .add(&format!("{prefix}_name name"), |item| name(item).1)
    }

    fn table(&mut self, prefix: &str, class: impl Fn(&T) -> &'a Class) -> &mut Self {
        self.named(prefix, |item| parts(&class(item).name))
    }

    /// The columns from `data_type` to `interval_precision`.
    fn typed(&mut self, ty: impl Fn(&T) -> SqlType) -> &mut Self {
        self.add("data_type varchar", |item| standard_name(&ty(item)))
            .add("character_maximum_length int4", |item| measures(&ty(item)).characters)
            .add("character_octet_length int4", |item| measures(&ty(item)).bytes)
            .add("numeric_precision int4", |item| measures(&ty(item)).precision)
            .add("numeric_precision_radix int4", |item| measures(&ty(item)).radix)
            .add("numeric_scale int4", |item| measures(&ty(item)).scale)
            .add("datetime_precision int4", |item| measures(&ty(item)).fraction_digits)
            .fixed("interval_type varchar, interval_precision int4")
    }

    fn underlying_type(&mut self, prefix: &str, oid: impl Fn(&T) -> u32) -> &mut Self {
        self.database(&format!("{prefix}_catalog"))
            .fixed(&format!("{prefix}_schema name pg_catalog"))
            .add(&format!("{prefix}_name name"), |item| types::get(oid(item)).map(|ty| &ty.name))
    }
}

fn parts(name: &Name) -> (String, String) {
    (name.schema.clone(), name.name.clone())
}

pub(super) fn is_shown(class: &Class, viewer: &Viewer) -> bool {
    let may = |wanted| viewer.access().may(viewer.role, wanted, &class.relation);
    Privileges::ALL_ON_RELATION.names().filter_map(Privileges::named).any(may)
}

fn shown<'a>(viewer: &'a Viewer, kinds: &'static str) -> impl Iterator<Item = &'a Class> {
    viewer.directory().classes_of(kinds).filter(move |class| is_shown(class, viewer))
}

fn catalog_name(sheet: &mut Sheet) {
    sheet.rows(|_| [()]).database("catalog_name");
}

fn schemata(sheet: &mut Sheet) {
    let is_shown = |name: &String, viewer: &Viewer| {
        let may = |wanted| viewer.access().allows(viewer.role, wanted, &Object::Schema(name.clone()));
        may(Privileges::USAGE) || may(Privileges::CREATE)
    };
    sheet
        .rows(|viewer| viewer.directory().schemas.iter().filter(move |schema| is_shown(&schema.name, viewer)))
        .database("catalog_name")
        .add("schema_name name", |schema| &schema.name)
        .ask("schema_owner name", |schema, viewer| viewer.role_name(schema.owner))
        .fixed("default_character_set_catalog name, default_character_set_schema name")
        .fixed("default_character_set_name name, sql_path varchar");
}

fn tables(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| shown(viewer, "rvf"))
        .table("table", |class| class)
        .add("table_type varchar", |class| match class.kind() {
            'v' => "VIEW",
            'f' => "FOREIGN",
            _ => "BASE TABLE",
        })
        .fixed("self_referencing_column_name name, reference_generation varchar, user_defined_type_catalog name")
        .fixed("user_defined_type_schema name, user_defined_type_name name")
        .add("is_insertable_into varchar", |class| yes_or_no(class.is_writable()))
        .fixed("is_typed varchar NO, commit_action varchar");
}

fn columns(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| shown(viewer, "rvf").flat_map(Class::attributes))
        .table("table", |attribute| attribute.class)
        .add("column_name name", |attribute| &attribute.column.name)
        .add("ordinal_position int4", |attribute| attribute.number())
        .add("column_default varchar", |attribute| attribute.expression().filter(|_| !attribute.is_generated()))
        .add("is_nullable varchar", |attribute| yes_or_no(!attribute.is_not_null()))
        .typed(|attribute| attribute.column.ty.clone())
        .fixed("character_set_catalog name, character_set_schema name, character_set_name name")
        .fixed("collation_catalog name, collation_schema name, collation_name name")
        .fixed("domain_catalog name, domain_schema name, domain_name name")
        .underlying_type("udt", |attribute| attribute.column.ty.oid())
        .fixed("scope_catalog name, scope_schema name, scope_name name, maximum_cardinality int4")
        .add("dtd_identifier name", |attribute| attribute.number().to_string())
        .fixed("is_self_referencing varchar NO, is_identity varchar NO, identity_generation varchar")
        .fixed("identity_start varchar, identity_increment varchar, identity_maximum varchar")
        .fixed("identity_minimum varchar, identity_cycle varchar NO")
        .add("is_generated varchar", |attribute| if attribute.is_generated() { "ALWAYS" } else { "NEVER" })
        .add("generation_expression varchar", |attribute| attribute.expression().filter(|_| attribute.is_generated()))
        .add("is_updatable varchar", |attribute| yes_or_no(attribute.class.is_writable()));
}

fn views(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| shown(viewer, "v"))
        .table("table", |class| class)
        .ask("view_definition varchar", |class, viewer| {
            viewer.directory().view_definition(class).filter(|_| viewer.access().owns(viewer.role, &class.object()))
        })
        .fixed("check_option varchar NONE, is_updatable varchar NO, is_insertable_into varchar NO")
        .fixed(
            "is_trigger_updatable varchar NO, is_trigger_deletable varchar NO, is_trigger_insertable_into varchar NO",
        );
}

fn view_table_usage(sheet: &mut Sheet) {
    fn uses(viewer: &Viewer) -> impl Iterator<Item = (&Class, &Class)> {
        shown(viewer, "v").flat_map(move |view| {
            let used = view.relation.dependencies.iter().filter_map(move |id| viewer.directory().class(id.0 as u32));
            used.filter(move |used| is_shown(used, viewer)).map(move |used| (view, used))
        })
    }
    sheet.rows(uses).table("view", |(view, _)| view).table("table", |(_, used)| used);
}

fn foreign_tables(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| sources(viewer).filter(move |(class, _)| is_shown(class, viewer)))
        .table("foreign_table", |(class, _)| class)
        .database("foreign_server_catalog")
        .add("foreign_server_name name", |(_, options)| connector(options));
}

fn constraints(viewer: &Viewer) -> impl Iterator<Item = (&Constraint, &Class)> {
    viewer.directory().all_constraints().filter(move |(_, table)| is_shown(table, viewer))
}

fn constraint_name(constraint: &Constraint, table: &Class) -> (String, String) {
    (table.name.schema.clone(), constraint.name.clone())
}

fn table_constraints(sheet: &mut Sheet) {
    sheet
        .rows(constraints)
        .named("constraint", |(constraint, table)| constraint_name(constraint, table))
        .table("table", |(_, table)| table)
        .add("constraint_type varchar", |(constraint, _)| constraint.rule.keyword())
        .fixed("is_deferrable varchar NO, initially_deferred varchar NO, enforced varchar YES")
        .add("nulls_distinct varchar", |(constraint, _)| matches!(constraint.rule, Rule::Unique(_)).then_some("YES"));
}

fn check_constraints(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| constraints(viewer).filter(|(constraint, _)| constraint.rule.index().is_none()))
        .named("constraint", |(constraint, table)| constraint_name(constraint, table))
        .add("check_clause varchar", |(constraint, table)| {
            table.condition(constraint.rule).map(|text| format!("(({text}))"))
        });
}

/// A constraint, its table, and one of its columns by name and by number within it.
type Usage<'a> = (&'a Constraint, &'a Class, &'a String, usize);

fn usages(viewer: &Viewer) -> impl Iterator<Item = Usage<'_>> {
    constraints(viewer).flat_map(|(constraint, table)| {
        let names = constraint.columns.iter().map(move |&column| &table.relation.columns[column].name);
        names.zip(1..).map(move |(name, number)| (constraint, table, name, number))
    })
}

fn key_column_usage(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| usages(viewer).filter(|(constraint, ..)| constraint.rule.index().is_some()))
        .named("constraint", |(constraint, table, ..)| constraint_name(constraint, table))
        .table("table", |(_, table, ..)| table)
        .add("column_name name", |(.., name, _)| *name)
        .add("ordinal_position int4", |(.., number)| *number)
        .fixed("position_in_unique_constraint int4");
}

fn constraint_column_usage(sheet: &mut Sheet) {
    sheet
        .rows(usages)
        .table("table", |(_, table, ..)| table)
        .add("column_name name", |(.., name, _)| *name)
        .named("constraint", |(constraint, table, ..)| constraint_name(constraint, table));
}

/// A class, a grantee and the name of a privilege.
type Grant<'a> = (&'a Class, RoleId, &'static str);

/// Those that the session's role gave or holds.
fn grants(viewer: &Viewer) -> impl Iterator<Item = Grant<'_>> {
    let is_own = move |role| role == RoleId::PUBLIC || viewer.access().has_privileges_of(viewer.role, role);
    viewer.directory().classes_of("rvf").flat_map(move |class| {
        let holders =
            viewer.holders(&class.object()).filter(move |(grantee, _)| is_own(class.owner) || is_own(*grantee));
        holders.flat_map(move |(grantee, held)| held.names().map(move |name| (class, grantee, name)))
    })
}

fn grantee(role: RoleId, viewer: &Viewer) -> String {
    if role == RoleId::PUBLIC { "PUBLIC".to_owned() } else { viewer.role_name(role) }
}

fn table_privileges(sheet: &mut Sheet) {
    sheet
        .rows(grants)
        .ask("grantor name", |(class, ..), viewer| viewer.role_name(class.owner))
        .ask("grantee name", |(_, role, _), viewer| grantee(*role, viewer))
        .table("table", |(class, ..)| class)
        .add("privilege_type varchar", |(.., name)| *name)
        .add("is_grantable varchar", |(class, role, _)| yes_or_no(*role == class.owner))
        .add("with_hierarchy varchar", |(.., name)| yes_or_no(*name == "SELECT"));
}

fn column_privileges(sheet: &mut Sheet) {
    let is_of_columns = |(.., name): &Grant| ["INSERT", "SELECT", "UPDATE", "REFERENCES"].contains(name);
    sheet
        .rows(|viewer| {
            grants(viewer).filter(is_of_columns).flat_map(|grant| grant.0.attributes().map(move |at| (grant, at)))
        })
        .ask("grantor name", |((class, ..), _), viewer| viewer.role_name(class.owner))
        .ask("grantee name", |((_, role, _), _), viewer| grantee(*role, viewer))
        .table("table", |((class, ..), _)| class)
        .add("column_name name", |(_, attribute)| &attribute.column.name)
        .add("privilege_type varchar", |((.., name), _)| *name)
        .add("is_grantable varchar", |((class, role, _), _)| yes_or_no(*role == class.owner));
}

fn enabled_roles(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| {
            viewer.access().roles().filter(move |role| viewer.access().has_privileges_of(viewer.role, role.id))
        })
        .add("role_name name", |role| &role.name);
}

fn applicable_roles(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| {
            let members = viewer.access().roles().filter(move |role| viewer.access().is_member(viewer.role, role.id));
            members.flat_map(|member| member.member_of.iter().map(move |&of| (member, of)))
        })
        .add("grantee name", |(member, _)| &member.name)
        .ask("role_name name", |(_, of), viewer| viewer.role_name(*of))
        .fixed("is_grantable varchar NO");
}

fn specific_name(proc: &Proc) -> (String, String) {
    (proc.schema.clone(), format!("{}_{}", proc.name, proc.oid))
}

fn routines(sheet: &mut Sheet) {
    let result = |proc: &Proc| types::get(proc.result).filter(|_| !proc.is_procedure());
    sheet
        .rows(|viewer| viewer.directory().user_procs())
        .named("specific", specific_name)
        .named("routine", |proc| (proc.schema.clone(), proc.name.clone()))
        .add("routine_type varchar", |proc| if proc.is_procedure() { "PROCEDURE" } else { "FUNCTION" })
        .add("data_type varchar", |proc| result(proc).map(|ty| ty.ty.as_ref().map_or(ty.name.clone(), standard_name)))
        .fixed("character_maximum_length int4, numeric_precision int4, numeric_scale int4, datetime_precision int4")
        .underlying_type("type_udt", |proc| proc.result)
        .add("routine_body varchar", |proc| if proc.language().1 == "sql" { "SQL" } else { "EXTERNAL" })
        .add("routine_definition varchar", Proc::source)
        .fixed("external_name varchar")
        .add("external_language varchar", |proc| proc.language().1.to_uppercase())
        .fixed("parameter_style varchar GENERAL")
        .add("is_deterministic varchar", |proc| yes_or_no(proc.volatility == Volatility::Immutable))
        .fixed("sql_data_access varchar MODIFIES")
        .add("is_null_call varchar", |proc| yes_or_no(proc.is_strict))
        .fixed("security_type varchar INVOKER, created timestamptz, last_altered timestamptz");
}

fn parameters(sheet: &mut Sheet) {
    let of_proc = |proc: Proc| {
        let given = proc.routine().into_iter().flat_map(|routine| &routine.parameters);
        let given = given
            .map(|found| ("IN", found.name.clone(), found.ty.clone(), found.default.as_ref().map(ToString::to_string)));
        let returned = proc.table_columns().iter().map(|column| ("OUT", column.name.clone(), column.ty.clone(), None));
        given
            .chain(returned)
            .zip(1..)
            .map(|(parameter, number)| (specific_name(&proc), number, parameter))
            .collect::<Vec<(_, i32, _)>>()
    };
    sheet
        .rows(|viewer| viewer.directory().user_procs().flat_map(of_proc))
        .named("specific", |(name, ..)| name.clone())
        .add("ordinal_position int4", |(_, number, _)| *number)
        .add("parameter_mode varchar", |(.., (mode, ..))| *mode)
        .fixed("is_result varchar NO, as_locator varchar NO")
        .add("parameter_name name", |(.., (_, name, ..))| Some(name.clone()).filter(|name| !name.is_empty()))
        .typed(|(.., (.., ty, _))| ty.clone())
        .underlying_type("udt", |(.., (.., ty, _))| ty.oid())
        .add("parameter_default varchar", |(.., (.., default))| default.clone());
}

fn character_sets(sheet: &mut Sheet) {
    sheet
        .rows(|_| [()])
        .fixed("character_set_catalog name, character_set_schema name, character_set_name name UTF8")
        .fixed("character_repertoire name UCS, form_of_use name UTF8")
        .database("default_collate_catalog")
        .fixed("default_collate_schema name pg_catalog, default_collate_name name C");
}

fn collations(sheet: &mut Sheet) {
    sheet
        .rows(|_| COLLATIONS)
        .named("collation", |(_, name)| (CATALOG_SCHEMA.to_owned(), (*name).to_owned()))
        .fixed("pad_attribute varchar NO PAD");
}
