//! As much of Avro as Iceberg needs: container files, and values read in place by field id.
//!
//! Manifests are the hot path of planning. Going through generic Avro values would allocate a
//! name and a box for each of the hundred or so numbers in an entry.

mod container;
mod decoder;
mod rows;
mod shape;

pub use container::{Container, write_container};
pub use decoder::Decoder;
pub(crate) use rows::to_parquet;
pub use shape::Shape;

/// The cause of the damage.
pub type Result<T> = std::result::Result<T, String>;

/// Avro's binary encoding, appended to a buffer.
pub trait Encoder {
    fn long(&mut self, value: i64);
    fn bytes(&mut self, value: &[u8]);
    /// A union of null and one other type, in that order.
    fn optional<T>(&mut self, value: Option<T>, put: impl FnOnce(&mut Self, T));
    fn array<T>(&mut self, items: impl ExactSizeIterator<Item = T>, put: impl FnMut(&mut Self, T));
}

impl Encoder for Vec<u8> {
    fn long(&mut self, value: i64) {
        let mut zigzag = (value << 1 ^ value >> 63) as u64;
        while zigzag >= 0x80 {
            self.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.push(zigzag as u8);
    }

    fn bytes(&mut self, value: &[u8]) {
        self.long(value.len() as i64);
        self.extend_from_slice(value);
    }

    fn optional<T>(&mut self, value: Option<T>, put: impl FnOnce(&mut Self, T)) {
        self.long(value.is_some().into());
        if let Some(value) = value {
            put(self, value);
        }
    }

    fn array<T>(&mut self, items: impl ExactSizeIterator<Item = T>, mut put: impl FnMut(&mut Self, T)) {
        if items.len() > 0 {
            self.long(items.len() as i64);
            items.for_each(|item| put(self, item));
        }
        self.long(0);
    }
}
