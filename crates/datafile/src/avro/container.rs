//! Avro's object container file: a header, then blocks of records, each followed by a marker.

use std::io::{self, Read, Write};
use std::sync::Arc;

use bytes::Bytes;

use super::{Decoder, Encoder, Result, Shape};

const MAGIC: &[u8] = b"Obj\x01";
const BLOCK_BYTES: usize = 256 << 10;
/// Far above any real block, and low enough that a damaged one cannot exhaust memory.
const MAX_BLOCK_BYTES: usize = 1 << 30;

pub struct Container<'a> {
    shape: Arc<Shape>,
    properties: Vec<(&'a [u8], &'a [u8])>,
    marker: &'a [u8],
    blocks: Decoder<'a>,
}

impl<'a> Container<'a> {
    pub fn open(file: &'a [u8], id_by_name: fn(&str) -> Option<i32>) -> Result<Self> {
        let mut input = Decoder { rest: file };
        if input.take(MAGIC.len())? != MAGIC {
            return Err("it is not an Avro file".into());
        }
        let mut properties = Vec::new();
        input.raw_items(|input| {
            properties.push((input.raw_bytes()?, input.raw_bytes()?));
            Ok(())
        })?;
        let shape = Shape::parse(find(&properties, "avro.schema").unwrap_or_default(), id_by_name)?;
        Ok(Self { marker: input.take(16)?, shape, properties, blocks: input })
    }

    pub fn property(&self, key: &str) -> Option<&'a [u8]> {
        find(&self.properties, key)
    }

    /// Calls `record` for each record. It also gets the block, to keep slices of it without copying.
    pub fn read(mut self, mut record: impl FnMut(&mut Decoder, &Shape, &Bytes) -> Result<()>) -> Result<()> {
        while !self.blocks.rest.is_empty() {
            let (count, stored) = (self.blocks.raw_long()?, self.blocks.raw_bytes()?);
            if self.blocks.take(16)? != self.marker {
                return Err("a block in it does not end where it should".into());
            }
            let block = decompress(self.property("avro.codec").unwrap_or(b"null"), stored)
                .map_err(|error| format!("a block in it cannot be read: {error}"))?;
            let block = Bytes::from(block.into_boxed_slice());
            let mut input = Decoder { rest: &block };
            (0..count.min(block.len() as i64 + 1))
                .try_for_each(|_| record(&mut input, &self.shape, &block))?;
            if !input.rest.is_empty() {
                return Err("a block in it is longer than its records".into());
            }
        }
        Ok(())
    }
}

fn find<'a>(properties: &[(&[u8], &'a [u8])], key: &str) -> Option<&'a [u8]> {
    properties.iter().find(|(name, _)| *name == key.as_bytes()).map(|(_, value)| *value)
}

fn decompress(codec: &[u8], stored: &[u8]) -> io::Result<Vec<u8>> {
    let mut block = Vec::with_capacity(stored.len() * 4);
    let limit = MAX_BLOCK_BYTES as u64;
    match codec {
        b"null" => block.extend_from_slice(stored),
        b"deflate" => drop(flate2::bufread::DeflateDecoder::new(stored).take(limit).read_to_end(&mut block)?),
        b"zstandard" => drop(zstd::Decoder::with_buffer(stored)?.take(limit).read_to_end(&mut block)?),
        b"snappy" => {
            let (compressed, checksum) = stored.split_last_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
            block.resize(snap::raw::decompress_len(compressed)?.min(MAX_BLOCK_BYTES), 0);
            snap::raw::Decoder::new().decompress(compressed, &mut block)?;
            if crc32fast::hash(&block) != u32::from_be_bytes(*checksum) {
                return Err(io::Error::other("it does not match its checksum"));
            }
        }
        other => {
            return Err(io::Error::other(format!(
                "codec {} is not supported",
                String::from_utf8_lossy(other)
            )));
        }
    }
    Ok(block)
}

/// A deflated container of `records`, each encoded by `encode`.
pub fn write_container<T>(
    schema: &serde_json::Value,
    properties: &[(&str, String)],
    records: impl IntoIterator<Item = T>,
    mut encode: impl FnMut(&mut Vec<u8>, T) -> io::Result<()>,
) -> io::Result<Bytes> {
    let marker = uuid::Uuid::new_v4();
    let own = [("avro.schema", schema.to_string()), ("avro.codec", "deflate".into())];
    let mut file = MAGIC.to_vec();
    file.array([&own, properties].concat().into_iter(), |file, (key, value)| {
        file.bytes(key.as_bytes());
        file.bytes(value.as_bytes());
    });
    file.extend_from_slice(marker.as_bytes());
    let (mut records, mut block, mut count) = (records.into_iter().peekable(), Vec::new(), 0);
    while let Some(record) = records.next() {
        encode(&mut block, record)?;
        count += 1;
        if block.len() >= BLOCK_BYTES || records.peek().is_none() {
            let mut deflate = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::new(2));
            deflate.write_all(&block)?;
            file.long(std::mem::take(&mut count));
            file.bytes(&deflate.finish()?);
            file.extend_from_slice(marker.as_bytes());
            block.clear();
        }
    }
    Ok(file.into())
}
