-- Merge the small files, fold in the deletes and tidy the manifests.
OPTIMIZE TABLE shop.orders;

-- The old files stay for as long as an old snapshot can reach them.
VACUUM TABLE shop.orders EXPIRE SNAPSHOTS OLDER_THAN now() RETAIN_LAST 1;

CHECK TABLE shop.orders;
