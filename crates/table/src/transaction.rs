//! What one connection sees of the catalogs, and the changes that it has yet to publish.
//!
//! Each table is pinned when it is first used. A change is tried on the pinned table at once, so
//! that its errors come early and later statements see it. At COMMIT the operations are run again on
//! the tables as they are by then, and go to the catalog as one.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use bergsql_catalog::{Action, Atomicity, Catalog, Namespace, TableName, TableState};
use bergsql_storage::Location;
use futures::future::BoxFuture;
use tokio::sync::Mutex;

use crate::commit::{self, Operations, Step};
use crate::{Activity, Environment, Error, Result, Staging, Table};

type CatalogError = bergsql_catalog::Error;
type Afterwards = Box<dyn FnOnce(Arc<Activity>) -> BoxFuture<'static, Result<()>> + Send + Sync>;

pub struct Transaction {
    pub(crate) environment: Environment,
    /// Without BEGIN, each change is committed as it is made.
    pub is_explicit: bool,
    work: Mutex<Work>,
}

#[derive(Clone)]
struct Slot {
    /// As the catalog had it, under the name that it has there.
    pinned: Table,
    current: Table,
    /// Its place in `steps`, once it has been written.
    step: Option<usize>,
}

#[derive(Default)]
struct Work {
    slots: Vec<Slot>,
    /// By catalog. `None` for a name that was dropped or renamed away.
    names: HashMap<(String, TableName), Option<usize>>,
    /// The one that is written to.
    catalog: Option<Arc<dyn Catalog>>,
    steps: Vec<Step<'static>>,
    /// The manifests and lists behind the `current` tables.
    files: Vec<Arc<Staging>>,
    afterwards: Vec<Afterwards>,
    has_ended: bool,
}

/// How far a transaction had come. Its work only grows, so going back is cutting off.
pub struct Savepoint {
    slots: Vec<Slot>,
    names: HashMap<(String, TableName), Option<usize>>,
    catalog: Option<Arc<dyn Catalog>>,
    /// For each step.
    operations: Vec<usize>,
    files: usize,
    afterwards: usize,
}

fn key(catalog: &dyn Catalog, name: &TableName) -> (String, TableName) {
    (catalog.name().into(), name.clone())
}

impl Transaction {
    pub fn new(environment: &Environment, is_explicit: bool) -> Arc<Self> {
        Arc::new(Self { environment: environment.clone(), is_explicit, work: Mutex::default() })
    }

    pub async fn namespaces(&self, catalog: &dyn Catalog) -> Result<Vec<Namespace>> {
        self.work.lock().await.namespaces(catalog).await
    }

    pub async fn children(&self, catalog: &dyn Catalog, parent: &Namespace) -> Result<Vec<Namespace>> {
        let all = self.work.lock().await.with_own(catalog, catalog.children(parent).await?);
        Ok(all.into_iter().filter(|namespace| namespace.is_child_of(parent)).collect())
    }

    pub async fn has_table(&self, catalog: &dyn Catalog, name: &TableName) -> Result<bool> {
        self.work.lock().await.has_table(catalog, name).await
    }

    pub async fn tables(&self, catalog: &dyn Catalog, namespace: &Namespace) -> Result<Vec<String>> {
        let stored = catalog.tables(namespace).await?;
        Ok(self.work.lock().await.tables(catalog, namespace, stored))
    }

    /// A dropped or renamed table leaves its files, and two tables must not share a folder.
    pub(crate) async fn unused_location(&self, name: &TableName, catalog: &dyn Catalog) -> Result<Location> {
        let usual = catalog.default_location(name).await?;
        let is_claimed =
            self.work.lock().await.slots.iter().any(|slot| slot.current.state.location() == usual);
        Ok(match is_claimed || catalog.storage().await?.is_occupied(&usual).await? {
            true => Location::new(format!("{usual}-{}", uuid::Uuid::new_v4().simple())),
            false => usual,
        })
    }

    /// Makes changes to `table`, which is staged or pinned here, wait for COMMIT.
    pub(crate) fn enlist(self: &Arc<Self>, table: Table) -> Table {
        Table { transaction: self.is_explicit.then(|| Arc::downgrade(self)), ..table }
    }

    pub async fn load(self: &Arc<Self>, catalog: &Arc<dyn Catalog>, name: &TableName) -> Result<Table> {
        let mut work = self.work.lock().await;
        let slot = work.pin(catalog, name, &self.environment).await?;
        Ok(self.enlist(work.slots[slot].current.clone()))
    }

    /// The table as the transaction sees it, without pinning it.
    pub async fn peek(&self, catalog: &dyn Catalog, name: &TableName) -> Result<TableState> {
        let work = self.work.lock().await;
        if let Some(Some(slot)) = work.names.get(&key(catalog, name)) {
            return Ok(work.slots[*slot].current.state.clone());
        }
        drop(work);
        Ok(catalog.load_table(name).await?)
    }

    /// The table as the catalog has it now, for work that commits apart from the transaction.
    pub async fn load_apart(&self, catalog: &Arc<dyn Catalog>, name: &TableName) -> Result<Table> {
        if !self.work.lock().await.is_untouched(&key(&**catalog, name)) {
            let problem = format!("table {name} cannot be maintained in a transaction that has changed it");
            return Err(Error::invalid_with_hint(problem, "run COMMIT first"));
        }
        Ok(Table::new(catalog.load_table(name).await?, catalog.clone(), self.environment.clone()))
    }

    /// Lets the next statement see what was committed to `table` apart from the transaction.
    pub async fn unpin(&self, table: &Table) {
        let (mut work, key) = (self.work.lock().await, key(&*table.catalog, table.name()));
        if work.is_untouched(&key) {
            work.names.remove(&key);
        }
    }

    /// Creates, drops or renames.
    pub async fn apply(
        &self,
        catalog: &Arc<dyn Catalog>,
        mut action: Action,
        activity: &Arc<Activity>,
    ) -> Result<()> {
        if !self.is_explicit {
            return commit::publish(catalog, &self.environment, vec![Step::Catalog(action)], activity)
                .await
                .map(drop);
        }
        let mut work = self.work.lock().await;
        work.check_may_write(catalog)?;
        work.check_room(&**catalog, false).await?;
        let is_new = matches!(action, Action::CreateNamespace(_));
        match &mut action {
            Action::CreateNamespace(namespace) | Action::DropNamespace(namespace) => {
                work.check_namespace(&**catalog, namespace, is_new).await?;
            }
            Action::Rename { from, to } => {
                work.check_free(&**catalog, to).await?;
                let slot = work.pin(catalog, from, &self.environment).await?;
                work.slots[slot].current.state.name = to.clone();
                work.names.extend([(key(&**catalog, from), None), (key(&**catalog, to), Some(slot))]);
            }
            Action::Drop(name, expected) => {
                // What the transaction has read it may have copied, and a later commit would be lost with the table.
                let slot =
                    work.names.insert(key(&**catalog, name), None).flatten().map(|slot| &work.slots[slot]);
                let as_read = slot
                    .filter(|slot| slot.step.is_none())
                    .and_then(|slot| slot.pinned.state.metadata_location.clone());
                *expected = expected.take().or(as_read);
            }
            Action::Change(..) => {
                return Err(Error::Internal("a change to a table came without its operation".into()));
            }
        }
        work.catalog = Some(catalog.clone());
        work.steps.push(Step::Catalog(action));
        Ok(())
    }

    pub(crate) async fn record(&self, table: &Table, mut operations: Operations<'static>) -> Result<()> {
        let (mut work, key) = (self.work.lock().await, key(&*table.catalog, table.name()));
        work.check_may_write(&table.catalog)?;
        let is_this = |slot: &usize| work.slots[*slot].current.metadata().uuid() == table.metadata().uuid();
        let slot = work.names.get(&key).copied().flatten().filter(is_this);
        let base = match slot {
            Some(slot) => work.slots[slot].current.clone(),
            None if table.state.metadata_location.is_some() => {
                return Err(CatalogError::NoSuchTable(key.1).into());
            }
            None => work.check_free(&*table.catalog, table.name()).await.map(|()| table.clone())?,
        };
        let (attempt, current) = commit::prepare(&base, &mut operations, true).await?;
        if slot.is_some() && attempt.change.updates.is_empty() {
            return Ok(());
        }
        if slot.is_none_or(|slot| work.slots[slot].step.is_none()) {
            work.check_room(&*table.catalog, true).await?;
        }
        let Work { slots, names, steps, .. } = &mut *work;
        let slot = slot.unwrap_or_else(|| {
            steps.push(Step::Table(base.clone(), Vec::new()));
            slots.push(Slot { pinned: base.clone(), current: base, step: Some(steps.len() - 1) });
            names.insert(key, Some(slots.len() - 1));
            slots.len() - 1
        });
        let slot = &mut slots[slot];
        let step = *slot.step.get_or_insert_with(|| {
            steps.push(Step::Table(slot.pinned.clone(), Vec::new()));
            steps.len() - 1
        });
        if let Step::Table(_, earlier) = &mut steps[step] {
            earlier.extend(operations);
        }
        slot.current = current;
        work.catalog = Some(table.catalog.clone());
        work.files.extend(attempt.files);
        Ok(())
    }

    /// Leaves `work`, which deletes files, until the transaction has committed.
    pub async fn defer<F: Future<Output = Result<()>> + Send + 'static>(
        &self,
        work: impl FnOnce(Arc<Activity>) -> F + Send + Sync + 'static,
    ) {
        self.work.lock().await.afterwards.push(Box::new(|activity| Box::pin(work(activity))));
    }

    /// Publishes the changes, and returns what was deferred. Either way the transaction is over.
    pub async fn commit(&self, activity: &Arc<Activity>) -> Result<Vec<Afterwards>> {
        let Work { catalog, mut steps, afterwards, files: _files, .. } = self.end().await;
        // A table that was there before is changed under its old name, ahead of any rename or drop.
        steps.sort_by_key(
            |step| !matches!(step, Step::Table(table, _) if table.state.metadata_location.is_some()),
        );
        if let Some(catalog) = catalog {
            commit::publish(&catalog, &self.environment, steps, activity).await?;
        }
        Ok(afterwards)
    }

    pub async fn savepoint(&self) -> Savepoint {
        let Work { slots, names, catalog, steps, files, afterwards, .. } = &*self.work.lock().await;
        let count = |step: &Step| if let Step::Table(_, operations) = step { operations.len() } else { 0 };
        Savepoint {
            slots: slots.clone(),
            names: names.clone(),
            catalog: catalog.clone(),
            operations: steps.iter().map(count).collect(),
            files: files.len(),
            afterwards: afterwards.len(),
        }
    }

    /// Savepoints that were set after this one must not be used again.
    pub async fn roll_back_to(&self, savepoint: &Savepoint) {
        let work = &mut *self.work.lock().await;
        (work.slots, work.names, work.catalog) =
            (savepoint.slots.clone(), savepoint.names.clone(), savepoint.catalog.clone());
        work.steps.truncate(savepoint.operations.len());
        for (step, &count) in work.steps.iter_mut().zip(&savepoint.operations) {
            if let Step::Table(_, operations) = step {
                operations.truncate(count);
            }
        }
        work.files.truncate(savepoint.files);
        work.afterwards.truncate(savepoint.afterwards);
    }

    /// Returns whether there was anything to undo.
    pub async fn roll_back(&self) -> bool {
        let work = self.end().await;
        !work.steps.is_empty() || !work.afterwards.is_empty()
    }

    async fn end(&self) -> Work {
        std::mem::replace(&mut *self.work.lock().await, Work { has_ended: true, ..Work::default() })
    }
}

impl Work {
    async fn namespaces(&self, catalog: &dyn Catalog) -> Result<Vec<Namespace>> {
        Ok(self.with_own(catalog, catalog.namespaces().await?))
    }

    /// With the namespaces that the transaction creates, and without those that it drops.
    fn with_own(&self, catalog: &dyn Catalog, stored: Vec<Namespace>) -> Vec<Namespace> {
        let mut all = BTreeSet::from_iter(stored);
        for step in self
            .steps
            .iter()
            .filter(|_| self.catalog.as_ref().is_some_and(|written| written.name() == catalog.name()))
        {
            match step {
                Step::Catalog(Action::CreateNamespace(Namespace(levels))) => {
                    all.extend((1..=levels.len()).map(|depth| Namespace(levels[..depth].to_vec())));
                }
                Step::Catalog(Action::DropNamespace(namespace)) => drop(all.remove(namespace)),
                _ => {}
            }
        }
        all.into_iter().collect()
    }

    async fn has_table(&self, catalog: &dyn Catalog, name: &TableName) -> Result<bool> {
        match self.names.get(&key(catalog, name)) {
            Some(slot) => Ok(slot.is_some()),
            None => Ok(catalog.has_table(name).await?),
        }
    }

    /// Refuses one more step that the catalog could not commit together with the others.
    async fn check_room(&self, catalog: &dyn Catalog, is_table: bool) -> Result<()> {
        let are_tables = is_table && self.steps.iter().all(|step| matches!(step, Step::Table(..)));
        let limit = match catalog.atomicity().await? {
            _ if self.steps.is_empty() => return Ok(()),
            Atomicity::Anything => return Ok(()),
            Atomicity::TableChanges if are_tables => return Ok(()),
            Atomicity::TableChanges => {
                "cannot commit a DROP, a RENAME or a change of namespaces together with anything else"
            }
            Atomicity::OneAction => "cannot commit to more than one table or namespace at a time",
        };
        Err(Error::Unsupported(format!(
            "catalog {} {limit}, so this statement needs a transaction of its own",
            catalog.name()
        )))
    }

    fn tables(&self, catalog: &dyn Catalog, namespace: &Namespace, stored: Vec<String>) -> Vec<String> {
        let mut all = BTreeSet::from_iter(stored);
        for ((_, table), slot) in self
            .names
            .iter()
            .filter(|((owner, table), _)| owner == catalog.name() && table.namespace == *namespace)
        {
            match slot {
                Some(_) => all.insert(table.name.clone()),
                None => all.remove(&table.name),
            };
        }
        all.into_iter().collect()
    }

    async fn pin(
        &mut self,
        catalog: &Arc<dyn Catalog>,
        name: &TableName,
        environment: &Environment,
    ) -> Result<usize> {
        if let Some(known) = self.names.get(&key(&**catalog, name)) {
            return Ok(known.ok_or_else(|| CatalogError::NoSuchTable(name.clone()))?);
        }
        let table = Table::new(catalog.load_table(name).await?, catalog.clone(), environment.clone());
        self.slots.push(Slot { pinned: table.clone(), current: table, step: None });
        self.names.insert(key(&**catalog, name), Some(self.slots.len() - 1));
        Ok(self.slots.len() - 1)
    }

    fn is_untouched(&self, key: &(String, TableName)) -> bool {
        let is_as_pinned = |slot: &Slot| slot.step.is_none() && *slot.pinned.name() == key.1;
        self.names.get(key).is_none_or(|slot| slot.is_some_and(|slot| is_as_pinned(&self.slots[slot])))
    }

    fn check_may_write(&self, catalog: &Arc<dyn Catalog>) -> Result<()> {
        match self.catalog.as_ref().map(|written| written.name()).filter(|written| *written != catalog.name())
        {
            _ if self.has_ended => {
                Err(Error::invalid("the transaction that this statement began in has ended"))
            }
            Some(written) => Err(Error::Unsupported(format!(
                "a transaction that has written to catalog {written} cannot write to catalog {}: the two could not commit as one",
                catalog.name()
            ))),
            None => Ok(()),
        }
    }

    async fn check_free(&self, catalog: &dyn Catalog, name: &TableName) -> Result<()> {
        match self.has_table(catalog, name).await? {
            true => Err(CatalogError::TableExists(name.clone()).into()),
            false => Ok(()),
        }
    }

    async fn check_namespace(
        &self,
        catalog: &dyn Catalog,
        namespace: &Namespace,
        is_new: bool,
    ) -> Result<()> {
        let all = self.namespaces(catalog).await?;
        let has_children = all.iter().any(|other| other != namespace && other.0.starts_with(&namespace.0));
        Err(match (is_new, all.contains(namespace)) {
            (true, true) => CatalogError::NamespaceExists(namespace.clone()),
            (false, false) => CatalogError::NoSuchNamespace(namespace.clone()),
            (false, true)
                if has_children
                    || !self.tables(catalog, namespace, catalog.tables(namespace).await?).is_empty() =>
            {
                CatalogError::NamespaceNotEmpty(namespace.clone())
            }
            _ => return Ok(()),
        }
        .into())
    }
}
