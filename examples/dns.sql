-- A resolver's log, enriched with geography, domain names and a blacklist, on a live dashboard.
-- `millrace demo` loads this file; docs/demo.md is a tour of it. All of the data is made up.

-- Queries arrive a little out of order. The few that are more than 4 seconds behind go to millrace.rejected.
CREATE SOURCE dns_queries (
  id         bigint,
  ts         timestamptz,
  client     inet,
  name       text,
  type       text,
  status     text,
  latency_ms int,
  WATERMARK FOR ts AS ts - INTERVAL '1 second'
) WITH (connector = 'generator', kind = 'dns', rows_per_second = 5000, real_time = true, allowed_lateness = '3 seconds');

-- Geography. The networks are private ones, given to countries at random: docs/demo.md shows how to load real ones.

CREATE TABLE countries (code text PRIMARY KEY, name text NOT NULL);

INSERT INTO countries VALUES
  ('AR', 'Argentina'), ('AU', 'Australia'),      ('BR', 'Brazil'),        ('CA', 'Canada'),      ('CL', 'Chile'),
  ('CN', 'China'),     ('CO', 'Colombia'),       ('DE', 'Germany'),       ('DZ', 'Algeria'),     ('EG', 'Egypt'),
  ('ES', 'Spain'),     ('ET', 'Ethiopia'),       ('FI', 'Finland'),       ('FR', 'France'),      ('GB', 'United Kingdom'),
  ('ID', 'Indonesia'), ('IN', 'India'),          ('IT', 'Italy'),         ('JP', 'Japan'),       ('KE', 'Kenya'),
  ('KR', 'South Korea'), ('KZ', 'Kazakhstan'),   ('MA', 'Morocco'),       ('MX', 'Mexico'),      ('NG', 'Nigeria'),
  ('NL', 'Netherlands'), ('NO', 'Norway'),       ('NZ', 'New Zealand'),   ('PE', 'Peru'),        ('PH', 'Philippines'),
  ('PK', 'Pakistan'),  ('PL', 'Poland'),         ('SA', 'Saudi Arabia'),  ('SE', 'Sweden'),      ('TH', 'Thailand'),
  ('TR', 'Turkey'),    ('UA', 'Ukraine'),        ('US', 'United States'), ('VN', 'Vietnam'),     ('ZA', 'South Africa');

CREATE TABLE networks (network cidr PRIMARY KEY, country text NOT NULL);

INSERT INTO networks
SELECT network::cidr, country
FROM unnest('{US,IN,DE,BR,JP,GB,FR,CA,AU,ID,MX,KR,CN,ES,IT,NG,NL,PL,ZA,TR,
              AR,SE,VN,EG,PH,CO,TH,UA,PK,KE,SA,CL,NO,MA,PE,FI,NZ,KZ,DZ,ET}'::text[]) WITH ORDINALITY AS r (country, region),
     unnest(ARRAY[format('10.%s.0.0/16', region), format('2001:db8:%s::/48', to_hex(region))]) AS network;

-- The dashboard's forms write to this table.

CREATE TABLE blacklist (domain text PRIMARY KEY, since timestamptz NOT NULL DEFAULT now());

INSERT INTO blacklist (domain) VALUES ('coin-miner.test'), ('pixel-tracker.test');

-- Each query meets the networks as they are when it arrives, so the join remembers no queries.
CREATE VIEW dns_enriched AS
SELECT q.*, n.country, registrable_domain(q.name) AS domain, public_suffix(q.name) AS suffix
FROM dns_queries q
LEFT JOIN networks FOR SYSTEM_TIME AS OF proctime() AS n ON n.network >>= q.client;

-- Counts for each second of the last two minutes. A second shows once nearly all of its queries are in, and late ones
-- correct it. Old seconds leave, so the view stays the same size. It keeps no history of its changes on disk.
CREATE MATERIALIZED VIEW dns_counts WITH (history = '0') AS
SELECT window_end, country, domain, count(*) AS requests, count(*) FILTER (WHERE status <> 'NOERROR') AS failures
FROM TUMBLE(dns_enriched, ts, INTERVAL '1 second')
GROUP BY window_end, country, domain
HAVING window_end BETWEEN now() - INTERVAL '123 seconds' AND now() - INTERVAL '3 seconds';

-- An ordinary join: a change to the blacklist revises all of the two minutes at once.
CREATE MATERIALIZED VIEW dns_traffic WITH (history = '1 minute') AS
SELECT window_end, country,
       sum(CASE WHEN b.domain IS NULL THEN requests - failures ELSE 0 END)::bigint AS answered,
       sum(CASE WHEN b.domain IS NULL THEN failures ELSE 0 END)::bigint AS failed,
       sum(CASE WHEN b.domain IS NULL THEN 0 ELSE requests END)::bigint AS blocked
FROM dns_counts c LEFT JOIN blacklist b ON b.domain = c.domain
GROUP BY window_end, country;

CREATE MATERIALIZED VIEW dns_domains WITH (history = '1 minute') AS
SELECT country, domain, sum(requests)::bigint AS requests FROM dns_counts GROUP BY country, domain;

-- The newest of every 50th query, 20 for each country, refreshed once a second so that a person can read them.
CREATE MATERIALIZED VIEW dns_samples WITH (history = '1 minute') AS
SELECT ts, client, country, name, domain, suffix, type, status
FROM (SELECT *, row_number() OVER (PARTITION BY country ORDER BY ts DESC) AS age FROM dns_enriched WHERE id % 50 = 0)
WHERE age <= 20
EMIT AFTER DELAY INTERVAL '1 second' ALIGNED;

-- Widgets read only the small views above, so a viewer's choice of country shows at once.
CREATE DASHBOARD dns WITH (title = 'DNS traffic', description = 'The last two minutes of a made-up resolver') (
  country INPUT text WITH (title = 'Country', placeholder = 'All countries', left = 0, top = 0, width = 4, height = 1)
    AS (SELECT code, name FROM countries ORDER BY name),

  block FORM WITH (title = 'Block a domain', submit = 'Block', left = 4, top = 0, width = 4, height = 1)
    AS (INSERT INTO blacklist (domain) VALUES (coalesce(registrable_domain(trim(:domain)), lower(trim(:domain))))
        ON CONFLICT DO NOTHING),

  unblock FORM WITH (title = 'Unblock a domain', submit = 'Unblock', left = 8, top = 0, width = 4, height = 1)
    AS (DELETE FROM blacklist WHERE domain = coalesce(registrable_domain(trim(:domain)), lower(trim(:domain)))),

  rate NUMBER WITH (title = 'Queries a second', value = 'requests', left = 0, top = 1, width = 3, height = 1)
    AS (SELECT sum(answered + failed + blocked) AS requests FROM dns_traffic
        WHERE :country IS NULL OR country = :country GROUP BY window_end ORDER BY window_end DESC LIMIT 1),

  blocked GAUGE WITH (title = 'Blocked', unit = '%', decimals = 1, max = 100, warn = 25, alert = 50,
                      left = 0, top = 2, width = 3, height = 3)
    AS (SELECT 100.0 * sum(blocked) / sum(answered + failed + blocked) AS percent FROM dns_traffic
        WHERE :country IS NULL OR country = :country),

  history LINE WITH (title = 'Queries by outcome', x = 'window_end', y = 'answered, failed, blocked',
                     area = true, stacked = true, left = 3, top = 1, width = 6, height = 4)
    AS (SELECT window_end, sum(answered) AS answered, sum(failed) AS failed, sum(blocked) AS blocked FROM dns_traffic
        WHERE :country IS NULL OR country = :country GROUP BY window_end ORDER BY window_end),

  domains BAR WITH (title = 'Top allowed domains', x = 'domain', y = 'requests', horizontal = true,
                    left = 9, top = 1, width = 3, height = 4)
    AS (SELECT domain, sum(requests) AS requests FROM dns_domains d
        WHERE (:country IS NULL OR country = :country) AND NOT EXISTS (SELECT FROM blacklist b WHERE b.domain = d.domain)
        GROUP BY domain ORDER BY requests DESC LIMIT 8),

  origins MAP WITH (title = 'Allowed queries by country', description = 'The geography is made up. Click a country to filter.',
                    region = 'country', value = 'requests', sets = 'country', left = 0, top = 5, width = 6, height = 5)
    AS (SELECT country, sum(answered + failed) AS requests FROM dns_traffic WHERE country IS NOT NULL GROUP BY country),

  latest TABLE WITH (title = 'A sample of the latest queries', left = 6, top = 5, width = 6, height = 5)
    AS (SELECT ts AS "time", client, country, name,
               CASE WHEN b.domain IS NULL THEN status ELSE 'BLOCKED' END AS status
        FROM dns_samples s LEFT JOIN blacklist b ON b.domain = s.domain
        WHERE :country IS NULL OR country = :country ORDER BY ts DESC LIMIT 20),

  suffixes BAR WITH (title = 'Queries by public suffix', left = 0, top = 10, width = 6, height = 3)
    AS (SELECT public_suffix(domain) AS suffix, sum(requests) AS requests FROM dns_domains
        WHERE :country IS NULL OR country = :country GROUP BY suffix ORDER BY requests DESC LIMIT 10),

  blacklisted TABLE WITH (title = 'Blacklist', left = 6, top = 10, width = 6, height = 3)
    AS (SELECT domain, since FROM blacklist ORDER BY since DESC, domain)
);
