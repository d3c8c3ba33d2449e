//! The examples in the manual give the results that it shows.

use millrace_sql_tests::{Server, Sql};

/// In each `sql` block, the comments after a statement are its rows.
#[test]
fn the_worked_example_of_event_time() {
    let server = Server::start(2);
    let mut client = server.connect();
    let mut compared = 0;
    for block in include_str!("../../../docs/time.md").split("```sql\n").skip(1) {
        let mut rest = block.split_once("```").expect("a closed block").0;
        while let Some((statement, after)) = rest.split_once(";\n") {
            let shown: Vec<&str> = after.lines().map_while(|line| line.strip_prefix("-- ")).collect();
            assert_eq!(client.lines(statement), shown, "{statement}");
            compared += shown.len();
            rest = after;
        }
    }
    assert!(compared > 0);
}
