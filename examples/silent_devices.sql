-- Reports a device that has sent nothing for a minute, and again when it is back.
-- Run it with: millrace run examples/silent_devices.sql

CREATE TABLE heartbeats (device text, ts timestamp, WATERMARK FOR ts AS ts - INTERVAL '5 seconds');

CREATE FUNCTION silences(TABLE beats, seconds int) RETURNS TABLE (status text, at timestamp) LANGUAGE javascript AS $$
  function onRow(row, ctx) {
    if (ctx.state.isSilent) ctx.emit({ status: 'back', at: row.ts })
    ctx.state = {}
    ctx.setTimer('quiet', new Date(+row.ts + 1000 * seconds))
  }
  function onTimer(name, ctx) {
    ctx.emit({ status: 'silent', at: ctx.time })
    ctx.state.isSilent = true
  }
$$;

CREATE MATERIALIZED VIEW alerts AS
SELECT * FROM silences(TABLE heartbeats PARTITION BY device ORDER BY ts, 60);

INSERT INTO heartbeats VALUES
  ('pump',  '2024-03-01 12:00:00'), ('valve', '2024-03-01 12:00:10'), ('meter', '2024-03-01 12:00:20'),
  ('pump',  '2024-03-01 12:00:50'), ('pump',  '2024-03-01 12:01:40'), ('valve', '2024-03-01 12:02:00'),
  ('pump',  '2024-03-01 12:02:30');

SELECT * FROM alerts ORDER BY at;
