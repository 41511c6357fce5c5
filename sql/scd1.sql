-- A type 1 slowly changing dimension: each customer has one row, and new values overwrite old ones.
-- It starts by replacing its own tables, so it can be run again.

CREATE NAMESPACE IF NOT EXISTS scd;

CREATE OR REPLACE TABLE scd.customers (id BIGINT NOT NULL, name STRING, city STRING)
AS VALUES (1, 'Northwind', 'Oslo'), (2, 'Contoso', 'Lyon'), (3, 'Fabrikam', NULL);

-- A feed may have several rows for one customer.
CREATE OR REPLACE TABLE scd.customer_feed (id BIGINT, name STRING, city STRING, received_at TIMESTAMPTZ)
AS VALUES (1, 'Northwind', 'Oslo',  '2024-03-01 09:00'),
          (2, 'Contoso',   'Nice',  '2024-03-01 09:00'),
          (2, 'Contoso',   'Paris', '2024-03-01 17:00'),
          (3, 'Fabrikam',  'Graz',  '2024-03-01 09:00'),
          (4, 'Litware',   'Turin', '2024-03-01 09:00');

-- Only the newest row of each counts, and a row that has not changed is not rewritten.
MERGE INTO scd.customers c
USING (SELECT DISTINCT ON (id) id, name, city FROM scd.customer_feed ORDER BY id, received_at DESC) f
ON c.id = f.id
WHEN MATCHED AND ((c.name IS DISTINCT FROM f.name) OR (c.city IS DISTINCT FROM f.city)) THEN UPDATE SET *
WHEN NOT MATCHED THEN INSERT *;

SELECT * FROM scd.customers ORDER BY id;
