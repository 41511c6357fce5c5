//! SQLite and PostgreSQL, behind the few calls that the catalog needs. Every column is text.

use std::io;
use std::path::PathBuf;
use std::time::Duration;

use bergsql_storage::{Patience, Settings, invalid};
use sqlx::pool::{PoolConnection, PoolOptions};
use sqlx::postgres::{PgConnectOptions, PgRow, PgSslMode};
use sqlx::sqlite::{SqliteConnectOptions, SqliteRow, SqliteSynchronous};
use sqlx::{
    AssertSqlSafe, ConnectOptions, Connection as _, Executor, Pool, Postgres, Result, Row as _, SqlSafeStr,
    Sqlite, Transaction,
};
use tokio::sync::OnceCell;
use url::Url;

const LAYOUT: &str = "
    CREATE TABLE IF NOT EXISTS iceberg_tables (
        catalog_name VARCHAR(255) NOT NULL, table_namespace VARCHAR(255) NOT NULL,
        table_name VARCHAR(255) NOT NULL, metadata_location VARCHAR(1000),
        previous_metadata_location VARCHAR(1000), iceberg_type VARCHAR(5),
        PRIMARY KEY (catalog_name, table_namespace, table_name));
    CREATE TABLE IF NOT EXISTS iceberg_namespace_properties (
        catalog_name VARCHAR(255) NOT NULL, namespace VARCHAR(255) NOT NULL,
        property_key VARCHAR(255) NOT NULL, property_value VARCHAR(1000),
        PRIMARY KEY (catalog_name, namespace, property_key));";

pub(super) enum Database {
    Sqlite(PathBuf, OnceCell<Pool<Sqlite>>),
    Postgres(Box<PgConnectOptions>, Patience, OnceCell<Pool<Postgres>>),
}

pub(super) enum Connection {
    Sqlite(PoolConnection<Sqlite>),
    SqliteWriting(Transaction<'static, Sqlite>),
    Postgres(PoolConnection<Postgres>, Duration),
    PostgresWriting(Transaction<'static, Postgres>, Duration),
}

pub(super) enum Row {
    Sqlite(SqliteRow),
    Postgres(PgRow),
}

impl Row {
    /// `None` also for a column that the layout lacks.
    pub fn get(&self, column: &str) -> Option<String> {
        match self {
            Self::Sqlite(row) => row.try_get(column).ok()?,
            Self::Postgres(row) => row.try_get(column).ok()?,
        }
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work).await.map_err(|_| {
        io::Error::new(
            io::ErrorKind::TimedOut,
            "timed out after network.timeout-ms or network.connect-timeout-ms",
        )
    })?
}

impl Database {
    pub fn sqlite(file: PathBuf) -> Self {
        Self::Sqlite(file, OnceCell::new())
    }

    /// Takes the forms of libpq, SQLAlchemy and JDBC.
    pub fn at(uri: &str, settings: &Settings) -> io::Result<Self> {
        if let Some(path) = uri.strip_prefix("sqlite:///").or(uri.strip_prefix("jdbc:sqlite:")) {
            return Ok(Self::sqlite(path.into()));
        }
        let url = Url::parse(uri.trim_start_matches("jdbc:"))
            .ok()
            .filter(|url| url.scheme().starts_with("postgres"));
        let url = url.ok_or_else(|| {
            invalid("uri must be like sqlite:///PATH or postgresql://USER@HOST:PORT/DATABASE")
        })?;
        let options = PgConnectOptions::from_url(&url)
            .map_err(|_| invalid("uri has a parameter that cannot be read"))?;
        let mut options = options.application_name("bergsql");
        for (key, value) in url.query_pairs() {
            options = match (&*key, &*value) {
                ("ssl", "true") if !uri.contains("sslmode=") => options.ssl_mode(PgSslMode::VerifyFull),
                ("currentSchema", schema) => options.options([("search_path", schema)]),
                _ => options,
            };
        }
        let options = settings.get("jdbc.user").into_iter().fold(options, PgConnectOptions::username);
        let options = settings.get("jdbc.password").into_iter().fold(options, PgConnectOptions::password);
        Ok(Self::Postgres(options.into(), Patience::new(settings)?, OnceCell::new()))
    }

    /// What to tell a user who cannot get in.
    pub fn advice(&self, error: &sqlx::Error) -> String {
        let Self::Postgres(options, ..) = self else { return String::new() };
        match error.as_database_error().and_then(|error| error.code()).as_deref() {
            Some("28P01" | "28000") => {
                "check the user and the password in uri, or jdbc.user and jdbc.password".into()
            }
            Some("3D000") | None => {
                format!("check uri, and the server at {}:{}", options.get_host(), options.get_port())
            }
            Some(_) => String::new(),
        }
    }

    /// `None` if nothing has been written yet. Reading creates nothing.
    pub async fn read(&self) -> Result<Option<Connection>> {
        Ok(match self {
            Self::Sqlite(file, pool) if !pool.initialized() && !file.exists() => None,
            Self::Sqlite(file, pool) => {
                Some(Connection::Sqlite(pool.get_or_try_init(|| sqlite(file)).await?.acquire().await?))
            }
            Self::Postgres(options, patience, pool) => {
                match pool.get_or_try_init(|| postgres(options, *patience, false)).await {
                    Err(sqlx::Error::RowNotFound) => None,
                    pool => Some(Connection::Postgres(pool?.acquire().await?, patience.silence)),
                }
            }
        })
    }

    pub async fn begin(&self) -> Result<Connection> {
        Ok(match self {
            Self::Sqlite(file, pool) => Connection::SqliteWriting(
                pool.get_or_try_init(|| sqlite(file)).await?.begin_with("BEGIN IMMEDIATE").await?,
            ),
            Self::Postgres(options, patience, pool) => {
                let pool = pool.get_or_try_init(|| postgres(options, *patience, true)).await?;
                Connection::PostgresWriting(within(patience.silence, pool.begin()).await?, patience.silence)
            }
        })
    }
}

async fn sqlite(file: &std::path::Path) -> Result<Pool<Sqlite>> {
    if let Some(folder) = file.parent() {
        std::fs::create_dir_all(folder)?;
    }
    let options = SqliteConnectOptions::new()
        .filename(file)
        .create_if_missing(true)
        .synchronous(SqliteSynchronous::Full)
        .busy_timeout(Duration::from_secs(30));
    let pool = PoolOptions::new().max_connections(4).connect_with(options).await?;
    // Where both tables exist this takes no write lock, and an older layout stays as it is.
    sqlx::raw_sql(LAYOUT).execute(&pool).await?;
    Ok(pool)
}

/// Fails with `RowNotFound` where the layout is missing and may not be created.
async fn postgres(
    options: &PgConnectOptions,
    patience: Patience,
    may_create: bool,
) -> Result<Pool<Postgres>> {
    // A pool would wait for a dead server until its time is up, and not say what was wrong.
    let mut first = within(patience.connect, options.connect()).await?;
    let is_there = "SELECT 1 WHERE to_regclass('iceberg_tables') IS NOT NULL";
    match within(patience.silence, first.fetch_one(is_there)).await {
        // Two that create the same table at once collide, IF NOT EXISTS or not.
        Err(sqlx::Error::RowNotFound) if may_create => {
            let create = format!("SELECT pg_advisory_xact_lock(hashtext('iceberg_tables')); {LAYOUT}");
            within(patience.silence, first.execute(AssertSqlSafe(create))).await?;
        }
        found => drop(found?),
    }
    first.close().await?;
    Ok(PoolOptions::new()
        .max_connections(8)
        .acquire_timeout(patience.connect * 4)
        .connect_lazy_with(options.clone()))
}

/// Statements are not kept, because another engine may add a column to the layout.
macro_rules! bound {
    ($statement:expr, $values:expr) => {
        $values.iter().fold(sqlx::query($statement).persistent(false), |query, value| query.bind(*value))
    };
}

impl Connection {
    pub async fn rows(&mut self, query: impl SqlSafeStr, values: &[&str]) -> Result<Vec<Row>> {
        let of_sqlite = |rows: Vec<SqliteRow>| rows.into_iter().map(Row::Sqlite).collect();
        let of_postgres = |rows: Vec<PgRow>| rows.into_iter().map(Row::Postgres).collect();
        match self {
            Self::Sqlite(open) => bound!(query, values).fetch_all(&mut **open).await.map(of_sqlite),
            Self::SqliteWriting(open) => bound!(query, values).fetch_all(&mut **open).await.map(of_sqlite),
            Self::Postgres(open, limit) => {
                within(*limit, bound!(query, values).fetch_all(&mut **open)).await.map(of_postgres)
            }
            Self::PostgresWriting(open, limit) => {
                within(*limit, bound!(query, values).fetch_all(&mut **open)).await.map(of_postgres)
            }
        }
    }

    /// Whether the query that ended in `error` can be sent again on another connection.
    pub fn was_cut_off(&self, error: &sqlx::Error) -> bool {
        matches!((self, error), (Self::Postgres(..), sqlx::Error::Io(cause)) if cause.kind() != io::ErrorKind::TimedOut)
    }

    /// The older layout has no column for the type.
    pub async fn has_types(&mut self) -> Result<bool> {
        let query = match self {
            Self::Sqlite(_) | Self::SqliteWriting(_) => {
                "SELECT 1 FROM pragma_table_info('iceberg_tables') WHERE name = 'iceberg_type'"
            }
            _ => {
                "SELECT 1 FROM pg_attribute WHERE attrelid = 'iceberg_tables'::regclass AND attname = 'iceberg_type'"
            }
        };
        Ok(!self.rows(query, &[]).await?.is_empty())
    }

    pub async fn commit(self) -> Result<()> {
        match self {
            Self::SqliteWriting(transaction) => transaction.commit().await,
            Self::PostgresWriting(transaction, limit) => within(limit, transaction.commit()).await,
            Self::Sqlite(_) | Self::Postgres(..) => Ok(()),
        }
    }
}

/// Whether the transaction lost to another, and was certainly undone.
pub(super) fn is_contended(error: &sqlx::Error) -> bool {
    // SQLite is busy; PostgreSQL cannot serialise, has found a deadlock, or has just been given that key.
    let code = error.as_database_error().and_then(|error| error.code());
    matches!(code.as_deref(), Some("5" | "40001" | "40P01" | "23505"))
}
