//! The threads that encode and merge, kept apart from those that wait for I/O.

use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use thread_priority::ThreadPriority;
use tokio_util::task::AbortOnDropHandle;

/// On a scale to 99, where other threads have about 50.
const YIELDING_PRIORITY: u8 = 20;

/// Only the first call in a process counts; without one, every core is used. If the pool `yields`, the
/// system lets other threads go first.
pub fn configure(threads: Option<usize>, yields: bool) {
    let builder =
        rayon::ThreadPoolBuilder::new().num_threads(threads.unwrap_or_default()).start_handler(move |_| {
            if let (true, Ok(priority)) = (yields, YIELDING_PRIORITY.try_into()) {
                let _ = ThreadPriority::Crossplatform(priority).set_for_current();
            }
        });
    let _ = builder.thread_name(|index| format!("bergsql-cpu-{index}")).build_global();
}

pub fn threads() -> usize {
    rayon::current_num_threads()
}

/// Queues `work` at once. Work whose future was dropped before its turn is skipped.
pub fn run<T, F>(work: F) -> impl Future<Output = T> + Send + use<T, F>
where
    T: Send + 'static,
    F: FnOnce() -> T + Send + 'static,
{
    let (sender, receiver) = tokio::sync::oneshot::channel();
    rayon::spawn_fifo(move || {
        if !sender.is_closed() {
            let _ = sender.send(catch_unwind(AssertUnwindSafe(work)));
        }
    });
    async { receiver.await.expect("queued work always answers").unwrap_or_else(|panic| resume_unwind(panic)) }
}

/// Runs `task` beside its caller, until it ends or the handle is dropped.
pub fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(tokio::spawn(task))
}

/// Takes each item of `items` on the pool.
pub fn stream<I>(items: I) -> impl futures::Stream<Item = I::Item> + Send + use<I>
where
    I: Iterator<Item: Send> + Send + 'static,
{
    futures::stream::unfold(items, |mut items| run(move || Some((items.next()?, items))))
}
