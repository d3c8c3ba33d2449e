//! Keeps one feature set for every dependency when a single crate is built.
