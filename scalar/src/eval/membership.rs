//! `IN` with a list of expressions.

use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::or_kleene;
use hashbrown::HashSet;

use super::compare;
use crate::registry::{Args, Operand};
use crate::row::Rows;
use crate::{Comparison, Datum, SqlResult, SqlType};

/// Up to this many constants, comparing with each is faster than hashing.
const FEW: usize = 8;

/// The constants of a list.
pub(super) enum Members {
    Few(Vec<Operand>),
    Many { keys: HashSet<Box<[u8]>>, has_null: bool },
}

impl Members {
    pub(super) fn new(constants: &[Datum], ty: &SqlType) -> Self {
        if constants.len() <= FEW {
            return Self::Few(constants.iter().map(|value| Operand::constant(value, ty)).collect());
        }
        let rows = Rows::keys([&Datum::to_array(constants, ty)], constants.len());
        Self::Many { keys: rows.iter().map(Box::from).collect(), has_null: constants.contains(&Datum::Null) }
    }

    /// Looks for the first argument among the constants and the other arguments.
    pub(super) fn test(&self, args: &Args) -> SqlResult<ArrayRef> {
        let (value, len) = (&args.operands[0], args.len);
        let (mut found, constants) = match self {
            Self::Few(constants) => (BooleanArray::new(BooleanBuffer::new_unset(len), None), constants.as_slice()),
            Self::Many { keys, has_null } => {
                let rows = Rows::keys([&value.array], value.array.len());
                let found = BooleanBuffer::collect_bool(len, |row| keys.contains(rows.row(value.position(row))));
                let unknown = has_null.then(|| NullBuffer::new(found.clone()));
                (BooleanArray::new(found, NullBuffer::union(value.nulls(len).as_ref(), unknown.as_ref())), &[][..])
            }
        };
        for member in constants.iter().chain(&args.operands[1..]) {
            found = or_kleene(&found, &compare(Comparison::Eq, value, member, len)?)?;
        }
        Ok(Arc::new(found))
    }
}
