//! What all sessions of a process share: catalogs, threads and memory.

use std::sync::Arc;

use bergsql_catalog::{Catalog, Rehearsal};
use bergsql_datafile::pool;
use bergsql_storage::Location;
use bergsql_table::{Clock, Environment, Memory, SystemClock};
use datafusion::execution::runtime_env::RuntimeEnvBuilder;
use datafusion::execution::{SessionState, SessionStateBuilder};
use datafusion::prelude::SessionConfig;
use tokio_util::task::TaskTracker;

use crate::access::Fence;
use crate::error::{Error, Kind, Result};
use crate::memory::Pool;
use crate::postgres::Oids;
use crate::presence::Roster;
use crate::settings::SEARCH_PATH;
use crate::sql::ExactCasts;
use crate::{Config, Login, Session};

#[derive(Clone)]
pub struct Engine(pub(crate) Arc<Shared>);

pub(crate) struct Shared {
    /// The first is the default.
    pub catalogs: Vec<Arc<dyn Catalog>>,
    pub environment: Environment,
    pub datafusion: SessionState,
    pub read_only: bool,
    pub is_dry_run: bool,
    pub fence: Arc<Fence>,
    pub roster: Roster,
    pub oids: Oids,
}

impl Engine {
    pub async fn open(config: Config) -> Result<Self> {
        Self::assemble(&config, config.open_catalogs().await?, Arc::new(SystemClock))
    }

    /// An engine on the caller's own catalogs, which bring their storage, and clock.
    pub fn assemble(
        config: &Config,
        mut catalogs: Vec<Arc<dyn Catalog>>,
        clock: Arc<dyn Clock>,
    ) -> Result<Self> {
        let default = match (&config.default_catalog, &catalogs[..]) {
            (None, [_]) => 0,
            (None, _) => {
                return Err(Error::new(
                    Kind::Config,
                    "default-catalog must say which catalog is the default",
                ));
            }
            (Some(name), _) => {
                catalogs.iter().position(|catalog| catalog.name() == name).ok_or_else(|| {
                    Error::new(Kind::Config, format!("default-catalog names {name}, which is not a catalog"))
                })?
            }
        };
        catalogs.swap(0, default);
        pool::configure(config.threads, config.favours_queries);
        let limit = config.memory_limit()?;
        let spill_folder = config.spill_dir.clone().unwrap_or_else(std::env::temp_dir);
        let unusable = |what: &str, cause| Error::new(Kind::Config, format!("cannot use {what}: {cause}"));
        for catalog in catalogs.iter_mut().filter(|_| config.dry_run) {
            let folder =
                tempfile::tempdir_in(&spill_folder).map_err(|cause| unusable("the spill folder", cause))?;
            *catalog = Arc::new(Rehearsal::new(catalog.clone(), folder));
        }
        let allowed = config
            .locations
            .iter()
            .map(|text| Location::new(&**text).absolute().map_err(|cause| unusable(text, cause)));
        let databases =
            catalogs.iter().filter_map(|catalog| Some(catalog.database()?.local_path()?.to_owned()));
        let fence = Fence {
            allowed: allowed.collect::<Result<_>>()?,
            private: databases.chain(config.private_files.clone()).collect(),
        };
        let memory = Memory::new(limit as u64, spill_folder);
        Ok(Self(Arc::new(Shared {
            catalogs,
            environment: Environment { clock, memory, background: TaskTracker::new() },
            datafusion: datafusion(config, limit)?,
            read_only: config.read_only,
            is_dry_run: config.dry_run,
            fence: Arc::new(fence),
            roster: Roster::default(),
            oids: Oids::default(),
        })))
    }

    /// For whoever runs the process, and so may do anything that it can.
    pub fn session(&self) -> Session {
        Session::new(self.clone(), None)
    }

    pub async fn remote_session(&self, login: Login) -> Result<Session> {
        let session = Session::new(self.clone(), Some(login));
        let defaults = session.search_path(&session.settings().get(SEARCH_PATH)?).await?;
        let mut state = session.state();
        (state.initial.defaults, state.now.defaults) = (defaults.clone(), defaults);
        drop(state);
        Ok(session)
    }

    pub fn has_catalog(&self, name: &str) -> bool {
        self.0.catalogs.iter().any(|catalog| catalog.name() == name)
    }

    /// Waits for the commits and clean-ups that cancelled or failed statements left running. A session
    /// that is in a transaction must be dropped first.
    pub async fn drain(&self) {
        let background = &self.0.environment.background;
        background.close();
        background.wait().await;
        bergsql_storage::drain().await;
    }
}

fn datafusion(config: &Config, memory: usize) -> Result<SessionState> {
    // Operators count only their large buffers, and readers and writers need room too.
    let operator_memory = memory / 4 * 3;
    let mut runtime = RuntimeEnvBuilder::new().with_memory_pool(Arc::new(Pool::new(operator_memory)));
    if let Some(folder) = &config.spill_dir {
        runtime = runtime.with_temp_file_path(folder);
    }
    let mut session = SessionConfig::new()
        .with_target_partitions(pool::threads())
        .with_create_default_catalog_and_schema(false);
    let options = session.options_mut();
    options.execution.time_zone = Some("+00:00".into());
    // Each sort sets this aside at once, and a merge join has two for each thread.
    let set_aside = &mut options.execution.sort_spill_reservation_bytes;
    *set_aside = (operator_memory / 8 / pool::threads()).min(*set_aside);
    // Scans read whole columns anyway, and the rule gives two of its own columns one name.
    options.optimizer.enable_leaf_expression_pushdown = false;
    options.sql_parser.collect_spans = true;
    options.sql_parser.map_string_types_to_utf8view = false;
    let builder = SessionStateBuilder::new().with_config(session).with_runtime_env(runtime.build_arc()?);
    Ok(builder.with_default_features().with_analyzer_rule(Arc::new(ExactCasts)).build())
}
