-- Millrace follows this table.
CREATE TABLE categories (domain text PRIMARY KEY, category text NOT NULL);

INSERT INTO categories VALUES
  ('videos.example', 'media'), ('music.example', 'media'), ('news.example', 'media'),
  ('shop.example', 'commerce'), ('bank.example', 'commerce'), ('travel.example', 'commerce'),
  ('ad-exchange.test', 'advertising'), ('pixel-tracker.test', 'advertising'),
  ('coin-miner.test', 'malware'), ('botnet.test', 'malware');

-- And it keeps this one current.
CREATE TABLE category_totals (category text PRIMARY KEY, requests bigint NOT NULL);
