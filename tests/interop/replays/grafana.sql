-- The catalogs, functions and syntax of Grafana's query builder, and what its macros expand to.

-- name: version
SELECT current_setting('server_version_num')::int/100 AS version

-- name: timescale
SELECT extversion FROM pg_extension WHERE extname = 'timescaledb'

-- name: schemas
SELECT schema_name AS "name" FROM information_schema.schemata
WHERE schema_name NOT IN ('information_schema', 'pg_catalog', 'pg_toast') ORDER BY schema_name

-- name: tables
SELECT CASE WHEN quote_ident(table_schema) IN (
           SELECT CASE WHEN trim(path[n]) = '"$user"' THEN user ELSE trim(path[n]) END
           FROM generate_series(
                    array_lower(string_to_array(current_setting('search_path'), ','), 1),
                    array_upper(string_to_array(current_setting('search_path'), ','), 1)) AS n,
                string_to_array(current_setting('search_path'), ',') path)
       THEN quote_ident(table_name)
       ELSE quote_ident(table_schema) || '.' || quote_ident(table_name) END AS "table"
FROM information_schema.tables
WHERE quote_ident(table_schema) NOT IN ('information_schema', 'pg_catalog')
ORDER BY CASE WHEN quote_ident(table_schema) IN (
           SELECT CASE WHEN trim(path[n]) = '"$user"' THEN user ELSE trim(path[n]) END
           FROM generate_series(
                    array_lower(string_to_array(current_setting('search_path'), ','), 1),
                    array_upper(string_to_array(current_setting('search_path'), ','), 1)) AS n,
                string_to_array(current_setting('search_path'), ',') path)
       THEN 0 ELSE 1 END, 1

-- name: columns
SELECT quote_ident(column_name) AS "column", data_type AS "type"
FROM information_schema.columns
WHERE CASE WHEN array_length(parse_ident('db.t'), 1) = 2
      THEN quote_ident(table_schema) = (parse_ident('db.t'))[1]
          AND quote_ident(table_name) = (parse_ident('db.t'))[2]
      ELSE quote_ident(table_name) = 'db.t' AND quote_ident(table_schema) IN (
           SELECT CASE WHEN trim(path[n]) = '"$user"' THEN user ELSE trim(path[n]) END
           FROM generate_series(
                    array_lower(string_to_array(current_setting('search_path'), ','), 1),
                    array_upper(string_to_array(current_setting('search_path'), ','), 1)) AS n,
                string_to_array(current_setting('search_path'), ',') path)
      END

-- name: series
SELECT floor(extract(epoch from at)/86400)*86400 AS "time", count(*) AS "rows"
FROM db.t WHERE at BETWEEN '2024-01-01T00:00:00Z' AND '2024-01-02T23:59:59.999Z'
GROUP BY 1 ORDER BY 1
