//! Compiled kernels on disk.
//!
//! A file is named by the SHA-256 of everything that went into the compiler, and holds the SHA-256
//! of the machine code and then that code. The cache only saves time: a file that is missing,
//! damaged, open to other users or cannot be written costs one compilation.

use std::io::{Read, Write};
use std::path::{Path, PathBuf};
use std::{env, fs, io};

use sha2::{Digest, Sha256};
use tempfile::NamedTempFile;
use truespan_core::Result;

const DIGEST_BYTES: usize = 32;

pub(crate) struct Cache {
    folder: Option<PathBuf>,
}

impl Cache {
    /// `TRUESPAN_CACHE` if it is set, where an empty value means no cache; else the user's cache folder.
    pub fn from_environment() -> Self {
        let set = |name| env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
        let own = || {
            set("XDG_CACHE_HOME")
                .filter(|folder| folder.is_absolute())
                .or(set("HOME").map(|home| home.join(".cache")))
                .map(|all| all.join("truespan"))
        };
        let root = if env::var_os("TRUESPAN_CACHE").is_some() { set("TRUESPAN_CACHE") } else { own() };
        Self { folder: root.map(|root| root.join("cuda")) }
    }

    /// The code stored for `inputs`, or else what `compile` gives, which is then stored.
    pub fn get_or_compile<'a>(
        &self,
        inputs: impl IntoIterator<Item = &'a str>,
        compile: impl FnOnce() -> Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        let Some(folder) = &self.folder else { return compile() };
        let key = inputs
            .into_iter()
            .fold(Sha256::new(), |key, input| key.chain_update(input).chain_update([0]))
            .finalize();
        let file = folder.join(key.iter().map(|byte| format!("{byte:02x}")).collect::<String>());
        let stored = read_if_trusted(&file).unwrap_or_default();
        if let Some((digest, code)) = stored.split_at_checked(DIGEST_BYTES)
            && Sha256::digest(code)[..] == *digest
        {
            return Ok(code.to_vec());
        }
        let code = compile()?;
        // Renaming a finished file keeps other processes from reading part of one.
        let store = || -> io::Result<()> {
            fs::create_dir_all(folder)?;
            let mut draft = NamedTempFile::new_in(folder)?;
            draft.write_all(&Sha256::digest(&code))?;
            draft.write_all(&code)?;
            draft.persist(&file).map(drop).map_err(io::Error::from)
        };
        store().ok();
        Ok(code)
    }
}

/// The digest shows damage alone, so only this user or root may have been able to write the file.
fn read_if_trusted(path: &Path) -> io::Result<Vec<u8>> {
    let (mut file, mut stored) = (fs::File::open(path)?, Vec::new());
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        const WRITABLE_BY_OTHERS: u32 = 0o022;
        let (status, user) = (file.metadata()?, rustix::process::geteuid().as_raw());
        if ![user, 0].contains(&status.uid()) || status.mode() & WRITABLE_BY_OTHERS != 0 {
            return Err(io::ErrorKind::PermissionDenied.into());
        }
    }
    file.read_to_end(&mut stored).map(|_| stored)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fetch(cache: &Cache, input: &str, fresh: &[u8]) -> Vec<u8> {
        cache.get_or_compile([input], || Ok(fresh.to_vec())).unwrap()
    }

    #[test]
    fn code_is_kept_by_its_inputs_until_damaged() {
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: Some(folder.path().join("new")) };
        assert_eq!(fetch(&cache, "a", b"first"), b"first");
        assert_eq!(fetch(&cache, "a", b"second"), b"first");
        let file = folder.path().join("new").read_dir().unwrap().next().unwrap().unwrap().path();
        let stored = fs::read(&file).unwrap();
        fs::write(&file, &stored[..stored.len() - 1]).unwrap();
        assert_eq!(fetch(&cache, "a", b"third"), b"third");
        assert_eq!(fetch(&cache, "a", b"fourth"), b"third");
        assert_eq!(fetch(&cache, "b", b"other"), b"other");
    }

    #[test]
    #[cfg(unix)]
    fn code_that_others_could_have_written_is_not_used() {
        use std::os::unix::fs::PermissionsExt;
        let folder = tempfile::tempdir().unwrap();
        let cache = Cache { folder: Some(folder.path().into()) };
        fetch(&cache, "a", b"first");
        let file = folder.path().read_dir().unwrap().next().unwrap().unwrap().path();
        fs::set_permissions(file, fs::Permissions::from_mode(0o664)).unwrap();
        assert_eq!(fetch(&cache, "a", b"second"), b"second");
        assert_eq!(fetch(&cache, "a", b"third"), b"second");
    }

    #[test]
    fn a_folder_that_cannot_be_made_only_costs_compiling() {
        let file = NamedTempFile::new().unwrap();
        let cache = Cache { folder: Some(file.path().join("below-a-file")) };
        assert_eq!(fetch(&cache, "a", b"first"), b"first");
        assert_eq!(fetch(&cache, "a", b"second"), b"second");
    }
}
