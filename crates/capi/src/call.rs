//! The options that every op takes, and running, explaining or verifying it.

use std::ffi::{c_char, c_void};

use dlpark::ffi::{DLDataType, DLTensor};
use truespan::{Call, DType, Device, DeviceKind, Limits, Op, Result, Stream, Tensor};
use truespan_core::{ensure, error};

use crate::pointers::{self, Growing, fixed, padded, report};
use crate::status::{TruespanStatus, guarded};
use crate::tensor::{self, TRUESPAN_MAX_RANK, dlpack_dtype};

/// What a call would do.
#[repr(C)]
pub struct TruespanPlan {
    /// `sizeof(TruespanPlan)`.
    pub size: usize,
    pub launches: u64,
    /// Temporary memory on the device.
    pub scratch_bytes: u64,
    /// Temporary memory on the host, in which the pieces of streamed views are packed.
    pub host_scratch_bytes: u64,
    /// The most that a launch addresses in one operand.
    pub window_bytes: u64,
    /// What travels between devices, both ways together.
    pub transfer_bytes: u64,
    /// The result's dtype, rank and shape.
    pub dtype: DLDataType,
    pub ndim: i32,
    pub shape: [i64; TRUESPAN_MAX_RANK],
    /// The kernel's name, which may change between releases.
    pub kernel: [c_char; 256],
    /// The whole plan, to print.
    pub text: [c_char; 1024],
}

/// What verifying a result found.
#[repr(C)]
pub struct TruespanVerdict {
    /// `sizeof(TruespanVerdict)`.
    pub size: usize,
    /// How many elements were recomputed, if all were right.
    pub recomputed: u64,
    /// After a mismatch: where the damage starts, what is there, and what should be.
    pub index: [i64; TRUESPAN_MAX_RANK],
    pub seen: f64,
    pub expected: f64,
    /// The likeliest boundary of size there, such as `2^31 elements of a`, or nothing.
    pub boundary: [c_char; 128],
}

/// The options that every op takes. Zero is each field's default, and a null pointer to it that of all.
#[repr(C)]
pub struct TruespanCall {
    /// `sizeof(TruespanCall)`.
    pub size: usize,
    /// Where to run: "cpu", "cuda", "cuda:N", "wgpu", "wgpu:N" or "best". Tensors that lie elsewhere travel
    /// there, and the result comes back. By default an op runs where its tensors are.
    pub device: *const c_char,
    /// The `cudaStream_t` that orders the work, if the call involves a CUDA device.
    pub stream: *mut c_void,
    /// The most bytes of temporary memory. No limit changes a result's bits.
    pub scratch_limit: u64,
    /// The most bytes that one launch may address in an operand.
    pub window_limit: u64,
    /// The most bytes in one buffer.
    pub buffer_limit: u64,
    /// The most groups in one launch.
    pub grid_limit: u64,
    /// If this is set, nothing runs, and it is told the plan. Any tensor's `data` may then be null, and so may
    /// `out` if the op has an input.
    pub explain: *mut TruespanPlan,
    /// If this is set, `out` holds anyone's result, and is not written. Chosen elements are recomputed in
    /// f64, and a wrong one gives `TRUESPAN_STATUS_MISMATCH`.
    pub verify: *mut TruespanVerdict,
}

// SAFETY: each starts with its size, and holds only numbers and raw pointers.
unsafe impl Growing for TruespanPlan {
    const FIRST_SIZE: usize = 1848;
}
// SAFETY: likewise.
unsafe impl Growing for TruespanVerdict {
    const FIRST_SIZE: usize = 672;
}
// SAFETY: likewise.
unsafe impl Growing for TruespanCall {
    const FIRST_SIZE: usize = 72;
}

/// One call from C. Its pointers are as the crate asks, which is what makes its methods sound.
pub(crate) struct Request {
    options: TruespanCall,
    device: Option<Device>,
    out: Option<Tensor>,
    involves_cuda: std::cell::Cell<bool>,
}

/// The body of an op's function. `work` may hand the request only pointers that C gave.
pub(crate) unsafe fn serve(
    name: &str,
    out: *const DLTensor,
    call: *const TruespanCall,
    work: impl FnOnce(&Request) -> Result<()>,
) -> TruespanStatus {
    guarded(name, || {
        // SAFETY: the pointers are C's.
        let (options, device) = unsafe {
            let options = pointers::options(call, "call")?;
            let device = pointers::text(options.device, "call.device")?;
            (options, device.map(str::parse::<Device>).transpose()?)
        };
        ensure!(
            options.explain.is_null() || options.verify.is_null(),
            Shape,
            "set explain or verify, not both"
        );
        let involves_cuda = device.is_some_and(|device| device.kind() == DeviceKind::Cuda).into();
        let mut request = Request { options, device, out: None, involves_cuda };
        // SAFETY: likewise.
        request.out = unsafe { request.import(out, "out", true) }?;
        work(&request)
    })
}

impl Request {
    /// None for null.
    pub unsafe fn import(
        &self,
        given: *const DLTensor,
        name: &str,
        writable: bool,
    ) -> Result<Option<Tensor>> {
        // SAFETY: the pointer is C's, and so are those in the tensor.
        let tensor =
            unsafe { given.as_ref().map(|given| tensor::import(given, writable, self.only_plans())) };
        let tensor = tensor.transpose().map_err(|cause| cause.within(name))?;
        if tensor.as_ref().is_some_and(|tensor| tensor.device().kind() == DeviceKind::Cuda) {
            self.involves_cuda.set(true);
        }
        Ok(tensor)
    }

    pub unsafe fn optional(&self, given: *const DLTensor, name: &str) -> Result<Option<Tensor>> {
        // SAFETY: the pointer is C's.
        unsafe { self.import(given, name, false) }
    }

    pub unsafe fn input(&self, given: *const DLTensor, name: &str) -> Result<Tensor> {
        // SAFETY: the pointer is C's.
        unsafe { self.optional(given, name) }?.ok_or_else(|| error!(Shape, "{name} is null; give a tensor"))
    }

    pub unsafe fn inputs(&self, given: *const DLTensor, count: usize, name: &str) -> Result<Vec<Tensor>> {
        // SAFETY: the list is C's.
        unsafe { pointers::list(given, count, name)?.iter().map(|each| self.input(each, name)).collect() }
    }

    fn only_plans(&self) -> bool {
        !self.options.explain.is_null()
    }

    /// For an op that learns its shape from `out`.
    pub fn out(&self) -> Result<&Tensor> {
        self.out.as_ref().ok_or_else(|| error!(Shape, "out is null; give a tensor for the result"))
    }

    /// For an op that learns its dtype from `out`, where there is one.
    pub fn out_dtype(&self) -> Option<DType> {
        self.out.as_ref().map(Tensor::dtype)
    }

    /// The call with its device, limits and stream.
    pub fn placed<'a, O: Op>(&self, call: Call<'a, O>) -> Call<'a, O> {
        let TruespanCall { scratch_limit, window_limit, buffer_limit, grid_limit, stream, .. } = self.options;
        let [scratch, window, buffer, grid] = [scratch_limit, window_limit, buffer_limit, grid_limit]
            .map(|limit| if limit == 0 { u64::MAX } else { limit });
        let mut call = call.limits(Limits::NONE.scratch(scratch).window(window).buffer(buffer).grid(grid));
        if let Some(device) = self.device {
            call = call.on(device);
        }
        // SAFETY: C's stream is a live one of the GPU that it named.
        if self.involves_cuda.get() { unsafe { call.stream(Stream(stream as u64)) } } else { call }
    }

    /// Gives the plan if one is asked for, and says whether it was.
    pub fn explained(&self, call: &Call<'_, impl Op>) -> Result<bool> {
        if !self.only_plans() {
            return Ok(false);
        }
        let (plan, (shape, dtype)) = (call.explain()?, call.output()?);
        ensure!(shape.len() <= TRUESPAN_MAX_RANK, Shape, "the result has over {TRUESPAN_MAX_RANK} axes");
        let plan = TruespanPlan {
            size: 0,
            launches: plan.launches,
            scratch_bytes: plan.scratch_bytes,
            host_scratch_bytes: plan.host_scratch_bytes,
            window_bytes: plan.window_bytes,
            transfer_bytes: plan.transfer_bytes,
            dtype: dlpack_dtype(dtype),
            ndim: shape.len() as i32,
            shape: padded(&shape),
            kernel: fixed(&plan.kernel),
            text: fixed(&plan.to_string()),
        };
        // SAFETY: the pointer is C's.
        unsafe { report(self.options.explain, "explain", &plan) }.map(|()| true)
    }

    pub fn verifies(&self) -> bool {
        !self.options.verify.is_null()
    }

    pub fn finish(&self, call: Call<'_, impl Op>) -> Result<()> {
        self.finish_both(call, None)
    }

    pub fn finish_both<'a>(&'a self, call: Call<'a, impl Op>, second: Option<&'a Tensor>) -> Result<()> {
        let mut call = self.placed(call);
        if self.verifies() {
            let check = call.verify(self.out()?);
            return self.conclude(second.into_iter().fold(check, |check, second| check.second(second)).run());
        }
        if self.out.is_some() || !self.only_plans() {
            call = call.out(self.out()?);
        }
        let call = second.into_iter().fold(call, Call::second_out);
        if self.explained(&call)? { Ok(()) } else { call.run().map(drop) }
    }

    fn conclude(&self, outcome: Result<u64>) -> Result<()> {
        let damage = outcome.as_ref().err().and_then(|cause| cause.damage()).cloned().unwrap_or_default();
        let verdict = TruespanVerdict {
            size: 0,
            recomputed: *outcome.as_ref().unwrap_or(&0),
            index: padded(&damage.index),
            seen: damage.seen,
            expected: damage.expected,
            boundary: fixed(damage.boundaries.first().map_or("", String::as_str)),
        };
        // SAFETY: the pointer is C's.
        unsafe { report(self.options.verify, "verify", &verdict) }.and(outcome.map(drop))
    }
}
