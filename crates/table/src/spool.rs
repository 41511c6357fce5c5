//! Records that wait on disk. The file has no name, and is gone when it is dropped.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Read, Seek, Write};

use crate::Memory;

/// Each record is some numbers and some bytes.
pub(crate) struct Spool<const N: usize>(BufWriter<File>);

impl Memory {
    pub(crate) fn spill_file(&self) -> io::Result<File> {
        std::fs::create_dir_all(&self.spill_folder)?;
        tempfile::tempfile_in(&self.spill_folder)
    }
}

impl<const N: usize> Spool<N> {
    pub fn new(memory: &Memory) -> io::Result<Self> {
        memory.spill_file().map(BufWriter::new).map(Self)
    }

    pub fn push(&mut self, numbers: [u64; N], bytes: &[u8]) -> io::Result<()> {
        numbers
            .into_iter()
            .chain([bytes.len() as u64])
            .try_for_each(|number| self.0.write_all(&number.to_le_bytes()))?;
        self.0.write_all(bytes)
    }

    /// From the first. Nothing may be pushed after this.
    pub fn records(
        &mut self,
    ) -> io::Result<impl Iterator<Item = io::Result<([u64; N], Vec<u8>)>> + Send + use<N>> {
        self.0.rewind()?;
        let mut file = BufReader::new(self.0.get_ref().try_clone()?);
        let mut next = move || {
            if file.fill_buf()?.is_empty() {
                return Ok(None);
            }
            let (mut numbers, mut length) = ([[0; 8]; N], [0; 8]);
            file.read_exact(numbers.as_flattened_mut())?;
            file.read_exact(&mut length)?;
            let mut bytes = vec![0; u64::from_le_bytes(length) as usize];
            file.read_exact(&mut bytes).map(|()| Some((numbers.map(u64::from_le_bytes), bytes)))
        };
        Ok(std::iter::from_fn(move || next().transpose()))
    }
}
