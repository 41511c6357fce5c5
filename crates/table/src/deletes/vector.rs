//! Deletion vectors, and the Puffin files that hold them.

use std::io;
use std::ops::Range;

use bergsql_datafile::reserved;
use bergsql_storage::Location;
use roaring::RoaringTreemap;
use serde_json::json;

const VECTOR_MAGIC: [u8; 4] = [0xD1, 0xD3, 0x39, 0x64];
const PUFFIN_MAGIC: &[u8] = b"PFA1";

pub(super) fn decode(blob: &[u8]) -> Result<RoaringTreemap, String> {
    let framed = blob.split_first_chunk().and_then(|(length, rest)| Some((length, rest.split_last_chunk()?)));
    let whole =
        framed.filter(|(length, (content, _))| u32::from_be_bytes(**length) as usize == content.len());
    let (_, (content, checksum)) = whole.ok_or("it is not as long as it says")?;
    if crc32fast::hash(content) != u32::from_be_bytes(*checksum) {
        return Err("it does not match its checksum".into());
    }
    let bitmap = content.strip_prefix(&VECTOR_MAGIC).ok_or("it does not start as one should")?;
    RoaringTreemap::deserialize_from(bitmap).map_err(|error| error.to_string())
}

/// A Puffin file with a vector for each data file, and where each vector is.
pub(super) fn encode(vectors: &[(&Location, &RoaringTreemap)]) -> io::Result<(Vec<u8>, Vec<Range<u64>>)> {
    let (mut file, mut places, mut blobs) = (PUFFIN_MAGIC.to_vec(), Vec::new(), Vec::new());
    for &(target, positions) in vectors {
        let (mut compact, mut content, start) = (positions.clone(), VECTOR_MAGIC.to_vec(), file.len());
        compact.optimize();
        compact.serialize_into(&mut content)?;
        file.extend(u32::try_from(content.len()).map_err(io::Error::other)?.to_be_bytes());
        file.extend(&content);
        file.extend(crc32fast::hash(&content).to_be_bytes());
        places.push(start as u64..file.len() as u64);
        blobs.push(json!({
            "type": "deletion-vector-v1",
            "fields": [reserved::POSITION],
            "snapshot-id": -1,
            "sequence-number": -1,
            "offset": start,
            "length": file.len() - start,
            "properties": {"referenced-data-file": target, "cardinality": positions.len().to_string()},
        }));
    }
    let footer =
        json!({"blobs": blobs, "properties": {"created-by": concat!("bergsql ", env!("CARGO_PKG_VERSION"))}})
            .to_string();
    let (length, no_flags) = (u32::try_from(footer.len()).map_err(io::Error::other)?.to_le_bytes(), [0; 4]);
    file.extend([PUFFIN_MAGIC, footer.as_bytes(), &length, &no_flags, PUFFIN_MAGIC].concat());
    Ok((file, places))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vector_reads_back_and_any_damage_to_it_is_caught() {
        let positions = RoaringTreemap::from_iter([0, 7, 1 << 33].into_iter().chain(100..5000));
        let (file, places) = encode(&[(&Location::new("/t/a"), &positions)]).unwrap();
        let blob = &file[places[0].start as usize..places[0].end as usize];
        assert_eq!(decode(blob).unwrap(), positions);
        for at in 0..blob.len() {
            let mut flipped = blob.to_vec();
            flipped[at] ^= 1;
            assert!(decode(&flipped).is_err() && decode(&blob[..at]).is_err(), "byte {at}");
        }
    }
}
