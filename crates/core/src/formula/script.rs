//! Formulas as source code for the GPUs.
//!
//! Each becomes a function from an array of numbers to another, whose statements call primitives
//! that the back end defines under the names used here.

use std::array;
use std::cell::RefCell;
use std::ops::{Add, Div, Mul, Neg, Sub};

use super::{Domain, Function, MOST_ARGUMENTS, Number, Reduction, series};

/// How a language writes a function.
pub struct Dialect {
    /// The first line, from the name and the counts of arguments and results. The arguments are `x`.
    pub head: fn(&str, usize, usize) -> String,
    /// What comes before a new value's name.
    pub binding: &'static str,
    /// What comes before and after a list of numbers.
    pub list: [&'static str; 2],
}

/// The formulas that one kernel is compiled with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Script {
    /// `formula`, which is [`Function::apply`].
    Function(Function, Domain),
    /// The methods of [`Reduction`], under their own names, with their arguments laid end to end.
    Reduction(Reduction, Domain),
}

impl Script {
    pub fn source(self, dialect: &Dialect) -> String {
        match self {
            Self::Function(function, domain) => {
                write::<MOST_ARGUMENTS, 1>(dialect, domain, "formula", &|x| [function.apply(x)])
            }
            Self::Reduction(of, domain) => [
                write(dialect, domain, "terms", &|[x, index, state @ ..]: [_; 6]| of.terms(x, index, state)),
                write(dialect, domain, "settled", &|[total, count]| of.settled(total, count)),
                write(dialect, domain, "joined", &|[a, b, c, d, later @ ..]: [_; 8]| {
                    of.joined([a, b, c, d], later)
                }),
                write(dialect, domain, "is_better", &|[a, b, c, d, later @ ..]: [_; 8]| {
                    [of.is_better([a, b, c, d], later)]
                }),
                write(dialect, domain, "finished", &|[state @ .., epsilon]: [_; 5]| {
                    of.finished(state, epsilon)
                }),
                write(dialect, domain, "applied", &|[x, found @ ..]: [_; 4]| [of.applied(x, found)]),
            ]
            .concat(),
        }
    }
}

type Formula<'f, const IN: usize, const OUT: usize> =
    dyn for<'t> Fn([Symbol<'t>; IN]) -> [Symbol<'t>; OUT] + 'f;

fn write<const IN: usize, const OUT: usize>(
    dialect: &Dialect,
    domain: Domain,
    name: &str,
    formula: &Formula<'_, IN, OUT>,
) -> String {
    let tape = Tape { domain, values: RefCell::default() };
    let results =
        formula(array::from_fn(|at| tape.value(format!("x[{at}]")))).map(|result| format!("v{}", result.id));
    let statement = |(id, value): (usize, &String)| format!("    {} v{id} = {value};\n", dialect.binding);
    let statements: String = tape.values.borrow().iter().enumerate().map(statement).collect();
    let ([open, close], head) = (dialect.list, (dialect.head)(name, IN, OUT));
    format!("{head} {{\n{statements}    return {open}{}{close};\n}}\n", results.join(", "))
}

/// The expression for each value that a formula has computed.
struct Tape {
    domain: Domain,
    values: RefCell<Vec<String>>,
}

impl Tape {
    fn value(&self, expression: String) -> Symbol<'_> {
        let mut values = self.values.borrow_mut();
        let id = values.iter().position(|known| *known == expression).unwrap_or(values.len());
        if id == values.len() {
            values.push(expression);
        }
        Symbol { tape: self, id }
    }
}

#[derive(Clone, Copy)]
struct Symbol<'t> {
    tape: &'t Tape,
    id: usize,
}

impl Symbol<'_> {
    fn call(self, primitive: &str, others: &[Self]) -> Self {
        let arguments: Vec<String> =
            [self].iter().chain(others).map(|symbol| format!("v{}", symbol.id)).collect();
        self.tape.value(format!("{primitive}({})", arguments.join(", ")))
    }
}

macro_rules! primitives {
    ($($method:ident($($other:ident),*) => $primitive:literal),+ $(,)?) => {$(
        fn $method(self, $($other: Self),*) -> Self {
            self.call($primitive, &[$($other),*])
        }
    )+};
}

macro_rules! operators {
    ($($operator:ident::$method:ident($($other:ident)?) => $primitive:literal),+) => {$(
        impl $operator for Symbol<'_> {
            type Output = Self;
            primitives!($method($($other)?) => $primitive);
        }
    )+};
}

operators!(Add::add(b) => "plus", Sub::sub(b) => "minus", Mul::mul(b) => "times", Div::div(b) => "over");
operators!(Neg::neg() => "negated");

impl Number for Symbol<'_> {
    primitives! {
        abs() => "magnitude",
        max(other) => "greater_of",
        min(other) => "lesser_of",
        is_less(other) => "is_less",
        is_equal(other) => "is_equal",
        choose(yes, no) => "choose",
        times_plus(factor, term) => "times_plus",
        exp() => "exponential",
        log() => "logarithm",
        sqrt() => "root",
    }

    fn constant(self, value: f64) -> Self {
        self.tape.value(format!("literal({value:?})"))
    }

    fn largest(self) -> Self {
        self.tape.value("largest()".into())
    }

    fn tanh(self) -> Self {
        if self.tape.domain == Domain::Double { self.call("tanh", &[]) } else { series::tanh(self) }
    }

    fn erfc(self) -> Self {
        if self.tape.domain == Domain::Double { self.call("erfc", &[]) } else { series::erfc(self) }
    }
}
