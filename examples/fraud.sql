-- Card testing: a thief tries a card with several tiny payments, and then makes a large one.
-- Run it with: millrace run examples/fraud.sql

CREATE TABLE payments (card text, amount numeric(10,2), merchant text, ts timestamp,
                       WATERMARK FOR ts AS ts - INTERVAL '1 minute');

CREATE FUNCTION is_tiny(amount numeric) RETURNS bool RETURN amount < 2;

CREATE FUNCTION masked(card text) RETURNS text LANGUAGE javascript AS $$
  return card.replace(/\d(?=\d{4})/g, '*')
$$;

CREATE MATERIALIZED VIEW suspects AS
SELECT masked(card) AS card, probes, merchants, amount, ts
FROM payments MATCH_RECOGNIZE (
  PARTITION BY card ORDER BY ts
  MEASURES count(probe.*) AS probes, count(DISTINCT probe.merchant) AS merchants, hit.amount AS amount, hit.ts AS ts
  AFTER MATCH SKIP PAST LAST ROW
  PATTERN (probe{2,} hit) WITHIN INTERVAL '10 minutes'
  DEFINE probe AS is_tiny(amount),
         hit   AS amount > 100 * max(probe.amount));

INSERT INTO payments VALUES
  ('40001111', 1.00,   'music',  '2024-03-01 09:00:00'),
  ('40002222', 1.50,   'bakery', '2024-03-01 09:00:30'),
  ('40001111', 0.50,   'games',  '2024-03-01 09:02:00'),
  ('40001111', 1.00,   'games',  '2024-03-01 09:01:30'),  -- out of order
  ('40002222', 1.20,   'bus',    '2024-03-01 09:03:00'),
  ('40001111', 899.00, 'phones', '2024-03-01 09:04:00'),
  ('40002222', 650.00, 'rent',   '2024-03-01 09:30:00'),  -- too long after the small ones
  ('40003333', 12.00,  'books',  '2024-03-01 09:45:00');

SELECT * FROM suspects;
