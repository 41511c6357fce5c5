//! The Postgres endpoint, seen through tokio-postgres.

use std::net::SocketAddr;
use std::time::Duration;

use bergsql_engine::{Config, Engine, Role, User};
use bergsql_syntax::STACK_SIZE;
use bergsql_wire::{Accounts, Options, serve};
use bytes::BytesMut;
use chrono::{DateTime, NaiveDate, NaiveTime, Utc};
use futures::{StreamExt, TryStreamExt};
use tempfile::TempDir;
use tokio::net::TcpListener;
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;
use tokio_postgres::error::{DbError, ErrorPosition, SqlState};
use tokio_postgres::types::{Format, FromSql, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::{AsyncMessage, Client, NoTls, SimpleQueryMessage};

const USER: &str = "bergsql";
const PASSWORD: &str = "correct horse";

/// Gives rows for far longer than any test may take.
const ENDLESS: &str = "SELECT value FROM generate_series(1, 9000000000000000)";

type BoxError = Box<dyn std::error::Error + Sync + Send>;

struct Server {
    address: SocketAddr,
    stop: oneshot::Sender<()>,
    task: JoinHandle<()>,
    _warehouse: TempDir,
}

impl Server {
    async fn start() -> Self {
        let warehouse = TempDir::new().unwrap();
        let engine =
            Engine::open(Config { warehouse: warehouse.path().into(), ..Config::default() }).await.unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let (stop, stopped) = oneshot::channel();
        let accounts = Accounts::new([(User::new(USER).grant(Role::Admin, "*").unwrap(), PASSWORD.into())]);
        let options = Options { drain_time: std::time::Duration::ZERO, ..Options::new(accounts) };
        let task = tokio::spawn(serve(
            listener,
            engine,
            options,
            futures::stream::once(async { _ = stopped.await }),
        ));
        Self { address, stop, task, _warehouse: warehouse }
    }

    fn login(&self, user: &str, password: &str) -> tokio_postgres::Config {
        let mut config = tokio_postgres::Config::new();
        config.hostaddr(self.address.ip()).port(self.address.port()).user(user).password(password);
        config
    }

    async fn connect(&self) -> Client {
        self.connect_for_notices().await.0
    }

    async fn connect_for_notices(&self) -> (Client, mpsc::UnboundedReceiver<DbError>) {
        let (client, mut connection) = self.login(USER, PASSWORD).connect(NoTls).await.unwrap();
        let (sender, notices) = mpsc::unbounded_channel();
        tokio::spawn(futures::stream::poll_fn(move |context| connection.poll_message(context)).try_for_each(
            move |message| {
                if let AsyncMessage::Notice(notice) = message {
                    _ = sender.send(notice);
                }
                std::future::ready(Ok(()))
            },
        ));
        (client, notices)
    }
}

/// Runs a test against a new server, on threads like those of the binary.
fn with_server(test: impl AsyncFnOnce(Server)) {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().thread_stack_size(STACK_SIZE).enable_all().build();
    runtime.unwrap().block_on(async {
        tokio::time::timeout(Duration::from_secs(120), test(Server::start().await))
            .await
            .expect("the test hangs");
    });
}

/// The first column of every row, through the simple protocol.
async fn texts(client: &Client, sql: &str) -> Vec<String> {
    let messages = client.simple_query(sql).await.unwrap_or_else(|error| panic!("{sql}: {error:?}"));
    let text = |message: &SimpleQueryMessage| match message {
        SimpleQueryMessage::Row(row) => Some(row.get(0).unwrap_or("<null>").to_owned()),
        _ => None,
    };
    messages.iter().filter_map(text).collect()
}

async fn failure(client: &Client, sql: &str) -> DbError {
    client.batch_execute(sql).await.expect_err(sql).as_db_error().unwrap().clone()
}

/// A value as its bytes, whatever its type.
#[derive(Debug, PartialEq)]
struct Binary(Vec<u8>);

impl FromSql<'_> for Binary {
    fn from_sql(_: &Type, bytes: &[u8]) -> Result<Self, BoxError> {
        Ok(Self(bytes.to_vec()))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// A parameter sent as it stands, whatever its type.
#[derive(Debug)]
struct Raw<'a>(Format, &'a [u8]);

impl ToSql for Raw<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, BoxError> {
        out.extend_from_slice(self.1);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, _: &Type) -> Format {
        self.0
    }

    to_sql_checked!();
}

#[test]
fn a_wrong_user_and_a_wrong_password_get_the_same_answer() {
    with_server(async |server| {
        for (user, password) in [(USER, "wrong"), ("postgres", PASSWORD)] {
            let error = server.login(user, password).connect(NoTls).await.err().unwrap();
            let error = error.as_db_error().unwrap();
            assert_eq!(error.code(), &SqlState::INVALID_PASSWORD);
            assert_eq!(error.message(), format!("password authentication failed for user \"{user}\""));
        }
        let clients = futures::future::join_all((0..8).map(|_| server.connect())).await;
        assert_eq!(texts(&clients[7], "SELECT 1").await, ["1"]);
    });
}

#[test]
fn a_string_of_statements_stops_at_its_first_error_and_points_at_it() {
    with_server(async |server| {
        let client = server.connect().await;
        client.batch_execute("CREATE NAMESPACE n; CREATE TABLE n.t (s STRING); -- done").await.unwrap();
        let sql =
            "INSERT INTO n.t VALUES ('é;');\nOPTIMIZE n.t (MAX_FILE = 1); INSERT INTO n.t VALUES ('late')";
        let error = failure(&client, sql).await;
        assert_eq!(error.position(), Some(&ErrorPosition::Original(46)));
        assert_eq!(error.hint(), Some("did you mean MAX_FILES?"));
        assert!(texts(&client, "SELECT s FROM n.t").await.is_empty());
        failure(&client, "INSERT INTO n.t VALUES ('é;'); SELECT 1 / 0; INSERT INTO n.t VALUES ('late')")
            .await;
        assert_eq!(texts(&client, "SELECT s FROM n.t").await, ["é;"]);

        let error = failure(&client, "SELECT 1; VACUUM n.missing").await;
        assert_eq!(
            (error.code(), error.position()),
            (&SqlState::UNDEFINED_TABLE, Some(&ErrorPosition::Original(18)))
        );
    });
}

#[test]
fn an_empty_query_is_answered_in_both_protocols() {
    with_server(async |server| {
        let client = server.connect().await;
        for sql in ["", " ;; ", "-- ping"] {
            assert!(matches!(
                client.simple_query(sql).await.unwrap()[..],
                [SimpleQueryMessage::CommandComplete(0)]
            ));
            assert!(client.query(sql, &[]).await.unwrap().is_empty());
        }
        assert_eq!(
            client.prepare("SELECT 1; SELECT 2").await.unwrap_err().code(),
            Some(&SqlState::SYNTAX_ERROR)
        );
    });
}

#[test]
fn values_have_the_text_that_postgres_gives_them() {
    let cases = [
        ("NULL", "<null>"),
        ("true", "t"),
        ("CAST(-128 AS TINYINT)", "-128"),
        ("CAST(0.1 AS REAL)", "0.1"),
        ("CAST('1e300' AS DOUBLE)", "1e+300"),
        ("CAST('NaN' AS DOUBLE)", "NaN"),
        ("CAST('-inf' AS REAL)", "-Infinity"),
        (
            "CAST('-1234567890123456789012345678.0123456789' AS DECIMAL(38, 10))",
            "-1234567890123456789012345678.0123456789",
        ),
        ("arrow_cast('a', 'Dictionary(Int8, Utf8)')", "a"),
        ("X'00ff'", "\\x00ff"),
        ("arrow_cast(X'0001', 'FixedSizeBinary(2)')", "\\x0001"),
        ("DATE '1969-12-31'", "1969-12-31"),
        ("CAST(-719163 AS DATE)", "0001-12-31 BC"),
        ("TIME '01:02:03.040'", "01:02:03.04"),
        ("TIMESTAMP '1969-12-31 23:59:59.999999'", "1969-12-31 23:59:59.999999"),
        ("arrow_cast('2020-01-01T02:00:00+02:00', 'Timestamp(s, \"Asia/Tokyo\")')", "2020-01-01 00:00:00+00"),
        ("INTERVAL '14 months 1 day 1.5 seconds'", "1 year 2 mons 1 day 00:00:01.5"),
        ("INTERVAL '-2 days' + INTERVAL '3 hours'", "-2 days +03:00:00"),
        ("TIMESTAMP '2020-01-01' - TIMESTAMP '2020-01-02 01:00:00'", "-1 days -01:00:00"),
        ("CAST(NULL AS INTERVAL)", "<null>"),
        ("[1, NULL]", "{1,NULL}"),
        ("['a b', '', 'null', 'q\"\\', NULL]", r#"{"a b","","null","q\"\\",NULL}"#),
        ("[[1], [2, NULL], NULL]", "[[1],[2,null],null]"),
        (
            "named_struct('a', CAST('NaN' AS DOUBLE), 'b', NULL, 'c', 'x\"')",
            r#"{"a":"NaN","b":null,"c":"x\""}"#,
        ),
        ("map([1, 2], ['a', NULL])", r#"{"1":"a","2":null}"#),
    ];
    with_server(async |server| {
        let client = server.connect().await;
        for (expression, expected) in cases {
            assert_eq!(texts(&client, &format!("SELECT {expression}")).await, [expected], "{expression}");
        }
        let error = failure(&client, "SELECT CAST(2000000000 AS DATE)").await;
        assert!(error.message().contains("out of range"), "{error}");
    });
}

#[test]
fn binary_values_go_into_a_table_and_come_back() {
    with_server(async |server| {
        let client = server.connect().await;
        let columns = "b BOOLEAN, i INT, l BIGINT, f FLOAT, d DOUBLE, s STRING, y BINARY, u UUID, day DATE, \
                       t TIME, ts TIMESTAMP, tz TIMESTAMPTZ, a INT[]";
        client.batch_execute(&format!("CREATE NAMESPACE n; CREATE TABLE n.t ({columns})")).await.unwrap();
        let day = NaiveDate::from_ymd_opt(1969, 12, 31).unwrap();
        let time = NaiveTime::from_hms_micro_opt(23, 59, 59, 999_999).unwrap();
        let (local, instant) = (day.and_time(time), day.and_time(time).and_utc());
        let (text, bytes, list) = ("'); DROP TABLE n.t; --", vec![0_u8, 255], vec![Some(1), None]);
        let uuid = Raw(Format::Binary, &[7; 16]);
        let values: [&(dyn ToSql + Sync); 13] = [
            &true,
            &i32::MIN,
            &i64::MAX,
            &f32::NAN,
            &0.1_f64,
            &text,
            &bytes,
            &uuid,
            &day,
            &time,
            &local,
            &instant,
            &list,
        ];
        let insert = "INSERT INTO n.t VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13)";
        let mut declared = vec![Type::UNKNOWN; 7];
        declared.push(Type::UUID);
        let insert = client.prepare_typed(insert, &declared).await.unwrap();
        assert_eq!(client.execute(&insert, &values).await.unwrap(), 1);

        let row = client
            .query_one("SELECT *, u || '' FROM n.t WHERE s = $1 AND tz = $2", &[&text, &instant])
            .await
            .unwrap();
        assert_eq!(row.columns()[7].type_(), &Type::UUID);
        assert_eq!((row.get(0), row.get(1), row.get(2), row.get(4)), (true, i32::MIN, i64::MAX, 0.1_f64));
        assert!(row.get::<_, f32>(3).is_nan());
        assert_eq!(
            (row.get(5), row.get(6), row.get(13)),
            (text, bytes, "07070707-0707-0707-0707-070707070707")
        );
        assert_eq!((row.get(8), row.get(9), row.get(10), row.get(12)), (day, time, local, list));
        assert_eq!(row.get::<_, DateTime<Utc>>(11), instant);
    });
}

#[test]
fn binary_numerics_keep_every_digit() {
    // The number of groups, the weight, the sign and the scale, then the groups.
    let cases: [(&str, &[i16]); 5] = [
        ("0.00", &[0, 0, 0, 2]),
        ("-12345.6", &[3, 1, 0x4000, 1, 1, 2345, 6000]),
        ("0.000010", &[1, -2, 0, 6, 1000]),
        ("100000000", &[1, 2, 0, 0, 1]),
        (
            "99999999999999999999999999999999999999",
            &[10, 9, 0, 0, 99, 9999, 9999, 9999, 9999, 9999, 9999, 9999, 9999, 9999],
        ),
    ];
    with_server(async |server| {
        let client = server.connect().await;
        let echo =
            client.prepare_typed("SELECT $1 AS n, CAST($1 AS STRING) AS s", &[Type::NUMERIC]).await.unwrap();
        for (text, words) in cases {
            let bytes: Vec<u8> = words.iter().flat_map(|word| word.to_be_bytes()).collect();
            for parameter in [Raw(Format::Binary, &bytes), Raw(Format::Text, text.as_bytes())] {
                let row = client.query_one(&echo, &[&parameter]).await.unwrap();
                assert_eq!((row.get(0), row.get(1)), (Binary(bytes.clone()), text));
            }
        }
    });
}

#[test]
fn text_parameters_are_read_as_their_declared_type() {
    let cases: [(Type, &str, &[u8]); 6] = [
        (Type::BOOL, "TRUE", &[1]),
        (Type::INT2, " -2", &[255, 254]),
        (Type::DATE, "1999-12-31", &[255; 4]),
        (Type::TIMESTAMPTZ, "2000-01-01 02:00:00.000001+02", &[0, 0, 0, 0, 0, 0, 0, 1]),
        (
            Type::INTERVAL,
            "2 days -0:00:00.000001",
            &[255, 255, 255, 255, 255, 255, 255, 255, 0, 0, 0, 2, 0, 0, 0, 0],
        ),
        (Type::BYTEA, "\\x00Ff", &[0, 255]),
    ];
    with_server(async |server| {
        let client = server.connect().await;
        let echo = async |declared: &Type, text: &str| {
            let statement = client.prepare_typed("SELECT $1", std::slice::from_ref(declared)).await.unwrap();
            assert_eq!((&statement.params()[0], statement.columns()[0].type_()), (declared, declared));
            client.query_one(&statement, &[&Raw(Format::Text, text.as_bytes())]).await
        };
        for (declared, text, expected) in cases {
            assert_eq!(echo(&declared, text).await.unwrap().get::<_, Binary>(0).0, expected, "{text}");
            let error = echo(&declared, "\\x?").await.unwrap_err();
            assert_eq!(error.code(), Some(&SqlState::INVALID_TEXT_REPRESENTATION), "{declared}");
        }
        let row = echo(&Type::TEXT_ARRAY, r#"{a b, "NULL" ,null,"q\",}"}"#).await.unwrap();
        assert_eq!(row.get::<_, Vec<Option<&str>>>(0), [Some("a b"), Some("NULL"), None, Some("q\",}")]);
        assert_eq!(
            client.query_one("SELECT $1", &[&"undeclared"]).await.unwrap().get::<_, &str>(0),
            "undeclared"
        );
    });
}

#[test]
fn maintenance_takes_parameters_and_preparing_it_changes_nothing() {
    with_server(async |server| {
        let (client, mut notices) = server.connect_for_notices().await;
        client.batch_execute("CREATE NAMESPACE n; CREATE TABLE n.t (i INT)").await.unwrap();
        client.batch_execute(&"INSERT INTO n.t VALUES (1), (2);".repeat(3)).await.unwrap();
        let history = "SELECT count(*) FROM table_history('n.t')";
        let optimize =
            client.prepare_typed("OPTIMIZE n.t (MIN_INPUT_FILES = $1)", &[Type::INT4]).await.unwrap();
        assert_eq!(texts(&client, history).await, ["3"]);
        let row = client.query_one(&optimize, &[&2]).await.unwrap();
        assert_eq!(row.get::<_, i64>("rewritten_data_files_count"), 3);

        client.batch_execute("VACUUM n.t EXPIRE SNAPSHOTS RETAIN_LAST 1").await.unwrap();
        assert!(notices.recv().await.unwrap().message().contains("RETAIN_LAST"));
        let later = Utc::now() + Duration::from_secs(1);
        let row = client.query_one("VACUUM n.t EXPIRE SNAPSHOTS OLDER_THAN $1", &[&later]).await.unwrap();
        assert_eq!(row.get::<_, i64>("expired_snapshots_count"), 3);
        assert_eq!(client.execute("CREATE TABLE n.u AS SELECT * FROM n.t", &[]).await.unwrap(), 6);
    });
}

#[test]
fn a_prepared_statement_is_not_run_with_columns_that_changed() {
    with_server(async |server| {
        let client = server.connect().await;
        client
            .batch_execute("CREATE NAMESPACE n; CREATE TABLE n.t (i INT); INSERT INTO n.t VALUES (1)")
            .await
            .unwrap();
        let select = client.prepare("SELECT * FROM n.t").await.unwrap();
        client.batch_execute("ALTER TABLE n.t ALTER COLUMN i TYPE BIGINT").await.unwrap();
        assert_eq!(
            client.query(&select, &[]).await.unwrap_err().code(),
            Some(&SqlState::FEATURE_NOT_SUPPORTED)
        );
    });
}

#[test]
fn deallocate_and_discard_drop_prepared_statements() {
    with_server(async |server| {
        let client = server.connect().await;
        for command in ["DEALLOCATE ALL", "DISCARD ALL"] {
            let select = client.prepare("SELECT 1").await.unwrap();
            client.batch_execute(command).await.unwrap();
            assert_eq!(
                client.query(&select, &[]).await.unwrap_err().code(),
                Some(&SqlState::INVALID_SQL_STATEMENT_NAME)
            );
        }
        assert_eq!(
            failure(&client, "DEALLOCATE nothing").await.code(),
            &SqlState::INVALID_SQL_STATEMENT_NAME
        );
    });
}

#[test]
fn a_portal_resumes_where_its_row_limit_suspended_it() {
    with_server(async |server| {
        let mut client = server.connect().await;
        let transaction = client.transaction().await.unwrap();
        let finite = transaction.bind("SELECT value FROM generate_series(1, 20000)", &[]).await.unwrap();
        let endless = transaction.bind(ENDLESS, &[]).await.unwrap();
        let mut values: Vec<i64> = Vec::new();
        for expected in [7000, 7000, 6000, 0] {
            let rows = transaction.query_portal(&finite, 7000).await.unwrap();
            assert_eq!(rows.len(), expected);
            values.extend(rows.iter().map(|row| row.get::<_, i64>(0)));
            assert_eq!(transaction.query_portal(&endless, 2).await.unwrap().len(), 2);
        }
        assert!(values.into_iter().eq(1..=20000));
    });
}

#[test]
fn a_failed_transaction_accepts_only_its_end_and_stays_in_its_connection() {
    with_server(async |server| {
        let (client, other) = (server.connect().await, server.connect().await);
        for end in ["COMMIT", "ROLLBACK"] {
            failure(&client, "BEGIN; CREATE NAMESPACE n; SELECT nothing").await;
            assert_eq!(failure(&client, "SELECT 1").await.code(), &SqlState::IN_FAILED_SQL_TRANSACTION);
            assert_eq!(
                client.query("SELECT 1", &[]).await.unwrap_err().code(),
                Some(&SqlState::IN_FAILED_SQL_TRANSACTION)
            );
            other.batch_execute("CREATE NAMESPACE n; DROP NAMESPACE n").await.unwrap();
            client.execute(end, &[]).await.unwrap();
            failure(&client, "SELECT nothing").await;
            assert_eq!(texts(&client, "SELECT 1").await, ["1"]);
        }
    });
}

#[test]
fn a_cancel_request_stops_a_statement_before_its_rows_and_among_them() {
    with_server(async |server| {
        let client = server.connect().await;
        let cancel = async || client.cancel_token().cancel_query(NoTls).await.unwrap();

        let mut rows = Box::pin(client.query_raw(ENDLESS, [0; 0]).await.unwrap());
        rows.next().await.unwrap().unwrap();
        cancel().await;
        let error = rows.try_for_each(async |_| Ok(())).await.unwrap_err();
        assert_eq!(error.code(), Some(&SqlState::QUERY_CANCELED));

        // Nothing shows that this one has begun, and a request that comes before then is rightly ignored.
        let keep_cancelling = async {
            loop {
                tokio::time::sleep(Duration::from_millis(100)).await;
                cancel().await;
            }
        };
        let sum = format!("SELECT sum(value % 7) FROM ({ENDLESS})");
        tokio::select! {
            error = failure(&client, &sum) => assert_eq!(error.code(), &SqlState::QUERY_CANCELED),
            () = keep_cancelling => {}
        }
        assert_eq!(texts(&client, "SELECT 1").await, ["1"]);
    });
}

#[test]
fn a_lost_connection_ends_its_statement() {
    with_server(async |server| {
        let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
        let idle = tasks();
        let (client, connection) = server.login(USER, PASSWORD).connect(NoTls).await.unwrap();
        let connection = tokio::spawn(connection);
        let sql = format!("SELECT * FROM generate_series(1, 100000); SELECT sum(value % 7) FROM ({ENDLESS})");
        let mut messages = Box::pin(client.simple_query_raw(&sql).await.unwrap());
        // All of the first result but what the server still buffers; then it has nothing more to write.
        messages.by_ref().take(90_000).count().await;
        while tokio::time::timeout(Duration::from_millis(300), messages.next()).await.is_ok() {}
        connection.abort();
        while tasks() > idle {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    });
}

#[test]
fn shutting_down_ends_running_statements_and_says_why() {
    with_server(async |server| {
        let client = server.connect().await;
        let rows = client.query_raw(ENDLESS, [0; 0]).await.unwrap();
        server.stop.send(()).unwrap();
        let error = rows.try_for_each(async |_| Ok(())).await.unwrap_err();
        assert_eq!(error.code(), Some(&SqlState::ADMIN_SHUTDOWN));
        server.task.await.unwrap();
    });
}
