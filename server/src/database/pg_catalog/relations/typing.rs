//! The tables of `pg_catalog` that describe types and functions.

use millrace_scalar::{CastContext, Volatility, resolve};

use super::Computed;
use crate::database::pg_catalog::directory::hashed_oid;
use crate::database::pg_catalog::oids;
use crate::database::pg_catalog::routines::{self, LANGUAGES, Proc};
use crate::database::pg_catalog::sheet::Sheet;
use crate::database::pg_catalog::types::{self, Type};

pub const ALL: &[Computed] = &[
    (2601, "pg_am", pg_am),
    (2605, "pg_cast", pg_cast),
    (3456, "pg_collation", pg_collation),
    (2612, "pg_language", pg_language),
    (2616, "pg_opclass", pg_opclass),
    (oids::PG_PROC, "pg_proc", pg_proc),
    (1247, "pg_type", pg_type),
];

/// All of them sort by bytes.
pub const COLLATIONS: [(u32, &str); 3] = [(oids::DEFAULT_COLLATION, "default"), (950, "C"), (951, "POSIX")];

fn pg_type(sheet: &mut Sheet) {
    let function = |ty: &Type, direction| routines::built_in_oid(&ty.io_function(direction));
    sheet
        .rows(|_| types::all())
        .add("oid oid", |ty| ty.oid)
        .add("typname name", |ty| &ty.name)
        .fixed("typnamespace oid 11, typowner oid 10")
        .add("typlen int2", |ty| ty.length)
        .add("typbyval bool", |ty| ty.is_by_value())
        .add("typtype char", |ty| if ty.ty.is_some() { 'b' } else { 'p' })
        .add("typcategory char", |ty| ty.category())
        .add("typispreferred bool", |ty| ty.is_preferred())
        .fixed("typisdefined bool t")
        .add("typdelim char", |_| ',')
        .fixed("typrelid oid 0, typsubscript regproc -")
        .add("typelem oid", |ty| ty.element)
        .add("typarray oid", |ty| ty.array)
        .add("typinput regproc", |ty| function(ty, "in"))
        .add("typoutput regproc", |ty| function(ty, "out"))
        .add("typreceive regproc", |ty| function(ty, "recv"))
        .add("typsend regproc", |ty| function(ty, "send"))
        .fixed("typmodin regproc -, typmodout regproc -, typanalyze regproc -")
        .add("typalign char", |ty| ty.alignment())
        .add("typstorage char", |ty| ty.storage())
        .fixed("typnotnull bool f, typbasetype oid 0, typtypmod int4 -1, typndims int4 0")
        .add("typcollation oid", |ty| ty.collation())
        .fixed("typdefaultbin text, typdefault text, typacl text[]");
}

fn pg_proc(sheet: &mut Sheet) {
    /// Something of each parameter, then of each column of `RETURNS TABLE`, if there are such columns.
    fn with_columns<V>(
        proc: &Proc,
        params: impl Iterator<Item = V>,
        columns: impl Iterator<Item = V>,
    ) -> Option<Vec<V>> {
        (!proc.table_columns().is_empty()).then(|| params.chain(columns).collect())
    }
    let parameters = |proc: &Proc| proc.routine().map(|routine| routine.parameters.clone()).unwrap_or_default();
    sheet
        .rows(|viewer| routines::built_in().iter().cloned().chain(viewer.directory().user_procs()))
        .add("oid oid", |proc| proc.oid)
        .add("proname name", |proc| proc.name.clone())
        .ask("pronamespace oid", |proc, viewer| viewer.directory().schema_oid(&proc.schema))
        .add("proowner oid", |proc| proc.owner)
        .add("prolang oid", |proc| proc.language().0)
        .fixed("procost float4 1")
        .add("prorows float4", |proc| if proc.returns_set { 1000.0 } else { 0.0 })
        .add("provariadic oid", |proc| proc.params.last().copied().filter(|_| proc.is_variadic).unwrap_or(0))
        .fixed("prosupport regproc -")
        .add("prokind char", |proc| if proc.is_procedure() { 'p' } else { 'f' })
        .fixed("prosecdef bool f, proleakproof bool f")
        .add("proisstrict bool", |proc| proc.is_strict)
        .add("proretset bool", |proc| proc.returns_set)
        .add("provolatile char", |proc| match proc.volatility {
            Volatility::Immutable => 'i',
            Volatility::Stable => 's',
            Volatility::Volatile => 'v',
        })
        .fixed("proparallel char s")
        .add("pronargs int2", |proc| proc.params.len())
        .add("pronargdefaults int2", |proc| parameters(proc).iter().filter(|found| found.default.is_some()).count())
        .add("prorettype oid", |proc| proc.result)
        .add("proargtypes oidvector", |proc| proc.params.clone())
        .add("proallargtypes oid[]", |proc| {
            with_columns(proc, proc.params.iter().copied(), proc.table_columns().iter().map(|column| column.ty.oid()))
        })
        .add("proargmodes char[]", |proc| {
            with_columns(proc, proc.params.iter().map(|_| 'i'), proc.table_columns().iter().map(|_| 't'))
        })
        .add("proargnames text[]", |proc| {
            let names = parameters(proc).into_iter().map(|parameter| parameter.name);
            let names: Vec<_> = names.chain(proc.table_columns().iter().map(|column| column.name.clone())).collect();
            Some(names).filter(|names| names.iter().any(|name| !name.is_empty()))
        })
        .fixed("proargdefaults text, protrftypes oid[]")
        .add("prosrc text", Proc::source)
        .fixed("probin text, prosqlbody text, proconfig text[], proacl text[]");
}

fn pg_language(sheet: &mut Sheet) {
    sheet
        .rows(|_| LANGUAGES)
        .add("oid oid", |(oid, _)| *oid)
        .add("lanname name", |(_, name)| *name)
        .fixed("lanowner oid 10")
        .add("lanispl bool", |(_, name)| *name == "javascript")
        .add("lanpltrusted bool", |(_, name)| *name != "internal")
        .fixed("lanplcallfoid oid 0, laninline oid 0, lanvalidator oid 0, lanacl text[]");
}

fn pg_am(sheet: &mut Sheet) {
    sheet
        .rows(|_| [(oids::HEAP, "heap", 't'), (oids::BTREE, "btree", 'i')])
        .add("oid oid", |(oid, ..)| *oid)
        .add("amname name", |(_, name, _)| *name)
        .fixed("amhandler regproc -")
        .add("amtype char", |(.., kind)| *kind);
}

fn pg_opclass(sheet: &mut Sheet) {
    sheet
        .rows(|_| types::all().iter().filter(|ty| ty.ty.is_some()))
        .add("oid oid", |ty| ty.oid)
        .add("opcmethod oid", |_| oids::BTREE)
        .add("opcname name", |ty| format!("{}_ops", if ty.is_array() { "array" } else { &ty.name }))
        .fixed("opcnamespace oid 11, opcowner oid 10, opcfamily oid 0")
        .add("opcintype oid", |ty| ty.oid)
        .fixed("opcdefault bool t, opckeytype oid 0");
}

fn pg_collation(sheet: &mut Sheet) {
    let locale = |&(oid, name): &(u32, &'static str)| (oid != oids::DEFAULT_COLLATION).then_some(name);
    sheet
        .rows(|_| COLLATIONS)
        .add("oid oid", |(oid, _)| *oid)
        .add("collname name", |(_, name)| *name)
        .fixed("collnamespace oid 11, collowner oid 10")
        .add("collprovider char", |collation| locale(collation).map_or('d', |_| 'c'))
        .fixed("collisdeterministic bool t, collencoding int4 -1")
        .add("collcollate text", locale)
        .add("collctype text", locale)
        .fixed("colliculocale text, colllocale text, collicurules text, collversion text");
}

/// As in PostgreSQL, the casts that merely print or read a value are left out.
fn casts() -> impl Iterator<Item = (u32, u32, char)> {
    let plain = || types::all().iter().filter(|ty| !ty.is_array()).filter_map(|ty| Some((ty, ty.ty.as_ref()?)));
    let contexts = [(CastContext::Implicit, 'i'), (CastContext::Assignment, 'a'), (CastContext::Explicit, 'e')];
    plain().flat_map(move |(source, from)| {
        let is_listed =
            move |target: &Type| target.oid != source.oid && (source.category() == 'S') == (target.category() == 'S');
        plain().filter(move |(target, _)| is_listed(target)).filter_map(move |(target, to)| {
            let (_, context) = contexts.into_iter().find(|(context, _)| resolve::can_cast(from, to, *context))?;
            Some((source.oid, target.oid, context))
        })
    })
}

fn pg_cast(sheet: &mut Sheet) {
    sheet
        .rows(|_| casts())
        .add("oid oid", |cast| hashed_oid(cast))
        .add("castsource oid", |(source, ..)| *source)
        .add("casttarget oid", |(_, target, _)| *target)
        .fixed("castfunc oid 0")
        .add("castcontext char", |(.., context)| *context)
        .fixed("castmethod char f");
}
