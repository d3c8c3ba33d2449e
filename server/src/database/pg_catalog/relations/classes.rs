//! The tables of `pg_catalog` that describe schemas and relations.

use std::collections::BTreeSet;

use millrace_planner::access::Object;
use millrace_planner::catalog::{Kind, Options};
use millrace_planner::hide_option;
use millrace_scalar::SqlType;

use super::Computed;
use crate::database::pg_catalog::directory::{Attribute, Class, Index, Rule, hashed_oid};
use crate::database::pg_catalog::sheet::Sheet;
use crate::database::pg_catalog::{Viewer, oids, types};

pub const ALL: &[Computed] = &[
    (1249, "pg_attribute", pg_attribute),
    (oids::PG_ATTRDEF, "pg_attrdef", pg_attrdef),
    (oids::PG_CLASS, "pg_class", pg_class),
    (oids::PG_CONSTRAINT, "pg_constraint", pg_constraint),
    (2608, "pg_depend", pg_depend),
    (2609, "pg_description", pg_description),
    (2328, "pg_foreign_data_wrapper", pg_foreign_data_wrapper),
    (1417, "pg_foreign_server", pg_foreign_server),
    (3118, "pg_foreign_table", pg_foreign_table),
    (2610, "pg_index", pg_index),
    (oids::PG_NAMESPACE, "pg_namespace", pg_namespace),
    (oids::PG_REWRITE, "pg_rewrite", pg_rewrite),
];

/// A source is a foreign table, whose server is its connector. All connectors have this one wrapper.
const WRAPPER: u32 = 8000;

fn pg_namespace(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| &viewer.directory().schemas)
        .add("oid oid", |schema| schema.oid)
        .add("nspname name", |schema| &schema.name)
        .add("nspowner oid", |schema| schema.owner)
        .ask("nspacl text[]", |schema, viewer| viewer.acl(&Object::Schema(schema.name.clone())));
}

fn pg_class(sheet: &mut Sheet) {
    let check_count = |class: &Class| match &class.relation.kind {
        Kind::Table(table) if class.index.is_none() => table.checks.len(),
        _ => 0,
    };
    sheet
        .rows(|viewer| &viewer.directory().classes)
        .add("oid oid", |class| class.oid)
        .add("relname name", |class| &class.name.name)
        .add("relnamespace oid", |class| class.schema)
        .fixed("reltype oid 0, reloftype oid 0")
        .add("relowner oid", |class| class.owner)
        .add("relam oid", |class| match class.kind() {
            'i' => oids::BTREE,
            'r' | 'm' => oids::HEAP,
            _ => 0,
        })
        .fixed("relfilenode oid 0, reltablespace oid 0, relpages int4 0")
        .ask("reltuples float4", |class, viewer| viewer.row_count(class).unwrap_or(-1) as f64)
        .fixed("relallvisible int4 0, reltoastrelid oid 0")
        .ask("relhasindex bool", |class, viewer| viewer.directory().has_index(class))
        .fixed("relisshared bool f, relpersistence char p")
        .add("relkind char", |class| class.kind())
        .add("relnatts int2", |class| class.attributes().count())
        .add("relchecks int2", |class| check_count(class))
        .add("relhasrules bool", |class| has_rule(class))
        .ask("relhastriggers bool", |class, viewer| viewer.directory().has_triggers(class))
        .fixed("relhassubclass bool f, relrowsecurity bool f, relforcerowsecurity bool f")
        .fixed("relispopulated bool t")
        .add("relreplident char", |class| if matches!(class.kind(), 'r' | 'm') { 'd' } else { 'n' })
        .fixed("relispartition bool f, relrewrite oid 0, relfrozenxid oid 0, relminmxid oid 0")
        .ask("relacl text[]", |class, viewer| class.index.is_none().then(|| viewer.acl(&class.object())).flatten())
        .fixed("reloptions text[], relpartbound text");
}

fn attributes(viewer: &Viewer) -> impl Iterator<Item = Attribute<'_>> {
    viewer.directory().classes.iter().flat_map(Class::attributes)
}

fn pg_attribute(sheet: &mut Sheet) {
    let type_of = |attribute: &Attribute| types::of(&attribute.column.ty);
    sheet
        .rows(attributes)
        .add("attrelid oid", |attribute| attribute.class.oid)
        .add("attname name", |attribute| &attribute.column.name)
        .add("atttypid oid", |attribute| attribute.column.ty.oid())
        .add("attlen int2", |attribute| attribute.column.ty.type_length())
        .add("attnum int2", |attribute| attribute.number())
        .fixed("attcacheoff int4 -1")
        .add("atttypmod int4", |attribute| attribute.column.ty.type_modifier())
        .add("attndims int2", |attribute| i16::from(matches!(attribute.column.ty, SqlType::Array(_))))
        .add("attbyval bool", |attribute| type_of(attribute).is_by_value())
        .add("attalign char", |attribute| type_of(attribute).alignment())
        .add("attstorage char", |attribute| type_of(attribute).storage())
        .fixed("attcompression char ''")
        .add("attnotnull bool", |attribute| attribute.is_not_null())
        .add("atthasdef bool", |attribute| attribute.has_expression())
        .fixed("atthasmissing bool f, attidentity char ''")
        .add("attgenerated char", |attribute| if attribute.is_generated() { "s" } else { "" })
        .fixed("attisdropped bool f, attislocal bool t, attinhcount int2 0, attstattarget int2 -1")
        .add("attcollation oid", |attribute| type_of(attribute).collation())
        .fixed("attacl text[], attoptions text[], attfdwoptions text[], attmissingval text[]");
}

fn pg_attrdef(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| attributes(viewer).filter(|attribute| attribute.has_expression()))
        .add("oid oid", |attribute| hashed_oid((oids::PG_ATTRDEF, attribute.class.oid, attribute.position)))
        .add("adrelid oid", |attribute| attribute.class.oid)
        .add("adnum int2", |attribute| attribute.number())
        .add("adbin text", |attribute| attribute.expression());
}

fn numbers(columns: &[usize]) -> Vec<usize> {
    columns.iter().map(|column| column + 1).collect()
}

fn indexes(viewer: &Viewer) -> impl Iterator<Item = (&Class, &Index)> {
    viewer.directory().classes.iter().filter_map(|class| Some((class, class.index.as_ref()?)))
}

fn pg_index(sheet: &mut Sheet) {
    let for_each = |class: &Class, value: fn(&types::Type) -> u32| -> Vec<u32> {
        class.attributes().map(|attribute| value(types::of(&attribute.column.ty))).collect()
    };
    sheet
        .rows(indexes)
        .add("indexrelid oid", |(class, _)| class.oid)
        .add("indrelid oid", |(class, _)| class.relation_oid())
        .add("indnatts int2", |(_, index)| index.columns.len())
        .add("indnkeyatts int2", |(_, index)| index.columns.len())
        .add("indisunique bool", |(_, index)| index.is_unique)
        .fixed("indnullsnotdistinct bool f")
        .add("indisprimary bool", |(_, index)| index.is_primary)
        .fixed("indisexclusion bool f, indimmediate bool t, indisclustered bool f, indisvalid bool t")
        .fixed("indcheckxmin bool f, indisready bool t, indislive bool t, indisreplident bool f")
        .add("indkey int2vector", |(_, index)| numbers(&index.columns))
        .add("indcollation oidvector", |(class, _)| for_each(class, types::Type::collation))
        // The one operator class of a type has the type's OID.
        .add("indclass oidvector", |(class, _)| for_each(class, |ty| ty.oid))
        .add("indoption int2vector", |(class, _)| for_each(class, |_| 0))
        .fixed("indexprs text, indpred text");
}

fn pg_constraint(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| viewer.directory().all_constraints())
        .add("oid oid", |(constraint, _)| constraint.oid)
        .add("conname name", |(constraint, _)| &constraint.name)
        .add("connamespace oid", |(_, table)| table.schema)
        .add("contype char", |(constraint, _)| match constraint.rule {
            Rule::PrimaryKey(_) => 'p',
            Rule::Unique(_) => 'u',
            Rule::Check(_) => 'c',
        })
        .fixed("condeferrable bool f, condeferred bool f, convalidated bool t")
        .add("conrelid oid", |(_, table)| table.oid)
        .fixed("contypid oid 0")
        .add("conindid oid", |(constraint, _)| constraint.rule.index().unwrap_or(0))
        .fixed("conparentid oid 0, confrelid oid 0, confupdtype char ' ', confdeltype char ' ', confmatchtype char ' '")
        .fixed("conislocal bool t, coninhcount int2 0")
        .add("connoinherit bool", |(constraint, _)| constraint.rule.index().is_some())
        .add("conkey int2[]", |(constraint, _)| numbers(&constraint.columns))
        .fixed(
            "confkey int2[], conpfeqop oid[], conppeqop oid[], conffeqop oid[], confdelsetcols int2[], conexclop oid[]",
        )
        .add("conbin text", |(constraint, table)| table.condition(constraint.rule).map(|text| format!("({text})")));
}

/// In PostgreSQL, a view's query is a rule, and it is the rule that depends on other relations.
fn has_rule(class: &Class) -> bool {
    matches!(class.kind(), 'v' | 'm') && !class.is_system()
}

fn rule_oid(class: &Class) -> u32 {
    hashed_oid((oids::PG_REWRITE, class.oid))
}

fn pg_rewrite(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| viewer.directory().classes.iter().filter(|class| has_rule(class)))
        .add("oid oid", |class| rule_oid(class))
        .fixed("rulename name _RETURN")
        .add("ev_class oid", |class| class.oid)
        .fixed("ev_type char 1, ev_enabled char O, is_instead bool t, ev_qual text <>")
        .ask("ev_action text", |class, viewer| viewer.directory().view_definition(class));
}

/// An object by its catalog and its OID, another that it depends on, and the `deptype`.
type Dependency = ([u32; 2], [u32; 2], char);

fn dependencies(viewer: &Viewer) -> Vec<Dependency> {
    let (directory, mut all) = (viewer.directory(), Vec::new());
    for class in directory.classes.iter().filter(|class| !class.is_system()) {
        let own = [oids::PG_CLASS, class.oid];
        if class.index.is_some() {
            all.push((own, [oids::PG_CLASS, class.relation_oid()], 'a'));
            continue;
        }
        all.push((own, [oids::PG_NAMESPACE, class.schema], 'n'));
        if has_rule(class) {
            let rule = [oids::PG_REWRITE, rule_oid(class)];
            all.push((rule, own, 'i'));
            for oid in class.relation.dependencies.iter().map(|id| id.0 as u32) {
                let catalog = if directory.class(oid).is_some() { oids::PG_CLASS } else { oids::PG_PROC };
                all.push((rule, [catalog, oid], 'n'));
            }
        }
    }
    let constraints = directory.constraints.iter();
    all.extend(constraints.map(|found| ([oids::PG_CONSTRAINT, found.oid], [oids::PG_CLASS, found.table], 'a')));
    all
}

fn pg_depend(sheet: &mut Sheet) {
    sheet
        .rows(dependencies)
        .add("classid oid", |(object, ..)| object[0])
        .add("objid oid", |(object, ..)| object[1])
        .fixed("objsubid int4 0")
        .add("refclassid oid", |(_, needed, _)| needed[0])
        .add("refobjid oid", |(_, needed, _)| needed[1])
        .fixed("refobjsubid int4 0")
        .add("deptype char", |(.., kind)| *kind);
}

fn pg_description(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| viewer.directory().comments())
        .add("objoid oid", |(subject, _)| subject.oid)
        .add("classoid oid", |(subject, _)| subject.catalog)
        .add("objsubid int4", |(subject, _)| subject.column)
        .add("description text", |(_, text)| *text);
}

/// Each source with its options.
pub fn sources(viewer: &Viewer) -> impl Iterator<Item = (&Class, &Options)> {
    viewer.directory().classes_of("f").filter_map(|class| match &class.relation.kind {
        Kind::Source(source) => Some((class, &source.options)),
        _ => None,
    })
}

pub fn connector(options: &Options) -> &str {
    options.get("connector").map_or("", String::as_str)
}

fn pg_foreign_table(sheet: &mut Sheet) {
    sheet
        .rows(sources)
        .add("ftrelid oid", |(class, _)| class.oid)
        .add("ftserver oid", |(_, options)| hashed_oid((WRAPPER, connector(options))))
        .ask("ftoptions text[]", |(class, options), viewer| {
            let shown = options.iter().filter(|(name, _)| *name != "connector");
            let shown: Vec<String> =
                shown.map(|(name, value)| format!("{name}={}", hide_option(name, value))).collect();
            Some(shown).filter(|shown| !shown.is_empty() && viewer.access().owns(viewer.role, &class.object()))
        });
}

fn pg_foreign_server(sheet: &mut Sheet) {
    sheet
        .rows(|viewer| sources(viewer).map(|(_, options)| connector(options)).collect::<BTreeSet<_>>())
        .add("oid oid", |name| hashed_oid((WRAPPER, *name)))
        .add("srvname name", |name| *name)
        .fixed("srvowner oid 10")
        .add("srvfdw oid", |_| WRAPPER)
        .fixed("srvtype text, srvversion text, srvacl text[], srvoptions text[]");
}

fn pg_foreign_data_wrapper(sheet: &mut Sheet) {
    sheet
        .rows(|_| [WRAPPER])
        .add("oid oid", |oid| *oid)
        .fixed("fdwname name connector, fdwowner oid 10, fdwhandler oid 0, fdwvalidator oid 0")
        .fixed("fdwacl text[], fdwoptions text[]");
}
