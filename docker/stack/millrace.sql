-- For psql. It runs at each start of the stack, and leaves what exists as it is.
\getenv brokers KAFKA_BROKERS
\getenv url POSTGRES_URL
\getenv password PGPASSWORD

-- In place of an application, this writes made-up DNS queries to the topic.
CREATE SOURCE IF NOT EXISTS made_up WITH (connector = 'generator', kind = 'dns', rows_per_second = 100, real_time = true);
CREATE SINK IF NOT EXISTS producer FROM made_up
  WITH (connector = 'kafka', brokers = :'brokers', topic = 'queries', format = 'json');

CREATE SOURCE IF NOT EXISTS queries (name text, ts timestamptz, WATERMARK FOR ts AS ts - INTERVAL '10 seconds')
  WITH (connector = 'kafka', brokers = :'brokers', topic = 'queries', format = 'json', idle_timeout = '1 minute');
CREATE SOURCE IF NOT EXISTS categories
  WITH (connector = 'postgres', url = :'url', password = :'password', table = 'categories');

-- The last hour. A change to a category in PostgreSQL revises all of it.
CREATE MATERIALIZED VIEW IF NOT EXISTS traffic WITH (history = '1 minute') AS
SELECT window_start, coalesce(category, 'other') AS category, sum(requests)::bigint AS requests
FROM (SELECT window_start, registrable_domain(name) AS domain, count(*) AS requests
      FROM TUMBLE(queries, ts, INTERVAL '10 seconds')
      GROUP BY 1, 2
      HAVING window_start > now() - INTERVAL '1 hour') AS counts
LEFT JOIN categories USING (domain)
GROUP BY 1, 2;

CREATE SINK IF NOT EXISTS category_totals
  WITH (connector = 'postgres', url = :'url', password = :'password', table = 'category_totals')
  AS SELECT category, sum(requests)::bigint AS requests FROM traffic GROUP BY category;

SELECT NOT EXISTS (SELECT FROM pg_roles WHERE rolname = 'grafana') AS is_new \gset
\if :is_new
  CREATE ROLE grafana LOGIN PASSWORD :'password';
  GRANT SELECT ON traffic TO grafana;
\endif
