-- The catalogs and syntax with which Npgsql loads types. It sends them in one string.

-- name: version
SELECT version();

-- name: types
SELECT ns.nspname, found.oid, found.typname, found.typtype, found.typnotnull, found.item_oid
FROM (
    -- An array is known by its receive function.
    SELECT typ.oid, typ.typnamespace, typ.typname, typ.typtype, typ.typnotnull, typ.relkind,
           item.oid AS item_oid, item.typname AS item_name, item_rel.relkind AS item_relkind,
           CASE WHEN item_recv.proname = 'array_recv' THEN 'a' ELSE item.typtype END AS item_kind
    FROM (
        SELECT typ.oid, typnamespace, typname, typnotnull, relkind,
               CASE WHEN recv.proname = 'array_recv' THEN 'a' ELSE typ.typtype END AS typtype,
               CASE WHEN recv.proname = 'array_recv' THEN typ.typelem
                    WHEN typ.typtype = 'r' THEN rngsubtype
                    WHEN typ.typtype = 'm'
                        THEN (SELECT rngtypid FROM pg_range WHERE rngmultitypid = typ.oid)
                    WHEN typ.typtype = 'd' THEN typ.typbasetype
               END AS item_oid
        FROM pg_type AS typ
        LEFT JOIN pg_class AS rel ON (rel.oid = typ.typrelid)
        LEFT JOIN pg_proc AS recv ON recv.oid = typ.typreceive
        LEFT JOIN pg_range ON (pg_range.rngtypid = typ.oid)
    ) AS typ
    LEFT JOIN pg_type AS item ON item.oid = item_oid
    LEFT JOIN pg_class AS item_rel ON (item_rel.oid = item.typrelid)
    LEFT JOIN pg_proc AS item_recv ON item_recv.oid = item.typreceive
) AS found
JOIN pg_namespace AS ns ON (ns.oid = typnamespace)
WHERE typtype IN ('b', 'r', 'm', 'e', 'd')
   OR (typtype = 'c' AND relkind = 'c')
   OR (typtype = 'p' AND typname IN ('record', 'void'))
   OR (typtype = 'a' AND (item_kind IN ('b', 'r', 'm', 'e', 'd')
                          OR (item_kind = 'p' AND item_name IN ('record', 'void'))
                          OR (item_kind = 'c' AND item_relkind = 'c')))
ORDER BY CASE WHEN typtype IN ('b', 'e', 'p') THEN 0
              WHEN typtype IN ('r', 'm', 'c') THEN 1
              WHEN typtype = 'd' AND item_kind <> 'a' THEN 2
              WHEN typtype = 'a' THEN 3
              ELSE 4 END;

-- name: composites
SELECT typ.oid, col.attname, col.atttypid
FROM pg_type AS typ
JOIN pg_namespace AS ns ON (ns.oid = typ.typnamespace)
JOIN pg_class AS rel ON (rel.oid = typ.typrelid)
JOIN pg_attribute AS col ON (col.attrelid = typ.typrelid)
WHERE (typ.typtype = 'c' AND rel.relkind = 'c') AND attnum > 0 AND NOT attisdropped
ORDER BY typ.oid, col.attnum;

-- name: enums
SELECT pg_type.oid, enumlabel FROM pg_enum JOIN pg_type ON pg_type.oid = enumtypid
ORDER BY oid, enumsortorder;
