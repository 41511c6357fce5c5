-- The catalogs and syntax that Power BI uses, through the older Npgsql that it bundles.

-- name: types
SELECT ns.nspname, ty.typname, ty.oid, ty.typrelid, ty.typbasetype,
       CASE WHEN pg_proc.proname = 'array_recv' THEN 'a' ELSE ty.typtype END AS type,
       CASE WHEN pg_proc.proname = 'array_recv' THEN ty.typelem
            WHEN ty.typtype = 'r' THEN rngsubtype ELSE 0 END AS item_oid,
       CASE WHEN pg_proc.proname IN ('array_recv', 'oidvectorrecv') THEN 1 ELSE 0 END AS stage
FROM pg_type AS ty
JOIN pg_namespace AS ns ON (ns.oid = ty.typnamespace)
JOIN pg_proc ON pg_proc.oid = ty.typreceive
LEFT OUTER JOIN pg_type AS item ON (item.oid = ty.typelem)
LEFT OUTER JOIN pg_range ON (pg_range.rngtypid = ty.oid)
WHERE ty.typtype IN ('b', 'r', 'e', 'd')
   OR (pg_proc.proname = 'array_recv' AND item.typtype IN ('b', 'r', 'e', 'd'))
ORDER BY stage

-- name: character_set
select character_set_name from INFORMATION_SCHEMA.character_sets

-- name: tables
select TABLE_SCHEMA, TABLE_NAME, TABLE_TYPE from INFORMATION_SCHEMA.tables
where TABLE_SCHEMA not in ('information_schema', 'pg_catalog') order by TABLE_SCHEMA, TABLE_NAME

-- name: columns
select COLUMN_NAME, ORDINAL_POSITION, IS_NULLABLE, DATA_TYPE from INFORMATION_SCHEMA.columns
where TABLE_SCHEMA = 'db' and TABLE_NAME = 't' order by TABLE_SCHEMA, TABLE_NAME, ORDINAL_POSITION
