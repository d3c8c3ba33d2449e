-- A ledger: each payment moves money between two accounts, wholly or not at all.
--   millrace run examples/ledger.sql

CREATE TABLE accounts (name text PRIMARY KEY, balance numeric(12,2) NOT NULL CHECK (balance >= 0));
CREATE TABLE journal (entry bigserial PRIMARY KEY, account text NOT NULL, change numeric(12,2) NOT NULL);
INSERT INTO accounts VALUES ('shop', 100), ('supplier', 0);

-- No reader ever sees a credit without its debit, so this never changes.
CREATE MATERIALIZED VIEW money AS SELECT sum(balance) AS total FROM accounts;

-- An account is opened by its first credit. A debit that would overdraw one breaks the check, and undoes the call.
CREATE PROCEDURE transfer(payer text, payee text, amount numeric) LANGUAGE sql
BEGIN ATOMIC
  INSERT INTO accounts VALUES (payee, amount)
    ON CONFLICT (name) DO UPDATE SET balance = accounts.balance + amount;
  INSERT INTO accounts VALUES (payer, 0) ON CONFLICT DO NOTHING;
  UPDATE accounts SET balance = balance - amount WHERE name = payer;
  INSERT INTO journal (account, change) VALUES (payer, -amount), (payee, amount);
END;

-- A source would do as well: a file, a Kafka topic or a webhook.
CREATE TABLE payments (payer text, payee text, amount numeric(12,2)) WITH (append_only = true);
CREATE TRIGGER settle AFTER INSERT ON payments FOR EACH ROW CALL transfer(NEW.payer, NEW.payee, NEW.amount);

-- The second payment comes too early. The fourth is the same one, once the money is there.
INSERT INTO payments VALUES
  ('shop', 'supplier', 30),
  ('supplier', 'carrier', 45),
  ('shop', 'supplier', 20),
  ('supplier', 'carrier', 45);
WAIT FOR settle;

SELECT * FROM accounts ORDER BY name;
SELECT * FROM journal ORDER BY entry;
SELECT * FROM money;
SELECT reason, raw FROM millrace.rejected WHERE relation = 'payments';
