-- Makes shop.orders as a stream of small commits would leave it. Starts afresh at each run.

CREATE NAMESPACE IF NOT EXISTS shop;
DROP TABLE IF EXISTS shop.orders PURGE;

CREATE TABLE shop.orders (
    id         BIGINT NOT NULL,
    region     STRING,
    status     STRING,
    amount     DECIMAL(9, 2),
    ordered_at TIMESTAMPTZ
) PARTITIONED BY (region)
TBLPROPERTIES ('write.delete.mode' = 'merge-on-read', 'write.update.mode' = 'merge-on-read');

-- Each INSERT leaves a snapshot, a manifest, and a small file in each of the five regions.
INSERT INTO shop.orders
SELECT value, ['africa', 'america', 'asia', 'europe', 'oceania'][value % 5 + 1], 'open',
       value % 997 * 0.25, to_timestamp(1767225600 + value * 60)
FROM range(1000);
INSERT INTO shop.orders SELECT id + 1000, region, status, amount, ordered_at + INTERVAL '1 days' FROM shop.orders WHERE id < 1000;
INSERT INTO shop.orders SELECT id + 2000, region, status, amount, ordered_at + INTERVAL '2 days' FROM shop.orders WHERE id < 1000;
INSERT INTO shop.orders SELECT id + 3000, region, status, amount, ordered_at + INTERVAL '3 days' FROM shop.orders WHERE id < 1000;
INSERT INTO shop.orders SELECT id + 4000, region, status, amount, ordered_at + INTERVAL '4 days' FROM shop.orders WHERE id < 1000;
INSERT INTO shop.orders SELECT id + 5000, region, status, amount, ordered_at + INTERVAL '5 days' FROM shop.orders WHERE id < 1000;
INSERT INTO shop.orders SELECT id + 6000, region, status, amount, ordered_at + INTERVAL '6 days' FROM shop.orders WHERE id < 1000;
INSERT INTO shop.orders SELECT id + 7000, region, status, amount, ordered_at + INTERVAL '7 days' FROM shop.orders WHERE id < 1000;
INSERT INTO shop.orders SELECT id + 8000, region, status, amount, ordered_at + INTERVAL '8 days' FROM shop.orders WHERE id < 1000;
INSERT INTO shop.orders SELECT id + 9000, region, status, amount, ordered_at + INTERVAL '9 days' FROM shop.orders WHERE id < 1000;
INSERT INTO shop.orders SELECT id + 10000, region, status, amount, ordered_at + INTERVAL '10 days' FROM shop.orders WHERE id < 1000;
INSERT INTO shop.orders SELECT id + 11000, region, status, amount, ordered_at + INTERVAL '11 days' FROM shop.orders WHERE id < 1000;

-- These add delete files, which every later query must apply.
UPDATE shop.orders SET status = 'shipped' WHERE id % 3 = 0;
DELETE FROM shop.orders WHERE id % 12 = 1;
