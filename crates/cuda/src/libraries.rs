//! Where to look for NVRTC.

use std::env;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, PoisonError};

/// The major versions of NVRTC that compile our kernels, newest first.
const MAJORS: [i32; 2] = [13, 12];

static ROOTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Adds a folder, such as Python's `site-packages`, whose `nvidia` subfolder may hold NVRTC.
pub fn add_library_root(root: &Path) {
    ROOTS.lock().unwrap_or_else(PoisonError::into_inner).push(root.to_owned());
}

/// The files to try in turn. A driver runs only code from its own major version of CUDA or an
/// older one.
pub(crate) fn nvrtc_candidates(driver_major: i32) -> Vec<PathBuf> {
    if let Some(named) = env::var_os("TRUESPAN_NVRTC").filter(|named| !named.is_empty()) {
        return vec![named.into()];
    }
    let mut roots = ROOTS.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let environments: Vec<PathBuf> =
        ["VIRTUAL_ENV", "CONDA_PREFIX"].iter().filter_map(env::var_os).map(PathBuf::from).collect();
    for lib in environments.iter().filter_map(|environment| environment.join("lib").read_dir().ok()) {
        let pythons = lib.flatten().filter(|entry| entry.file_name().to_string_lossy().starts_with("python"));
        roots.extend(pythons.map(|python| python.path().join("site-packages")));
    }
    let toolkits = ["CUDA_HOME", "CUDA_PATH"]
        .iter()
        .filter_map(env::var_os)
        .map(PathBuf::from)
        .chain(["/usr/local/cuda".into()]);

    let wheels = roots
        .iter()
        .flat_map(|root| ["nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"].map(|folder| root.join(folder)));
    let folders: Vec<PathBuf> = wheels
        .chain(environments.iter().map(|environment| environment.join("lib")))
        .chain(toolkits.map(|toolkit| toolkit.join("lib64")))
        .collect();
    let usable = MAJORS.into_iter().filter(|&major| major <= driver_major);
    let in_each_place = |major| {
        let name = PathBuf::from(format!("libnvrtc.so.{major}"));
        let files: Vec<PathBuf> =
            folders.iter().map(|folder| folder.join(&name)).filter(|file| file.is_file()).collect();
        // The bare name leaves the search to the system's loader.
        files.into_iter().chain([name])
    };
    usable.flat_map(in_each_place).collect()
}
