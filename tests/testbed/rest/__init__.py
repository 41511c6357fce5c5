"""A REST catalog on loopback, built from Iceberg's `rest-catalog-open-api.yaml`.

`server` routes and pages, `access` hands out tokens and storage keys, `store` keeps the names,
and `metadata` has Iceberg's Java library judge and apply each commit, as real servers do.
"""
