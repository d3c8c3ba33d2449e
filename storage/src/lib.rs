//! The write-ahead log, stored relations and the catalog store.
