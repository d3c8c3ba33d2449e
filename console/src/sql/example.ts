/** A first pipeline, which needs no files. */
export const EXAMPLE = `-- Twenty made-up DNS lookups a second, and a view that counts them.
CREATE SOURCE IF NOT EXISTS lookups (ts timestamptz, name text, type text, latency_ms int,
                                     WATERMARK FOR ts AS ts - INTERVAL '5 seconds')
  WITH (connector = 'generator', kind = 'dns', rows_per_second = 20, real_time = true);

CREATE MATERIALIZED VIEW IF NOT EXISTS lookup_counts AS
SELECT window_start, type, count(*) AS requests, max(latency_ms) AS slowest_ms
FROM TUMBLE(lookups, ts, INTERVAL '10 seconds')
GROUP BY window_start, type;

-- Run all of this, then choose "Keep live".
SELECT * FROM lookup_counts ORDER BY window_start DESC, type LIMIT 10;`;
