CREATE TABLE items (id int, net numeric(8,2));
CREATE TABLE heartbeats (device text, ts timestamp, WATERMARK FOR ts AS ts);
