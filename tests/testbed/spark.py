"""A local Spark with Iceberg's JdbcCatalog."""

import os
import sys
from collections.abc import Mapping
from functools import cache
from pathlib import Path
from typing import Any

from pyspark.sql import SparkSession

from testbed import CACHE
from testbed.warehouse import CATALOG, database


@cache
def _root_session() -> SparkSession:
    """Starts the one JVM of this process. It exits when the process does."""
    os.environ.update(
        SPARK_LOCAL_IP="127.0.0.1", SPARK_LOCAL_HOSTNAME="localhost", PYSPARK_PYTHON=sys.executable
    )
    if (java := CACHE / "spark-java" / "lib" / "jvm").is_dir():
        os.environ["JAVA_HOME"] = str(java)
    logging = Path(__file__).with_name("log4j2.properties")
    return SparkSession.builder.config(
        map={
            "spark.master": "local[2]",
            "spark.ui.enabled": False,
            "spark.ui.showConsoleProgress": False,
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.memory": "4g",
            "spark.driver.extraClassPath": f"{CACHE}/jars/*",
            "spark.driver.extraJavaOptions": f"-Dlog4j2.configurationFile={logging.as_uri()}",
            "spark.sql.extensions": (
                "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions"
            ),
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.shuffle.partitions": 2,
            "spark.sql.warehouse.dir": str(CACHE / "spark-warehouse"),
        }
    ).getOrCreate()


def open_spark(warehouse: Path, schema_version: str = "V0") -> SparkSession:
    """A session whose default catalog is the warehouse's.

    `schema_version` is the layout that JdbcCatalog gives a new database.
    """
    warehouse.mkdir(parents=True, exist_ok=True)
    return open_jdbc_spark(
        {
            "uri": f"jdbc:sqlite:{database(warehouse)}",
            "warehouse": f"file://{warehouse}",
            "jdbc.schema-version": schema_version,
        }
    )


def open_jdbc_spark(properties: Mapping[str, str]) -> SparkSession:
    """A session whose default catalog is a JdbcCatalog with these properties."""
    session = _root_session().newSession()
    catalog = f"spark.sql.catalog.{CATALOG}"
    session.conf.set(catalog, "org.apache.iceberg.spark.SparkCatalog")
    for key, value in {"type": "jdbc", "cache-enabled": "false", **properties}.items():
        session.conf.set(f"{catalog}.{key}", value)
    session.conf.set("spark.sql.defaultCatalog", CATALOG)
    return session


def jvm_pid() -> int:
    jvm = _root_session().sparkContext._jvm
    assert jvm is not None
    return int(jvm.java.lang.ProcessHandle.current().pid())


def iceberg_package() -> Any:
    """Java's `org.apache.iceberg`, for what Spark's SQL cannot say."""
    jvm = _root_session().sparkContext._jvm
    assert jvm is not None
    return jvm.org.apache.iceberg


def java_table(spark: SparkSession, name: str) -> Any:
    # Iceberg looks a new catalog's settings up in the active session.
    spark._jsparkSession.setActiveSession(spark._jsparkSession)
    # Java finds only a catalog that the session has already used.
    spark.sql("SHOW CURRENT NAMESPACE")
    iceberg = iceberg_package()
    catalog = iceberg.spark.Spark3Util.loadIcebergCatalog(spark._jsparkSession, CATALOG)
    return catalog.loadTable(iceberg.catalog.TableIdentifier.parse(name))
