"""pgJDBC, alone and with the queries that DBeaver and Metabase send through it."""

import pytest
from py4j.protocol import Py4JJavaError

from clients import COLUMNS, IDS, ROWS, TYPE_NAMES, assert_added, load_orders, replay
from testbed import jdbc
from testbed.jdbc import rows

# From the fifth run on, the driver names the statement and asks for binary results.
RUNS = range(10)


@pytest.fixture(autouse=True)
def orders(lake):
    load_orders(lake)


@pytest.fixture(scope="module")
def driver():
    with jdbc.start() as driver:
        yield driver


@pytest.fixture
def connection(driver, server):
    with driver.connect(server) as connection:
        yield connection


def asker(connection, tool):
    """Runs one of the tool's statements by name, and returns the columns asked for."""
    statements = replay(tool)

    def ask(name, *columns, given=()):
        statement = connection.prepareStatement(statements[name])
        for place, value in enumerate(given, 1):
            (statement.setLong if isinstance(value, int) else statement.setString)(place, value)
        return rows(statement.getResultSet(), *columns) if statement.execute() else None

    return ask


def test_metadata_lists_catalogs_schemas_tables_and_columns(driver, connection):
    metadata = connection.getMetaData()
    assert metadata.getDatabaseMajorVersion() == 16
    for _ in RUNS:
        assert ("lake",) in rows(metadata.getCatalogs(), "TABLE_CAT")
        assert ("db",) in rows(metadata.getSchemas(), "TABLE_SCHEM")
        tables = metadata.getTables("lake", None, "%", driver.strings("TABLE", "VIEW"))
        assert rows(tables, "TABLE_SCHEM", "TABLE_NAME", "TABLE_TYPE") == [("db", "t", "TABLE")]
        columns = metadata.getColumns(None, "db", "t", "%")
        assert rows(columns, "COLUMN_NAME", "TYPE_NAME", "IS_NULLABLE") == [
            (name, kind, "NO" if name == "id" else "YES")
            for name, kind in zip(COLUMNS, TYPE_NAMES, strict=True)
        ]
    price = metadata.getColumns(None, "db", "t", "price")
    assert rows(price, "COLUMN_SIZE", "DECIMAL_DIGITS", "ORDINAL_POSITION") == [("9", "2", "4")]


@pytest.mark.parametrize(
    ("method", "arguments"),
    [
        ("getPrimaryKeys", ["t"]),
        ("getImportedKeys", ["t"]),
        ("getExportedKeys", ["t"]),
        ("getIndexInfo", ["t", False, True]),
        ("getBestRowIdentifier", ["t", 0, True]),
        ("getFunctions", ["%"]),
        ("getProcedures", ["%"]),
        ("getUDTs", ["none%", None]),
    ],
)
def test_metadata_finds_no_keys_indexes_or_routines(connection, method, arguments):
    assert rows(getattr(connection.getMetaData(), method)(None, "db", *arguments)) == []


def test_metadata_describes_the_server(connection):
    metadata = connection.getMetaData()
    assert {(name,) for name in TYPE_NAMES} <= set(rows(metadata.getTypeInfo(), "TYPE_NAME"))
    assert metadata.getMaxColumnNameLength() == 63
    assert "select" not in metadata.getSQLKeywords().split(",")
    assert ("SELECT",) in rows(metadata.getTablePrivileges(None, "db", "t"), "PRIVILEGE")
    assert connection.getTransactionIsolation() == metadata.getDefaultTransactionIsolation()
    assert connection.isValid(60)
    connection.setSchema("db")
    assert connection.getSchema() == "db"
    assert rows(connection.createStatement().executeQuery("SELECT max(id) n FROM t"), "n") == [
        ("24",)
    ]


def test_results_are_the_same_once_the_driver_turns_to_binary(connection):
    query = connection.prepareStatement("SELECT * FROM db.t WHERE id = ?")
    for n in RUNS:
        query.setInt(1, n)
        result = query.executeQuery()
        assert result.next()
        assert (
            result.getLong("id"),
            result.getString("kind"),
            result.getBoolean("paid"),
            result.getBigDecimal("price"),
            result.getTimestamp("at").getTime() / 1000,
            result.getObject("token").toString(),
            list(result.getArray("readings").getArray()),
        ) == (*ROWS[n][:4], ROWS[n][4].timestamp(), str(ROWS[n][5]), ROWS[n][6])
    described = result.getMetaData()
    assert [described.getColumnTypeName(n + 1) for n in range(len(COLUMNS))] == TYPE_NAMES
    assert (described.getPrecision(4), described.getScale(4)) == (9, 2)


def test_parameters_keep_the_types_and_formats_that_the_driver_chose(driver, connection):
    query = connection.prepareStatement(
        "SELECT id, ? AS echo FROM db.t WHERE id = ? AND paid = ? AND price = ? AND token = ?"
        " AND at = ? AND at = to_timestamp(?) AND id = ANY (?)"
    )
    for n in RUNS:
        _, _, paid, price, at, token, _ = ROWS[n]
        query.setLong(1, n)
        query.setShort(2, n)
        query.setBoolean(3, paid)
        query.setBigDecimal(4, price)
        query.setObject(5, driver.java.util.UUID.fromString(str(token)))
        # The one parameter whose type the driver leaves open.
        query.setTimestamp(6, driver.java.sql.Timestamp(int(at.timestamp()) * 1000))
        query.setLong(7, int(at.timestamp()))
        query.setArray(8, connection.createArrayOf("int8", driver.strings(str(n), "99")))
        result = query.executeQuery()
        assert result.getMetaData().getColumnTypeName(2) == "int8"
        assert rows(result, "id", "echo") == [(str(n), str(n))]


@pytest.mark.parametrize("size", [1, 5, 7])
def test_a_fetch_size_loses_no_rows(connection, size):
    connection.setAutoCommit(False)
    query = connection.prepareStatement("SELECT id FROM db.t WHERE id >= ? ORDER BY id")
    query.setFetchSize(size)
    for n in RUNS:
        query.setInt(1, n)
        assert rows(query.executeQuery(), "id") == [(str(id_),) for id_ in IDS[n:]]
    connection.commit()


def test_two_results_are_fetched_in_turns(connection):
    connection.setAutoCommit(False)
    results = []
    for order in ("ASC", "DESC"):
        query = connection.createStatement()
        query.setFetchSize(4)
        results.append(query.executeQuery(f"SELECT id FROM db.t ORDER BY id {order}"))
    for n in IDS:
        assert [result.next() and result.getInt(1) for result in results] == [n, 24 - n]
    assert [result.next() for result in results] == [False, False]


@pytest.mark.parametrize("autocommit", [True, False])
def test_a_batch_inserts_each_row(lake, connection, autocommit):
    connection.setAutoCommit(autocommit)
    insert = connection.prepareStatement("INSERT INTO db.t (id, kind) VALUES (?, ?)")
    for n in RUNS:
        insert.setLong(1, 100 + n)
        insert.setString(2, "new" if n % 2 else None)
        insert.addBatch()
    assert list(insert.executeBatch()) == [1] * len(RUNS)
    if not autocommit:
        assert_added(lake, [])
        connection.commit()
    assert_added(lake, [100 + n for n in RUNS])


def test_a_failed_batch_is_rolled_back_to_a_savepoint(lake, connection):
    connection.setAutoCommit(False)
    statement = connection.createStatement()
    assert statement.executeUpdate("INSERT INTO db.t (id) VALUES (100)") == 1
    savepoint = connection.setSavepoint()
    for value in ("101", "NULL", "102"):
        statement.addBatch(f"INSERT INTO db.t (id) VALUES ({value})")
    with pytest.raises(Py4JJavaError) as failure:
        statement.executeBatch()
    assert failure.value.java_exception.getSQLState() == "23502"
    connection.rollback(savepoint)
    connection.commit()
    assert_added(lake, [100])


def test_dbeaver_starts_up(connection):
    ask = asker(connection, "dbeaver")
    assert ask("float_digits") is ask("application") is None
    assert connection.getClientInfo("ApplicationName").startswith("DBeaver")
    assert ask("session", "session_user") == [("bergsql",)]
    assert len(ask("search_path", "search_path")) == len(ask("keywords", "string_agg")) == 1
    assert ask("version", "version")[0][0].startswith("PostgreSQL 16")
    assert ask("setting", "setting", given=["standard_conforming_strings"]) == [("on",)]
    assert ask("database", "datname", "datallowconn", given=["lake"]) == [("lake", "t")]
    assert ask("enum_probe") == ask("class_probe") == []
    assert {("20", "int8"), ("1022", "_float8")} <= set(ask("types", "oid", "typname"))
    assert ask("type_on_path", "on_path", "typname", given=[1022]) == [("t", "_float8")]
    assert ask("type_kind", "is_array", given=[1022]) == [("t",)]
    assert ask("type_kind", "is_array", given=[701]) == [("f",)]
    assert ("bergsql",) in ask("roles", "rolname")


def test_dbeaver_walks_from_schemas_to_columns(connection):
    ask = asker(connection, "dbeaver")
    schema = int(dict(ask("schemas", "nspname", "oid"))["db"])
    [(table, name, kind)] = ask("tables", "oid", "relname", "relkind", given=[schema])
    assert (name, kind) == ("t", "r")
    assert ask("sizes", "oid", given=[schema]) == [(table,)]
    assert ask("procedures", given=[schema]) == []
    columns = ask("columns", "attname", "attnum", given=[int(table)])
    assert [name for name, number in columns if int(number) > 0] == COLUMNS
    for absent in ("constraints", "indexes", "parents"):
        assert ask(absent, given=[int(table)]) == []


def test_metabase_syncs_tables_and_fields(connection):
    ask = asker(connection, "metabase")
    assert ask("time_zone", "TimeZone") == [("UTC",)]
    assert ask("catalog", "current_catalog") == [("lake",)]
    assert ask("privileges", "schema", "table", "select", "delete") == [("db", "t", "t", "t")]
    assert ask("tables", "schema", "name", "type", given=["db"]) == [("db", "t", "TABLE")]
    assert ask("fields", "name", "type", "required", given=["db", "db"]) == [
        (name, kind, "t" if name == "id" else "f")
        for name, kind in zip(COLUMNS, TYPE_NAMES, strict=True)
    ]
    assert ask("enums") == ask("foreign_keys", given=["db"]) == ask("probe") == []


def test_metabase_asks_questions_in_a_read_only_transaction(driver, connection):
    connection.setReadOnly(True)
    connection.setTransactionIsolation(driver.java.sql.Connection.TRANSACTION_READ_UNCOMMITTED)
    connection.setAutoCommit(False)
    ask = asker(connection, "metabase")
    assert ("1", "grün") in ask("sample", "id", "substring1")
    assert ask("chart", "at", "count") == [("2024-01-01", "25")]
    with pytest.raises(Py4JJavaError) as failure:
        connection.createStatement().execute("DELETE FROM db.t")
    assert failure.value.java_exception.getSQLState() == "25006"
