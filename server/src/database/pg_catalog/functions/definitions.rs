//! The functions that name an object, or say how it is defined. An OID that nothing has gives NULL.

use millrace_incremental::plan::RelationId;
use millrace_planner::written;
use millrace_scalar::system::{ObjectKind, quote_identifier};
use millrace_scalar::{Datum, SqlResult, SqlState};

use super::{Args, Declaration, declare, give};
use crate::database::pg_catalog::directory::Class;
use crate::database::pg_catalog::names::qualified;
use crate::database::pg_catalog::routines::type_name;
use crate::database::pg_catalog::sheet::Value;
use crate::database::pg_catalog::{CATALOG_SCHEMA, Viewer, oids, types};

pub const ALL: &[Declaration] = &[
    declare("format_type(oid, int4) text", format_type).takes_nulls(),
    declare("information_schema._pg_char_max_length(oid, int4) int4", |_, args| give(measures(args).characters)),
    declare("information_schema._pg_numeric_precision(oid, int4) int4", |_, args| give(measures(args).precision)),
    declare("information_schema._pg_numeric_scale(oid, int4) int4", |_, args| give(measures(args).scale)),
    declare("information_schema._pg_datetime_precision(oid, int4) int4", |_, args| {
        give(measures(args).fraction_digits)
    }),
    declare("oidvectortypes(oidvector) text", |_, args| {
        let Datum::Array(all) = &args.0[0] else { return Ok(Datum::Null) };
        give((0..all.len()).map(|index| type_name(Args(all).oid(index))).collect::<Vec<_>>().join(", "))
    }),
    declare("pg_get_viewdef(text|oid, bool|int4|) text", |viewer, args| {
        give(viewer.class_argument(args, 0)?.and_then(|class| viewer.directory().view_definition(class)))
    }),
    // The catalog's tables hold expressions as their text.
    declare("pg_get_expr(text, oid, bool|) text", |_, args| give(args.text(0))),
    declare("pg_get_indexdef(oid) text", index_definition),
    declare("pg_get_indexdef(oid, int4, bool) text", index_definition),
    declare("pg_get_constraintdef(oid, bool|) text", constraint_definition),
    declare("pg_get_serial_sequence(text, text) text", |viewer, args| {
        let class = viewer.class_named(args.text(0))?;
        let column = class.attribute_named(args.text(1))?;
        give(column.is_serial().then(|| qualified(Some(&class.name.schema), &column.sequence_name())))
    }),
    declare("pg_get_function_arguments(oid) text", |viewer, args| {
        give(viewer.directory().proc(args.oid(0)).map(|proc| proc.arguments(true)))
    }),
    declare("pg_get_function_identity_arguments(oid) text", |viewer, args| {
        give(viewer.directory().proc(args.oid(0)).map(|proc| proc.arguments(false)))
    }),
    declare("pg_get_function_result(oid) text", |viewer, args| {
        give(viewer.directory().proc(args.oid(0)).and_then(|proc| proc.returns()))
    }),
    declare("pg_get_functiondef(oid) text", |viewer, args| {
        let directory = viewer.directory();
        give(
            directory
                .proc(args.oid(0))
                .and_then(|proc| proc.relation)
                .map(|found| found.current_sql(&*directory.snapshot) + "\n"),
        )
    }),
    declare("pg_get_triggerdef(oid, bool|) text", |viewer, args| {
        let directory = viewer.directory();
        let found = directory.catalog().get(RelationId(args.oid(0).into())).filter(|found| found.trigger().is_some());
        give(found.map(|found| found.current_sql(&*directory.snapshot)))
    }),
    declare("pg_get_function_sqlbody(oid) text", none),
    declare("pg_get_partkeydef(oid) text", none),
    declare("pg_get_partition_constraintdef(oid) text", none),
    declare("pg_get_ruledef(oid, bool|) text", none),
    declare("pg_get_statisticsobjdef(oid) text", none),
    declare("pg_get_statisticsobjdef_columns(oid) text", none),
    declare("pg_partition_ancestors(regclass) setof relid regclass", none),
    declare("pg_partition_tree(regclass) setof relid regclass, parentrelid regclass, isleaf bool, level int4", none),
    declare("pg_relation_is_publishable(regclass) bool", |_, _| give(false)),
    declare("pg_relation_is_updatable(regclass, bool) int4", |viewer, args| {
        const INSERT_UPDATE_DELETE: i32 = 28;
        let is_table = viewer.directory().class(args.oid(0)).is_some_and(Class::is_writable);
        give(if is_table { INSERT_UPDATE_DELETE } else { 0 })
    }),
    declare("pg_index_column_has_property(regclass, int4, text) bool", |viewer, args| {
        let is_index = viewer.directory().class(args.oid(0)).is_some_and(|class| class.index.is_some());
        give(is_index.then(|| ["asc", "nulls_last", "orderable", "returnable"].contains(&args.text(2))))
    }),
    declare("obj_description(oid, name|) text", object_description),
    declare("shobj_description(oid, name) text", object_description),
    declare("col_description(oid, int4) text", |viewer, args| {
        give(viewer.directory().comment(Some(oids::PG_CLASS), args.oid(0), args.oid(1) as usize))
    }),
    declare("pg_table_is_visible(oid) bool", |viewer, args| {
        give(viewer.directory().class(args.oid(0)).map(|class| viewer.is_visible(class)))
    }),
    declare("pg_function_is_visible(oid) bool", |viewer, args| {
        give(viewer.directory().proc(args.oid(0)).map(|proc| viewer.is_on_path(&proc.schema)))
    }),
    declare("pg_type_is_visible(oid) bool", |_, args| give(types::get(args.oid(0)).map(|_| true))),
    // All of these objects are in `pg_catalog`.
    declare("pg_collation_is_visible(oid) bool", |_, _| give(true)),
    declare("pg_conversion_is_visible(oid) bool", |_, _| give(true)),
    declare("pg_opclass_is_visible(oid) bool", |_, _| give(true)),
    declare("pg_operator_is_visible(oid) bool", |_, _| give(true)),
    declare("pg_statistics_obj_is_visible(oid) bool", |_, _| give(true)),
    declare("pg_ts_config_is_visible(oid) bool", |_, _| give(true)),
    declare("pg_ts_dict_is_visible(oid) bool", |_, _| give(true)),
    declare("to_regclass(text) regclass", |viewer, args| look_up(viewer, ObjectKind::Class, args)),
    declare("to_regnamespace(text) regnamespace", |viewer, args| look_up(viewer, ObjectKind::Namespace, args)),
    declare("to_regproc(text) regproc", |viewer, args| look_up(viewer, ObjectKind::Proc, args)),
    declare("to_regprocedure(text) regprocedure", |viewer, args| look_up(viewer, ObjectKind::Procedure, args)),
    declare("to_regrole(text) regrole", |viewer, args| look_up(viewer, ObjectKind::Role, args)),
    declare("to_regtype(text) regtype", |viewer, args| look_up(viewer, ObjectKind::Type, args)),
    declare("pg_options_to_table(text[]) setof option_name text, option_value text", |_, args| {
        let Datum::Array(all) = &args.0[0] else { return Ok(Datum::Null) };
        let split = |option: &str| {
            option.split_once('=').map_or(vec![Some(option), None].datum(), |(name, value)| vec![name, value].datum())
        };
        give((0..all.len()).map(|index| split(Args(all).text(index))).collect::<Vec<_>>())
    }),
    declare("pg_get_keywords() setof word text, catcode char, barelabel bool, catdesc text", |_, _| {
        let row = |(word, is_reserved): (String, bool)| {
            let (code, category) = if is_reserved { ('R', "reserved") } else { ('U', "unreserved") };
            vec![word.datum(), code.datum(), (!is_reserved).datum(), category.datum()]
        };
        give(written::keywords().map(row).collect::<Vec<_>>())
    }),
];

/// For the kinds of objects that Millrace does not have.
fn none(_: &Viewer, _: Args) -> SqlResult<Datum> {
    Ok(Datum::Null)
}

fn format_type(_: &Viewer, args: Args) -> SqlResult<Datum> {
    give(args.int(0).map(|oid| match types::get(oid as u32) {
        Some(ty) => ty.format(args.int(1)),
        None if oid == 0 => "-".to_owned(),
        None => type_name(oid as u32),
    }))
}

fn measures(args: Args) -> types::Measures {
    let Some(ty) = types::get(args.oid(0)).and_then(|listed| listed.ty.as_ref()) else { return Default::default() };
    types::measures(args.int(1).and_then(|modifier| types::modified(ty, modifier)).as_ref().unwrap_or(ty))
}

fn look_up(viewer: &Viewer, kind: ObjectKind, args: Args) -> SqlResult<Datum> {
    match viewer.find(kind, args.text(0)) {
        Err(error) if error.state == SqlState::InsufficientPrivilege => Err(error),
        found => give(found.ok()),
    }
}

fn object_description(viewer: &Viewer, args: Args) -> SqlResult<Datum> {
    let catalog =
        args.string(1).map(|name| viewer.directory().find_class(CATALOG_SCHEMA, name).map_or(0, |found| found.oid));
    give(viewer.directory().comment(catalog, args.oid(0), 0))
}

/// With the number of a column, just that column.
fn index_definition(viewer: &Viewer, args: Args) -> SqlResult<Datum> {
    let Some(class) = viewer.directory().class(args.oid(0)).filter(|class| class.index.is_some()) else {
        return Ok(Datum::Null);
    };
    match (args.oid(1) as usize).checked_sub(1) {
        None => give(viewer.index_definition(class, args.flag(2))),
        Some(position) => {
            give(class.attributes().nth(position).map_or_else(String::new, |at| quote_identifier(&at.column.name)))
        }
    }
}

fn constraint_definition(viewer: &Viewer, args: Args) -> SqlResult<Datum> {
    give(viewer.directory().constraint(args.oid(0)).map(|(constraint, table)| {
        let subject = match table.condition(constraint.rule) {
            Some(condition) if args.flag(1) => condition,
            Some(condition) => format!("({condition})"),
            None => table.column_list(&constraint.columns),
        };
        format!("{} ({subject})", constraint.rule.keyword())
    }))
}

impl Viewer {
    /// A class that is given by its name, which must exist, or by its OID.
    pub(super) fn class_argument(&self, args: Args, index: usize) -> SqlResult<Option<&Class>> {
        args.string(index)
            .map_or_else(|| Ok(self.directory().class(args.oid(index))), |name| self.class_named(name).map(Some))
    }
}
