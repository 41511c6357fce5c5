-- Makes a table of many small files, compacts it, and expires its history.
-- It starts by dropping its own table, so it can be run again.

CREATE NAMESPACE IF NOT EXISTS quickstart;
DROP TABLE IF EXISTS quickstart.orders;

CREATE TABLE quickstart.orders (
    id         BIGINT NOT NULL,
    region     STRING,
    amount     DECIMAL(9, 2),
    ordered_at TIMESTAMPTZ
) PARTITIONED BY (region);

-- Each INSERT is a commit, and leaves one small file in each of the three partitions.
INSERT INTO quickstart.orders
SELECT value, ['eu', 'us', 'asia'][value % 3 + 1], value % 9973 * 0.25, to_timestamp(1700000000 + value)
FROM range(10000);
INSERT INTO quickstart.orders SELECT id + 10000, region, amount, ordered_at FROM quickstart.orders WHERE id < 10000;
INSERT INTO quickstart.orders SELECT id + 20000, region, amount, ordered_at FROM quickstart.orders WHERE id < 10000;
INSERT INTO quickstart.orders SELECT id + 30000, region, amount, ordered_at FROM quickstart.orders WHERE id < 10000;

-- Old files need no rewriting: they read the new column as null.
ALTER TABLE quickstart.orders ADD COLUMN coupon STRING;
INSERT INTO quickstart.orders
SELECT id + 40000, region, amount, ordered_at, 'SPRING' FROM quickstart.orders WHERE id < 10000;

SELECT partition, file_count, record_count FROM table_partitions('quickstart.orders');

-- See the plan, then run it.
EXPLAIN OPTIMIZE TABLE quickstart.orders;
OPTIMIZE TABLE quickstart.orders;

SELECT * FROM table_history('quickstart.orders');

-- The small files stay on disk for as long as an old snapshot can reach them.
VACUUM TABLE quickstart.orders EXPIRE SNAPSHOTS OLDER_THAN now() RETAIN_LAST 1;

SELECT region, count(*) AS orders, sum(amount) AS revenue, count(coupon) AS coupons
FROM quickstart.orders GROUP BY region ORDER BY region;
