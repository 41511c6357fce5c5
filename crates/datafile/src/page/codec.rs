//! Page compression.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use parquet::basic::Compression;

use super::{Fault, Result};

thread_local! {
    // Setting up a context costs more than decompressing a small page.
    static ZSTD_READER: RefCell<zstd::bulk::Decompressor<'static>> = RefCell::default();
    static ZSTD_WRITER: RefCell<zstd::bulk::Compressor<'static>> = RefCell::default();
}

/// Files do not record the level, and readers do not need it.
pub fn is_same(a: Compression, b: Compression) -> bool {
    std::mem::discriminant(&a) == std::mem::discriminant(&b)
}

/// Returns exactly `size` bytes, held in `buffer` unless the page was stored as it is.
pub fn decompress<'a>(
    codec: Compression,
    page: &'a [u8],
    size: usize,
    buffer: &'a mut Vec<u8>,
) -> Result<&'a [u8]> {
    const DAMAGED: Fault = Fault::Damaged("a page cannot be decompressed");
    buffer.clear();
    buffer.try_reserve(size).map_err(|_| DAMAGED)?;
    let at_most = size as u64 + 1;
    let length = match codec {
        Compression::UNCOMPRESSED => return Some(page).filter(|page| page.len() == size).ok_or(DAMAGED),
        Compression::ZSTD(_) => {
            ZSTD_READER.with_borrow_mut(|zstd| zstd.decompress_to_buffer(page, buffer)).ok()
        }
        Compression::GZIP(_) => {
            flate2::bufread::MultiGzDecoder::new(page).take(at_most).read_to_end(buffer).ok()
        }
        Compression::BROTLI(_) => {
            brotli::Decompressor::new(page, 4096).take(at_most).read_to_end(buffer).ok()
        }
        Compression::SNAPPY => {
            buffer.resize(size, 0);
            snap::raw::Decoder::new().decompress(page, buffer).ok()
        }
        Compression::LZ4_RAW => {
            buffer.resize(size, 0);
            lz4_flex::block::decompress_into(page, buffer).ok()
        }
        Compression::LZ4 | Compression::LZO => return Err(Fault::NeedsDecoding),
    };
    if length == Some(size) { Ok(buffer) } else { Err(DAMAGED) }
}

pub fn compress(codec: Compression, page: &[u8]) -> io::Result<Vec<u8>> {
    match codec {
        Compression::UNCOMPRESSED => Ok(page.to_vec()),
        Compression::ZSTD(level) => ZSTD_WRITER.with_borrow_mut(|zstd| {
            zstd.set_compression_level(level.compression_level())?;
            zstd.compress(page)
        }),
        Compression::SNAPPY => Ok(snap::raw::Encoder::new().compress_vec(page)?),
        Compression::LZ4_RAW => Ok(lz4_flex::block::compress(page)),
        Compression::GZIP(level) => {
            let level = flate2::Compression::new(level.compression_level());
            let mut encoder = flate2::write::GzEncoder::new(Vec::new(), level);
            encoder.write_all(page)?;
            encoder.finish()
        }
        Compression::BROTLI(level) => {
            let mut encoder = brotli::CompressorWriter::new(Vec::new(), 4096, level.compression_level(), 22);
            encoder.write_all(page)?;
            Ok(encoder.into_inner())
        }
        Compression::LZ4 | Compression::LZO => Err(io::ErrorKind::Unsupported.into()),
    }
}
