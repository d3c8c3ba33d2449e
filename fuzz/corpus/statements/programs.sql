CREATE TABLE e (k int, v float8, ts timestamp, WATERMARK FOR ts AS ts - INTERVAL '5 seconds') WITH (allowed_lateness = '1 minute');
CREATE FUNCTION f(a int, b text DEFAULT 'x') RETURNS text LANGUAGE sql RETURN b || a;
CREATE FUNCTION q(TABLE r, s int) RETURNS TABLE (n int) LANGUAGE javascript AS $$ function onRow(row, ctx) { ctx.emit({ n: s }) } $$;
SELECT f(n, b => 'y') FROM q(TABLE e PARTITION BY k ORDER BY ts, 60);
SELECT * FROM e MATCH_RECOGNIZE (PARTITION BY k ORDER BY ts MEASURES first(a.v) AS x, sum(b.v) AS y AFTER MATCH SKIP TO LAST b PATTERN (a b{1,3} (c | d)+?) WITHIN INTERVAL '1 hour' DEFINE b AS v > prev(v, 1));
CREATE TABLE t (n int); CREATE PROCEDURE p(i int) LANGUAGE sql BEGIN ATOMIC UPDATE t SET n = n + i; END; CREATE TRIGGER g AFTER INSERT ON e FOR EACH ROW CALL p(NEW.k); CALL p(1);
