//! Writing files whole or not at all.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::Failure;

/// The version of every JSON document's form.
pub const FORMAT: u32 = 1;

/// A file that is replaced whole or not at all.
pub struct WholeFile {
    target: PathBuf,
    /// None for a pipe or a device, which must be written where it is.
    draft: Option<PathBuf>,
}

impl WholeFile {
    /// Fails now, and not after minutes of work, if the file cannot be written.
    pub fn prepare(path: PathBuf) -> Result<Self, Failure> {
        match fs::metadata(&path) {
            Ok(found) if found.is_dir() => Err(unwritable(&path, ErrorKind::IsADirectory.into())),
            Ok(found) if !found.is_file() => Ok(Self { target: path, draft: None }),
            _ => {
                let target = path.canonicalize().unwrap_or(path);
                let draft = target.with_file_name(format!(".truespan-{}.draft", std::process::id()));
                let trial = fs::write(&draft, "").and_then(|()| fs::remove_file(&draft));
                trial.map_err(|cause| unwritable(&target, cause))?;
                Ok(Self { target, draft: Some(draft) })
            }
        }
    }

    pub fn save_json(self, mut document: Value) -> Result<(), Failure> {
        document["format"] = FORMAT.into();
        self.save(&format!("{document:#}\n"))
    }

    pub fn save(self, text: &str) -> Result<(), Failure> {
        self.fill(|mut file| Ok(file.write_all(text.as_bytes())?))
    }

    /// Lets `write` fill an empty file, which takes the target's place only if all goes well.
    pub fn fill(self, write: impl FnOnce(&File) -> Result<(), Failure>) -> Result<(), Failure> {
        let filled = match &self.draft {
            None => File::create(&self.target).map_err(Failure::from).and_then(|file| write(&file)),
            Some(draft) => self.replace_by(draft, write).inspect_err(|_| {
                // The first failure is the one to report.
                let _ = fs::remove_file(draft);
            }),
        };
        filled.map_err(|cause| {
            cause.downcast().map_or_else(|other| other, |cause| unwritable(&self.target, *cause))
        })
    }

    fn replace_by(
        &self,
        draft: &Path,
        write: impl FnOnce(&File) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let file = File::options().read(true).write(true).create(true).truncate(true).open(draft)?;
        if let Ok(old) = fs::metadata(&self.target) {
            file.set_permissions(old.permissions())?;
        }
        write(&file)?;
        // A full disk may show only now.
        file.sync_all()?;
        Ok(fs::rename(draft, &self.target)?)
    }

    /// Where files of its size may be put for a while.
    pub fn folder(&self) -> &Path {
        self.target.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
    }
}

fn unwritable(path: &Path, cause: io::Error) -> Failure {
    format!("cannot write {}: {cause}", path.display()).into()
}
