//! The memory that DataFusion's operators share.

use std::fmt;

use datafusion::common::Result;
use datafusion::execution::memory_pool::{
    FairSpillPool, GreedyMemoryPool, MemoryConsumer, MemoryLimit, MemoryPool, MemoryReservation,
};

/// An operator gets this much even from a full pool, so that one large query does not fail the small ones.
const SMALL_BYTES: usize = 512 << 10;
/// However small a sort is, it first sets up to this much aside under this name, without using it.
const SET_ASIDE_BYTES: usize = 10 << 20;
const SORT_MERGE: &str = "ExternalSorterMerge";

/// Operators that can spill get fair shares of a part of it. Given all, several sorts would leave each
/// other none of what it takes to spill.
#[derive(Debug)]
pub(crate) struct Pool {
    all: GreedyMemoryPool,
    spillable: FairSpillPool,
}

impl Pool {
    pub fn new(bytes: usize) -> Self {
        Self { all: GreedyMemoryPool::new(bytes), spillable: FairSpillPool::new(bytes / 3 * 2) }
    }

    fn share(&self, reservation: &MemoryReservation) -> Option<&FairSpillPool> {
        reservation.consumer().can_spill().then_some(&self.spillable)
    }
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.all.fmt(f)
    }
}

impl MemoryPool for Pool {
    fn name(&self) -> &str {
        self.all.name()
    }

    fn register(&self, consumer: &MemoryConsumer) {
        self.spillable.register(consumer);
    }

    fn unregister(&self, consumer: &MemoryConsumer) {
        self.spillable.unregister(consumer);
    }

    fn grow(&self, reservation: &MemoryReservation, bytes: usize) {
        self.share(reservation).inspect(|share| share.grow(reservation, bytes));
        self.all.grow(reservation, bytes);
    }

    fn shrink(&self, reservation: &MemoryReservation, bytes: usize) {
        self.share(reservation).inspect(|share| share.shrink(reservation, bytes));
        self.all.shrink(reservation, bytes);
    }

    fn try_grow(&self, reservation: &MemoryReservation, bytes: usize) -> Result<()> {
        let is_set_aside = reservation.size() == 0 && reservation.consumer().name().starts_with(SORT_MERGE);
        if reservation.size() + bytes <= if is_set_aside { SET_ASIDE_BYTES } else { SMALL_BYTES } {
            self.grow(reservation, bytes);
            return Ok(());
        }
        let share = self.share(reservation);
        share.map_or(Ok(()), |share| share.try_grow(reservation, bytes))?;
        self.all
            .try_grow(reservation, bytes)
            .inspect_err(|_| _ = share.inspect(|share| share.shrink(reservation, bytes)))
    }

    fn reserved(&self) -> usize {
        self.all.reserved()
    }

    fn memory_limit(&self) -> MemoryLimit {
        self.all.memory_limit()
    }
}
