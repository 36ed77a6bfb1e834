//! Instruction sets, and which of them this processor has.

use std::fmt;
use std::str::FromStr;

use truespan_core::{Error, Result, error};

/// The instructions that kernels may use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Isa {
    /// Whatever the compiler's target allows.
    Portable,
    Neon,
    /// AVX2, FMA and F16C.
    Avx2,
    /// [`Self::Avx2`], and AVX-512 F, BW, DQ and VL.
    Avx512,
    /// [`Self::Avx512`], and its BF16 instructions.
    Avx512Bf16,
}

impl Isa {
    const BEST_FIRST: [Self; 5] = [Self::Avx512Bf16, Self::Avx512, Self::Avx2, Self::Neon, Self::Portable];

    /// The instruction sets of this processor, best first.
    pub fn available() -> Vec<Self> {
        Self::BEST_FIRST.into_iter().filter(|isa| isa.is_available()).collect()
    }

    /// The set for a loop that only reads memory, which half-line loads stream faster than whole ones.
    pub(crate) fn for_streaming(self) -> Self {
        if matches!(self, Self::Avx512 | Self::Avx512Bf16) { Self::Avx2 } else { self }
    }

    pub(crate) fn is_available(self) -> bool {
        #[cfg(target_arch = "x86_64")]
        macro_rules! has {
            ($($feature:tt),+) => { $(std::arch::is_x86_feature_detected!($feature))&&+ };
        }
        match self {
            Self::Portable => true,
            #[cfg(target_arch = "aarch64")]
            Self::Neon => std::arch::is_aarch64_feature_detected!("neon"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx2 => has!("avx2", "fma", "f16c"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512 => Self::Avx2.is_available() && has!("avx512f", "avx512bw", "avx512dq", "avx512vl"),
            #[cfg(target_arch = "x86_64")]
            Self::Avx512Bf16 => Self::Avx512.is_available() && has!("avx512bf16"),
            _ => false,
        }
    }

    /// What `explain` calls a kernel. Every call makes one, and `format!` would take several times as long.
    pub(crate) fn kernel_name(self, kernel: &str) -> String {
        ["cpu ", kernel, " (", self.name(), ")"].concat()
    }

    fn name(self) -> &'static str {
        match self {
            Self::Portable => "portable",
            Self::Neon => "neon",
            Self::Avx2 => "avx2",
            Self::Avx512 => "avx512",
            Self::Avx512Bf16 => "avx512bf16",
        }
    }

    /// The names of `sets`, for a message.
    pub(crate) fn list(sets: &[Self]) -> String {
        sets.iter().map(|isa| isa.name()).collect::<Vec<_>>().join(", ")
    }
}

impl fmt::Display for Isa {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl FromStr for Isa {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        Self::BEST_FIRST.into_iter().find(|isa| isa.name() == name).ok_or_else(|| {
            error!(Device, "unknown instruction set {name:?}; use one of {}", Self::list(&Self::BEST_FIRST))
        })
    }
}
