//! Sources that keep a copy of their rows.

use std::fs;

use millrace_sql_tests::{Server, Sql};

#[test]
fn a_paused_source_keeps_its_place_when_an_old_file_goes() {
    let mut server = Server::start_with(2, &["--checkpoint-interval", "1h"]);
    let folder = server.file_root().join("log");
    fs::create_dir(&folder).unwrap();
    fs::write(folder.join("a"), "one\n").unwrap();
    fs::write(folder.join("b"), "two\n").unwrap();
    let mut client = server.connect();
    client.run("CREATE SOURCE log (line text) WITH (connector = 'file', path = 'log', format = 'text', store = true)");
    client.run("WAIT FOR log");
    client.run("ALTER SOURCE log PAUSE");
    fs::remove_file(folder.join("a")).unwrap();

    server.restart(2);
    let mut client = server.connect();
    client.run("CREATE MATERIALIZED VIEW copied AS SELECT line FROM log");
    client.run("ALTER SOURCE log RESUME");
    client.run("WAIT FOR copied");
    assert_eq!(client.lines("SELECT * FROM copied ORDER BY line"), ["one", "two"]);
}
