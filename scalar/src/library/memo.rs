//! Keeps what was last made of a text argument, which is nearly always the same on every row.

use crate::SqlResult;

pub struct Memo<'a, T>(Option<(&'a str, T)>);

impl<'a, T> Memo<'a, T> {
    pub fn new() -> Self {
        Self(None)
    }

    #[inline]
    pub fn get(&mut self, text: &'a str, make: impl FnOnce(&'a str) -> SqlResult<T>) -> SqlResult<&mut T> {
        if !self.0.as_ref().is_some_and(|(last, _)| is_same(last, text)) {
            self.0 = Some((text, make(text)?));
        }
        Ok(&mut self.0.as_mut().expect("it was just filled").1)
    }
}

/// A constant has one address, which spares comparing its bytes.
#[inline]
pub fn is_same(left: &str, right: &str) -> bool {
    std::ptr::eq(left, right) || left == right
}
