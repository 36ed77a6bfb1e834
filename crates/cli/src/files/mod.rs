//! Tensors in files. A file's kind is told from its bytes, never from its name.

mod mapped;
mod npy;
mod pieces;
mod safetensors;

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use truespan::{DType, Tensor};

use self::mapped::Mapped;
pub use self::pieces::{for_each_piece, swapped_in};
use crate::{Failure, text};

const PICKLE: &str =
    "it holds a pickle, which is never read because that can run code; save it as .npy or .safetensors";
const ZIP: &[u8] = b"PK\x03\x04";
const NAMES_LISTED: usize = 8;

/// One tensor of a file.
pub struct Entry {
    /// None for the only array of a `.npy`.
    pub name: Option<String>,
    pub shape: Vec<u64>,
    pub elements: Elements,
}

pub enum Elements {
    /// A dense tensor over the file. If it `is_swapped`, its bytes are big-endian.
    Known { tensor: Tensor, is_swapped: bool },
    /// Those of a dtype that truespan lacks, by the file's name for it.
    Foreign(String),
}

/// A file, or one tensor of it, as `FILE` or `FILE:NAME`.
#[derive(Clone)]
pub struct Source {
    pub path: PathBuf,
    name: Option<String>,
}

impl From<&OsStr> for Source {
    /// Both parts may have colons, so the longest start that is a file is the file.
    fn from(given: &OsStr) -> Self {
        let (bytes, whole) = (given.as_bytes(), Self { path: given.into(), name: None });
        let colons = (0..bytes.len()).rev().filter(|&at| bytes[at] == b':');
        let parted = |at: usize| Self {
            path: OsStr::from_bytes(&bytes[..at]).into(),
            name: Some(String::from_utf8_lossy(&bytes[at + 1..]).into()),
        };
        [whole.clone()]
            .into_iter()
            .chain(colons.map(parted))
            .find(|source| source.path.exists())
            .unwrap_or(whole)
    }
}

fn map(path: &Path) -> Result<Mapped, Failure> {
    // Opening a pipe would wait for its writer.
    match fs::metadata(path)? {
        found if found.is_dir() => Err("it is a folder; name the files in it, or their index".into()),
        found if !found.is_file() => Err("it is not a regular file, so it cannot be mapped".into()),
        _ => Ok(Mapped::new(&File::open(path)?)?),
    }
}

/// Whether a file is of a kind that is read here, even if it is damaged.
pub fn holds_tensors(path: &Path) -> bool {
    let is_marked = |bytes: &[u8]| {
        bytes.starts_with(npy::MAGIC) || bytes.starts_with(ZIP) || safetensors::is_likely(bytes)
    };
    map(path).is_ok_and(|file| is_marked(file.bytes()))
        || Source { path: path.into(), name: None }.read().is_ok()
}

impl Source {
    pub fn entries(&self) -> Result<Vec<Entry>, Failure> {
        self.read().map_err(|cause| self.blame(cause))
    }

    pub fn blame(&self, cause: impl std::fmt::Display) -> Failure {
        text::line(&format!("{}: {cause}", self.path.display()), 2000).into()
    }

    fn read(&self) -> Result<Vec<Entry>, Failure> {
        let (file, wanted) = (map(&self.path)?, self.name.as_deref());
        let mut entries = match file.bytes() {
            bytes if bytes.starts_with(npy::MAGIC) => npy::entries(&file),
            bytes if safetensors::is_likely(bytes) => safetensors::entries(&file),
            [] => Err("it is empty".into()),
            [0x80, 2..=5, ..] => Err(PICKLE.into()),
            bytes if bytes.starts_with(ZIP) => {
                Err("it is a zip archive, as .npz and PyTorch's pickles are; unzip a .npz, or save a .safetensors".into())
            }
            bytes if bytes.starts_with(b"version https://git-lfs") => Err("it is a Git LFS pointer; fetch its file".into()),
            bytes => match bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes).trim_ascii_start() {
                index @ [b'{', ..] => safetensors::sharded(index, self.path.parent().unwrap_or(Path::new("")), wanted),
                _ => Err("it is not .npy, .safetensors or an index of shards, or is truncated at its start".into()),
            },
        }?;
        if let Some(name) = wanted {
            let at = entries.iter().position(|entry| entry.name.as_deref() == wanted);
            let at = at.ok_or_else(|| format!("it has no tensor {name:?}; {}", listing(&entries)))?;
            return Ok(vec![entries.swap_remove(at)]);
        }
        Ok(entries)
    }

    /// Its one tensor, and whether that is big-endian.
    pub fn tensor(&self) -> Result<(Tensor, bool), Failure> {
        match <[Entry; 1]>::try_from(self.entries()?).map(|[only]| only.elements) {
            Ok(Elements::Known { tensor, is_swapped }) => Ok((tensor, is_swapped)),
            Ok(Elements::Foreign(dtype)) => {
                Err(self.blame(format!("its dtype {dtype} is not taken; cast it")))
            }
            Err(entries) => Err(self.blame(format!("pick one tensor, as FILE:NAME; {}", listing(&entries)))),
        }
    }
}

fn listing(entries: &[Entry]) -> String {
    let names: Vec<&str> = entries.iter().filter_map(|entry| entry.name.as_deref()).collect();
    match names.len() {
        0 => "it has none with a name".into(),
        1..=NAMES_LISTED => format!("it has {}", names.join(", ")),
        count => format!("it has {} and {} more", names[..NAMES_LISTED].join(", "), count - NAMES_LISTED),
    }
}

/// Where a result goes: `FILE.safetensors`, perhaps with `:NAME`, or else a `.npy`.
#[derive(Clone)]
pub struct Target {
    pub path: PathBuf,
    /// That of the tensor in a `.safetensors`.
    name: Option<String>,
}

impl From<&OsStr> for Target {
    fn from(given: &OsStr) -> Self {
        const SUFFIX: &[u8] = b".safetensors";
        let (bytes, lower) = (given.as_bytes(), given.as_bytes().to_ascii_lowercase());
        let mut ends = (0..=bytes.len()).rev().filter(|&end| matches!(bytes.get(end), None | Some(b':')));
        match ends.find(|&end| lower[..end].ends_with(SUFFIX)) {
            Some(end) => Self {
                path: OsStr::from_bytes(&bytes[..end]).into(),
                name: Some(String::from_utf8_lossy(bytes.get(end + 1..).unwrap_or(b"result")).into()),
            },
            None => Self { path: given.into(), name: None },
        }
    }
}

impl Target {
    /// Fails if the result could not go there, or would take other tensors with it.
    pub fn ensure_usable(&self) -> Result<(), Failure> {
        let old = Source { path: self.path.clone(), name: None };
        if fs::metadata(&self.path).is_ok_and(|found| !found.is_file()) {
            return Err(old.blame("it is not a regular file; name one for the result"));
        }
        if self.name.as_deref() == Some("__metadata__") {
            return Err(old.blame("the format reserves that name; choose another"));
        }
        let mut others = old.read().unwrap_or_default();
        others.retain(|entry| entry.name.is_some() && entry.name != self.name);
        match others.is_empty() {
            true => Ok(()),
            false => Err(
                old.blame(format!("its other tensors would be lost; name a new file ({})", listing(&others)))
            ),
        }
    }

    /// Writes the header into an empty file, and gives the tensor that follows it.
    pub fn lay_out(&self, mut file: &File, shape: &[u64], dtype: DType) -> Result<Tensor, Failure> {
        let preamble = match &self.name {
            Some(name) => safetensors::preamble(name, shape, dtype),
            None => npy::preamble(shape, dtype),
        }?;
        file.write_all(&preamble)?;
        mapped::grow(file, preamble.len() as u64, shape, dtype)
    }
}
