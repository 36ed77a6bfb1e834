//! NVRTC, which compiles CUDA C++ to machine code.
//!
//! It is loaded here rather than through cudarc, which cannot be given a library's path.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::Path;
use std::ptr;

use libloading::Library;
use truespan_core::{Result, error};

use crate::libraries::nvrtc_candidates;

type Handle = *mut c_void;
type Texts = *const *const c_char;
type SizeOf = unsafe extern "C" fn(Handle, *mut usize) -> c_int;
type Read = unsafe extern "C" fn(Handle, *mut u8) -> c_int;

pub(crate) struct Nvrtc {
    pub version: (i32, i32),
    create: unsafe extern "C" fn(*mut Handle, *const c_char, *const c_char, c_int, Texts, Texts) -> c_int,
    compile: unsafe extern "C" fn(Handle, c_int, Texts) -> c_int,
    destroy: unsafe extern "C" fn(*mut Handle) -> c_int,
    log: (SizeOf, Read),
    cubin: (SizeOf, Read),
    /// The functions above live as long as these do.
    _libraries: Vec<Library>,
}

/// Machine code, and the compiler's warnings.
pub(crate) struct Compiled {
    pub cubin: Vec<u8>,
    #[cfg_attr(not(test), expect(dead_code, reason = "tests hold every kernel to a clean log"))]
    pub log: String,
}

impl Nvrtc {
    /// The first NVRTC found whose code a driver of this major version runs.
    pub fn load(driver_major: i32) -> Result<Self> {
        let mut failures = Vec::new();
        for candidate in nvrtc_candidates(driver_major) {
            match Self::open(&candidate) {
                Ok(nvrtc) => return Ok(nvrtc),
                Err(_) => failures.push(candidate.display().to_string()),
            }
        }
        let package = if driver_major > 12 { "nvidia-cuda-nvrtc" } else { "nvidia-cuda-nvrtc-cu12" };
        Err(error!(
            Device,
            "NVRTC could not be loaded (tried {}); run `pip install {package}`, or set TRUESPAN_NVRTC to its file",
            failures.join(", ")
        ))
    }

    fn open(path: &Path) -> Result<Self, libloading::Error> {
        // NVRTC later asks the loader for its builtins by name, which finds a copy already loaded.
        let siblings =
            path.parent().and_then(|folder| folder.read_dir().ok()).into_iter().flatten().flatten();
        let builtins =
            siblings.filter(|entry| entry.file_name().to_string_lossy().starts_with("libnvrtc-builtins.so"));
        // SAFETY: these are NVIDIA's libraries, whose initialisers ask nothing of the caller. Each
        // symbol is given the type that `nvrtc.h` declares, and is kept no longer than its library.
        unsafe {
            let mut libraries: Vec<Library> =
                builtins.filter_map(|entry| Library::new(entry.path()).ok()).collect();
            let library = Library::new(path)?;
            let mut version = (0, 0);
            library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>("nvrtcVersion")?(
                &mut version.0,
                &mut version.1,
            );
            Ok(Self {
                version,
                create: *library.get("nvrtcCreateProgram")?,
                compile: *library.get("nvrtcCompileProgram")?,
                destroy: *library.get("nvrtcDestroyProgram")?,
                log: (*library.get("nvrtcGetProgramLogSize")?, *library.get("nvrtcGetProgramLog")?),
                cubin: (*library.get("nvrtcGetCUBINSize")?, *library.get("nvrtcGetCUBIN")?),
                _libraries: {
                    libraries.push(library);
                    libraries
                },
            })
        }
    }

    /// Compiles `source`, which may include `headers` by their names.
    pub fn compile(
        &self,
        name: &str,
        source: &str,
        headers: &[(&str, &str)],
        options: &[String],
    ) -> Result<Compiled> {
        let main = CStrings::new([source, name])?;
        let names = CStrings::new(headers.iter().map(|header| header.0))?;
        let texts = CStrings::new(headers.iter().map(|header| header.1))?;
        let options = CStrings::new(options.iter().map(String::as_str))?;
        let mut program = ptr::null_mut();
        // SAFETY: every pointer is to a C string, or to as many as the count says, that outlives the
        // calls. The program is used only after its creation succeeded and before it is destroyed.
        let (status, log, cubin) = unsafe {
            let (source, name) = (main.pointers[0], main.pointers[1]);
            let status = (self.create)(
                &mut program,
                source,
                name,
                names.count(),
                texts.pointers.as_ptr(),
                names.pointers.as_ptr(),
            );
            if status != 0 {
                return Err(error!(Device, "NVRTC could not start a program (status {status})"));
            }
            let status = (self.compile)(program, options.count(), options.pointers.as_ptr());
            let outputs = (status, read(program, self.log), read(program, self.cubin));
            (self.destroy)(&mut program);
            outputs
        };
        let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy().into_owned();
        if status != 0 || cubin.is_empty() {
            let (major, minor) = self.version;
            return Err(error!(
                Device,
                "NVRTC {major}.{minor} could not compile {name} (status {status}): {log}"
            ));
        }
        Ok(Compiled { cubin, log })
    }
}

/// One of a program's outputs; empty if it has none.
///
/// # Safety
/// `program` must be live, and the two functions must be for the same output.
unsafe fn read(program: Handle, (size_of, read): (SizeOf, Read)) -> Vec<u8> {
    let mut size = 0;
    // SAFETY: the caller vouches for the program, and the buffer has the size that NVRTC asked for.
    unsafe {
        size_of(program, &mut size);
        let mut bytes = vec![0; size];
        if size > 0 && read(program, bytes.as_mut_ptr()) == 0 { bytes } else { Vec::new() }
    }
}

/// An array of C strings.
struct CStrings {
    pointers: Vec<*const c_char>,
    _texts: Vec<CString>,
}

impl CStrings {
    fn new<'a>(texts: impl IntoIterator<Item = &'a str>) -> Result<Self> {
        let texts: Vec<CString> = texts
            .into_iter()
            .map(CString::new)
            .collect::<Result<_, _>>()
            .map_err(|cause| error!(Internal, "{cause}"))?;
        Ok(Self { pointers: texts.iter().map(|text| text.as_ptr()).collect(), _texts: texts })
    }

    fn count(&self) -> c_int {
        self.pointers.len() as c_int
    }
}
