//! A file that goes up while it is being written: in one request if it is small, and otherwise in parts.

use std::io::{self, Write};
use std::sync::{Arc, LazyLock};

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use object_store::path::Path;
use object_store::{MultipartUpload, ObjectStoreExt};
use tokio::sync::mpsc::{Receiver, Sender, channel};
use tokio::task::JoinHandle;
use tokio_util::task::TaskTracker;

use super::Bucket;
use crate::Upload;
use crate::network::RUNTIME;

/// Stores take 10,000 parts, which makes 78 GiB.
const PART_BYTES: usize = 8 << 20;
const PARALLEL_PARTS: usize = 6;

static UPLOADS: LazyLock<TaskTracker> = LazyLock::new(TaskTracker::new);

/// Waits for the uploads of this process to end. A store charges for the parts of one that is not aborted.
pub async fn drain() {
    UPLOADS.close();
    UPLOADS.wait().await;
}

struct Part {
    content: Vec<u8>,
    is_last: bool,
}

/// Dropping it before it is finished aborts the upload.
pub(super) struct PartWriter {
    part: Vec<u8>,
    parts: Sender<Part>,
    sending: Option<JoinHandle<io::Result<()>>>,
}

impl PartWriter {
    pub fn new(bucket: Arc<Bucket>, path: Path) -> Self {
        let (parts, received) = channel(1);
        let sending =
            async move { send(&bucket, &path, received).await.map_err(|error| bucket.explain(error)) };
        Self { part: Vec::new(), parts, sending: Some(UPLOADS.spawn_on(sending, RUNTIME.handle())) }
    }

    fn hand_over(&mut self, is_last: bool) -> io::Result<()> {
        let content =
            std::mem::replace(&mut self.part, Vec::with_capacity(if is_last { 0 } else { PART_BYTES }));
        if self.parts.blocking_send(Part { content, is_last }).is_ok() && !is_last {
            return Ok(());
        }
        let sending = self.sending.take().ok_or_else(|| io::Error::other("the upload has already ended"))?;
        RUNTIME.block_on(sending)?
    }
}

impl Write for PartWriter {
    fn write(&mut self, content: &[u8]) -> io::Result<usize> {
        if self.part.len() == PART_BYTES && !content.is_empty() {
            self.hand_over(false)?;
        }
        self.part.write(&content[..content.len().min(PART_BYTES - self.part.len())])
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Upload for PartWriter {
    fn finish(&mut self) -> io::Result<()> {
        self.hand_over(true)
    }
}

async fn send(bucket: &Bucket, path: &Path, mut parts: Receiver<Part>) -> object_store::Result<()> {
    let Some(first) = parts.recv().await else { return Ok(()) };
    if first.is_last {
        return bucket.store.put(path, first.content.into()).await.map(drop);
    }
    let mut upload = bucket.store.put_multipart(path).await?;
    let outcome = send_parts(&mut *upload, first, &mut parts).await;
    if !matches!(outcome, Ok(true))
        && let Err(error) = upload.abort().await
    {
        tracing::warn!("the parts of {path} are left behind: {}", bucket.explain(error));
    }
    outcome.map(drop)
}

/// Returns whether the last part came.
async fn send_parts(
    upload: &mut dyn MultipartUpload,
    first: Part,
    rest: &mut Receiver<Part>,
) -> object_store::Result<bool> {
    let (mut flying, mut has_last) =
        (FuturesUnordered::from_iter([upload.put_part(first.content.into())]), false);
    loop {
        tokio::select! {
            Some(landed) = flying.next() => landed?,
            part = rest.recv(), if !has_last && flying.len() < PARALLEL_PARTS => {
                let Some(part) = part else { return Ok(false) };
                has_last = part.is_last;
                flying.push(upload.put_part(part.content.into()));
            }
            else => return upload.complete().await.map(|_| true),
        }
    }
}
