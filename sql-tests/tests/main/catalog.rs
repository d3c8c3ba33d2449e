//! The catalog as a driver sees it: in binary, and through the description of a result.

use millrace_sql_tests::{Server, Sql};

const SCHEMA: &str = "
    CREATE TABLE orders (id serial PRIMARY KEY, code text UNIQUE, amount numeric DEFAULT 1 CHECK (amount > 0));
    CREATE INDEX ON orders (amount, code);
    CREATE VIEW large AS SELECT * FROM orders WHERE amount > 100;
    CREATE MATERIALIZED VIEW totals AS SELECT sum(amount) FROM large;
    CREATE SOURCE ticks (n bigint) WITH (connector = 'generator', kind = 'counter', rows = 1);
    CREATE FUNCTION letters(word text) RETURNS TABLE (letter text) LANGUAGE javascript
        AS $$ for (const letter of word) yield { letter } $$;
    COMMENT ON COLUMN orders.code IS 'On the label';
    CREATE ROLE clerks;
    CREATE ROLE clerk LOGIN IN ROLE clerks;
    ALTER ROLE clerk SET statement_timeout = '1min';
    GRANT SELECT ON orders TO clerks";

#[test]
fn every_relation_of_the_catalog_has_the_columns_that_it_lists() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run(SCHEMA);
    let relations = client
        .try_rows(
            "SELECT oid::regclass, relnatts FROM pg_class
         WHERE relnamespace IN ('pg_catalog'::regnamespace, 'information_schema'::regnamespace)",
        )
        .unwrap();
    assert!(relations.len() > 50);
    for relation in relations {
        let statement = client.prepare(&format!("SELECT * FROM {}", relation[0])).unwrap();
        assert_eq!(statement.columns().len().to_string(), relation[1]);
        client.query(&statement, &[]).unwrap_or_else(|error| panic!("{}: {error:?}", relation[0]));
    }
}

#[test]
fn a_result_names_the_origins_of_its_columns() {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run(SCHEMA);
    let statement = client.prepare("SELECT l.amount, o.id, o.id + 1 FROM large l, (SELECT id FROM orders) o").unwrap();
    let lookup = "SELECT relname, relkind, attname FROM pg_class JOIN pg_attribute ON attrelid = oid
                  WHERE oid = $1 AND attnum = $2";
    let origins = statement.columns().iter().map(|column| {
        let row = client.query_opt(lookup, &[&column.table_oid(), &column.column_id()]).unwrap()?;
        Some(format!("{} {} {}", row.get::<_, &str>(0), row.get::<_, i8>(1) as u8 as char, row.get::<_, &str>(2)))
    });
    assert_eq!(origins.collect::<Vec<_>>(), [Some("large v amount".into()), Some("orders r id".into()), None]);
}
