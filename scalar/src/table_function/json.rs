//! The elements of JSON arrays, and the members of objects, as rows.

use super::Expansion;
use crate::SqlResult;
use crate::json::walk::{as_text, children, is_array, is_object, is_scalar};
use crate::library::invalid_parameter;
use crate::library::texts::Texts;
use crate::registry::Args;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Shape {
    Elements { as_text: bool },
    Members { as_text: bool },
    Keys,
}

pub(super) fn expand(args: &Args, shape: Shape) -> SqlResult<Expansion> {
    let has_keys = !matches!(shape, Shape::Elements { .. });
    let (documents, mut counts) = (args.reader::<Option<&str>>(0), vec![0; args.len]);
    let (mut keys, mut values) = (Texts::new(args), Texts::new(args));
    for (row, count) in counts.iter_mut().enumerate() {
        let Some(document) = documents.get(row).map(str::trim_ascii) else { continue };
        if is_scalar(document) || is_object(document) != has_keys {
            let wanted = if has_keys { "members" } else { "elements" };
            let found = if is_scalar(document) {
                "a scalar"
            } else if is_array(document) {
                "an array"
            } else {
                "an object"
            };
            return Err(invalid_parameter(format!("cannot extract {wanted} from {found}")));
        }
        for child in children(document) {
            if has_keys {
                keys.push(row, Some(&child.key()?))?;
            }
            match shape {
                Shape::Keys => {}
                Shape::Elements { as_text: true } | Shape::Members { as_text: true } => {
                    values.push(row, as_text(child.value)?.as_deref())?;
                }
                _ => values.push(row, Some(child.value))?,
            }
            *count += 1;
        }
    }
    let columns = [has_keys.then_some(keys), (shape != Shape::Keys).then_some(values)];
    Ok(Expansion { counts, columns: columns.into_iter().flatten().map(Texts::finish).collect() })
}
