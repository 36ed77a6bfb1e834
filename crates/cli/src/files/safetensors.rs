//! `.safetensors`, alone or as shards with an index.

use std::collections::BTreeMap;
use std::path::{Component, Path};

use safetensors::{Dtype, SafeTensorError, SafeTensors};
use serde::Deserialize;
use serde_json::json;
use truespan::DType;

use super::{Elements, Entry, Mapped};
use crate::Failure;

/// The format's own limit, which serves for an index too.
const LONGEST_HEADER: usize = 100_000_000;
const DTYPES: [(Dtype, DType); 13] = [
    (Dtype::BOOL, DType::Bool),
    (Dtype::U8, DType::U8),
    (Dtype::U16, DType::U16),
    (Dtype::U32, DType::U32),
    (Dtype::U64, DType::U64),
    (Dtype::I8, DType::I8),
    (Dtype::I16, DType::I16),
    (Dtype::I32, DType::I32),
    (Dtype::I64, DType::I64),
    (Dtype::F16, DType::F16),
    (Dtype::BF16, DType::BF16),
    (Dtype::F32, DType::F32),
    (Dtype::F64, DType::F64),
];

/// The format has no mark of its own, but for a length and then JSON.
pub fn is_likely(bytes: &[u8]) -> bool {
    matches!(bytes, [_, _, _, _, _, _, 0, 0, b'{', ..])
}

pub fn entries(file: &Mapped) -> Result<Vec<Entry>, Failure> {
    let (length, metadata) = SafeTensors::read_metadata(file.bytes()).map_err(|cause| match cause {
        SafeTensorError::HeaderTooLarge => {
            format!("its header is too long; at most {LONGEST_HEADER} bytes are read")
        }
        SafeTensorError::InvalidHeaderLength => "it is truncated inside its header".into(),
        SafeTensorError::MetadataIncompleteBuffer => {
            "it is truncated, or has bytes after its last tensor".into()
        }
        other => format!("its header is malformed: {other}"),
    })?;
    let mut tensors = Vec::from_iter(metadata.tensors());
    tensors.sort_by(|a, b| (a.1.data_offsets, &a.0).cmp(&(b.1.data_offsets, &b.0)));
    let entries = tensors.into_iter().map(|(name, info)| {
        let shape: Vec<u64> = info.shape.iter().map(|&extent| extent as u64).collect();
        let offset = (info.data_offsets.0 as u64).saturating_add(8 + length as u64);
        let elements = match DTYPES.iter().find(|row| row.0 == info.dtype) {
            Some(row) => Elements::Known { tensor: file.tensor(offset, &shape, row.1)?, is_swapped: false },
            None => Elements::Foreign(info.dtype.to_string()),
        };
        Ok(Entry { name: Some(name), shape, elements })
    });
    entries.collect()
}

#[derive(Deserialize)]
struct Index {
    weight_map: BTreeMap<String, String>,
}

/// The tensors that an index names. If one is `wanted`, only its shard is opened.
pub fn sharded(index: &[u8], folder: &Path, wanted: Option<&str>) -> Result<Vec<Entry>, Failure> {
    if index.len() > LONGEST_HEADER {
        return Err(format!("it is too long for an index; at most {LONGEST_HEADER} bytes are read").into());
    }
    let Index { weight_map } =
        serde_json::from_slice(index).map_err(|cause| format!("it is not an index of shards: {cause}"))?;
    let wanted = wanted.filter(|&name| weight_map.contains_key(name));
    let mut shards = BTreeMap::<&str, Vec<&str>>::new();
    for (name, shard) in weight_map.iter().filter(|(name, _)| wanted.is_none_or(|wanted| wanted == *name)) {
        shards.entry(shard).or_default().push(name);
    }
    let read = |shard: &str, names: &[&str]| -> Result<Vec<Entry>, Failure> {
        if !Path::new(shard).components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir))
        {
            return Err("it lies outside the index's folder".into());
        }
        let mut found = entries(&super::map(&folder.join(shard))?)?;
        found.retain(|entry| entry.name.as_deref().is_some_and(|name| names.binary_search(&name).is_ok()));
        let is_lacking = |name: &&&str| found.iter().all(|entry| entry.name.as_deref() != Some(name));
        match names.iter().filter(|_| found.len() < names.len()).find(is_lacking) {
            Some(name) => Err(format!("it lacks {name:?}, which the index puts there").into()),
            None => Ok(found),
        }
    };
    let mut all = Vec::new();
    for (shard, names) in shards {
        all.extend(read(shard, &names).map_err(|cause| format!("its shard {shard}: {cause}"))?);
    }
    Ok(all)
}

/// What comes before the elements of a file's only tensor.
pub fn preamble(name: &str, shape: &[u64], dtype: DType) -> Result<Vec<u8>, Failure> {
    let own =
        DTYPES.iter().find(|row| row.1 == dtype).ok_or_else(|| format!(".safetensors has no {dtype}"))?.0;
    let bytes = shape.iter().product::<u64>() * dtype.size();
    let mut text = json!({ name: { "dtype": own, "shape": shape, "data_offsets": [0, bytes] } })
        .to_string()
        .into_bytes();
    text.resize(text.len().next_multiple_of(8), b' ');
    Ok([&(text.len() as u64).to_le_bytes()[..], &text].concat())
}
