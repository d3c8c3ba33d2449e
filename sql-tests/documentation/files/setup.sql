CREATE TABLE sales (day date, amount numeric(8,2));
