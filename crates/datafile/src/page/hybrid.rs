//! The encoding of levels and dictionary indices: runs of one value, mixed with bit-packed groups
//! of eight values, least significant bit first.

use super::{Fault, Result, take, take_varint};

/// Other writers never put more groups under one header, so readers are only known to take this.
const MAX_GROUPS: usize = 63;

pub trait Code: Copy + Default + PartialEq + Into<u32> {
    fn narrow(value: u32) -> Self;
}

impl Code for u8 {
    fn narrow(value: u32) -> Self {
        value as u8
    }
}

impl Code for u32 {
    fn narrow(value: u32) -> Self {
        value
    }
}

/// The bits needed for values up to `max`. Never 0, which some readers mishandle.
pub fn width(max: u32) -> usize {
    (u32::BITS - max.leading_zeros()).max(1) as usize
}

/// Calls `$function` with the width as a constant, which turns its loops into plain shifts.
macro_rules! with_width {
    ($width:expr, $function:ident $arguments:tt) => {
        with_width!($width, $function $arguments:
            1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31 32)
    };
    ($width:expr, $function:ident $arguments:tt: $($bits:literal)*) => {
        match $width {
            $($bits => $function::<_, $bits> $arguments,)*
            _ => {}
        }
    };
}

/// Appends `count` values to `values`.
pub fn decode<T: Code>(mut input: &[u8], width: usize, count: usize, values: &mut Vec<T>) -> Result<()> {
    if width > 32 {
        return Err(Fault::Damaged("a page has values wider than 32 bits"));
    }
    let end = values.len() + count;
    while values.len() < end {
        let (header, wanted) = (take_varint(&mut input)?, end - values.len());
        let length = usize::try_from(header >> 1).unwrap_or(usize::MAX);
        if header & 1 == 0 {
            let value =
                take(&mut input, width.div_ceil(8))?.iter().rfold(0, |all, &byte| all << 8 | u32::from(byte));
            values.resize(values.len() + length.min(wanted), T::narrow(value));
        } else {
            // The padding of the last group may be left out.
            let (length, packed) = (length.saturating_mul(8).min(wanted), input);
            take(&mut input, (length * width).div_ceil(8))?;
            unpack(packed, width, length, values);
        }
    }
    Ok(())
}

/// Appends `count` bit-packed values to `values`. `packed` must hold them and may go on.
pub fn unpack<T: Code>(packed: &[u8], width: usize, count: usize, values: &mut Vec<T>) {
    let start = values.len();
    values.resize(start + count.next_multiple_of(8), T::default());
    with_width!(width, unpack_groups(packed, values[start..].as_chunks_mut().0));
    values.truncate(start + count);
}

fn unpack_groups<T: Code, const WIDTH: usize>(packed: &[u8], groups: &mut [[T; 8]]) {
    // Each value is cut from an 8-byte load, which may reach past its group.
    let unpack = |window: &[u8; 40]| {
        std::array::from_fn(|index| {
            let word = window[index * WIDTH / 8..].first_chunk().map_or(0, |word| u64::from_le_bytes(*word));
            T::narrow((word >> (index * WIDTH % 8) & ((1 << WIDTH) - 1)) as u32)
        })
    };
    for (index, group) in groups.iter_mut().enumerate() {
        let rest = &packed[index * WIDTH..];
        *group = match rest.first_chunk() {
            Some(window) => unpack(window),
            None => {
                let mut window = [0; 40];
                window[..rest.len()].copy_from_slice(rest);
                unpack(&window)
            }
        };
    }
}

pub fn encode<T: Code>(values: &[T], width: usize, output: &mut Vec<u8>) {
    // A run also costs the header of the packed values after it, so a short one saves nothing.
    let shortest_run = (32 / width).max(8);
    let (mut packed_from, mut at) = (0, 0);
    while let Some(group) = values[at..].first_chunk::<8>() {
        let run = if *group == [group[0]; 8] { run_length(&values[at..]) } else { 0 };
        if run < shortest_run {
            at += 8;
            continue;
        }
        encode_packed(&values[packed_from..at], width, output);
        put_varint((run as u64) << 1, output);
        output.extend_from_slice(&group[0].into().to_le_bytes()[..width.div_ceil(8)]);
        at += run;
        packed_from = at;
    }
    encode_packed(&values[packed_from..], width, output);
}

fn run_length<T: Code>(values: &[T]) -> usize {
    let same = [values[0]; 16];
    let blocks = 16 * values.as_chunks::<16>().0.iter().take_while(|block| **block == same).count();
    blocks + values[blocks..].iter().take_while(|value| **value == values[0]).count()
}

fn encode_packed<T: Code>(values: &[T], width: usize, output: &mut Vec<u8>) {
    for run in values.chunks(8 * MAX_GROUPS) {
        put_varint((run.len().div_ceil(8) as u64) << 1 | 1, output);
        pack(run, width, output);
    }
}

/// Appends `values` bit-packed, padded to a whole group.
pub fn pack<T: Code>(values: &[T], width: usize, output: &mut Vec<u8>) {
    let (groups, rest) = values.as_chunks();
    with_width!(width, pack_groups(groups, output));
    if !rest.is_empty() {
        let last = std::array::from_fn(|index| rest.get(index).copied().unwrap_or_default());
        with_width!(width, pack_groups(&[last], output));
    }
}

fn pack_groups<T: Code, const WIDTH: usize>(groups: &[[T; 8]], output: &mut Vec<u8>) {
    let start = output.len();
    output.resize(start + groups.len() * WIDTH, 0);
    for (group, packed) in groups.iter().zip(output[start..].as_chunks_mut::<WIDTH>().0) {
        let mut words = [0u64; 5];
        for (index, &value) in group.iter().enumerate() {
            let shifted = u128::from(value.into()) << (index * WIDTH % 64);
            words[index * WIDTH / 64] |= shifted as u64;
            words[index * WIDTH / 64 + 1] |= (shifted >> 64) as u64;
        }
        packed.copy_from_slice(&words.map(u64::to_le_bytes).as_flattened()[..WIDTH]);
    }
}

fn put_varint(mut number: u64, output: &mut Vec<u8>) {
    while number >= 0x80 {
        output.push(number as u8 | 0x80);
        number >>= 7;
    }
    output.push(number as u8);
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn packs_as_the_specification_shows() {
        let mut packed = Vec::new();
        pack(&[0u8, 1, 2, 3, 4, 5, 6, 7], 3, &mut packed);
        assert_eq!(packed, [0b1000_1000, 0b1100_0110, 0b1111_1010]);
    }

    #[test]
    fn every_width_survives_a_round_trip() {
        let mut random = StdRng::seed_from_u64(1);
        for width in 1..=32 {
            let mut values = Vec::new();
            for _ in 0..random.random_range(0..900) {
                let repeats = if random.random_bool(0.01) { random.random_range(1..200) } else { 1 };
                values.extend(std::iter::repeat_n(random.random::<u32>() >> (32 - width), repeats));
            }
            let (mut encoded, mut decoded) = (Vec::new(), Vec::<u32>::new());
            encode(&values, width, &mut encoded);
            decode(&encoded, width, values.len(), &mut decoded).unwrap();
            assert_eq!(decoded, values, "width {width}");
            assert!(decode(&encoded, width, values.len() + 8, &mut decoded).is_err());
        }
    }

    #[test]
    fn width_zero_is_all_zeros() {
        let mut decoded = Vec::<u32>::new();
        decode(&[3 << 1, 1 << 1 | 1], 0, 10, &mut decoded).unwrap();
        assert_eq!(decoded, [0; 10]);
    }
}
