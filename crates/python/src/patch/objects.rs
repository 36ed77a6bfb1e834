//! A call's arguments as Python objects, read from as few of their attributes as will do.
//!
//! DLPack's C functions would be quicker, but they copy a lazy clone's memory, and take a millisecond to
//! refuse a tensor that has none.

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyInt, PyList, PyTuple};

use super::arguments::{Arguments, Numbers, Outline};
use crate::Object;

pub struct Objects<'a, 'py> {
    pub args: &'a Bound<'py, PyTuple>,
    pub options: Option<&'a Bound<'py, PyDict>>,
}

impl Arguments for Objects<'_, '_> {
    /// The dispatcher leaves out the last arguments where they have their defaults.
    fn has(&self, at: usize) -> bool {
        at < self.args.len() && self.args.get_borrowed_item(at).is_ok_and(|given| !given.is_none())
    }

    fn flag(&self, at: usize) -> PyResult<bool> {
        self.args.get_borrowed_item(at)?.extract()
    }

    fn number(&self, at: usize) -> PyResult<f64> {
        number(&*self.args.get_borrowed_item(at)?)
    }

    fn numbers(&self, at: usize) -> PyResult<Numbers> {
        numbers(&*self.args.get_borrowed_item(at)?)
    }

    fn tensor(&self, at: usize) -> PyResult<Outline> {
        outline(&*self.args.get_borrowed_item(at)?)
    }

    fn for_each_tensor(&self, at: usize, mut visit: impl FnMut(Outline)) -> PyResult<()> {
        self.args
            .get_borrowed_item(at)?
            .cast::<PyList>()?
            .iter()
            .try_for_each(|x| outline(&x).map(&mut visit))
    }

    fn bytes_of_out(&self, _: usize) -> PyResult<f64> {
        let out = self.options.map(|options| options.get_item(intern!(options.py(), "out")));
        out.transpose()?.flatten().map_or(Ok(0.0), |out| bytes(&out))
    }

    fn bytes(&self, at: usize) -> PyResult<f64> {
        bytes(&*self.args.get_borrowed_item(at)?)
    }
}

/// It refuses a symbolic number, which reading would pin to one value.
fn number(given: &Object<'_>) -> PyResult<f64> {
    Ok(given.cast_exact::<PyInt>()?.extract::<i64>()? as f64)
}

fn numbers(given: &Object<'_>) -> PyResult<Numbers> {
    let mut numbers = Numbers::new();
    let mut add = |each: &Object<'_>| number(each).map(|each| numbers.push(each));
    match given.cast_exact::<PyList>() {
        Ok(list) => list.iter().try_for_each(|each| add(&each))?,
        Err(_) => given.cast::<PyTuple>()?.iter_borrowed().try_for_each(|each| add(&each))?,
    }
    Ok(numbers)
}

fn is_dense(x: &Object<'_>) -> PyResult<bool> {
    x.call_method0(intern!(x.py(), "is_contiguous"))?.extract()
}

fn bytes(x: &Object<'_>) -> PyResult<f64> {
    if is_dense(x)? { number(&x.getattr(intern!(x.py(), "nbytes"))?) } else { Ok(outline(x)?.bytes) }
}

fn outline(x: &Object<'_>) -> PyResult<Outline> {
    let py = x.py();
    let shape = numbers(&x.getattr(intern!(py, "shape"))?)?;
    let element_bytes = number(&x.getattr(intern!(py, "itemsize"))?)?;
    let needs_strides = !shape.contains(&0.0) && !is_dense(x)?;
    let strides =
        if needs_strides { numbers(&x.call_method0(intern!(py, "stride"))?)? } else { Numbers::new() };
    Ok(Outline::new(shape, &strides, element_bytes))
}
