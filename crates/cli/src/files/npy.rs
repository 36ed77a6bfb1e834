//! NumPy's `.npy`, versions 1 to 3.

mod literal;

use truespan::DType;

use self::literal::Header;
use super::{Elements, Entry, Mapped, PICKLE};
use crate::Failure;

pub const MAGIC: &[u8] = b"\x93NUMPY";
const LONGEST_HEADER: usize = 1 << 20;
const DTYPES: [(&str, DType); 12] = [
    ("b1", DType::Bool),
    ("u1", DType::U8),
    ("u2", DType::U16),
    ("u4", DType::U32),
    ("u8", DType::U64),
    ("i1", DType::I8),
    ("i2", DType::I16),
    ("i4", DType::I32),
    ("i8", DType::I64),
    ("f2", DType::F16),
    ("f4", DType::F32),
    ("f8", DType::F64),
];

/// The header at the start of `bytes`, and its length.
fn header(bytes: &[u8]) -> Result<(Header<'_>, usize), Failure> {
    let truncated = "it is truncated inside its header";
    let (start, length) = match *bytes.get(MAGIC.len()..).ok_or(truncated)? {
        [1, 0, a, b, ..] => (10, u16::from_le_bytes([a, b]).into()),
        [2 | 3, 0, a, b, c, d, ..] => (12, u32::from_le_bytes([a, b, c, d]) as usize),
        [] | [_] | [1..=3, 0, ..] => return Err(truncated.into()),
        [major, minor, ..] => {
            return Err(format!("it is .npy version {major}.{minor}; 1.0 to 3.0 are read").into());
        }
    };
    if length > LONGEST_HEADER {
        return Err(format!("its header has {length} bytes; at most {LONGEST_HEADER} are read").into());
    }
    let text = bytes.get(start..start + length).ok_or(truncated)?;
    Ok((literal::parse(text).map_err(|cause| format!("its header is malformed: {cause}"))?, start + length))
}

/// The size of an element of a type such as `c8`, `U3` or `M8[ns]`. A record's is not worked out.
fn item_bytes(code: &str) -> Option<u64> {
    let count: u64 = code.get(1..)?.split('[').next()?.parse().ok()?;
    count.checked_mul(if code.starts_with('U') { 4 } else { 1 })
}

/// The arrays of a file. There are several if `numpy.save` was called on it more than once.
pub fn entries(file: &Mapped) -> Result<Vec<Entry>, Failure> {
    let (mut entries, mut at) = (Vec::new(), 0);
    while file.bytes()[at..].starts_with(MAGIC) {
        let (Header { descr, has_objects, is_fortran, mut shape }, length) = header(&file.bytes()[at..])?;
        if has_objects {
            return Err(PICKLE.into());
        }
        let (name, descr) = (entries.len().to_string(), String::from_utf8_lossy(descr));
        let code = descr.strip_prefix(['<', '>', '|', '=']).unwrap_or(&descr);
        let Some(&(_, dtype)) = DTYPES.iter().find(|row| row.0 == code) else {
            let bytes = item_bytes(code)
                .map(|item| file.tensor((at + length) as u64, &[&shape[..], &[item]].concat(), DType::U8));
            entries.push(Entry { name: Some(name), shape, elements: Elements::Foreign(descr.to_string()) });
            match bytes {
                Some(bytes) => at += length + bytes?.count() as usize,
                None => at = file.bytes().len(),
            }
            continue;
        };
        let mut axes: Vec<usize> = (0..shape.len()).collect();
        if is_fortran {
            shape.reverse();
            axes.reverse();
        }
        let tensor = file.tensor((at + length) as u64, &shape, dtype)?.transpose(&axes)?;
        at += length + (tensor.count() * dtype.size()) as usize;
        let shape = tensor.shape().into();
        let is_swapped = descr.starts_with('>') && dtype.size() > 1;
        entries.push(Entry { name: Some(name), shape, elements: Elements::Known { tensor, is_swapped } });
    }
    if at < file.bytes().len() && MAGIC.starts_with(&file.bytes()[at..]) {
        return Err("it is truncated at the start of its last array".into());
    }
    if let [only] = &mut entries[..] {
        only.name = None;
    }
    Ok(entries)
}

/// What comes before the elements of a row-major array.
pub fn preamble(shape: &[u64], dtype: DType) -> Result<Vec<u8>, Failure> {
    let code = DTYPES.iter().find(|row| row.1 == dtype).map(|row| row.0);
    let code =
        code.ok_or_else(|| format!(".npy has no {dtype}; name an output that ends in .safetensors"))?;
    let (order, shape) =
        (if dtype.size() == 1 { '|' } else { '<' }, shape.iter().map(|extent| format!("{extent},")));
    let text = format!(
        "{{'descr': '{order}{code}', 'fortran_order': False, 'shape': ({})}}",
        String::from_iter(shape)
    );
    let length = (MAGIC.len() + 4 + text.len() + 1).next_multiple_of(64) - MAGIC.len() - 4;
    let length_bytes =
        u16::try_from(length).map_err(|_| "the result has too many axes for .npy")?.to_le_bytes();
    Ok([MAGIC, &[1, 0], &length_bytes, format!("{text:0$}\n", length - 1).as_bytes()].concat())
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    /// A byte that means something to the parser, or any other.
    fn byte() -> impl Strategy<Value = u8> {
        prop_oneof![proptest::sample::select(&b"{}()[],:'\"\\ 0123456789LO\n"[..]), any::<u8>()]
    }

    proptest! {
        // PROPTEST_CASES sets a longer run.
        #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

        #[test]
        fn what_is_written_is_read(shape in vec(any::<u64>(), 0..9), row in proptest::sample::select(&DTYPES[..])) {
            let bytes = preamble(&shape, row.1).unwrap();
            let (read, length) = header(&bytes).unwrap();
            prop_assert_eq!((&read.shape, &read.descr[1..], length, length % 64), (&shape, row.0.as_bytes(), bytes.len(), 0));
        }

        #[test]
        fn a_mutated_header_is_refused_or_lies_inside_the_file(
            edits in vec((any::<usize>(), 0..3usize, vec(byte(), 0..4)), 1..6),
            is_structured in any::<bool>(),
        ) {
            let mut bytes = preamble(&[3, 1 << 40], DType::F32).unwrap();
            if is_structured {
                bytes.splice(20..25, *b"[('a', '<f4', (2,)), ('b\\'', [('c', '|O')])]");
            }
            bytes.resize(256, b' ');
            for (at, removed, added) in edits {
                bytes.splice(at % 128..at % 128 + removed, added);
            }
            if let Ok((read, length)) = header(&bytes) {
                prop_assert!(length <= bytes.len() && read.descr.len() + read.shape.len() < length);
            }
        }
    }
}
