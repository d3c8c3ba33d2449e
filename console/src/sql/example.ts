/** A first pipeline, which needs no files. */
export const EXAMPLE = `-- Five made-up events a second, and a view that keeps count of them.
CREATE SOURCE IF NOT EXISTS ticks (n bigint, ts timestamp, WATERMARK FOR ts AS ts - INTERVAL '1 second')
  WITH (connector = 'generator', kind = 'counter', rows_per_second = 5, real_time = true);

CREATE MATERIALIZED VIEW IF NOT EXISTS tick_counts AS
SELECT window_start, count(*) AS ticks
FROM TUMBLE(ticks, ts, INTERVAL '5 seconds')
GROUP BY window_start;

SELECT * FROM tick_counts ORDER BY window_start DESC LIMIT 10;`;
