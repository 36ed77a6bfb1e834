//! Dispatches on their way into one submission.

use std::num::NonZero;
use std::ops::Range;

use crate::dispatch::BINDING_ALIGNMENT;

/// The size of the buffer that holds a submission's stamps and parameters.
pub(crate) const UNIFORM_BYTES: u64 = 32 << 10;
/// A stamp, and after one alignment the parameters of a map of 63 dims.
const MOST_BYTES_OF_ONE: u64 = 4096;
/// A GPU idles for tens of microseconds between submissions, and this much work takes it a millisecond or more.
const WORTHWHILE_WORK: u64 = 1 << 31;
/// That would take a software adapter seconds.
const WORTHWHILE_WORK_IN_SOFTWARE: u64 = 1 << 24;

pub(crate) struct Step {
    pub pipeline: wgpu::ComputePipeline,
    pub bindings: wgpu::BindGroup,
    pub groups: u32,
    /// Bytes that are zeroed before it runs.
    pub cleared: Option<(wgpu::Buffer, Range<u64>)>,
}

#[derive(Default)]
pub(crate) struct Batch {
    pub steps: Vec<Step>,
    /// In the units of [`Limits::work`](truespan_core::Limits::work).
    pub work: u64,
    uniforms: Vec<u8>,
}

impl Batch {
    pub fn is_full(&self) -> bool {
        self.uniforms.len() as u64 + MOST_BYTES_OF_ONE > UNIFORM_BYTES
    }

    pub fn is_worth_submitting(&self, is_software: bool) -> bool {
        self.work >= if is_software { WORTHWHILE_WORK_IN_SOFTWARE } else { WORTHWHILE_WORK }
    }

    /// Appends bytes to those that `buffer` will hold when the steps run.
    pub fn uniform<'b>(&mut self, buffer: &'b wgpu::Buffer, bytes: &[u8]) -> wgpu::BufferBinding<'b> {
        let (offset, size) = (self.uniforms.len(), bytes.len().next_multiple_of(BINDING_ALIGNMENT as usize));
        self.uniforms.extend(bytes);
        self.uniforms.resize(offset + size, 0);
        wgpu::BufferBinding { buffer, offset: offset as u64, size: NonZero::new(size as u64) }
    }

    /// The encoder must be the next that is submitted.
    pub fn encode(self, queue: &wgpu::Queue, uniforms: &wgpu::Buffer, encoder: &mut wgpu::CommandEncoder) {
        queue.write_buffer(uniforms, 0, &self.uniforms);
        for steps in self.steps.chunk_by(|_, next| next.cleared.is_none()) {
            if let Some((buffer, bytes)) = &steps[0].cleared {
                encoder.clear_buffer(buffer, bytes.start, Some(bytes.end - bytes.start));
            }
            let mut pass = encoder.begin_compute_pass(&Default::default());
            for step in steps {
                pass.set_pipeline(&step.pipeline);
                pass.set_bind_group(0, &step.bindings, &[]);
                pass.dispatch_workgroups(step.groups, 1, 1);
            }
        }
    }
}
