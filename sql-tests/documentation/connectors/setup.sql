CREATE TABLE totals (customer int PRIMARY KEY, total bigint);
