"""Compacts a table each night, and then deletes the files that expired snapshots leave.

It needs apache-airflow-providers-postgres, and a Postgres connection `bergsql` to `bergsql serve`:

    AIRFLOW_CONN_BERGSQL=postgres://airflow:PASSWORD@HOST:5432/lake
"""

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.sdk import DAG

TABLE = "sales.orders"

with DAG("maintain_orders", schedule="17 3 * * *", max_active_runs=1) as dag:
    optimize = SQLExecuteQueryOperator(
        task_id="optimize", conn_id="bergsql", sql=f"OPTIMIZE TABLE {TABLE}"
    )
    # Keeps 5 days of snapshots, or the table's history.expire.max-snapshot-age-ms.
    # The operator opens a transaction, so the files go when it commits.
    vacuum = SQLExecuteQueryOperator(
        task_id="vacuum", conn_id="bergsql", sql=f"VACUUM TABLE {TABLE} EXPIRE SNAPSHOTS"
    )
    optimize >> vacuum
