//! One-off queries, run by DataFusion.
