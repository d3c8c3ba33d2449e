//! Each file in `slt/`, on one worker, on four, and on three nodes.

macro_rules! slt_file {
    ($name:ident, $file:literal) => {
        mod $name {
            const PATH: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/slt/", $file);

            #[test]
            fn one_worker() {
                millrace_sql_tests::slt::run_file(PATH.as_ref(), 1, 1);
            }

            #[test]
            fn four_workers() {
                millrace_sql_tests::slt::run_file(PATH.as_ref(), 1, 4);
            }

            #[test]
            fn three_nodes() {
                millrace_sql_tests::slt::run_file(PATH.as_ref(), 3, 1);
            }
        }
    };
}

include!(concat!(env!("OUT_DIR"), "/slt_files.rs"));
