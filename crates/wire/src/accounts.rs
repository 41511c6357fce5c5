//! Who may log in, and who has failed to too often.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bergsql_engine::User;
use pgwire::api::auth::sasl::scram::{SCRAM_ITERATIONS, gen_salted_password};
use pgwire::api::auth::{AuthSource, LoginInfo, Password};
use pgwire::error::PgWireResult;

const MAX_FAILURES: u32 = 10;
const FAILURE_WINDOW: Duration = Duration::from_secs(60);

/// By address and user, so that one client with an old password locks nobody else out.
type Failures = HashMap<(IpAddr, String), (Instant, u32)>;

/// Passwords are kept only salted.
pub struct Accounts {
    salted: HashMap<String, (User, Vec<u8>)>,
    /// A salt comes from this and the name, so it does not tell whether the user exists.
    seed: [u8; 16],
    failures: Mutex<Failures>,
}

impl fmt::Debug for Accounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_set().entries(self.salted.keys()).finish()
    }
}

fn stretched(secret: &str, salt: &[u8], rounds: usize) -> Vec<u8> {
    gen_salted_password(secret, salt, rounds)
        .expect("our numbers of rounds are constants within SCRAM's range")
}

impl Accounts {
    /// Each user with their password.
    pub fn new(users: impl IntoIterator<Item = (User, String)>) -> Self {
        let mut accounts = Self { salted: HashMap::new(), seed: rand::random(), failures: Mutex::default() };
        for (user, password) in users {
            let salted = stretched(&password, &accounts.salt(&user.name), SCRAM_ITERATIONS);
            accounts.salted.insert(user.name.clone(), (user, salted));
        }
        accounts
    }

    fn salt(&self, name: &str) -> Vec<u8> {
        stretched(name, &self.seed, 1)
    }

    pub(crate) fn user(&self, name: &str) -> Option<User> {
        self.salted.get(name).map(|(user, _)| user.clone())
    }

    fn failures(&self) -> MutexGuard<'_, Failures> {
        let mut failures = self.failures.lock().unwrap_or_else(PoisonError::into_inner);
        failures.retain(|_, (since, _)| since.elapsed() < FAILURE_WINDOW);
        failures
    }

    /// Longer names share a count, so that they cannot fill the memory.
    fn key(client: IpAddr, name: &str) -> (IpAddr, String) {
        (client, name.chars().take(64).collect())
    }

    pub(crate) fn is_locked(&self, client: IpAddr, name: &str) -> bool {
        self.failures().get(&Self::key(client, name)).is_some_and(|(_, count)| *count >= MAX_FAILURES)
    }

    pub(crate) fn note_failure(&self, client: IpAddr, name: &str) {
        self.failures().entry(Self::key(client, name)).or_insert((Instant::now(), 0)).1 += 1;
    }
}

#[async_trait]
impl AuthSource for Accounts {
    /// An unknown user goes through the same exchange, against a secret that nobody knows.
    async fn get_password(&self, login: &LoginInfo) -> PgWireResult<Password> {
        let (name, decoy) = (login.user().unwrap_or_default(), rand::random::<[u8; 32]>().to_vec());
        Ok(Password::new(
            Some(self.salt(name)),
            self.salted.get(name).map_or(decoy, |(_, salted)| salted.clone()),
        ))
    }
}
