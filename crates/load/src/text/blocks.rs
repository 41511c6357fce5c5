//! The bytes of a file or a pipe, decompressed and in UTF-8.

use std::io;
use std::sync::Arc;

use async_compression::futures::bufread::{BzDecoder, GzipDecoder, ZstdDecoder};
use bergsql_table::Activity;
use bytes::Bytes;
use encoding_rs::{DecoderResult, Encoding, UTF_8};
use futures::stream::{self, BoxStream};
use futures::{AsyncRead, AsyncReadExt, StreamExt, TryStreamExt};

use crate::{Error, File, Result};

/// The size of one read, and how many are under way.
const LOCAL_READS: (u64, usize) = (512 << 10, 3);
const REMOTE_READS: (u64, usize) = (4 << 20, 4);
const DECOMPRESSED_BYTES: usize = 256 << 10;
pub(super) const ENCODING_HINT: &str = "name its encoding, as in ENCODING 'windows-1252'";

type Stream = BoxStream<'static, io::Result<Bytes>>;

pub(crate) struct Blocks {
    pub name: String,
    /// Its writer may fall silent for long, so what has come must not wait for more.
    pub may_pause: bool,
    pub stream: Stream,
}

macro_rules! decompressed {
    ($decoder:ident, $stream:expr) => {{
        let mut decoder = $decoder::new($stream.into_async_read());
        decoder.multiple_members(true);
        blocks_of(decoder)
    }};
}

fn blocks_of(reader: impl AsyncRead + Send + Unpin + 'static) -> Stream {
    let next = async |mut reader: Box<dyn AsyncRead + Send + Unpin>| {
        let mut block = vec![0; DECOMPRESSED_BYTES];
        let length = reader.read(&mut block).await?;
        block.truncate(length);
        Ok((length > 0).then_some((block.into(), reader)))
    };
    stream::try_unfold(Box::new(reader) as _, next).boxed()
}

impl Blocks {
    pub fn of_file(
        File { storage, location, size, .. }: &File,
        name: &str,
        activity: &Arc<Activity>,
    ) -> Self {
        let (storage, location, size) = (storage.clone(), location.clone(), *size);
        let (step, at_once) = if location.local_path().is_some() { LOCAL_READS } else { REMOTE_READS };
        let place = (storage.clone(), location.clone());
        let read = move |start: u64| {
            let ((storage, location), range) = (place.clone(), start..size.min(start + step));
            async move {
                Ok(storage.read_ranges(&location, vec![range]).await.map_err(io::Error::other)?.remove(0))
            }
        };
        // The last line of a file that is being written may be only half there.
        let has_grown = async move {
            let now =
                if location.local_path().is_some() { storage.size(&location).await.ok()? } else { None };
            now.filter(|now| *now > size).map(|_| Err(io::ErrorKind::Interrupted.into()))
        };
        let blocks = stream::iter((0..size).step_by(step as usize)).map(read).buffered(at_once);
        Self::of_pipe(
            blocks.chain(stream::once(has_grown).filter_map(std::future::ready)).boxed(),
            name,
            false,
            activity,
        )
    }

    pub fn of_pipe(bytes: Stream, name: &str, may_pause: bool, activity: &Arc<Activity>) -> Self {
        let activity = activity.clone();
        let stream = bytes.inspect_ok(move |block| activity.advance(block.len() as u64)).fuse().boxed();
        Self { name: name.into(), may_pause, stream }
    }

    pub fn failure(&self, cause: io::Error) -> Error {
        match cause.downcast::<bergsql_storage::Error>() {
            Ok(storage) => storage.into(),
            Err(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                Error::file(&self.name, "it is cut off", None)
            }
            Err(cause) => Error::file(&self.name, cause, None),
        }
    }

    /// Enough of the start to tell what kind of file it is. It stays in the stream.
    async fn start(&mut self) -> Result<Vec<u8>> {
        let (mut start, mut taken) = (Vec::new(), Vec::new());
        while start.len() < 5 && !start.contains(&b'\n') {
            match self.stream.next().await {
                Some(Err(cause)) if cause.kind() != io::ErrorKind::Interrupted => {
                    return Err(self.failure(cause));
                }
                Some(block) => {
                    start.extend(block.iter().flatten().take(8));
                    taken.push(block);
                }
                None => break,
            }
        }
        self.stream =
            stream::iter(taken).chain(std::mem::replace(&mut self.stream, stream::empty().boxed())).boxed();
        Ok(start)
    }

    pub async fn is_parquet(&mut self) -> Result<bool> {
        Ok(matches!(self.start().await?[..], [b'P', b'A', b'R', b'1', 0x15, ..]))
    }

    /// A byte order mark wins over `encoding`, and is dropped.
    pub async fn decoded(mut self, encoding: Option<&'static Encoding>) -> Result<Self> {
        self.stream = match self.start().await?[..] {
            [0x1f, 0x8b, ..] => decompressed!(GzipDecoder, self.stream),
            [0x28, 0xb5, 0x2f, 0xfd, ..] => decompressed!(ZstdDecoder, self.stream),
            [b'B', b'Z', b'h', b'1'..=b'9', 0x31 | 0x17, ..] => decompressed!(BzDecoder, self.stream),
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] | [0xfd, b'7', b'z', b'X', ..] => {
                let hint = "save it as CSV; gzip, zstd and bzip2 are the compressions that can be read";
                return Err(Error::file(self.name, "it is a spreadsheet or an archive", hint));
            }
            _ => self.stream,
        };
        let start = self.start().await?;
        let (encoding, mut mark_bytes) = match (Encoding::for_bom(&start), encoding) {
            (Some(marked), _) => marked,
            (None, None) if start.iter().take(2).any(|byte| *byte == 0) => {
                return Err(Error::file(
                    self.name,
                    "it is not UTF-8 text",
                    "if it is UTF-16, give ENCODING 'utf-16le' or 'utf-16be'",
                ));
            }
            (None, stated) => (stated.unwrap_or(UTF_8), 0),
        };
        let unmarked = self.stream.map_ok(move |block| {
            let skipped = mark_bytes.min(block.len());
            mark_bytes -= skipped;
            block.slice(skipped..)
        });
        self.stream =
            if encoding == UTF_8 { unmarked.boxed() } else { transcoded(unmarked.boxed(), encoding) };
        Ok(self)
    }
}

fn transcoded(blocks: Stream, encoding: &'static Encoding) -> Stream {
    let mut decoder = encoding.new_decoder_without_bom_handling();
    let decode = move |block: io::Result<Option<Bytes>>| {
        let block = block?;
        let input = block.as_deref().unwrap_or_default();
        let mut text = String::with_capacity(
            decoder.max_utf8_buffer_length_without_replacement(input.len()).unwrap_or(0),
        );
        match decoder.decode_to_string_without_replacement(input, &mut text, block.is_none()) {
            (DecoderResult::InputEmpty, _) => Ok(text.into()),
            _ => Err(io::Error::other(format!("it is not in the encoding {}", encoding.name()))),
        }
    };
    blocks.map_ok(Some).chain(stream::iter([Ok(None)])).map(decode).boxed()
}
