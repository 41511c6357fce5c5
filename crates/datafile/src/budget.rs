//! Memory that jobs share.

use std::sync::Arc;

use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Debug, Clone)]
pub struct Budget {
    kilobytes: u32,
    free: Arc<Semaphore>,
}

/// Given back when it is dropped.
pub struct Reservation {
    _held: Option<OwnedSemaphorePermit>,
}

impl Budget {
    pub fn new(bytes: u64) -> Self {
        let kilobytes = (bytes >> 10).clamp(1, u32::MAX.into()) as u32;
        Self { kilobytes, free: Arc::new(Semaphore::new(kilobytes as usize)) }
    }

    pub fn bytes(&self) -> u64 {
        u64::from(self.kilobytes) << 10
    }

    /// Waits until `bytes` are free. A request above the whole budget gets all of it, and so runs alone.
    pub async fn reserve(&self, bytes: u64) -> Reservation {
        let kilobytes = (bytes >> 10).min(self.kilobytes.into()) as u32;
        Reservation { _held: self.free.clone().acquire_many_owned(kilobytes).await.ok() }
    }

    /// For work that can spill instead of waiting.
    pub fn try_reserve(&self, bytes: u64) -> Option<Reservation> {
        let held = self.free.clone().try_acquire_many_owned(bytes.div_ceil(1 << 10).try_into().ok()?);
        Some(Reservation { _held: Some(held.ok()?) })
    }
}
