//! The rows of COPY TO STDOUT, each in a message of its own, as Postgres sends them.

use bergsql_syntax::{CopyFormat, CopyLayout};
use bytes::{BufMut, BytesMut};
use pgwire::messages::PgWireBackendMessage as Reply;
use pgwire::messages::copy::CopyOutResponse;

use crate::failure::Result;
use crate::value::{Columns, Format, Rows, message};

/// The signature, no flags and no extension.
pub(crate) const BINARY_HEADER: &[u8] = b"PGCOPY\n\xff\r\n\0\0\0\0\0\0\0\0\0";
const COPY_DATA: u8 = b'd';

pub(crate) struct CopyOut {
    layout: CopyLayout,
    /// Clients expect it in one message with what follows it.
    binary_header: &'static [u8],
    cell: BytesMut,
}

impl CopyOut {
    pub(crate) fn new(layout: &CopyLayout) -> Self {
        Self { layout: layout.clone(), binary_header: BINARY_HEADER, cell: BytesMut::new() }
    }

    pub(crate) fn format(&self) -> Format {
        if self.layout.format == CopyFormat::Binary { Format::Binary } else { Format::Text }
    }

    pub(crate) fn response(&self, columns: &Columns) -> Reply {
        let count = columns.names().count();
        Reply::CopyOutResponse(CopyOutResponse::new(
            self.format() as i8,
            count as i16,
            vec![self.format() as i16; count],
        ))
    }

    pub(crate) fn write_header(&self, columns: &Columns, out: &mut BytesMut) -> Result<()> {
        if !self.layout.has_header || self.format() == Format::Binary {
            return Ok(());
        }
        message(COPY_DATA, out, |out| {
            for (position, name) in columns.names().enumerate() {
                write_cell(&self.layout, (position, columns.names().count()), Some(name.as_bytes()), out);
            }
            out.put_u8(b'\n');
            Ok(())
        })
    }

    pub(crate) fn write_row(&mut self, rows: &Rows, row: usize, out: &mut BytesMut) -> Result<()> {
        message(COPY_DATA, out, |out| {
            if self.format() == Format::Binary {
                out.put_slice(std::mem::take(&mut self.binary_header));
                return rows.write_fields(row, out);
            }
            for position in 0..rows.width() {
                self.cell.clear();
                rows.write_field(row, position, &mut self.cell)?;
                // After its length, which is -1 for a null.
                write_cell(
                    &self.layout,
                    (position, rows.width()),
                    (self.cell[0] != 0xff).then(|| &self.cell[4..]),
                    out,
                );
            }
            out.put_u8(b'\n');
            Ok(())
        })
    }

    pub(crate) fn write_trailer(&self, out: &mut BytesMut) -> Result<()> {
        if self.format() == Format::Text {
            return Ok(());
        }
        message(COPY_DATA, out, |out| {
            out.put_slice(self.binary_header);
            out.put_i16(-1);
            Ok(())
        })
    }
}

fn write_cell(
    layout: &CopyLayout,
    (position, width): (usize, usize),
    value: Option<&[u8]>,
    out: &mut BytesMut,
) {
    let CopyLayout { delimiter, quote, escape, .. } = *layout;
    if position > 0 {
        out.extend_from_slice(&[delimiter]);
    }
    let Some(value) = value else { return out.put_slice(layout.null.as_bytes()) };
    if layout.format == CopyFormat::Text {
        // Without an early exit this looks at many bytes at a time.
        if !value
            .iter()
            .fold(false, |found, &byte| found | (byte < b' ') | (byte == b'\\') | (byte == delimiter))
        {
            return out.extend_from_slice(value);
        }
        for &byte in value {
            match byte {
                0x08..=0x0d => out.put_slice(&[b'\\', b"btnvfr"[usize::from(byte - 0x08)]]),
                _ if byte == b'\\' || byte == delimiter => out.put_slice(&[b'\\', byte]),
                _ => out.put_u8(byte),
            }
        }
        return;
    }
    // Bare, these would be read as a null, as the end of the data, or as several values.
    let is_special = |byte: &u8| [delimiter, quote, b'\n', b'\r'].contains(byte);
    if !(layout.quotes_all
        || value == layout.null.as_bytes()
        || (width == 1 && value == b"\\.")
        || value.iter().any(is_special))
    {
        return out.extend_from_slice(value);
    }
    out.put_u8(quote);
    for &byte in value {
        if byte == quote || byte == escape {
            out.put_u8(escape);
        }
        out.put_u8(byte);
    }
    out.put_u8(quote);
}
