//! Takes values out of JSON, without copying them, and tests what it holds.

use arrow::array::ArrayRef;

use super::texts;
use crate::json::type_name;
use crate::json::walk::{as_text, children, element, is_array, is_object, is_scalar, member, step};
use crate::library::invalid_parameter;
use crate::library::texts::build_texts;
use crate::registry::Param::{ArrayOf, Bool, Int4, Json, Jsonb, Text};
use crate::registry::{Args, Elements, Registry};
use crate::{SqlResult, SqlType};

pub fn register(registry: &mut Registry) {
    for (json, [extract, extract_text, length, type_of]) in [
        (Json, ["json_extract_path", "json_extract_path_text", "json_array_length", "json_typeof"]),
        (Jsonb, ["jsonb_extract_path", "jsonb_extract_path_text", "jsonb_array_length", "jsonb_typeof"]),
    ] {
        for (result, child, path, function) in [(json, "->", "#>", extract), (Text, "->>", "#>>", extract_text)] {
            for (symbol, steps) in [(child, Text), (child, Int4), (path, ArrayOf(&Text))] {
                let overload = registry.add(symbol, &[json, steps], result, by_steps);
                // Only `json` can hold an escape that text cannot.
                if (json, result) != (Json, Text) {
                    overload.infallible();
                }
            }
            registry.add(function, &[json, Text], result, by_path_arguments).variadic();
        }
        registry.add(length, &[json], Int4, |args| args.map1(array_length));
        registry
            .add(type_of, &[json], Text, |args| args.map1(|value: &str| type_name(value.trim_ascii())))
            .infallible();
    }
    registry.add("array_subscript", &[Jsonb, Text], Jsonb, by_path_arguments).infallible();
    registry.add("array_subscript", &[Jsonb, Int4], Jsonb, |args| {
        let indexes = args.reader::<i32>(1);
        select(args, |value, row| step(value, itoa::Buffer::new().format(indexes.get(row))))
    });

    let mut test = |name, right, kernel| {
        registry.add(name, &[Jsonb, right], Bool, kernel).infallible();
    };
    test("@>", Jsonb, |args| args.map2(contains_document));
    test("<@", Jsonb, |args| args.map2(|inner, outer| contains_document(outer, inner)));
    for name in ["?", "jsonb_exists"] {
        test(name, Text, |args| args.map2(has));
    }
    for name in ["?|", "jsonb_exists_any"] {
        test(name, ArrayOf(&Text), |args| args.map2(|value, keys| texts(&keys).flatten().any(|key| has(value, key))));
    }
    for name in ["?&", "jsonb_exists_all"] {
        test(name, ArrayOf(&Text), |args| args.map2(|value, keys| texts(&keys).flatten().all(|key| has(value, key))));
    }
}

/// Gives what `find` finds as JSON or as text, as the call's result is.
fn select<'a>(args: &Args<'a>, find: impl Fn(&'a str, usize) -> Option<&'a str>) -> SqlResult<ArrayRef> {
    build_texts(args, |value, row, out| match find(value.trim_ascii(), row) {
        Some(found) if *args.result == SqlType::Text => out.push(row, as_text(found)?.as_deref()),
        found => out.push(row, found),
    })
}

fn by_steps(args: &Args) -> SqlResult<ArrayRef> {
    match args.types[1] {
        SqlType::Int4 => {
            let indexes = args.reader(1);
            // A `jsonb` scalar is its own only element.
            let is_own_element =
                |value, index| args.types[0] == SqlType::Jsonb && is_scalar(value) && matches!(index, -1 | 0);
            select(args, |value, row| {
                if is_own_element(value, indexes.get(row)) { Some(value) } else { element(value, indexes.get(row)) }
            })
        }
        SqlType::Array(_) => {
            let paths = args.reader::<Elements>(1);
            select(args, |value, row| texts(&paths.get(row)).try_fold(value, |value, key| step(value, key?)))
        }
        _ => {
            let keys = args.reader(1);
            select(args, |value, row| member(value, keys.get(row)))
        }
    }
}

fn by_path_arguments(args: &Args) -> SqlResult<ArrayRef> {
    let steps: Vec<_> = (1..args.operands.len()).map(|index| args.reader::<&str>(index)).collect();
    select(args, |value, row| steps.iter().try_fold(value, |value, keys| step(value, keys.get(row))))
}

fn array_length(value: &str) -> SqlResult<i32> {
    match value.trim_ascii() {
        array if is_array(array) => Ok(children(array).count() as i32),
        object if is_object(object) => Err(invalid_parameter("cannot get array length of a non-array")),
        _ => Err(invalid_parameter("cannot get array length of a scalar")),
    }
}

/// Whether `key` is a key of an object, a string in an array, or the string itself.
fn has(value: &str, key: &str) -> bool {
    let is_key = |value: &str| value.starts_with('"') && as_text(value).is_ok_and(|text| text.as_deref() == Some(key));
    is_key(value) || children(value).any(|child| is_key(if is_object(value) { child.quoted_key } else { child.value }))
}

/// At the top, an array also contains each of its scalars.
fn contains_document(outer: &str, inner: &str) -> bool {
    if is_array(outer) && is_scalar(inner) {
        return children(outer).any(|held| contains(held.value, inner));
    }
    contains(outer, inner)
}

fn contains(outer: &str, inner: &str) -> bool {
    if is_scalar(outer) || is_scalar(inner) {
        return without_trailing_zeros(outer) == without_trailing_zeros(inner);
    }
    is_array(outer) == is_array(inner)
        && children(inner).all(|wanted| {
            children(outer).any(|held| held.quoted_key == wanted.quoted_key && contains(held.value, wanted.value))
        })
}

fn without_trailing_zeros(value: &str) -> &str {
    if value.ends_with('0') && value.contains('.') { value.trim_end_matches('0').trim_end_matches('.') } else { value }
}
