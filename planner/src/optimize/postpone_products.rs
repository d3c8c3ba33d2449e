//! Moves a cross product above a subquery or outer join that reads only one of its sides.
//!
//! In `FROM a, b, unnest(b.tags) AS tag WHERE a.tag = tag`, the predicate connects `a` with `b` only
//! once `b` is expanded.

use std::mem::take;

use millrace_incremental::plan::JoinKind;

use super::order_joins::order_block;
use crate::logical::{Builder, ColumnSet, Dependence, Rel};

pub(super) fn postpone_products(builder: &mut Builder, rel: &mut Rel) {
    rel.inputs_mut().into_iter().for_each(|input| postpone_products(builder, input));
    let (Rel::Dependent {
        input, subquery: other, kind: Dependence::Lateral { .. } | Dependence::Scalar { .. }, ..
    }
    | Rel::Join { kind: JoinKind::Left, left: input, right: other, .. }) = rel
    else {
        return;
    };
    if matches!(**input, Rel::Join { kind: JoinKind::Inner, .. }) {
        // This leaves the products that no predicate avoids at the top.
        order_block(builder, input);
        let (given, read_by_other) = (input.columns(), other.outer_columns());
        let read = &given & &(&read_by_other | &rel.columns_read());
        if !read.is_empty() {
            sink(rel, &read);
        }
    }
}

/// `read` is what `rel` reads of its first input.
fn sink(rel: &mut Rel, read: &ColumnSet) {
    let input = rel.inputs_mut().remove(0);
    let Rel::Join { kind: JoinKind::Inner, left, right, on } = input else { return };
    if !on.is_empty() {
        return;
    }
    if read.is_subset(&right.columns()) {
        std::mem::swap(left, right);
    }
    if read.is_subset(&left.columns()) {
        let unread = take(&mut **right);
        *input = take(left);
        sink(rel, read);
        rel.replace(|rel| rel.join(JoinKind::Inner, unread, Vec::new()));
    }
}
