//! Functions of each element.

use smallvec::SmallVec;
use truespan_core::formula::{Domain, Function};
use truespan_core::problem::View;
use truespan_core::problem::elementwise::{self, Argument, Formula};
use truespan_core::{DType, Layout, Result, Scalar, ensure};
use truespan_oracle::{self as oracle, Expected};

use super::definition::{broadcast_shape, common_dtype};
use super::{Definition, Output, Work};
use crate::audit::{Anatomy, Audited, Given, Link, format_of, held};
use crate::{Call, Tensor};

/// An argument of an elementwise op. Tensors broadcast together, and a scalar takes their dtype.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Value<'a> {
    /// One value for each element.
    Tensor(&'a Tensor),
    /// One value for all.
    Scalar(Scalar),
}

impl<'a> From<&'a Tensor> for Value<'a> {
    fn from(tensor: &'a Tensor) -> Self {
        Self::Tensor(tensor)
    }
}

macro_rules! scalars {
    ($($scalar:ty),+) => {$(
        impl From<$scalar> for Value<'_> {
            fn from(scalar: $scalar) -> Self {
                Self::Scalar(scalar.into())
            }
        }
    )+};
}
scalars!(Scalar, bool, u8, i8, i32, i64, f32, f64);

/// The op of [`add`] and of every other function of each element.
pub struct Elementwise {
    function: Function,
    /// By argument; none where it is the next tensor.
    scalars: SmallVec<[Option<Scalar>; 3]>,
}

fn call<'a, const N: usize>(function: Function, values: [Value<'a>; N]) -> Call<'a, Elementwise> {
    let scalars =
        values.iter().map(|value| if let Value::Scalar(scalar) = value { Some(*scalar) } else { None });
    let tensors = values
        .iter()
        .filter_map(|value| if let Value::Tensor(tensor) = value { Some(*tensor) } else { None });
    Call::new(Elementwise { function, scalars: scalars.collect() }, tensors)
}

macro_rules! ops {
    ($($(#[$doc:meta])+ $name:ident($($argument:ident),+) = $function:ident;)+) => {$(
        $(#[$doc])+
        pub fn $name<'a>($($argument: impl Into<Value<'a>>),+) -> Call<'a, Elementwise> {
            call(Function::$function, [$($argument.into()),+])
        }
    )+};
}

ops! {
    /// `a + b`. Integers wrap, and bools give `a | b`.
    add(a, b) = Add;
    /// `a - b`. Integers wrap.
    subtract(a, b) = Subtract;
    /// `a * b`. Integers wrap, and bools give `a & b`.
    multiply(a, b) = Multiply;
    /// `a / b`, of floats.
    divide(a, b) = Divide;
    /// The greater of `a` and `b`; NaN if either is.
    maximum(a, b) = Maximum;
    /// The lesser of `a` and `b`; NaN if either is.
    minimum(a, b) = Minimum;
    /// `a == b`, as bools.
    equal(a, b) = Equal;
    /// `a != b`, as bools.
    not_equal(a, b) = NotEqual;
    /// `a < b`, as bools.
    less(a, b) = Less;
    /// `a <= b`, as bools.
    less_equal(a, b) = LessEqual;
    /// `a > b`, as bools.
    greater(a, b) = Greater;
    /// `a >= b`, as bools.
    greater_equal(a, b) = GreaterEqual;
    /// `a` where the bool `condition` holds, and otherwise `b`.
    r#where(condition, a, b) = Where;
    /// `x`, brought up to `least` and then down to `most`.
    clip(x, least, most) = Clip;
    /// `|x|`. The least integer wraps to itself.
    abs(x) = Abs;
    /// `-x`. Integers wrap.
    negative(x) = Negative;
    /// `e^x`.
    exp(x) = Exp;
    /// The natural logarithm.
    log(x) = Log;
    /// The square root.
    sqrt(x) = Sqrt;
    /// The hyperbolic tangent.
    tanh(x) = Tanh;
    /// `1 / (1 + e^-x)`.
    sigmoid(x) = Sigmoid;
    /// `x · sigmoid(x)`.
    silu(x) = Silu;
    /// `x` times the standard normal distribution function of `x`.
    gelu(x) = Gelu;
    /// The approximation of [`gelu`] by a hyperbolic tangent.
    gelu_tanh(x) = TanhGelu;
}

impl Elementwise {
    /// The dtype of the arguments, a condition apart.
    fn dtype(&self, inputs: &[View<'_>]) -> Result<DType> {
        ensure!(!inputs.is_empty(), DType, "every argument is a scalar; make one an array");
        let mut values = inputs;
        if self.function == Function::Where && self.scalars[0].is_none() {
            ensure!(
                inputs[0].dtype == DType::Bool,
                DType,
                "the condition must be bool; compare it with zero"
            );
            values = &inputs[1..];
        }
        if values.is_empty() {
            let is_float = self.scalars.iter().any(|scalar| matches!(scalar, Some(Scalar::Float(_))));
            return Ok(if is_float { DType::F32 } else { DType::I64 });
        }
        common_dtype(values, |dtype| self.function.takes().accepts(dtype))
    }

    fn formula(&self, dtype: DType) -> Result<Formula> {
        let mut operand = 0;
        let argument = |scalar: &Option<Scalar>| match *scalar {
            Some(scalar) => constant(scalar, dtype),
            None => {
                operand += 1;
                Ok(Argument::Operand(operand))
            }
        };
        let arguments = self.scalars.iter().map(argument).collect::<Result<SmallVec<[_; 3]>>>()?;
        Ok(Formula::new(self.function, Domain::of([dtype]), &arguments))
    }
}

/// A scalar as `dtype` holds it.
fn constant(scalar: Scalar, dtype: DType) -> Result<Argument> {
    ensure!(!matches!(scalar, Scalar::Bits(_)), DType, "bits cannot be computed on; give a number");
    if let Scalar::Float(real) = scalar {
        ensure!(
            dtype.is_float() || real.fract() == 0.0,
            DType,
            "{real} is no {dtype}; cast the array with copy"
        );
    }
    let held = match (dtype, scalar.to_bits(dtype)?) {
        (DType::Bool, bit) => {
            let number = scalar.rounded(DType::F64)?;
            ensure!(number == bit as f64, DType, "{number} is no bool; cast the array with copy");
            bit.into()
        }
        _ if dtype.is_float() => scalar.rounded(dtype)?.into(),
        _ => scalar,
    };
    held.to_bits(Domain::of([dtype]).dtype()).map(Argument::Constant)
}

impl Definition for Elementwise {
    fn name(&self) -> &'static str {
        self.function.name()
    }

    fn output(&self, inputs: &[View<'_>]) -> Result<Output> {
        let dtype = self.dtype(inputs)?;
        self.formula(dtype)?;
        Output::new(&broadcast_shape(inputs)?, if self.function.compares() { DType::Bool } else { dtype })
    }

    fn lower(&self, inputs: &[View<'_>], out: View<'_>) -> Result<Work> {
        let spread = inputs.iter().map(|input| input.layout.broadcast_to(out.layout.shape()));
        let layouts = spread.collect::<Result<SmallVec<[Layout; 3]>>>()?;
        let views: SmallVec<[_; 3]> =
            inputs.iter().zip(&layouts).map(|(&input, layout)| View { layout, ..input }).collect();
        Ok(Work::of(
            elementwise::problem(self.formula(self.dtype(inputs)?)?, out, &views, None),
            0..inputs.len(),
        ))
    }

    fn may_overwrite(&self, _: usize) -> bool {
        true
    }
}

impl Audited for Elementwise {
    fn anatomy(&self, inputs: &[View<'_>], out: &[u64]) -> Result<Anatomy> {
        let operand = |anatomy: Anatomy, (number, input): (usize, &View<'_>)| {
            anatomy.operand(format!("array {number}"), Link::broadcast(input.layout.shape(), out.len()))
        };
        Ok(inputs.iter().enumerate().fold(Anatomy::new(out, 1), operand))
    }

    fn expected(&self, given: &Given<'_>, at: &[u64]) -> Result<Expected> {
        let (dtype, mut tensors) = (self.dtype(given.views)?, 0..);
        let argument = |scalar: &Option<Scalar>| match *scalar {
            Some(scalar) => held(scalar, dtype),
            None => Ok(oracle::broadcast_at(given.input(tensors.next().unwrap_or(0)), at)),
        };
        let arguments = self.scalars.iter().map(argument).collect::<Result<Vec<_>>>()?;
        let name = if self.function == Function::TanhGelu { "gelu_tanh" } else { self.name() };
        Ok(oracle::function(name, &arguments, format_of(dtype)))
    }
}
