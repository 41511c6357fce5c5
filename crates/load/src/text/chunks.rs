//! Cuts text after whole records. This is the only step that must see a file from front to back.

use std::io;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use bergsql_table::Activity;
use bergsql_table::bookmarks::Place;
use bytes::{Bytes, BytesMut};
use futures::StreamExt;
use tokio::time::{Instant, timeout_at};

use super::blocks::ENCODING_HINT;
use super::{Blocks, Dialect};
use crate::parts::has_changed;
use crate::{Error, Result};

pub(super) const CHUNK_BYTES: usize = 512 << 10;
const MAX_RECORD_BYTES: usize = 64 << 20;
/// How long the rows from a pipe wait for company.
const LINGER: Duration = Duration::from_millis(100);

#[derive(Clone, Default)]
pub(crate) struct Chunk {
    pub bytes: Bytes,
    /// Without their line ends.
    pub records: Vec<Range<usize>>,
    lines_before: u64,
}

pub(super) fn count_lines(text: &[u8]) -> u64 {
    let lone_returns = memchr::memchr_iter(b'\r', text).filter(|at| text.get(at + 1) != Some(&b'\n'));
    (memchr::memchr_iter(b'\n', text).count() + lone_returns.count()) as u64
}

impl Chunk {
    pub fn text(&self, file: &str) -> Result<&str> {
        str::from_utf8(&self.bytes).map_err(|cause| {
            let line = self.lines([cause.valid_up_to()]).sum::<u64>();
            Error::file(format!("{file}, line {line}"), "it is not UTF-8", ENCODING_HINT)
        })
    }

    /// The line, from 1, of each of some rising offsets.
    pub fn lines(&self, offsets: impl IntoIterator<Item = usize>) -> impl Iterator<Item = u64> {
        offsets.into_iter().scan((0, self.lines_before + 1), |(before, line), offset| {
            *line += count_lines(&self.bytes[std::mem::replace(before, offset)..offset]);
            Some(*line)
        })
    }
}

pub(crate) struct Cutter {
    pub(super) blocks: Blocks,
    pub(super) buffer: BytesMut,
    end: Option<End>,
    lines: u64,
    /// Of the start of the buffer.
    pub place: Place,
    batch_records: u64,
    records: u64,
    activity: Arc<Activity>,
}

#[derive(PartialEq)]
enum End {
    OfInput,
    Interrupted,
}

impl Cutter {
    pub fn new(blocks: Blocks, batch_records: u64, activity: &Arc<Activity>) -> Self {
        let (buffer, place, activity) = (BytesMut::new(), Place::default(), activity.clone());
        Self { blocks, buffer, end: None, lines: 0, place, batch_records, records: 0, activity }
    }

    /// Reads until the buffer has that many bytes, or the input ends or pauses.
    async fn fill(&mut self, bytes: usize) -> Result<()> {
        let mut deadline = None;
        while self.buffer.len() < bytes && self.end.is_none() {
            let next = match deadline {
                Some(deadline) => timeout_at(deadline, self.blocks.stream.next()).await,
                None => Ok(self.blocks.stream.next().await),
            };
            match next {
                Ok(Some(Ok(block))) => self.buffer.extend_from_slice(&block),
                Ok(Some(Err(cause))) if cause.kind() == io::ErrorKind::Interrupted => {
                    self.end = Some(End::Interrupted)
                }
                Ok(Some(Err(cause))) => return Err(self.blocks.failure(cause)),
                Ok(None) => self.end = Some(End::OfInput),
                Err(_) => break,
            }
            deadline = deadline.or(self.blocks.may_pause.then(|| Instant::now() + LINGER));
        }
        Ok(())
    }

    /// Returns false if no more can come, or all that would be looked at has.
    pub(super) async fn await_more(&mut self) -> Result<bool> {
        let may_grow = self.end.is_none() && self.buffer.len() < CHUNK_BYTES;
        self.fill(CHUNK_BYTES).await.map(|()| may_grow)
    }

    /// The whole records at the start of the buffer, and where the last one's line ends.
    fn scan(&self, dialect: &Dialect, most: u64) -> (Vec<Range<usize>>, usize) {
        let (mut records, mut at, text) = (Vec::new(), 0, &self.buffer[..]);
        while at < text.len().min(CHUNK_BYTES) && (records.len() as u64) < most {
            let end = dialect.end_of_record(&text[at..]).map(|length| at + length);
            let (end, next) = match end.map(|end| (end, &text[end..])) {
                Some((end, [b'\r', b'\n', ..])) => (end, end + 2),
                Some((end, rest)) if rest != b"\r" || self.end.is_some() => (end, end + 1),
                None if self.end == Some(End::OfInput) => (text.len(), text.len()),
                _ => break,
            };
            records.push(at..end);
            at = next;
        }
        (records, at)
    }

    /// Waits for at least one record, unless the input ends first.
    async fn await_records(&mut self, dialect: &Dialect, most: u64) -> Result<(Vec<Range<usize>>, usize)> {
        if !self.blocks.may_pause {
            self.fill(CHUNK_BYTES).await?;
        }
        loop {
            let (records, length) = self.scan(dialect, most);
            if records.last().map_or(self.buffer.len(), Range::len) > MAX_RECORD_BYTES {
                let line =
                    self.lines + 1 + records.last().map_or(0, |last| count_lines(&self.buffer[..last.start]));
                let place = format!("{}, line {line}", self.blocks.name);
                return Err(Error::file(
                    place,
                    "the record is longer than 64 MiB",
                    "look for a quote that is never closed",
                ));
            }
            if !records.is_empty() || self.end.is_some() {
                return Ok((records, length));
            }
            // Doubling keeps a long record from being scanned over and over.
            self.fill(
                (2 * self.buffer.len()).clamp(CHUNK_BYTES, MAX_RECORD_BYTES + 2).max(self.buffer.len() + 1),
            )
            .await?;
        }
    }

    /// The next chunk, which stays where it is.
    pub(super) async fn peek(&mut self, dialect: &Dialect) -> Result<Chunk> {
        let (records, length) = self.await_records(dialect, u64::MAX).await?;
        Ok(Chunk { bytes: Bytes::copy_from_slice(&self.buffer[..length]), records, lines_before: self.lines })
    }

    pub(super) fn take(&mut self, length: usize) -> Bytes {
        let taken = self.buffer.split_to(length).freeze();
        let mut digest = crc32fast::Hasher::new_with_initial(self.place.digest);
        digest.update(&taken);
        self.place = Place { offset: self.place.offset + length as u64, digest: digest.finalize() };
        self.lines += count_lines(&taken);
        taken
    }

    /// Returns false if there were fewer.
    pub(super) async fn skip_records(&mut self, dialect: &Dialect, mut count: u64) -> Result<bool> {
        while count > 0 {
            let (records, length) = self.await_records(dialect, count).await?;
            if records.is_empty() {
                return Ok(false);
            }
            count -= records.len() as u64;
            self.take(length);
        }
        Ok(true)
    }

    pub async fn next(&mut self, dialect: &Dialect, most_records: u64) -> Result<Option<Chunk>> {
        let most = most_records.min(self.batch_records - self.records % self.batch_records);
        let (records, length) = self.await_records(dialect, most).await?;
        if records.is_empty() && !self.buffer.is_empty() {
            let (name, bytes) = (&self.blocks.name, self.buffer.len());
            self.activity.notice(format!(
                "the last {bytes} bytes from {name} were not a whole record, and were left out"
            ));
        }
        self.records += records.len() as u64;
        let lines_before = self.lines;
        Ok((!records.is_empty()).then(|| Chunk { bytes: self.take(length), records, lines_before }))
    }

    /// Passes over what an earlier read took, and proves that it is still the same.
    pub async fn skip_to(&mut self, place: Place) -> Result<()> {
        let mut last = b'\n';
        while self.place.offset < place.offset && (self.end.is_none() || !self.buffer.is_empty()) {
            self.fill(CHUNK_BYTES).await?;
            let mut length = self.buffer.len().min((place.offset - self.place.offset) as usize);
            // The two halves of a line end are counted together.
            length -= usize::from(length > 1 && self.buffer[length - 1] == b'\r');
            last = self.take(length).last().copied().unwrap_or(last);
        }
        self.fill(2).await?;
        // A last line that had no end may have grown since.
        let is_line_end = |byte: &u8| b"\r\n".contains(byte);
        if self.place != place || !(is_line_end(&last) || self.buffer.first().is_none_or(is_line_end)) {
            return Err(has_changed(&self.blocks.name));
        }
        // What ends that line now is no blank row.
        match (last, &self.buffer[..]) {
            (b'\n', _) | (_, []) => {}
            (b'\r', rest) => drop(self.take(usize::from(rest[0] == b'\n'))),
            (_, rest) => drop(self.take(if rest.starts_with(b"\r\n") { 2 } else { 1 })),
        }
        Ok(())
    }
}
