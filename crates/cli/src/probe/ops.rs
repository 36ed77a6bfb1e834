//! The table of ops. The worker has an expression for each label in each framework that has the op.

use truespan::audit::{Report, Seen};
use truespan::{self as ts, Call, ConvLayout, DType, PadMode, Tensor, UpsampleMode};
use truespan_oracle::Source;

use super::input::{Fill, Input};

/// What the inputs of an op are made from.
#[derive(Clone, Copy)]
pub struct Size {
    /// The length that a case varies. It is the number of items, unless the op says otherwise.
    pub n: u64,
    /// About the elements in an item: a power of two from 32 up.
    pub width: u64,
    pub dtype: DType,
    pub layout: ConvLayout,
}

impl Size {
    pub fn of(self, name: &'static str, shape: &[u64]) -> Input {
        Input::new(name, shape, self.dtype, if self.dtype.is_float() { Fill::Signed } else { Fill::Whole })
    }

    fn rows(self, name: &'static str) -> Input {
        self.of(name, &[self.n, self.width])
    }

    fn vector(self, name: &'static str) -> Input {
        self.of(name, &[self.width])
    }

    /// An array of `lead`, `channels` and `space`, in the target's layout.
    pub fn image(self, name: &'static str, [lead, channels]: [u64; 2], space: &[u64]) -> Input {
        match self.layout {
            ConvLayout::ChannelsLast => self.of(name, &[&[lead], space, &[channels]].concat()),
            _ => self.of(name, &[&[lead, channels], space].concat()),
        }
    }

    /// Items of two channels and `rank` axes of space.
    fn images(self, rank: u32) -> Input {
        let bits = self.width.ilog2() - 1;
        let space: Vec<u64> = (0..rank).map(|axis| 1 << ((bits + axis) / rank)).collect();
        self.image("x", [self.n, 2], &space)
    }

    fn conv(self, rank: u32) -> Vec<Input> {
        vec![self.images(rank), self.image("w", [2, 2], &vec![3; rank as usize])]
    }

    fn heads(self, name: &'static str) -> Input {
        self.of(name, &[self.n, 1, (self.width / 64).max(2), self.width.min(64)])
    }

    fn masked(self, mask: Input) -> Vec<Input> {
        vec![self.of("q", &[1, 1, self.n, 16]), self.of("k", &[1, 1, self.width, 16]), mask]
    }

    fn indices(self) -> Input {
        let mut positions = vec![self.n - 1, 0, self.n / 2, self.n.saturating_sub(2)];
        positions.truncate(if self.n > 4 { 4 } else { 1 });
        Input::new("indices", &[positions.len() as u64], DType::I32, Fill::List(positions))
    }
}

fn flags(name: &'static str, shape: &[u64]) -> Input {
    Input::new(name, shape, DType::Bool, Fill::Flags)
}

pub fn filled(input: Input, fill: Fill) -> Input {
    Input { fill, ..input }
}

/// A call of any op.
pub trait Subject {
    fn output(&self) -> ts::Result<(Vec<u64>, DType)>;

    /// Judges the result that `seen` reads, until `interrupted`.
    fn audit(
        self: Box<Self>,
        inputs: &[Input],
        seen: Seen<'_>,
        interrupted: &(dyn Fn() -> bool + Sync),
    ) -> ts::Result<Report>;
}

impl<O: ts::Op> Subject for Call<'_, O> {
    fn output(&self) -> ts::Result<(Vec<u64>, DType)> {
        Call::output(self)
    }

    fn audit(
        self: Box<Self>,
        inputs: &[Input],
        seen: Seen<'_>,
        interrupted: &(dyn Fn() -> bool + Sync),
    ) -> ts::Result<Report> {
        let (shape, dtype) = Call::output(&self)?;
        let result = Tensor::placeholder(&shape, dtype, ts::Device::cpu()?)?;
        let sources: Vec<_> = inputs.iter().map(|input| input as &(dyn Source + Sync)).collect();
        self.interrupt(interrupted).verify(&result).audit(&sources, seen, false)
    }
}

#[derive(Clone, Copy)]
pub struct Op {
    /// truespan's name for it.
    pub name: &'static str,
    /// The form of the call, as the worker knows it.
    pub label: &'static str,
    pub inputs: fn(Size) -> Vec<Input>,
    /// For each argument of the call, which of the inputs it is. Empty means each in turn.
    pub arguments: &'static [usize],
    pub call: for<'a> fn(&'a [Tensor], Size) -> Box<dyn Subject + 'a>,
}

/// Each row is `name "label" |size| [inputs] => |tensors| call`, with the arguments' inputs after `as`.
macro_rules! ops {
    ($($name:ident $label:literal |$size:ident| $inputs:expr $(, as [$($argument:literal),+])? => |$x:ident| $call:expr;)+) => {
        [$($crate::probe::ops::Op {
            name: stringify!($name).trim_start_matches("r#"),
            label: $label,
            inputs: |#[allow(unused_variables)] $size| Vec::from($inputs),
            arguments: &[$($($argument),+)?],
            call: |#[allow(unused_variables)] $x, #[allow(unused_variables)] $size| Box::new($call),
        }),+]
    };
}
pub(super) use ops;

/// The widths that pad the axes of space.
fn around(x: &Tensor, size: Size) -> Vec<(u64, u64)> {
    let channel = if size.layout == ConvLayout::ChannelsLast { x.rank() - 1 } else { 1 };
    (0..x.rank()).map(|axis| if axis == 0 || axis == channel { (0, 0) } else { (1, 1) }).collect()
}

/// Those that every kind of case is made for.
pub fn table() -> Vec<Op> {
    let products = ops![
        matmul "matmul" |s| [s.rows("a"), s.of("b", &[s.width, 16])] => |x| ts::matmul(&x[0], &x[1]);
        matmul "matvec" |s| [s.rows("a"), s.of("b", &[s.width, 1])] => |x| ts::matmul(&x[0], &x[1]);
        matmul "batched-matmul" |s| [s.of("a", &[s.n, 4, s.width / 4]), s.of("b", &[s.n, s.width / 4, 2])]
            => |x| ts::matmul(&x[0], &x[1]);
        linear "linear" |s| [s.rows("x"), s.of("w", &[16, s.width]), s.of("bias", &[16])]
            => |x| ts::linear(&x[0], &x[1], x.get(2));
        conv "conv1d" |s| s.conv(1) => |x| ts::conv(&x[0], &x[1], None).padding(&[(1, 1)]).layout(s.layout);
        conv "conv2d" |s| s.conv(2) => |x| ts::conv(&x[0], &x[1], None).padding(&[(1, 1)]).layout(s.layout);
        conv "conv3d" |s| s.conv(3) => |x| ts::conv(&x[0], &x[1], None).padding(&[(1, 1)]).layout(s.layout);
        conv "depthwise" |s| [s.images(2), s.image("w", [2, 1], &[3, 3])]
            => |x| ts::conv(&x[0], &x[1], None).padding(&[(1, 1)]).groups(2).layout(s.layout);
        conv_transpose "conv_transpose" |s| [s.images(2), s.image("w", [2, 2], &[2, 2])]
            => |x| ts::conv_transpose(&x[0], &x[1], None).stride(&[2]).layout(s.layout);
        attention "attention" |s| [s.heads("q")], as [0, 0, 0] => |x| ts::attention(&x[0], &x[1], &x[2]);
        attention "masked-attention" |s| s.masked(flags("mask", &[s.n, s.width])), as [0, 1, 1, 2]
            => |x| ts::attention(&x[0], &x[1], &x[2]).mask(&x[3]);
        attention "biased-attention" |s| s.masked(s.rows("mask")), as [0, 1, 1, 2]
            => |x| ts::attention(&x[0], &x[1], &x[2]).mask(&x[3]);
        merge_attention "merge_attention"
            |s| [s.heads("a"), Size { dtype: DType::F32, ..s }.of("lse", &s.heads("a").shape[..3])], as [0, 0, 1, 1]
            => |x| ts::merge_attention(&[&x[0], &x[1]], &[&x[2], &x[3]]);
    ];
    let moves = ops![
        copy "copy" |s| [s.rows("x")] => |x| ts::copy(&x[0]);
        copy "cast" |s| [Size { dtype: DType::U8, ..s }.rows("x")] => |x| ts::copy(&x[0]).dtype(s.dtype);
        concat "concat" |s| [s.rows("a"), s.of("b", &[s.n, 2])] => |x| ts::concat(x, 1);
        pad "pad" |s| [s.rows("x")] => |x| ts::pad(&x[0], &[(0, 0), (1, 2)]);
        pad "reflect-pad1d" |s| [s.images(1)] => |x| ts::pad(&x[0], &around(&x[0], s)).mode(PadMode::Reflect);
        pad "reflect-pad2d" |s| [s.images(2)] => |x| ts::pad(&x[0], &around(&x[0], s)).mode(PadMode::Reflect);
        pad "reflect-pad3d" |s| [s.images(3)] => |x| ts::pad(&x[0], &around(&x[0], s)).mode(PadMode::Reflect);
        pad "edge-pad2d" |s| [s.images(2)] => |x| ts::pad(&x[0], &around(&x[0], s)).mode(PadMode::Edge);
        take "take" |s| [s.rows("x"), s.indices()] => |x| ts::take(&x[0], &x[1], 0);
        scatter "scatter" |s| [s.rows("x"), s.indices(), s.of("updates", &[s.indices().shape[0], s.width])]
            => |x| ts::scatter(&x[0], &x[1], &x[2], 0);
        full "full" |s| [] => |x| ts::full(&[s.n, s.width], 3, s.dtype);
        upsample "upsample" |s| [s.images(2)] => |x| ts::upsample(&x[0], &[2.0]).layout(s.layout);
        upsample "linear-upsample" |s| [s.images(2)]
            => |x| ts::upsample(&x[0], &[2.0]).mode(UpsampleMode::Linear).layout(s.layout);
        max_pool "max_pool" |s| [s.images(2)] => |x| ts::max_pool(&x[0], &[2]).stride(&[1]).layout(s.layout);
        avg_pool "avg_pool" |s| [s.images(2)] => |x| ts::avg_pool(&x[0], &[2]).stride(&[1]).layout(s.layout);
    ];
    let rows = ops![
        softmax "softmax" |s| [s.rows("x")] => |x| ts::softmax(&x[0], -1);
        layer_norm "layer_norm" |s| [s.rows("x")] => |x| ts::layer_norm(&x[0], None, None);
        rms_norm "rms_norm" |s| [s.rows("x")] => |x| ts::rms_norm(&x[0], None);
        group_norm "group_norm" |s| [s.images(2)] => |x| ts::group_norm(&x[0], 2, None, None).layout(s.layout);
        rope "rope" |s| [s.rows("x"), s.of("cos", &[s.width / 2]), s.of("sin", &[s.width / 2])]
            => |x| ts::rope(&x[0], &x[1], &x[2]);
        sum "sum" |s| [s.rows("x")] => |x| ts::sum(&x[0]).axes(&[-1]);
        mean "mean" |s| [s.rows("x")] => |x| ts::mean(&x[0]).axes(&[-1]);
        max "max" |s| [s.of("x", &[s.n, s.width / 4, 4])] => |x| ts::max(&x[0]).axes(&[-1]);
        min "min" |s| [s.rows("x")] => |x| ts::min(&x[0]).axes(&[-1]);
        argmax "argmax" |s| [s.of("x", &[s.n, s.width / 4, 4]).in_one_run()] => |x| ts::argmax(&x[0]).axes(&[-1]);
        argmin "argmin" |s| [s.rows("x")] => |x| ts::argmin(&x[0]).axes(&[-1]);
        any "any" |s| [flags("x", &[s.n, s.width / 2, 2])] => |x| ts::any(&x[0]).axes(&[-1]);
        all "all" |s| [flags("x", &[s.n, s.width])] => |x| ts::all(&x[0]).axes(&[-1]);
        cumsum "cumsum" |s| [s.of("x", &[s.n, s.width / 16, s.width.min(64)])] => |x| ts::cumsum(&x[0]).axes(&[-1]);
    ];
    let each = ops![
        add "add" |s| [s.rows("a"), s.vector("b")] => |x| ts::add(&x[0], &x[1]);
        subtract "subtract" |s| [s.rows("a"), s.vector("b")] => |x| ts::subtract(&x[0], &x[1]);
        multiply "multiply" |s| [s.rows("a"), s.vector("b")] => |x| ts::multiply(&x[0], &x[1]);
        divide "divide" |s| [s.rows("a"), filled(s.vector("b"), Fill::Positive)] => |x| ts::divide(&x[0], &x[1]);
        maximum "maximum" |s| [s.rows("a"), s.vector("b")] => |x| ts::maximum(&x[0], &x[1]);
        minimum "minimum" |s| [s.rows("a"), s.vector("b")] => |x| ts::minimum(&x[0], &x[1]);
        equal "equal" |s| [s.rows("a"), Input { name: "b", ..s.vector("a") }] => |x| ts::equal(&x[0], &x[1]);
        not_equal "not_equal" |s| [s.rows("a"), Input { name: "b", ..s.vector("a") }] => |x| ts::not_equal(&x[0], &x[1]);
        less "less" |s| [s.rows("a"), s.vector("b")] => |x| ts::less(&x[0], &x[1]);
        less_equal "less_equal" |s| [s.rows("a"), s.vector("b")] => |x| ts::less_equal(&x[0], &x[1]);
        greater "greater" |s| [s.rows("a"), s.vector("b")] => |x| ts::greater(&x[0], &x[1]);
        greater_equal "greater_equal" |s| [s.rows("a"), s.vector("b")] => |x| ts::greater_equal(&x[0], &x[1]);
        r#where "where" |s| [flags("condition", &[s.width]), s.rows("a"), s.vector("b")]
            => |x| ts::r#where(&x[0], &x[1], &x[2]);
        clip "clip" |s| [s.rows("x")] => |x| ts::clip(&x[0], -0.5, 0.75);
        abs "abs" |s| [s.rows("x")] => |x| ts::abs(&x[0]);
        negative "negative" |s| [s.rows("x")] => |x| ts::negative(&x[0]);
        exp "exp" |s| [s.rows("x")] => |x| ts::exp(&x[0]);
        log "log" |s| [filled(s.rows("x"), Fill::Positive)] => |x| ts::log(&x[0]);
        sqrt "sqrt" |s| [filled(s.rows("x"), Fill::Positive)] => |x| ts::sqrt(&x[0]);
        tanh "tanh" |s| [s.rows("x")] => |x| ts::tanh(&x[0]);
        sigmoid "sigmoid" |s| [s.rows("x")] => |x| ts::sigmoid(&x[0]);
        silu "silu" |s| [s.rows("x")] => |x| ts::silu(&x[0]);
        gelu "gelu" |s| [s.rows("x")] => |x| ts::gelu(&x[0]);
    ];
    [&products[..], &moves, &rows, &each].concat()
}
