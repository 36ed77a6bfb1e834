//! One call of an op, from its array arguments to its result.

use std::ops::Range;

use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::PyTuple;
use smallvec::SmallVec;
use truespan::audit::Part;
use truespan::{Call, DType, Device, DeviceKind, ErrorKind, Op, Tensor};

use crate::array::{Adapter, Array, Purpose, gpu_number};
use crate::explain::Plan;
use crate::failure::{Result, guarded};
use crate::pool::Pool;
use crate::reentry::Reentry;
use crate::request::{self, Request};
use crate::streams::Streams;
use crate::tensor::PyTensor;
use crate::{Object, arguments, dtype, limits};

/// What an op gives back when there is no `out`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Gives {
    /// A new array of the first input's kind.
    LikeFirst,
    /// Two of those.
    Pair,
    /// A `Tensor`, which may be a view of the input.
    Tensor,
    /// The first input itself.
    First,
}

pub struct Invocation<'py> {
    py: Python<'py>,
    inputs: SmallVec<[Array<'py>; 3]>,
    out: Option<Array<'py>>,
    device: Option<Device>,
    request: Option<Request>,
}

/// Imports the arguments that every op has, then finishes the call that `build` makes of them.
/// Errors open with `op`.
pub fn invoke<'py, O: Op + Send>(
    py: Python<'py>,
    (op, gives): (&str, Gives),
    inputs: &[Option<&Object<'py>>],
    out: Option<&Object<'py>>,
    device: Option<&Object<'py>>,
    build: impl for<'a> FnOnce(&'a Invocation<'py>) -> Result<Call<'a, O>>,
) -> PyResult<Object<'py>> {
    let request = request::take();
    guarded(py, op, || {
        let purpose = if gives == Gives::Tensor { Purpose::Lasting } else { Purpose::Input };
        let inputs: SmallVec<_> =
            inputs.iter().flatten().map(|input| Array::import(input, purpose)).collect::<Result<_>>()?;
        let out = out.map(|out| Array::import(out, Purpose::Out)).transpose()?;
        let device = match device {
            Some(device) => Some(arguments::device(device)?),
            None if matches!(request, None | Some(Request::Explain))
                && inputs.iter().any(|input: &Array<'_>| input.on_metal) =>
            {
                Some(adapter_for_metal(py, inputs.iter().chain(&out))?)
            }
            None => None,
        };
        Invocation { py, inputs, out, device, request }.finish(gives, build)
    })
}

/// Where a call with arrays on Metal runs: the wgpu adapter of its other arrays, or else the best.
fn adapter_for_metal<'a, 'py: 'a>(
    py: Python<'py>,
    arrays: impl Iterator<Item = &'a Array<'py>>,
) -> truespan::Result<Device> {
    let own = arrays.map(|array| array.tensor.device()).find(|device| device.kind() == DeviceKind::Wgpu);
    own.map_or_else(|| py.detach(|| Device::wgpu(0)), Ok)
}

impl<'py> Invocation<'py> {
    /// A call that a method of `Tensor` makes.
    pub fn on(input: &Object<'py>, device: Option<Device>) -> Result<Self> {
        let inputs = [Array::import(input, Purpose::Input)?].into_iter().collect();
        Ok(Self { py: input.py(), inputs, out: None, device, request: None })
    }

    pub fn input(&self, at: usize) -> &Tensor {
        &self.inputs[at].tensor
    }

    pub fn optional_input(&self, at: usize) -> Option<&Tensor> {
        self.inputs.get(at).map(|input| &input.tensor)
    }

    /// The device that the caller named, or that arrays on Metal imply.
    pub fn device(&self) -> Option<Device> {
        self.device
    }

    /// Runs or explains the call that `build` makes of this invocation's inputs.
    pub fn finish<O: Op + Send>(
        &self,
        gives: Gives,
        build: impl for<'a> FnOnce(&'a Self) -> Result<Call<'a, O>>,
    ) -> Result<Object<'py>> {
        // The call borrows all of these, so they must be declared before it.
        let reentry = Reentry::default();
        let interrupted = || reentry.interrupted();
        let pooled = self.pool_owner()?;
        let pool = pooled.map(|adapter| Pool { adapter: adapter.0.as_unbound(), reentry: &reentry });
        let fresh;
        let mut call = build(self)?.limits(limits::in_force()).flat().interrupt(&interrupted);
        if let Some(device) = self.device {
            call = call.on(device);
        }
        if let Some(request) = &self.request {
            return self.answer(request, call, &reentry);
        }
        fresh = self.framework_outputs(gives, &|| call.outputs())?;
        let targets = [self.out.as_ref().or(fresh[0].as_ref()), fresh[1].as_ref()];
        let streams = Streams::of(self.arrays(), self.device)?;
        // SAFETY: `Streams` gives the default stream, or a current one of the call's only GPU.
        let mut call = unsafe { call.stream(streams.own) };
        if let Some(target) = targets[0] {
            call = call.out(&target.tensor);
        }
        if let Some(target) = targets[1] {
            call = call.second_out(&target.tensor);
        }
        if let Some(pool) = &pool {
            call = call.allocator(pool);
        }
        let outcome = self.py.detach(move || streams.joined(|| call.run_all()));
        let may_have_written = |kind| matches!(kind, ErrorKind::Device | ErrorKind::Interrupted);
        if let Some(out) = &self.out
            && let Some(adapter) = out.kind()
            && outcome.as_ref().err().is_none_or(|error| may_have_written(error.kind()))
        {
            adapter.note_write(&out.object)?;
        }
        let (result, second) = reentry.conclude(self.naming_dtypes(outcome))?;
        let given = |result, target: Option<&Array<'py>>| match target {
            Some(target) => Ok(target.object.clone()),
            None => self.deliver(result, gives, pooled),
        };
        match second.filter(|_| gives == Gives::Pair) {
            Some(second) => {
                Ok(PyTuple::new(self.py, [given(result, targets[0])?, given(second, targets[1])?])?
                    .into_any())
            }
            None => given(result, targets[0]),
        }
    }

    fn answer<O: Op + Send>(
        &self,
        request: &Request,
        call: Call<'_, O>,
        reentry: &Reentry,
    ) -> Result<Object<'py>> {
        let py = self.py;
        Ok(match *request {
            Request::Explain => {
                let call = if let Some(out) = &self.out { call.out(&out.tensor) } else { call };
                Plan(reentry.conclude(self.naming_dtypes(py.detach(move || call.explain())))?)
                    .into_bound_py_any(py)
            }
            Request::Verify(ref results, tf32) => {
                let import = |result: &Py<PyAny>| Array::import(result.bind(py), Purpose::Input);
                let results = results.iter().map(import).collect::<Result<Vec<_>>>()?;
                let streams = Streams::of(self.inputs.iter().chain(&results), None)?;
                // SAFETY: `Streams` gives the default stream, or a current one of the call's only GPU.
                let verify = unsafe { call.stream(streams.own) }.verify(&results[0].tensor).tf32(tf32);
                let verify = results[1..].iter().fold(verify, |verify, second| verify.second(&second.tensor));
                reentry
                    .conclude(self.naming_dtypes(py.detach(move || streams.joined(|| verify.run()))))?
                    .into_bound_py_any(py)
            }
            Request::Measure => {
                (PyTuple::new(py, call.output()?.0)?, call.widest_bytes()?).into_bound_py_any(py)
            }
            Request::Parts(window) => {
                fn ends<T>(ranges: Vec<Range<T>>) -> Vec<(T, T)> {
                    ranges.into_iter().map(|range| (range.start, range.end)).collect()
                }
                let part =
                    |part: Part| (ends(part.out), part.inputs.into_iter().map(ends).collect::<Vec<_>>());
                call.parts(window)?.into_iter().map(part).collect::<Vec<_>>().into_bound_py_any(py)
            }
        }?)
    }

    fn arrays(&self) -> impl Iterator<Item = &Array<'py>> + Clone {
        self.inputs.iter().chain(&self.out)
    }

    fn naming_dtypes<T>(&self, outcome: truespan::Result<T>) -> truespan::Result<T> {
        outcome.map_err(|error| dtype::with_names(error, self.arrays().map(|array| array.tensor.dtype())))
    }

    /// The arrays of those results that the first input's framework has to allocate.
    fn framework_outputs(
        &self,
        gives: Gives,
        outputs: &dyn Fn() -> truespan::Result<Vec<(Vec<u64>, DType)>>,
    ) -> Result<[Option<Array<'py>>; 2]> {
        let are_new =
            [matches!(gives, Gives::LikeFirst | Gives::Pair) && self.out.is_none(), gives == Gives::Pair];
        let (first, mut arrays) = (self.inputs.first().filter(|_| are_new.contains(&true)), [None, None]);
        if let Some((adapter, device)) = first.and_then(|first| Some((first.kind()?, first.tensor.device())))
            && adapter.fills(device)?
        {
            for (at, (shape, dtype)) in self.naming_dtypes(outputs())?.into_iter().enumerate() {
                arrays[at] = are_new[at].then(|| adapter.empty(&shape, dtype, device)).transpose()?;
            }
        }
        Ok(arrays)
    }

    /// The framework whose stream the call follows, if it has a pool and all stays on one GPU.
    fn pool_owner(&self) -> Result<Option<&Adapter<'py>>> {
        let Some(leader) = self.arrays().find(|array| array.adapter.is_some()) else { return Ok(None) };
        let gpu = leader.tensor.device();
        let mut devices = self.arrays().map(|array| array.tensor.device()).chain(self.device);
        let on_one_gpu = gpu_number(gpu).is_some() && devices.all(|device| device == gpu);
        Ok(match &leader.adapter {
            Some(adapter) if on_one_gpu && adapter.has_pool()? => Some(adapter),
            _ => None,
        })
    }

    fn deliver(&self, result: Tensor, gives: Gives, pooled: Option<&Adapter<'py>>) -> Result<Object<'py>> {
        let first = self.inputs.first();
        let unmoved =
            first.filter(|first| gives == Gives::Tensor && first.tensor.device() == result.device());
        let owner = unmoved.map_or(pooled, |first| first.adapter.as_ref());
        let result = PyTensor::new(result, owner);
        match (gives, first.map(|first| (first, first.kind()))) {
            (Gives::First, Some((first, _))) => Ok(first.object.clone()),
            (Gives::Tensor, Some((first, None))) if unmoved.is_some() => Ok(first.object.clone()),
            (Gives::LikeFirst | Gives::Pair, Some((first, Some(adapter)))) => {
                adapter.wrap(result, first.on_metal)
            }
            _ => Ok(Bound::new(self.py, result)?.into_any()),
        }
    }
}
