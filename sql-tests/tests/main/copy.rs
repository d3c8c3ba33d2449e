//! `COPY` in and out.

use std::io::{Read, Write};

use millrace_sql_tests::{Server, Sql};
use postgres::Client;

use crate::raw::Raw;

const TABLE: &str = "CREATE TABLE t (id serial PRIMARY KEY, name text NOT NULL, price numeric(5,2) DEFAULT 1.5)";

/// The count, or the error's SQLSTATE and context.
fn copy_in(client: &mut Client, sql: &str, data: impl AsRef<[u8]>) -> Result<u64, String> {
    let mut writer = client.copy_in(sql).unwrap();
    writer.write_all(data.as_ref()).unwrap();
    writer.finish().map_err(|error| {
        let error = error.as_db_error().unwrap();
        format!("{} {}", error.code().code(), error.where_().unwrap_or_default())
    })
}

fn copy_out(client: &mut Client, sql: &str) -> Vec<u8> {
    let mut data = Vec::new();
    client.copy_out(sql).unwrap().read_to_end(&mut data).unwrap();
    data
}

#[test]
fn columns_that_are_left_out_take_their_defaults() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run(TABLE);
    assert_eq!(copy_in(&mut client, "COPY t (name) FROM STDIN", "a\\tb\n\n"), Ok(2));
    let csv = "COPY t (price, name) FROM STDIN (FORMAT csv, HEADER, DELIMITER ';', NULL 'NA')";
    assert_eq!(copy_in(&mut client, csv, "price;name\r\nNA;\"NA\"\r\n2;\"x;\"\"y\"\"\"\r\n"), Ok(2));
    let written = copy_out(&mut client, "COPY (SELECT * FROM t ORDER BY id) TO STDOUT CSV HEADER FORCE QUOTE price");
    let expected = "id,name,price\n1,a\tb,\"1.50\"\n2,\"\",\"1.50\"\n3,NA,\n4,\"x;\"\"y\"\"\",\"2.00\"\n";
    assert_eq!(String::from_utf8(written).unwrap(), expected);
}

#[test]
fn every_format_reads_back_what_it_wrote() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run(
        "CREATE TABLE source AS
         SELECT n, nullif(n % 3, 0) / 8.0 AS part, E'\\\\N,\"\\n' || n AS note, ARRAY[n, NULL] AS list,
                timestamptz '2024-01-01' + n * interval '1 hour' AS at, '\\x00ff'::bytea AS data
         FROM generate_series(1, 5000) n;
         CREATE TABLE target AS SELECT * FROM source WHERE false",
    );
    for format in ["text", "csv", "binary"] {
        let data = copy_out(&mut client, &format!("COPY source TO STDOUT (FORMAT {format})"));
        assert_eq!(copy_in(&mut client, &format!("COPY target FROM STDIN (FORMAT {format})"), data), Ok(5000));
        assert_eq!(client.lines("SELECT * FROM target ORDER BY n"), client.lines("SELECT * FROM source ORDER BY n"));
        client.run("TRUNCATE target");
    }
}

#[test]
fn a_bad_line_is_named_and_nothing_is_stored() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run(TABLE);
    let good: String = (1..=5000).map(|id| format!("{id},x,1\n")).collect();
    for (last, expected) in [
        (&b"0,x,cheap"[..], "22P02 COPY t, line 5004, column price: \"cheap\""),
        (b"0,x,1000", "22003 COPY t, line 5004, column price: \"1000\""),
        (b"0,x", "22P04 COPY t, line 5004: \"0,x\""),
        (b"0,\xc3\xa9\xe9,1", "22021 COPY t, line 5004"),
        (b"0,,1", "23502 COPY t, line 5004"),
        (b"4999,x,1", "23505 COPY t, line 5004"),
    ] {
        let data = [b"id,name,price\n-1,\"two\nlines\",1\n", good.as_bytes(), last].concat();
        assert_eq!(copy_in(&mut client, "COPY t FROM STDIN CSV HEADER", data), Err(expected.to_owned()));
    }
    assert_eq!(client.lines("SELECT count(*) FROM t"), ["0"]);
}

#[test]
fn a_client_may_give_up_or_go_on_sending_after_an_error() {
    let server = Server::start(1);
    server.connect().run(TABLE);
    let mut raw = Raw::connect(&server);
    raw.query("COPY t (name) FROM STDIN").send(b'd', b"a\n").send(b'f', b"no more\0");
    assert_eq!(raw.answers(), "G E(57014) Z(I)");
    raw.query("COPY t (name) FROM STDIN").send(b'd', b"a\tb\n").send(b'd', b"c\n").send(b'c', b"");
    assert_eq!(raw.answers(), "G E(22P04) Z(I)");
    raw.query("COPY t FROM STDIN (FORMAT binary)").send(b'd', b"1,x,1\n").send(b'c', b"");
    assert_eq!(raw.answers(), "G E(22P04) Z(I)");
    assert_eq!(raw.query("SELECT count(*) FROM t").answers(), "T D(0) C(SELECT 1) Z(I)");
}

#[test]
fn an_ambiguous_value_needs_an_option_unless_the_options_are_postgresql_s() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run("CREATE TABLE sales (day date, amount numeric(8,3))");
    let mut load = |options: &str, rows: &str| {
        let sql = format!("COPY sales FROM STDIN (FORMAT csv, HEADER{options})");
        let loaded = copy_in(&mut client, &sql, format!("day;amount\n{rows}\n"));
        loaded.map(|_| client.lines("DELETE FROM sales RETURNING day || ' ' || amount").concat())
    };
    assert_eq!(load("", "25/04/2024;1.234,5"), Ok("2024-04-25 1234.500".to_owned()));
    assert_eq!(load("", "03/04/2024;1"), Err("22007 COPY sales, line 2, column day: \"03/04/2024\"".to_owned()));
    assert_eq!(load("", "2024-04-03;1,234"), Err("22P02 COPY sales, line 2, column amount: \"1,234\"".to_owned()));
    assert_eq!(load("", "\"\";\"\""), Ok("NULL".to_owned()));
    let settled = ", date_order 'dmy', decimal_separator ','";
    assert_eq!(load(settled, "03/04/2024;1,234"), Ok("2024-04-03 1.234".to_owned()));
    assert_eq!(load(", DELIMITER ';'", "03/04/2024;1.234"), Ok("2024-03-04 1.234".to_owned()));
}
