"""The loopback REST catalog satisfies PyIceberg and Spark, so it is a fair judge of bergsql."""

import pytest
from pyiceberg.catalog.rest import RestCatalog
from pyiceberg.exceptions import CommitFailedException, OAuthError

from samples import events
from testbed.rest.server import rest_catalog
from testbed.spark import open_spark


@pytest.fixture
def service(tmp_path):
    """With a prefix, pages of two and a login."""
    with rest_catalog(f"file://{tmp_path}/warehouse") as service:
        service.prefix = service.overrides["prefix"] = "main%7Clake"
        service.page_size = 2
        service.login.required = True
        service.login.clients["peer"] = "sesame"
        yield service


def login(service, credential="peer:sesame"):
    tokens = f"{service.url}/v1/oauth/tokens"
    return {"uri": service.url, "credential": credential, "oauth2-server-uri": tokens}


def test_pyiceberg_works_with_it(service):
    with pytest.raises(OAuthError):
        RestCatalog("lake", **login(service, "peer:wrong"))
    catalog = RestCatalog("lake", **login(service))
    catalog.create_namespace("a b")
    catalog.create_namespace(("a b", "c/d"))
    name = ("a b", "c/d", "é+%")
    with catalog.create_table_transaction(name, events([]).schema) as staged:
        staged.append(events([1]))
        assert not catalog.table_exists(name)
    stale = catalog.load_table(name)
    catalog.load_table(name).update_schema().rename_column("kind", "sort").commit()
    with pytest.raises(CommitFailedException):
        stale.update_schema().delete_column("kind").commit()
    catalog.rename_table(name, ("a b", "t"))
    assert catalog.list_tables("a b") == [("a b", "t")]
    assert catalog.load_table(("a b", "t")).scan().to_arrow()["sort"].to_pylist() == ["b"]


def test_spark_works_with_it(service, tmp_path):
    spark = open_spark(tmp_path / "unused")
    spark.conf.set("spark.sql.catalog.r", "org.apache.iceberg.spark.SparkCatalog")
    fixed = {"type": "rest", "io-impl": "org.apache.iceberg.hadoop.HadoopFileIO"}
    for key, value in (fixed | login(service) | {"token-refresh-enabled": "false"}).items():
        spark.conf.set(f"spark.sql.catalog.r.{key}", value)
    spark.sql("CREATE NAMESPACE r.db")
    spark.sql("CREATE TABLE r.db.t PARTITIONED BY (bucket(2, id)) AS SELECT id FROM range(3)")
    for name in "uv":
        spark.sql(f"CREATE TABLE r.db.{name} (id BIGINT)")
    spark.sql("CREATE VIEW r.db.big AS SELECT id FROM r.db.t WHERE id > 1")
    assert [row.tableName for row in spark.sql("SHOW TABLES IN r.db").collect()] == list("tuv")
    assert [row.id for row in spark.sql("SELECT * FROM r.db.big").collect()] == [2]
    assert any(request.query.get("pageToken") for request in service.requests)
