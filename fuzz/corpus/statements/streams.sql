CREATE TABLE e (k int, v float8, ts timestamp, WATERMARK FOR ts AS ts - INTERVAL '5 seconds') WITH (allowed_lateness = '1 minute');
CREATE MATERIALIZED VIEW m AS SELECT window_end, k, count(*) FROM HOP(e, ts, INTERVAL '2 seconds', INTERVAL '10 seconds') GROUP BY 1, 2 EMIT AFTER WATERMARK;
EXPLAIN CREATE MATERIALIZED VIEW o WITH (state_ttl = '1 day') AS SELECT e.k FROM e JOIN e f ON e.k = f.k AND f.ts BETWEEN e.ts AND e.ts + INTERVAL '1 hour' WHERE e.ts > now();
CREATE SINK z WITH (connector = 'blackhole') AS SELECT k, max(v), window_start FROM SESSION(e PARTITION BY k, ts, INTERVAL '1 minute') GROUP BY 1, 3 EMIT AFTER DELAY INTERVAL '1 second';
SELECT * FROM TABLE(TUMBLE(TABLE e, DESCRIPTOR(ts), INTERVAL '10' SECOND)) w JOIN e FOR SYSTEM_TIME AS OF w.ts AS r ON r.k = w.k;
CREATE SOURCE g (n int, at timestamptz AS proctime()) WITH (connector = 'file', path = 'in', format = 'json');
