//! Buffers that were given up, kept because making one costs more than a small op.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

const MOST_BUFFERS: usize = 64;
const MOST_BYTES: u64 = 256 << 20;

/// There is one queue, so a buffer may be used again while work on it is still queued.
#[derive(Default)]
pub(crate) struct Pool(Mutex<VecDeque<wgpu::Buffer>>);

impl Pool {
    /// A kept buffer, or else a new one.
    pub fn take(&self, device: &wgpu::Device, size: u64, usage: wgpu::BufferUsages) -> wgpu::Buffer {
        let kept = {
            let mut buffers = self.buffers();
            let newest = buffers.iter().rposition(|buffer| (buffer.size(), buffer.usage()) == (size, usage));
            newest.and_then(|at| buffers.remove(at))
        };
        let descriptor = wgpu::BufferDescriptor { label: None, size, usage, mapped_at_creation: false };
        kept.unwrap_or_else(|| device.create_buffer(&descriptor))
    }

    pub fn keep(&self, buffer: wgpu::Buffer) {
        if buffer.size() > MOST_BYTES {
            return;
        }
        let mut buffers = self.buffers();
        buffers.push_back(buffer);
        while buffers.len() > MOST_BUFFERS || buffers.iter().map(wgpu::Buffer::size).sum::<u64>() > MOST_BYTES
        {
            buffers.pop_front();
        }
    }

    pub fn clear(&self) {
        self.buffers().clear();
    }

    fn buffers(&self) -> MutexGuard<'_, VecDeque<wgpu::Buffer>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
