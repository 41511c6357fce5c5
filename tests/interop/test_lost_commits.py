"""Commits whose answer is lost, and tags that arrive during expiry, on REST and Glue."""

import pytest

from samples import insert_events
from staging import MANIFEST_LIST
from testbed.proxy import ALWAYS, Late, after, answer, applied_then, cut_short, drop, twice

pytest_plugins = ["staging"]

INSERT = insert_events([3])
COMPACT = "OPTIMIZE TABLE db.t (REWRITE_ALL true)"
EXPIRE = "VACUUM TABLE db.t OLDER_THAN now()"
LOSSES = {
    **{str(status): applied_then(answer(status)) for status in (500, 502, 503, 504)},
    "dropped": applied_then(drop),
    "sent twice": twice,
}


@pytest.fixture(params=["rest", "glue"])
def lake(request):
    lake = request.getfixturevalue(f"{request.param}_lake")
    lake.append([1], [2])
    return lake


@pytest.mark.parametrize("loss", LOSSES)
def test_a_commit_that_landed_is_found_and_not_sent_again(lake, loss):
    lake.proxy.on(lake.commit, LOSSES[loss], times=2)
    lake.sql(INSERT, COMPACT)
    assert len(lake.proxy.seen(lake.commit)) == 2
    lake.assert_holds([1, 2, 3])
    assert lake.files_on_disk() == lake.reachable_files()


def test_a_commit_that_timed_out_is_found(lake):
    lake.properties["network.timeout-ms"] = "2000"
    lake.proxy.on(lake.commit, applied_then(lake.proxy.hang))
    lake.sql(INSERT)
    assert len(lake.proxy.seen(lake.commit)) == 1
    lake.assert_holds([1, 2, 3])


def test_a_commit_whose_answer_is_cut_short_is_found(rest_lake):
    lake = rest_lake
    lake.append([1])
    lake.proxy.on(lake.commit, cut_short)
    lake.sql(INSERT)
    lake.assert_holds([1, 3])


def test_a_commit_is_found_under_that_of_a_rival(lake):
    lake.proxy.on(lake.commit, applied_then(after(lambda: lake.append([4]), drop)))
    lake.sql(INSERT)
    lake.assert_holds([1, 2, 3, 4])


def test_a_commit_without_a_snapshot_is_found(lake):
    lake.proxy.on(lake.commit, twice)
    lake.proxy.on(lake.commit, applied_then(drop))
    lake.sql("ALTER TABLE db.t ADD COLUMN a INT", "ALTER TABLE db.t CREATE TAG g")
    assert lake.table().schema().column_names == ["id", "kind", "amount", "a"]
    assert len(lake.proxy.seen(lake.commit)) == 2


def test_a_creation_whose_answer_is_lost_keeps_its_files(lake):
    lake.proxy.on("POST .*/tables/u$|CreateTable$", applied_then(answer(503)))
    lake.sql("CREATE TABLE db.u AS SELECT * FROM db.t")
    lake.assert_holds([1, 2], "db.u")


@pytest.mark.parametrize(("statement", "ids"), [(INSERT, [1, 2, 3]), (COMPACT, [1, 2])])
def test_a_commit_that_lands_after_the_search_still_has_its_files(lake, statement, ids):
    lake.proxy.on(lake.commit, late := Late())
    assert "outcome unknown" in lake.error(statement)
    assert len(lake.proxy.seen(lake.commit)) == 1
    late.deliver()
    assert len(lake.table().snapshots()) == 3
    lake.assert_holds(ids)


def test_a_commit_that_cannot_be_looked_for_keeps_its_files(lake):
    def go_down():
        lake.proxy.on(lake.loading, answer(503), ALWAYS)

    lake.proxy.on(lake.commit, applied_then(after(go_down, drop)))
    assert "outcome unknown" in lake.error(INSERT)
    lake.proxy.heal()
    lake.assert_holds([1, 2, 3])


def test_a_conflict_that_cannot_be_looked_into_keeps_the_files(lake):
    """It may be a conflict with the commit's own first copy."""

    def go_down():
        lake.proxy.on(lake.loading, answer(503), ALWAYS)

    lake.proxy.on(lake.commit, after(go_down, twice))
    assert "outcome unknown" in lake.error(INSERT)
    lake.proxy.heal()
    lake.assert_holds([1, 2, 3])


@pytest.mark.parametrize("statement", [EXPIRE, "DROP TABLE db.t PURGE"])
def test_nothing_is_deleted_after_an_unknown_outcome(lake, statement):
    lake.sql(COMPACT)
    before = lake.files_on_disk()
    lake.proxy.on(f"{lake.commit}|DELETE |DeleteTable$", drop)
    assert "outcome unknown" in lake.error(statement)
    assert before <= lake.files_on_disk()


def test_a_commit_that_is_plainly_refused_leaves_no_files(lake):
    lake.proxy.on(lake.commit, answer(403))
    with lake.unchanged():
        assert "outcome unknown" not in lake.error(INSERT)


def test_a_throttled_commit_is_sent_again(lake):
    lake.proxy.on(lake.commit, answer(429), times=2)
    lake.sql(INSERT)
    lake.assert_holds([1, 2, 3])


def tagging(lake):
    """Compacts the table. The result puts a tag on its first snapshot."""
    first = lake.table().snapshots()[0].snapshot_id
    lake.sql(COMPACT)
    return lambda: lake.table().manage_snapshots().create_tag(first, "keep_me").commit()


@pytest.mark.parametrize("kind", ["rest", "glue"])
def test_a_tag_that_arrives_while_expiry_plans_survives(request, kind):
    lake = request.getfixturevalue(f"{kind}_s3_lake")
    lake.append([1], [2])
    lake.storage.on(MANIFEST_LIST, after(tagging(lake)))
    lake.sql(EXPIRE)
    assert lake.ids("bergsql", "db.t AT TAG keep_me") == [1]
    assert len(lake.table().snapshots()) == 2


def test_a_tag_that_overtakes_the_commit_survives_on_glue(glue_lake):
    lake = glue_lake
    lake.append([1], [2])
    lake.proxy.on(lake.commit, after(tagging(lake)))
    lake.sql(EXPIRE)
    assert lake.ids("bergsql", "db.t AT TAG keep_me") == [1]
    assert len(lake.table().snapshots()) == 2


def test_a_tag_that_overtakes_the_commit_keeps_its_files_on_rest(rest_lake):
    """No requirement can rule a new ref out, and the server drops it with its snapshot."""
    lake = rest_lake
    lake.append([1], [2])
    lake.proxy.on(lake.commit, after(tagging(lake)))
    before = lake.files_on_disk()
    # The last statement fails, so that the notices of the first can be seen.
    said = lake.error(EXPIRE, "SELECT * FROM db.missing")
    assert before <= lake.files_on_disk()
    assert "keep_me" in said
