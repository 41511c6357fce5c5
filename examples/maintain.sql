-- Maintains one table, and fails if it is still unhealthy afterwards.
--     bergsql -v table=sales.orders -f maintain.sql

OPTIMIZE TABLE :table (MAX_DURATION = '30 minutes');

-- Keeps 5 days of snapshots, or the table's history.expire.max-snapshot-age-ms.
VACUUM TABLE :table EXPIRE SNAPSHOTS;

-- Keeps files of the last 3 days, which may belong to a write that is under way.
VACUUM TABLE :table REMOVE ORPHAN FILES;

ASSERT NOT EXISTS (
    SELECT partition FROM table_files(:'table')
    WHERE file_size_in_bytes < 16000000
    GROUP BY partition HAVING count(*) >= 10
) AS 'a partition still has many small files';

ASSERT (SELECT max(committed_at) FROM table_snapshots(:'table')) > now() - INTERVAL '2 days'
    AS 'nothing has been committed for two days';
