CREATE TABLE totals (total bigint);
