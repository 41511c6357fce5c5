//! A credential that is fetched when it is first needed, and again before it expires.

use std::time::{Duration, SystemTime};

use tokio::sync::Mutex;

/// A request that is signed now may be retried for minutes.
const MARGIN: Duration = Duration::from_secs(5 * 60);
/// A clock that is wrong must not turn every request into two.
const SHORTEST_USE: Duration = Duration::from_millis(100);

/// With the time at which it expires, if it does.
pub type Expiring<T> = (T, Option<SystemTime>);

pub struct Renewing<T>(Mutex<Option<Held<T>>>);

struct Held<T> {
    value: Expiring<T>,
    renew_at: Option<SystemTime>,
}

impl<T> Held<T> {
    fn new(value: Expiring<T>) -> Self {
        let now = SystemTime::now();
        let left = value.1.map(|expiry| expiry.duration_since(now).unwrap_or_default());
        Self { renew_at: left.map(|left| now + (left - MARGIN.min(left / 2)).max(SHORTEST_USE)), value }
    }
}

fn has_passed(time: Option<SystemTime>) -> bool {
    time.is_some_and(|time| time <= SystemTime::now())
}

impl<T: Clone> Renewing<T> {
    pub fn new(first: Option<Expiring<T>>) -> Self {
        Self(Mutex::new(first.map(Held::new)))
    }

    /// Awaits `fetch` only if a new value is due. While the old one lasts, a failure is tried again later.
    pub async fn get<E>(&self, fetch: impl Future<Output = Result<Expiring<T>, E>>) -> Result<T, E> {
        let mut held = self.0.lock().await;
        let value = match &*held {
            Some(held) if !has_passed(held.renew_at) => return Ok(held.value.0.clone()),
            Some(Held { value, .. }) if !has_passed(value.1) => fetch.await.unwrap_or_else(|_| value.clone()),
            _ => fetch.await?,
        };
        Ok(held.insert(Held::new(value)).value.0.clone())
    }

    /// For a value that its service has turned down.
    pub async fn forget(&self) {
        *self.0.lock().await = None;
    }
}
