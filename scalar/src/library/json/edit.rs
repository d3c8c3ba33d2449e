//! Makes one JSON value of another.

use arrow::array::ArrayRef;

use super::build::finish;
use super::texts;
use crate::json::walk::{Child, as_text, children, is_array, is_object, is_scalar};
use crate::json::write_string;
use crate::library::{check_size, invalid_parameter};
use crate::registry::Param::{ArrayOf, Bool, Int4, Json, Jsonb, Text};
use crate::registry::{Args, Elements, Registry};
use crate::{SqlError, SqlResult, SqlState};

pub fn register(registry: &mut Registry) {
    registry.add("||", &[Jsonb, Jsonb], Jsonb, concatenate);
    registry.add("-", &[Jsonb, Text], Jsonb, |args| {
        args.write2(|value, key: &str, out| remove_keys(value, |found| found == key, out))
    });
    registry.add("-", &[Jsonb, ArrayOf(&Text)], Jsonb, |args| {
        args.write2(|value, keys: Elements, out| {
            remove_keys(value, |found| texts(&keys).any(|key| key == Some(found)), out)
        })
    });
    registry.add("-", &[Jsonb, Int4], Jsonb, |args| args.write2(remove_element));
    registry.add("#-", &[Jsonb, ArrayOf(&Text)], Jsonb, |args| edit_paths(args, |_| Edit::Remove));
    for count in [3, 4] {
        let params = &[Jsonb, ArrayOf(&Text), Jsonb, Bool][..count];
        registry.add("jsonb_set", params, Jsonb, |args| {
            edit_paths(args, |row| Edit::Set { value: args.reader(2).get(row), creates: option(args, row, true) })
        });
        registry.add("jsonb_insert", params, Jsonb, |args| {
            edit_paths(args, |row| Edit::Insert { value: args.reader(2).get(row), after: option(args, row, false) })
        });
    }
    for (name, json) in [("json_strip_nulls", Json), ("jsonb_strip_nulls", Jsonb)] {
        registry.add(name, &[json], json, |args| {
            args.write1(|value: &str, out| {
                strip_nulls(value.trim_ascii(), out);
                finish(args, out)
            })
        });
    }
    registry.add("jsonb_pretty", &[Jsonb], Text, |args| args.write1(|value, out| indent(value, 0, out)));
}

fn option(args: &Args, row: usize, default: bool) -> bool {
    if args.operands.len() > 3 { args.reader(3).get(row) } else { default }
}

/// Writes an object or an array, spaced as `jsonb` is.
fn write_children<'a>(as_object: bool, children: impl IntoIterator<Item = Child<'a>>, out: &mut String) {
    out.push(if as_object { '{' } else { '[' });
    for (index, child) in children.into_iter().enumerate() {
        out.extend([
            if index == 0 { "" } else { ", " },
            child.quoted_key,
            if as_object { ": " } else { "" },
            child.value,
        ]);
    }
    out.push(if as_object { '}' } else { ']' });
}

/// Two objects merge. Otherwise whatever is not an array counts as an array of itself.
fn concatenate(args: &Args) -> SqlResult<ArrayRef> {
    args.write2(|left: &str, right: &str, out| {
        let merges = is_object(left) && is_object(right);
        let parts = [left, right].into_iter().flat_map(|value| {
            let is_opened = merges || is_array(value);
            children(if is_opened { value } else { "" }).chain((!is_opened).then_some(Child { quoted_key: "", value }))
        });
        write_children(merges, parts, out);
        finish(args, out)
    })
}

/// Removes members by their key, or the strings of an array.
fn remove_keys(value: &str, is_removed: impl Fn(&str) -> bool, out: &mut String) -> SqlResult<()> {
    if is_scalar(value) {
        return Err(invalid_parameter("cannot delete from scalar"));
    }
    let stays = |child: &Child| {
        let name = if is_object(value) { child.quoted_key } else { child.value };
        !(name.starts_with('"') && as_text(name).is_ok_and(|text| text.is_some_and(|text| is_removed(&text))))
    };
    write_children(is_object(value), children(value).filter(stays), out);
    Ok(())
}

fn remove_element(value: &str, index: i32, out: &mut String) -> SqlResult<()> {
    if !is_array(value) {
        let what = if is_object(value) { "object using integer index" } else { "scalar" };
        return Err(invalid_parameter(format!("cannot delete from {what}")));
    }
    edit_path(value, &[Some(&index.to_string())], 0, Edit::Remove, out)
}

#[derive(Clone, Copy)]
enum Edit<'a> {
    Remove,
    Set { value: &'a str, creates: bool },
    Insert { value: &'a str, after: bool },
}

fn edit_paths<'a>(args: &Args<'a>, edit: impl Fn(usize) -> Edit<'a>) -> SqlResult<ArrayRef> {
    let (values, paths) = (args.reader(0), args.reader::<Elements>(1));
    args.write_valid(args.nulls(), &mut |row, out| {
        if is_scalar(values.get(row)) {
            return Err(invalid_parameter("cannot change a path in a scalar"));
        }
        edit_path(values.get(row), &texts(&paths.get(row)).collect::<Vec<_>>(), 0, edit(row), out)?;
        finish(args, out)
    })
}

/// Nothing changes unless every step but the last exists.
fn edit_path(value: &str, path: &[Option<&str>], level: usize, edit: Edit, out: &mut String) -> SqlResult<()> {
    let is_void =
        level == 0 && matches!(edit, Edit::Remove | Edit::Set { creates: false, .. }) && matches!(value, "[]" | "{}");
    let Some(step) = path.get(level).filter(|_| !is_scalar(value) && !is_void) else {
        out.push_str(value);
        return Ok(());
    };
    let problem = |state, problem| SqlError::new(state, format!("path element at position {} is {problem}", level + 1));
    let step = step.ok_or_else(|| problem(SqlState::NullValueNotAllowed, "null".to_owned()))?;
    let (mut quoted_key, mut edited) = (String::new(), String::new());
    let mut parts: Vec<Child> = children(value).collect();
    // Where the step leads, or else where it would be added.
    let place = if is_object(value) {
        write_string(step, &mut quoted_key);
        parts.iter().position(|child| child.quoted_key == quoted_key).ok_or(parts.len())
    } else {
        let not_integer = |_| problem(SqlState::InvalidTextRepresentation, format!("not an integer: \"{step}\""));
        match step.trim_start().parse::<i32>().map_err(not_integer)? {
            index @ ..0 => parts.len().checked_sub(index.unsigned_abs() as usize).ok_or(0),
            index => Some(index as usize).filter(|index| *index < parts.len()).ok_or(parts.len()),
        }
    };
    let new = |value| Child { quoted_key: &quoted_key, value };
    match (place, edit) {
        (Ok(index), _) if level + 1 < path.len() => {
            edit_path(parts[index].value, path, level + 1, edit, &mut edited)?;
            parts[index].value = &edited;
        }
        (Ok(index), Edit::Remove) => drop(parts.remove(index)),
        (Ok(index), Edit::Set { value, .. }) => parts[index].value = value,
        (Ok(_), Edit::Insert { .. }) if is_object(value) => {
            return Err(invalid_parameter("cannot replace existing key").hint("Use jsonb_set() to replace its value."));
        }
        (Ok(index), Edit::Insert { value, after }) => parts.insert(index + usize::from(after), new(value)),
        (Err(index), Edit::Set { value, creates: true } | Edit::Insert { value, .. }) if level + 1 == path.len() => {
            parts.insert(index, new(value));
        }
        (Err(_), _) => {}
    }
    write_children(is_object(value), parts, out);
    Ok(())
}

/// Nulls in arrays stay.
fn strip_nulls(value: &str, out: &mut String) {
    if is_scalar(value) {
        return out.push_str(value);
    }
    out.push_str(&value[..1]);
    for (index, child) in children(value).filter(|child| is_array(value) || child.value != "null").enumerate() {
        out.extend([if index == 0 { "" } else { "," }, child.quoted_key, if is_object(value) { ":" } else { "" }]);
        strip_nulls(child.value, out);
    }
    out.push_str(&value[value.len() - 1..]);
}

fn indent(value: &str, level: usize, out: &mut String) -> SqlResult<()> {
    if is_scalar(value) {
        out.push_str(value);
        return check_size(out.len());
    }
    let new_line =
        |level, out: &mut String| out.extend(std::iter::once("\n").chain(std::iter::repeat_n("    ", level)));
    out.push_str(&value[..1]);
    for (index, child) in children(value).enumerate() {
        out.push_str(if index == 0 { "" } else { "," });
        new_line(level + 1, out);
        out.extend([child.quoted_key, if is_object(value) { ": " } else { "" }]);
        indent(child.value, level + 1, out)?;
    }
    new_line(level, out);
    out.push_str(&value[value.len() - 1..]);
    check_size(out.len())
}
