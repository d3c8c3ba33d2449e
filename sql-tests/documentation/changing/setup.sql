CREATE TABLE accounts (id int PRIMARY KEY);
CREATE SOURCE bids (auction bigint, price bigint) WITH (connector = 'file', path = 'bids', format = 'json');
CREATE MATERIALIZED VIEW totals AS SELECT auction, sum(price) AS total FROM bids GROUP BY 1;
