CREATE TABLE accounts (id int PRIMARY KEY, balance numeric(12,2) CHECK (balance >= 0));
INSERT INTO accounts VALUES (1, 100), (2, 0);
CREATE TABLE payments (payer int, payee int, amount numeric(12,2)) WITH (append_only = true);
