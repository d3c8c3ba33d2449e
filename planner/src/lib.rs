//! SQL text and a catalog in, statements and plans out.
