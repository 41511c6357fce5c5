"""Objects get the right names and places in each store, whatever their size."""

import random
import re

import pyarrow as pa
import pytest

from lakehouse import COMPACT, EXPIRE, ON_SQL_CATALOGS, REMOVE_ORPHANS
from samples import EVENT_COLUMNS, events, insert_events
from testbed.seaweedfs import Seaweedfs
from testbed.warehouse import live_files

ODD = ["a b", "100%", "%41", "a/b", "a:b", "~a", "a+b", "a#b", "a?b&c=d", "..", "*", "grün"]


def test_files_of_several_parts_are_written_and_read(house):
    dice = random.Random(1)
    noise = [dice.randbytes(100_000) for _ in range(220)]
    rows = pa.table({"id": range(len(noise)), "noise": noise})
    house.load(rows, files=2)
    house.sql(COMPACT, "CREATE TABLE db.u AS SELECT * FROM db.t")
    for name in ("db.t", "db.u"):
        table = house.table(name)
        [file] = live_files(table)
        assert house.store.list(file.file_path) == {file.file_path: file.file_size_in_bytes}
        assert file.file_size_in_bytes > 2 * (8 << 20)
        assert table.scan().to_arrow().sort_by("id")["noise"].to_pylist() == noise
    [row] = house.sql("SELECT noise FROM db.u WHERE id = 200")
    assert bytes.fromhex(row["noise"]) == noise[200]


def test_odd_partition_values_name_the_same_objects_in_both_engines(house):
    # A table bucket refuses the folder `kind=`, whoever writes it.
    kinds = ODD if isinstance(house.store, Seaweedfs) else [*ODD, ""]
    ours, theirs = (
        [{"id": start + n, "kind": kind} for n, kind in enumerate(kinds)] for start in (0, 100)
    )
    values = ", ".join(f"({row['id']}, '{row['kind']}')" for row in ours)
    house.sql(
        "CREATE TABLE db.t (id BIGINT, kind STRING) PARTITIONED BY (kind)",
        f"INSERT INTO db.t VALUES {values}",
    )
    house.table().append(pa.Table.from_pylist(theirs))
    assert len(house.live()) == 2 * len(kinds)

    [removed] = house.sql(REMOVE_ORPHANS)
    assert removed["deleted_files_count"] == 0
    house.assert_read(ours + theirs)

    house.sql(COMPACT, EXPIRE)
    assert len(house.live()) == len(kinds)
    assert house.stored() == house.reachable_locations()
    house.assert_read(ours + theirs)


def test_unescaped_characters_in_another_writers_keys_are_taken_literally(house):
    table = house.catalog.create_table("db.t", events([]).schema)
    names = ["a b", "a%20b", "a+b", "100%", "a:b", "~a", "a#b", "a?b", "[a]", "grün"]
    data = f"{table.location()}/data"
    for id_, name in enumerate(names):
        house.put_parquet(f"{data}/{name}.parquet", events([id_]))
    house.sql(f"CALL system.add_files(table => 'db.t', source_table => '{data}')")
    added = house.objects(data)
    assert house.live() == added

    for name in names:
        house.put_parquet(f"{data}/orphan{name}.parquet", events([99]))
    house.sql(REMOVE_ORPHANS)
    assert house.objects(data) == added

    house.sql(COMPACT, EXPIRE)
    assert house.objects(data) == house.live()
    house.assert_read(events(range(len(names))))


def test_a_table_whose_name_starts_with_ours_is_left_alone(house):
    house.load(events(range(4)), files=2)
    sibling = house.load(events([9]), "db.t_2")
    house.put_parquet(f"{sibling.location()}/data/orphan.parquet", events([99]))
    before = house.stored("db.t_2")
    house.sql(COMPACT, EXPIRE, REMOVE_ORPHANS, "DROP TABLE db.t PURGE")
    assert house.stored("db.t_2") == before
    house.assert_read_ids([9], "db.t_2")


def test_folder_markers_are_neither_read_nor_in_the_way(house):
    location = house.load(events(range(4)), files=2).location()
    markers = {f"{location}/{folder}/" for folder in ("data", "metadata", "data/empty")}
    for marker in [*markers, f"{house.elsewhere}/", f"{house.elsewhere}/empty/"]:
        house.store.put(marker, b"")
    house.put_parquet(f"{house.elsewhere}/0.parquet", events([4]))
    house.put_parquet(f"{location}/data/orphan.parquet", events([99]))

    house.sql(f"CALL system.add_files(table => 'db.t', source_table => '{house.elsewhere}')")
    house.sql(COMPACT, EXPIRE)
    [removed] = house.sql(REMOVE_ORPHANS)
    assert removed["deleted_files_count"] == 1
    assert house.stored() - markers == house.reachable_locations()
    house.assert_read(events(range(5)))


@pytest.mark.parametrize(
    ("house", "usual", "other"),
    [("minio", "s3", "s3a"), ("minio", "s3", "s3n"), ("azure", "abfss", "abfs")],
    indirect=["house"],
)
def test_two_spellings_of_a_location_name_one_object(house, usual, other):
    table = house.load(events([0]))
    respelt = table.location().replace(usual, other, 1)
    table.transaction().set_properties({"write.data.path": f"{respelt}/data"}).commit_transaction()
    house.table().append(events([1]))
    house.sql(insert_events([2]))
    assert sorted(file.partition(":")[0] for file in house.live()) == sorted([usual, other, other])

    [removed] = house.sql(REMOVE_ORPHANS)
    assert removed["deleted_files_count"] == 0
    house.assert_read(events(range(3)))

    house.sql(COMPACT, EXPIRE)
    assert len(house.objects(f"{table.location()}/data")) == 1
    house.assert_read(events(range(3)))


@pytest.mark.parametrize("house", ON_SQL_CATALOGS, indirect=True)
def test_data_and_metadata_paths_are_honoured_and_vacuumed(house):
    data, metadata = f"{house.elsewhere}/rows", f"{house.elsewhere}/about"
    house.sql(
        f"""CREATE TABLE db.t {EVENT_COLUMNS} TBLPROPERTIES ('write.delete.mode' = 'merge-on-read',
            'write.data.path' = '{data}/', 'write.metadata.path' = '{metadata}')""",
        insert_events(range(3)),
        "DELETE FROM db.t WHERE id = 0",
    )
    house.table().append(events([3]))
    assert len(house.live()) == 3
    assert house.objects(data) == house.live()

    house.sql(COMPACT, EXPIRE)
    assert house.objects(data) == house.live()
    assert house.objects(metadata) == house.reachable_locations() - house.live()
    assert not house.stored()
    house.assert_read(events([1, 2, 3]))
    house.sql("DROP TABLE db.t PURGE")
    assert not house.objects(house.elsewhere)


@pytest.mark.parametrize(
    ("partitioned_paths", "layout"),
    [("true", r"([01]{4}/){3}[01]{8}/kind=a/[^/]+"), ("false", r"([01]{4}/){3}[01]{8}-[^/]+")],
    ids=["partitioned", "flat"],
)
def test_the_object_storage_layout_spreads_files_as_pyicebergs_does(
    house, partitioned_paths, layout
):
    house.sql(
        f"""CREATE TABLE db.t {EVENT_COLUMNS} PARTITIONED BY (kind)
            TBLPROPERTIES ('write.object-storage.enabled' = 'true',
                'write.object-storage.partitioned-paths' = '{partitioned_paths}')""",
        insert_events([0]),
    )
    house.table().append(events([3]))
    written = house.live()
    house.sql(COMPACT, EXPIRE, REMOVE_ORPHANS)
    written |= house.live()

    paths = {file.removeprefix(f"{house.table().location()}/data/") for file in written}
    assert len({path[:23] for path in paths}) > 1
    assert [path for path in paths if not re.fullmatch(layout, path)] == []
    assert house.stored() == house.reachable_locations()
    house.assert_read(events([0, 3]))
