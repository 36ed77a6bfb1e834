//! A kernel's source and the options that it is compiled with.

use std::fmt::Write;
use std::sync::LazyLock;

use smallvec::SmallVec;
use truespan_core::formula::script::{Dialect, Script};
use truespan_core::{DType, Result, error};

use crate::cache::Cache;
use crate::nvrtc::{Compiled, Nvrtc};

macro_rules! files {
    ($($path:literal),+ $(,)?) => {
        &[$(($path, include_str!(concat!("../kernels/", $path)))),+]
    };
}

/// A file's entry point is named by its path, as `hopper_gemm` for `hopper/gemm.cu`.
pub(crate) const KERNELS: &[(&str, &str)] = files![
    "ampere/attention.cu",
    "ampere/conv.cu",
    "ampere/gemm.cu",
    "attention.cu",
    "check.cu",
    "conv.cu",
    "depthwise.cu",
    "elementwise.cu",
    "few_rows.cu",
    "fold.cu",
    "gemm.cu",
    "hopper/attention.cu",
    "hopper/conv.cu",
    "hopper/gemm.cu",
    "join_chunks.cu",
    "join_segments.cu",
    "join_states.cu",
    "map.cu",
    "matvec_columns.cu",
    "matvec_rows.cu",
    "scatter.cu",
    "sort_updates.cu",
    "stencil.cu",
    "take.cu",
    "tensor/mask_bits.cu",
    "tensor/mask_reach.cu",
    "transpose.cu",
];

/// Headers are included by their file names alone.
const HEADERS: &[(&str, &str)] = files![
    "ampere/mma.cuh",
    "ampere/staged_product.cuh",
    "chunked.cuh",
    "edges.cuh",
    "elements.cuh",
    "heads.cuh",
    "hopper/conv_epilogue.cuh",
    "hopper/dealing.cuh",
    "hopper/gemm_epilogue.cuh",
    "hopper/mask_copy.cuh",
    "hopper/pipeline.cuh",
    "hopper/ring_product.cuh",
    "hopper/tma.cuh",
    "hopper/wgmma.cuh",
    "images.cuh",
    "index.cuh",
    "indexed.cuh",
    "main_loop.cuh",
    "matvec.cuh",
    "numbers.cuh",
    "product.cuh",
    "random.cuh",
    "runs.cuh",
    "sorted_updates.cuh",
    "stencil.cuh",
    "sweep.cuh",
    "tensor/attention_ends.cuh",
    "tensor/closing.cuh",
    "tensor/fragments.cuh",
    "tensor/mask_marks.cuh",
    "tensor/softmax.cuh",
    "tile_product.cuh",
    "totals.cuh",
];

/// The value of an option.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    Number(u64),
    Flag(bool),
    Type(&'static str),
    /// Text that stands where the option is named.
    Text(&'static str),
    /// Functions that stand there.
    Script(Script),
}

const CUDA: Dialect = Dialect {
    head: |name, arguments, results| {
        format!("DEVICE Numbers<{results}> {name}(const Numbers<{arguments}>& x)")
    },
    binding: "[[maybe_unused]] const Number",
    list: ["{", "}"],
};

impl From<u64> for Value {
    fn from(number: u64) -> Self {
        Self::Number(number)
    }
}

impl From<bool> for Value {
    fn from(flag: bool) -> Self {
        Self::Flag(flag)
    }
}

impl From<&'static str> for Value {
    fn from(text: &'static str) -> Self {
        Self::Text(text)
    }
}

impl From<DType> for Value {
    fn from(dtype: DType) -> Self {
        Self::Type(match dtype {
            DType::Bool => "boolean",
            DType::I8 => "i8",
            DType::I32 => "i32",
            DType::I64 => "i64",
            DType::F16 => "f16",
            DType::BF16 => "bf16",
            DType::F32 => "float",
            DType::F64 => "double",
            _ => return Self::bits_of(dtype),
        })
    }
}

impl Value {
    /// The unsigned type of a dtype's size, which lets dtypes that are only moved share a kernel.
    pub fn bits_of(dtype: DType) -> Self {
        Self::Type(["u8", "u16", "u32", "u64"][dtype.size().ilog2() as usize])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Program {
    pub file: &'static str,
    options: SmallVec<[(&'static str, Value); 16]>,
}

impl Program {
    pub fn new(file: &'static str) -> Self {
        Self { file, options: SmallVec::new() }
    }

    #[must_use]
    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.options.push((name, value.into()));
        self
    }

    pub fn entry(&self) -> String {
        self.file.trim_end_matches(".cu").replace('/', "_")
    }

    /// Machine code for compute capability `capability` (90 for 9.0), from the cache if it is there.
    pub fn cubin(&self, nvrtc: &Nvrtc, capability: u64, cache: &Cache) -> Result<Vec<u8>> {
        let (version, options) = (format!("{:?}", nvrtc.version), self.options_header());
        let (flags, headers) = (self.flags(capability), headers(&options));
        let inputs = [version.as_str(), self.source()?].into_iter().chain(flags.iter().map(String::as_str));
        let inputs = inputs.chain(headers.iter().map(|header| header.1));
        cache.get_or_compile(inputs, || Ok(self.compile(nvrtc, capability)?.cubin))
    }

    pub fn compile(&self, nvrtc: &Nvrtc, capability: u64) -> Result<Compiled> {
        nvrtc.compile(self.file, self.source()?, &headers(&self.options_header()), &self.flags(capability))
    }

    fn flags(&self, capability: u64) -> [String; 5] {
        let suffix = if self.file.starts_with("hopper/") { "a" } else { "" };
        [
            &format!("--gpu-architecture=sm_{capability}{suffix}"),
            "--std=c++17",
            "-default-device",
            // Contraction could differ between two variants of a kernel, and change the bits.
            "--fmad=false",
            // Options leave code unreachable by design.
            "--diag-suppress=111,128",
        ]
        .map(String::from)
    }

    fn options_header(&self) -> String {
        let declaration = |(name, value): &(&str, Value)| match value {
            Value::Number(number) => format!("[[maybe_unused]] constexpr int {name} = {number};\n"),
            Value::Flag(flag) => format!("[[maybe_unused]] constexpr bool {name} = {flag};\n"),
            Value::Type(type_name) => format!("using {name} = {type_name};\n"),
            Value::Text(text) => format!("#define {name} {text}\n"),
            Value::Script(script) => {
                format!("#define {name} {}\n", script.source(&CUDA).replace('\n', " \\\n"))
            }
        };
        self.options.iter().map(declaration).collect()
    }

    fn source(&self) -> Result<&'static str> {
        let found = KERNELS.iter().find(|kernel| kernel.0 == self.file);
        found.map(|kernel| kernel.1).ok_or_else(|| error!(Internal, "there is no kernel {}", self.file))
    }
}

fn headers(options: &str) -> Vec<(&str, &str)> {
    static WGMMA_WIDTHS: LazyLock<String> =
        LazyLock::new(|| (8..=256).step_by(8).map(wgmma_of_width).collect());
    let by_name = HEADERS.iter().map(|&(path, text)| (path.rsplit('/').next().unwrap_or(path), text));
    by_name.chain([("options.cuh", options), ("wgmma_widths.cuh", WGMMA_WIDTHS.as_str())]).collect()
}

/// `Wgmma<width>`, as `hopper/wgmma.cuh` describes it.
fn wgmma_of_width(width: usize) -> String {
    let count = width / 2;
    let list = |item: fn(usize) -> String| (0..count).map(item).collect::<Vec<_>>().join(", ");
    let (sums, outputs) = (list(|at| format!("%{at}")), list(|at| format!("\"+f\"(sums[{at}])")));
    let [adds, b, b_across, a0, a1, a2, a3] = std::array::from_fn(|at| count + at);
    let mut text = format!("template <> struct Wgmma<{width}> {{\n");
    let forms = [
        (
            "bool A_ACROSS, ",
            "from_shared",
            "u64 a",
            format!("%{a0}"),
            format!("%{a1}, "),
            r#""l"(a), "n"(int(A_ACROSS))"#,
        ),
        (
            "",
            "from_registers",
            "const u32 (&a)[4]",
            format!("{{%{a0}, %{a1}, %{a2}, %{a3}}}"),
            String::new(),
            r#""r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3])"#,
        ),
    ];
    for (parameter, name, argument, a, a_across, inputs) in forms {
        let _ = write!(
            text,
            r#"template <{parameter}bool B_ACROSS> static DEVICE void {name}(float (&sums)[{count}], {argument}, u64 b, bool adds) {{
    asm volatile("{{\n.reg .pred adds;\nsetp.ne.b32 adds, %{adds}, 0;\n"
        "wgmma.mma_async.sync.aligned.m64n{width}k16.f32." MMA_TYPE "." MMA_TYPE
        " {{{sums}}}, {a}, %{b}, adds, 1, 1, {a_across}%{b_across};\n}}"
        : {outputs} : "r"(int(adds)), "l"(b), "n"(int(B_ACROSS)), {inputs});
}}
"#
        );
    }
    text + "};\n"
}
