-- The catalogs, functions and syntax that DBeaver uses to connect and to fill its navigator.

-- name: float_digits
SET extra_float_digits = 3

-- name: application
SET application_name = 'DBeaver 25 - Main <lake>'

-- name: session
SELECT current_schema(), session_user

-- name: search_path
SHOW search_path

-- name: version
SELECT version()

-- name: setting
SELECT * FROM pg_catalog.pg_settings WHERE name = ?

-- name: database
SELECT d.oid, d.* FROM pg_catalog.pg_database d WHERE datname = ?

-- name: keywords
SELECT string_agg(word, ',') FROM pg_catalog.pg_get_keywords()
WHERE word <> ALL ('{all,from,select}'::text[])

-- name: enum_probe
SELECT * FROM pg_catalog.pg_enum WHERE 1 <> 1 LIMIT 1

-- name: class_probe
SELECT reltype FROM pg_catalog.pg_class WHERE 1 <> 1 LIMIT 1

-- name: types
SELECT ty.oid, ty.*, rel.relkind, note.description,
       format_type(nullif(ty.typbasetype, 0), ty.typtypmod) AS base_type
FROM pg_catalog.pg_type ty
LEFT OUTER JOIN pg_catalog.pg_type item ON item.oid = ty.typelem
LEFT OUTER JOIN pg_catalog.pg_class rel ON rel.oid = ty.typrelid
LEFT OUTER JOIN pg_catalog.pg_description note ON note.objoid = ty.oid
WHERE ty.typname IS NOT NULL
  AND (rel.relkind IS NULL OR rel.relkind = 'c')
  AND (item.typcategory IS NULL OR item.typcategory <> 'C')

-- name: type_on_path
SELECT ns.nspname = ANY (current_schemas(true)) AS on_path, ns.nspname, ty.typname
FROM pg_catalog.pg_type ty JOIN pg_catalog.pg_namespace ns ON ns.oid = ty.typnamespace
WHERE ty.oid = ?

-- name: type_kind
SELECT typinput = 'pg_catalog.array_in'::regproc AS is_array, typtype, typname, pg_type.oid
FROM pg_catalog.pg_type
LEFT JOIN (
    SELECT ns.oid AS schema_oid, ns.nspname, entry.place
    FROM pg_namespace AS ns
    JOIN (
        SELECT step.place, (current_schemas(false))[step.place] AS nspname
        FROM generate_series(1, array_upper(current_schemas(false), 1)) AS step(place)
    ) AS entry USING (nspname)
) AS searched ON searched.schema_oid = typnamespace
WHERE pg_type.oid = ?
ORDER BY searched.place, pg_type.oid DESC

-- name: schemas
SELECT ns.oid, ns.*, note.description
FROM pg_catalog.pg_namespace ns
LEFT OUTER JOIN pg_catalog.pg_description note
    ON note.objoid = ns.oid AND note.objsubid = 0 AND note.classoid = 'pg_namespace'::regclass
ORDER BY nspname

-- name: tables
SELECT rel.oid, rel.*, note.description,
       pg_catalog.pg_get_expr(rel.relpartbound, rel.oid) AS bounds,
       pg_catalog.pg_get_partkeydef(rel.oid) AS partitioning
FROM pg_catalog.pg_class rel
LEFT OUTER JOIN pg_catalog.pg_description note
    ON note.objoid = rel.oid AND note.objsubid = 0 AND note.classoid = 'pg_class'::regclass
WHERE rel.relnamespace = ? AND rel.relkind NOT IN ('i', 'I', 'c')

-- name: sizes
SELECT rel.oid, pg_catalog.pg_total_relation_size(rel.oid) AS total_size,
       pg_catalog.pg_relation_size(rel.oid) AS own_size
FROM pg_class rel WHERE rel.relnamespace = ?

-- name: procedures
SELECT f.oid AS own_oid, f.*, pg_catalog.pg_get_expr(f.proargdefaults, 0) AS defaults,
       note.description
FROM pg_catalog.pg_proc f LEFT OUTER JOIN pg_catalog.pg_description note ON note.objoid = f.oid
WHERE f.pronamespace = ? ORDER BY f.proname

-- name: columns
SELECT rel.relname, col.*, pg_catalog.pg_get_expr(def.adbin, def.adrelid, true) AS default_value,
       note.description, link.objid
FROM pg_catalog.pg_attribute col
INNER JOIN pg_catalog.pg_class rel ON (col.attrelid = rel.oid)
LEFT OUTER JOIN pg_catalog.pg_attrdef def
    ON (def.adrelid = col.attrelid AND def.adnum = col.attnum)
LEFT OUTER JOIN pg_catalog.pg_description note
    ON (note.objoid = rel.oid AND note.objsubid = col.attnum)
LEFT OUTER JOIN pg_depend link
    ON link.refobjid = col.attrelid AND link.refobjsubid = col.attnum AND link.deptype = 'i'
    AND link.classid = link.refclassid
WHERE NOT col.attisdropped AND rel.relkind NOT IN ('i', 'I', 'c') AND rel.oid = ?
ORDER BY col.attnum

-- name: constraints
SELECT con.oid, con.*, own.relname AS table_name, other.relnamespace AS other_schema,
       note.description,
       CASE WHEN con.contype = 'c' THEN "substring"(pg_get_constraintdef(con.oid), 7)
            ELSE NULL END source_text
FROM pg_catalog.pg_constraint con
INNER JOIN pg_catalog.pg_class own ON own.oid = con.conrelid
LEFT OUTER JOIN pg_catalog.pg_class other ON other.oid = con.confrelid
LEFT OUTER JOIN pg_catalog.pg_description note
    ON note.objoid = con.oid AND note.objsubid = 0 AND note.classoid = 'pg_constraint'::regclass
WHERE con.conrelid = ? ORDER BY con.oid

-- name: indexes
SELECT ix.*, ix.indkey AS keys, rel.relname, rel.relnamespace, rel.relam, rel.reltablespace,
       own.relname AS table_name, note.description,
       pg_catalog.pg_get_expr(ix.indpred, ix.indrelid) AS predicate,
       pg_catalog.pg_get_expr(ix.indexprs, ix.indrelid, true) AS expressions,
       pg_catalog.pg_relation_size(ix.indexrelid) AS bytes,
       pg_catalog.pg_stat_get_numscans(ix.indexrelid) AS scans
FROM pg_catalog.pg_index ix
INNER JOIN pg_catalog.pg_class rel ON rel.oid = ix.indexrelid
INNER JOIN pg_catalog.pg_class own ON own.oid = ix.indrelid
LEFT OUTER JOIN pg_catalog.pg_description note ON note.objoid = ix.indexrelid
WHERE ix.indrelid = ? ORDER BY table_name, rel.relname

-- name: parents
SELECT link.*, rel.relnamespace FROM pg_catalog.pg_inherits link, pg_catalog.pg_class rel
WHERE link.inhrelid = ? AND rel.oid = link.inhparent ORDER BY link.inhseqno

-- name: roles
SELECT r.oid, r.*, note.description
FROM pg_catalog.pg_roles r LEFT JOIN pg_catalog.pg_shdescription note ON r.oid = note.objoid
ORDER BY r.rolname
