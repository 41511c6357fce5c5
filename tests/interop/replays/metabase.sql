-- The catalogs, functions and syntax that Metabase uses to sync a database and to draw a chart.

-- name: time_zone
show timezone;

-- name: catalog
select current_catalog

-- name: privileges
with granted as (
    select NULL as role, o.schemaname as schema, o.objectname as table,
           pg_catalog.has_any_column_privilege(current_user,
               '"' || replace(o.schemaname, '"', '""') || '"."'
                   || replace(o.objectname, '"', '""') || '"', 'select') as select,
           pg_catalog.has_any_column_privilege(current_user,
               '"' || o.schemaname || '"."' || o.objectname || '"', 'update') as update,
           pg_catalog.has_table_privilege(current_user,
               '"' || o.schemaname || '"."' || o.objectname || '"', 'INSERT') as insert,
           pg_catalog.has_table_privilege(current_user,
               '"' || o.schemaname || '"."' || o.objectname || '"', 'delete') as delete
    from (
        select schemaname, tablename as objectname from pg_catalog.pg_tables
        union select schemaname, viewname as objectname from pg_catalog.pg_views
        union select schemaname, matviewname as objectname from pg_catalog.pg_matviews
    ) o
    where o.schemaname !~ '^pg_' and o.schemaname <> 'information_schema'
      and pg_catalog.has_schema_privilege(current_user, o.schemaname, 'usage')
)
select g.* from granted g

-- name: tables
SELECT "ns"."nspname" AS "schema", "rel"."relname" AS "name",
       CASE "rel"."relkind" WHEN 'r' THEN 'TABLE' WHEN 'v' THEN 'VIEW' ELSE NULL END AS "type",
       "note"."description" AS "description", NULLIF("use"."n_live_tup", 0) AS "rows"
FROM "pg_catalog"."pg_class" AS "rel"
INNER JOIN "pg_catalog"."pg_namespace" AS "ns" ON "rel"."relnamespace" = "ns"."oid"
LEFT JOIN "pg_catalog"."pg_description" AS "note"
    ON ("rel"."oid" = "note"."objoid") AND ("note"."objsubid" = 0)
    AND ("note"."classoid" = 'pg_class'::regclass)
LEFT JOIN "pg_stat_user_tables" AS "use"
    ON ("ns"."nspname" = "use"."schemaname") AND ("rel"."relname" = "use"."relname")
WHERE ("ns"."nspname" !~ '^pg_') AND ("ns"."nspname" <> 'information_schema')
  AND rel.relkind in ('r', 'p', 'v', 'f', 'm') AND ("ns"."nspname" IN (?))
ORDER BY "type" ASC, "schema" ASC, "name" ASC

-- name: enums
SELECT nspname, typname FROM pg_type ty JOIN pg_namespace ns ON ns.oid = ty.typnamespace
WHERE ty.oid IN (SELECT DISTINCT enumtypid FROM pg_enum e)

-- name: fields
SELECT col.column_name AS "name",
       CASE WHEN col.udt_schema IN ('public', 'pg_catalog') THEN FORMAT('%s', col.udt_name)
            ELSE FORMAT('"%s"."%s"', col.udt_schema, col.udt_name) END AS "type",
       col.ordinal_position - 1 AS "position", col.table_name AS "table-name",
       pk.column_name IS NOT NULL AS "key",
       COL_DESCRIPTION(
           CAST(CAST(FORMAT('%I.%I', CAST(col.table_schema AS TEXT), CAST(col.table_name AS TEXT))
               AS REGCLASS) AS OID),
           col.ordinal_position) AS "comment",
       (column_default IS NULL OR LOWER(column_default) = 'null') AND is_nullable = 'NO'
           AND NOT (column_default IS NOT NULL AND column_default LIKE '%nextval(%'
                    OR is_identity <> 'NO') AS "required",
       column_default AS "default", is_generated = 'ALWAYS' AS "generated"
FROM information_schema.columns AS col
LEFT JOIN (
    SELECT con.table_schema, con.table_name, part.column_name
    FROM information_schema.table_constraints AS con
    INNER JOIN information_schema.key_column_usage AS part
        ON con.constraint_name = part.constraint_name AND con.table_schema = part.table_schema
        AND con.table_name = part.table_name
    WHERE con.constraint_type = 'PRIMARY KEY'
) AS pk ON col.table_schema = pk.table_schema AND col.table_name = pk.table_name
    AND col.column_name = pk.column_name
WHERE col.table_schema !~ '^information_schema|pg_' AND col.table_schema IN (?)
UNION ALL
SELECT att.attname AS "name", FORMAT('%s', ty.typname) AS "type", att.attnum - 1 AS "position",
       rel.relname AS "table-name", FALSE AS "key",
       COL_DESCRIPTION(rel.oid, att.attnum) AS "comment", FALSE AS "required", NULL AS "default",
       FALSE AS "generated"
FROM pg_catalog.pg_class AS rel
INNER JOIN pg_catalog.pg_namespace AS ns ON ns.oid = rel.relnamespace
INNER JOIN pg_catalog.pg_attribute AS att ON att.attrelid = rel.oid
INNER JOIN pg_catalog.pg_type AS ty ON ty.oid = att.atttypid
WHERE rel.relkind = 'm' AND att.attnum >= 1 AND ns.nspname IN (?)
ORDER BY "table-name" ASC, "position" ASC

-- name: foreign_keys
SELECT ns.nspname AS "from-schema", here.relname AS "from-table", own.attname AS "from-column",
       there.relname AS "to-table", other.attname AS "to-column"
FROM pg_constraint AS con
INNER JOIN pg_class AS here ON con.conrelid = here.oid
INNER JOIN pg_namespace AS ns ON con.connamespace = ns.oid
INNER JOIN pg_attribute AS own ON con.conrelid = own.attrelid
INNER JOIN pg_class AS there ON con.confrelid = there.oid
INNER JOIN pg_attribute AS other ON con.confrelid = other.attrelid
WHERE con.contype = 'f'::char AND own.attnum = ANY(con.conkey) AND other.attnum = ANY(con.confkey)
  AND ns.nspname IN (?)
ORDER BY "from-schema" ASC, "from-table" ASC

-- name: probe
SELECT TRUE AS "_" FROM "db"."t" WHERE 1 <> 1 LIMIT 0

-- name: sample
SELECT "db"."t"."id" AS "id", SUBSTRING("db"."t"."kind", 1, 1234) AS "substring1"
FROM "db"."t" LIMIT 10000

-- name: chart
SELECT CAST(DATE_TRUNC('month', "db"."t"."at") AS date) AS "at", COUNT(*) AS "count"
FROM "db"."t" WHERE "db"."t"."at" < (NOW() + INTERVAL '100 year')
GROUP BY CAST(DATE_TRUNC('month', "db"."t"."at") AS date)
ORDER BY CAST(DATE_TRUNC('month', "db"."t"."at") AS date) ASC
