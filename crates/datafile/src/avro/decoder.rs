//! Reads Avro values from a block, guided by the writer's schema.

use super::{Result, Shape};

const CUT_SHORT: &str = "it is truncated";

pub struct Decoder<'a> {
    pub rest: &'a [u8],
}

fn unexpected<T>(wanted: &str) -> Result<T> {
    Err(format!("a field that must be {wanted} has another type"))
}

impl<'a> Decoder<'a> {
    pub fn take(&mut self, count: usize) -> Result<&'a [u8]> {
        Ok(self.rest.split_off(..count).ok_or(CUT_SHORT)?)
    }

    pub fn raw_long(&mut self) -> Result<i64> {
        let mut zigzag = 0;
        for shift in (0..64).step_by(7) {
            let byte = *self.rest.split_off_first().ok_or(CUT_SHORT)?;
            zigzag |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err("a number in it is too long".into())
    }

    pub fn raw_bytes(&mut self) -> Result<&'a [u8]> {
        let length = self.raw_long()?;
        self.take(length as usize)
    }

    /// Calls `item` for each item of an array or map.
    pub fn raw_items(&mut self, mut item: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        loop {
            let count = self.raw_long()?;
            if count < 0 {
                // A negative count is followed by the size of the items.
                self.raw_long()?;
            }
            match count.unsigned_abs() {
                0 => return Ok(()),
                count if count > self.rest.len() as u64 => return Err(CUT_SHORT.into()),
                count => (0..count).try_for_each(|_| item(self))?,
            }
        }
    }

    /// Steps into a union. `None` for a null.
    pub fn present<'s>(&mut self, shape: &'s Shape) -> Result<Option<&'s Shape>> {
        let shape = match shape {
            Shape::Union(branches) => {
                branches.get(self.raw_long()? as usize).ok_or("a union in it is not valid")?
            }
            other => other,
        };
        Ok((!matches!(shape, Shape::Null)).then_some(shape))
    }

    pub fn long(&mut self, shape: &Shape) -> Result<Option<i64>> {
        match self.present(shape)? {
            None => Ok(None),
            Some(Shape::Int | Shape::Long) => self.raw_long().map(Some),
            Some(_) => unexpected("a number"),
        }
    }

    pub fn boolean(&mut self, shape: &Shape) -> Result<Option<bool>> {
        match self.present(shape)? {
            None => Ok(None),
            Some(Shape::Boolean) => Ok(Some(self.take(1)? != [0])),
            Some(_) => unexpected("a boolean"),
        }
    }

    pub fn bytes(&mut self, shape: &Shape) -> Result<Option<&'a [u8]>> {
        match self.present(shape)? {
            None => Ok(None),
            Some(Shape::Bytes) => self.raw_bytes().map(Some),
            Some(_) => unexpected("a string or bytes"),
        }
    }

    pub fn text(&mut self, shape: &Shape) -> Result<Option<&'a str>> {
        self.bytes(shape)?.map(str::from_utf8).transpose().map_err(|_| "a string in it is not UTF-8".into())
    }

    /// Any primitive, in Iceberg's binary form.
    pub fn value(&mut self, shape: &Shape) -> Result<Option<Vec<u8>>> {
        Ok(Some(match self.present(shape)? {
            None => return Ok(None),
            Some(Shape::Boolean) => self.take(1)?.into(),
            Some(Shape::Int | Shape::Long) => self.raw_long()?.to_le_bytes().into(),
            Some(Shape::Fixed(size)) => self.take(*size)?.into(),
            Some(Shape::Bytes) => self.raw_bytes()?.into(),
            Some(_) => return unexpected("a primitive"),
        }))
    }

    pub fn array<T>(
        &mut self,
        shape: &Shape,
        mut item: impl FnMut(&mut Self, &Shape) -> Result<T>,
    ) -> Result<Option<Vec<T>>> {
        let mut items = Vec::new();
        match self.present(shape)? {
            None => Ok(None),
            Some(Shape::Array(of)) => {
                self.raw_items(|this| item(this, of).map(|item| items.push(item))).map(|()| Some(items))
            }
            Some(_) => unexpected("an array"),
        }
    }

    /// Calls `field` with the id of each field of a record, or -1. It must read or skip the value.
    pub fn record(
        &mut self,
        shape: &Shape,
        mut field: impl FnMut(&mut Self, i32, &Shape) -> Result<()>,
    ) -> Result<()> {
        match self.present(shape)? {
            Some(Shape::Record(fields)) => {
                fields.iter().try_for_each(|f| field(self, f.id.unwrap_or(-1), &f.shape))
            }
            _ => unexpected("a record"),
        }
    }

    pub fn skip(&mut self, shape: &Shape) -> Result<()> {
        match shape {
            Shape::Null => Ok(()),
            Shape::Boolean => self.take(1).map(drop),
            Shape::Int | Shape::Long => self.raw_long().map(drop),
            Shape::Fixed(size) => self.take(*size).map(drop),
            Shape::Bytes => self.raw_bytes().map(drop),
            Shape::Array(item) => self.raw_items(|this| this.skip(item)),
            Shape::Map(value) => self.raw_items(|this| this.raw_bytes().and_then(|_key| this.skip(value))),
            Shape::Union(_) => self.present(shape)?.map_or(Ok(()), |branch| self.skip(branch)),
            Shape::Record(fields) => fields.iter().try_for_each(|field| self.skip(&field.shape)),
        }
    }
}
