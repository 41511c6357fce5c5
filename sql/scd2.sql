-- A type 2 slowly changing dimension: every version of a row is kept, with the time in which it held.
-- It starts by replacing its own tables, so it can be run again.

CREATE NAMESPACE IF NOT EXISTS scd;

CREATE OR REPLACE TABLE scd.store_history (id BIGINT, city STRING, valid_from TIMESTAMPTZ, valid_to TIMESTAMPTZ);

CREATE OR REPLACE TABLE scd.stores (id BIGINT, city STRING) AS VALUES (1, 'Oslo'), (2, 'Lyon');
CALL system.scd2(source => 'scd.stores', target => 'scd.store_history', on => ['id'], track_cols => ['city']);

-- Store 2 moves, so its row is closed and a new one opened, at one instant. Store 3 is new.
INSERT OVERWRITE scd.stores VALUES (1, 'Oslo'), (2, 'Paris'), (3, 'Graz');
CALL system.scd2(source => 'scd.stores', target => 'scd.store_history', on => ['id'], track_cols => ['city']);

SELECT id, city, valid_to IS NULL AS is_current FROM scd.store_history ORDER BY id, valid_from;
