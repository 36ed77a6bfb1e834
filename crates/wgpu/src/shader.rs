//! A shader's source, put together from files and options.
//!
//! WGSL has no preprocessor, so the files use four directives of ours, each on a line of its own:
//! `#include "file"`, which includes a file once; `#if FLAG` or `#if !FLAG`, with `#else` and `#endif`,
//! where an unset flag is false; and `#unroll`, before a loop `for (var i = FROM; i < TO; i++) {`
//! whose bounds are numbers or options. Drivers keep an array in registers only if every index is
//! a constant.

use std::fmt::Write;

use smallvec::SmallVec;
use truespan_core::formula::Domain;
use truespan_core::formula::script::{Dialect, Script};
use truespan_core::{DType, Result, error};

macro_rules! files {
    ($($name:literal),+ $(,)?) => {
        &[$(($name, include_str!(concat!("../shaders/", $name)))),+]
    };
}

pub(crate) const FILES: &[(&str, &str)] = files![
    "attention.wgsl",
    "bindings.wgsl",
    "check.wgsl",
    "check_end.wgsl",
    "conv.wgsl",
    "cooperative.wgsl",
    "cooperative_attention.wgsl",
    "cooperative_gemm.wgsl",
    "edges.wgsl",
    "elements.wgsl",
    "elementwise.wgsl",
    "ends.wgsl",
    "fold.wgsl",
    "gemm.wgsl",
    "heads.wgsl",
    "indexed.wgsl",
    "integer_matmul.wgsl",
    "join_chunks.wgsl",
    "join_segments.wgsl",
    "join_states.wgsl",
    "logarithm.wgsl",
    "main_loop.wgsl",
    "map.wgsl",
    "matvec.wgsl",
    "matvec_columns.wgsl",
    "matvec_rows.wgsl",
    "numbers.wgsl",
    "panels.wgsl",
    "product.wgsl",
    "random.wgsl",
    "reals.wgsl",
    "runs.wgsl",
    "scatter.wgsl",
    "segments.wgsl",
    "stencil.wgsl",
    "sweep.wgsl",
    "take.wgsl",
    "tally.wgsl",
    "walk.wgsl",
    "wide.wgsl",
    "write_bytes.wgsl",
];

/// Unrolled, these take a software adapter up to half a minute to compile. An old one ends a thread's
/// loops after 65,535 turns in all, but it has no cooperative matrices, and the others stay far below.
const KEEP_LOOPS: [&str; 5] = ["cooperative", "check", "join_chunks", "map", "matvec"];

/// The value of an option.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Value {
    Number(u64),
    Flag(bool),
    /// A constant that the shader defines.
    Name(&'static str),
    /// Text that replaces the option's name, for what WGSL cannot name by a constant.
    Text(&'static str),
    /// Functions that are added to the shader.
    Script(Script),
}

const WGSL: Dialect = Dialect {
    head: |name, arguments, results| {
        format!("fn {name}(x: array<Number, {arguments}>) -> array<Number, {results}>")
    },
    binding: "let",
    list: ["array(", ")"],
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

impl From<DType> for Value {
    fn from(dtype: DType) -> Self {
        Self::Name(match dtype {
            DType::Bool => "BOOL",
            DType::U8 => "U8",
            DType::I8 => "I8",
            DType::I32 => "I32",
            DType::I64 => "I64",
            DType::F16 => "F16",
            DType::BF16 => "BF16",
            DType::F32 => "F32",
            _ => return Self::bits_of(dtype),
        })
    }
}

impl Value {
    /// The plain bits of a dtype's size, which lets dtypes that are only moved share a shader.
    pub fn bits_of(dtype: DType) -> Self {
        Self::Name(["BITS8", "BITS16", "BITS32", "BITS64"][dtype.size().ilog2() as usize])
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Shader {
    pub file: &'static str,
    options: SmallVec<[(&'static str, Value); 12]>,
}

impl Shader {
    pub fn new(file: &'static str, threads: u64) -> Self {
        Self { file, options: SmallVec::new() }.with("THREADS", threads)
    }

    #[must_use]
    pub fn with(mut self, name: &'static str, value: impl Into<Value>) -> Self {
        self.options.push((name, value.into()));
        self
    }

    /// Sets what `numbers.wgsl` needs.
    #[must_use]
    pub fn computing(mut self, domain: Domain, script: Option<Script>) -> Self {
        self.options.extend(script.map(|script| ("FORMULAS", Value::Script(script))));
        // To naga, an array of an alias differs from an array of the type itself.
        let is_whole = domain == Domain::Whole;
        self.with("WHOLE", is_whole).with("Number", Value::Text(if is_whole { "vec2<u32>" } else { "f32" }))
    }

    /// The text to compile. For a software adapter, some shaders keep their loops.
    pub fn source(&self, for_software: bool) -> Result<String> {
        let mut lines = Vec::new();
        self.include(self.file, &mut Vec::new(), &mut lines)?;
        let (directives, body): (Vec<&str>, Vec<&str>) = lines
            .into_iter()
            .partition(|line| line.starts_with("enable ") || line.starts_with("diagnostic("));
        let mut source = directives.join("\n") + "\n";
        if for_software && KEEP_LOOPS.iter().any(|name| self.file.starts_with(name)) {
            keep_loops(&body, &mut source);
        } else {
            self.unroll(&body, &mut source)?;
        }
        for (name, value) in &self.options {
            match value {
                Value::Number(number) => source += &format!("const {name} = {number};\n"),
                Value::Flag(flag) => source += &format!("const {name} = {flag};\n"),
                Value::Name(constant) => source += &format!("const {name} = {constant};\n"),
                Value::Text(text) => source = source.replace(name, text),
                Value::Script(script) => source += &script.source(&WGSL),
            }
        }
        Ok(source)
    }

    fn option(&self, name: &str) -> Option<Value> {
        self.options.iter().find(|option| option.0 == name).map(|option| option.1)
    }

    /// Appends the lines of a file that its conditions keep.
    fn include(
        &self,
        name: &'static str,
        included: &mut Vec<&str>,
        lines: &mut Vec<&'static str>,
    ) -> Result<()> {
        if included.contains(&name) {
            return Ok(());
        }
        included.push(name);
        let (_, text) = FILES
            .iter()
            .find(|file| file.0 == name)
            .ok_or_else(|| error!(Internal, "there is no shader {name}"))?;
        let mut conditions = Vec::new();
        for line in text.lines() {
            match line.trim().split_once(' ').unwrap_or((line.trim(), "")) {
                ("#if", flag) => {
                    let is_set = self.option(flag.trim_start_matches('!')) == Some(Value::Flag(true));
                    conditions.push(is_set != flag.starts_with('!'));
                }
                ("#else", _) => conditions.last_mut().into_iter().for_each(|holds| *holds = !*holds),
                ("#endif", _) => drop(conditions.pop()),
                _ if conditions.contains(&false) => {}
                ("#include", file) => self.include(file.trim_matches('"'), included, lines)?,
                _ => lines.push(line),
            }
        }
        Ok(())
    }

    fn unroll(&self, mut lines: &[&str], source: &mut String) -> Result<()> {
        while let Some((line, rest)) = lines.split_first() {
            lines = rest;
            if line.trim() != "#unroll" {
                source.extend([line, "\n"]);
                continue;
            }
            let malformed = || error!(Internal, "{} cannot unroll {:?}", self.file, rest.first());
            let (counter, turns) = rest.first().and_then(|head| self.loop_of(head)).ok_or_else(malformed)?;
            let closing = line.replace("#unroll", "}");
            let end = rest.iter().position(|line| *line == closing).ok_or_else(malformed)?;
            for turn in turns {
                let _ = writeln!(source, "{{ const {counter} = {turn};");
                self.unroll(&rest[1..=end], source)?;
            }
            lines = &rest[end + 1..];
        }
        Ok(())
    }

    /// The counter of a loop, and the values that it takes.
    fn loop_of<'l>(&self, head: &'l str) -> Option<(&'l str, std::ops::Range<u64>)> {
        let bound = |word: &str| match self.option(word) {
            Some(Value::Number(number)) => Some(number),
            _ => word.parse().ok(),
        };
        let words: Vec<&str> = head.split([' ', ';']).filter(|word| !word.is_empty()).collect();
        let ["for", "(var", counter, "=", from, _, "<", to, _, "{"] = words[..] else { return None };
        Some((counter, bound(from)?..bound(to)?))
    }
}

/// Writes a shader for lavapipe, with the loops that would be unrolled left as they are.
fn keep_loops(lines: &[&str], source: &mut String) {
    let mut is_kept_loop = false;
    for line in lines {
        match line.trim() {
            // It makes a whole group wait at a subgroup's barrier, and goes wrong if some subgroups pass
            // it by. Its subgroups are SIMD registers, which need none.
            "#unroll" | "subgroupBarrier();" => {}
            // No stamp is zero, but a step that looks variable keeps it from unrolling the loop itself.
            _ if is_kept_loop => source.extend([&line.replace("++)", " += 1 + i32(stamp == 0))"), "\n"]),
            _ => source.extend([line, "\n"]),
        }
        is_kept_loop = line.trim() == "#unroll";
    }
}
