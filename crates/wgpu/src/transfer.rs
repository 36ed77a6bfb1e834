//! Bytes between the host and a buffer, and the checkpoints at which the host trusts a result.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use truespan_core::{Block, Context, Result, ensure, error};
use wgpu::BufferUsages as Usage;

use crate::dispatch::{Bound, Dispatch, Params, Slots};
use crate::ledger::Epoch;
use crate::memory::Buffer;
use crate::session::Session;
use crate::shader::Shader;

/// wgpu copies whole words only.
const WORD: u64 = 4;
/// The most bytes in one submission.
pub(crate) const LARGEST_COPY: usize = 64 << 20;

pub(crate) fn write_bytes_shader() -> Shader {
    Shader::new("write_bytes.wgsl", 1)
}

fn range_in(block: &Block, offset: u64, bytes: usize) -> Result<Range<u64>> {
    let end = offset.saturating_add(bytes as u64);
    ensure!(end <= block.bytes(), Internal, "a transfer leaves its block");
    Ok(offset..end)
}

/// Queues at most [`LARGEST_COPY`] bytes. Whole words are copied, and a shader sets those of a last
/// word, so the submission leaves a mark like any other.
pub(crate) fn upload(session: &Session, source: &[u8], block: &Block, offset: u64) -> Result<()> {
    let range = range_in(block, offset, source.len())?;
    let head = (offset.next_multiple_of(WORD) - offset) as usize;
    if head > 0 && head < source.len() {
        upload(session, &source[..head], block, offset)?;
        return upload(session, &source[head..], block, offset + head as u64);
    }
    let (words, tail) = source.split_at(source.len() - source.len() % WORD as usize);
    let tail_start = (offset + words.len() as u64).min(range.end.saturating_sub(1));
    let bound = Bound::around(block, tail_start..tail_start + 1, tail_start);
    let in_word = |byte: fn(u8) -> u8| {
        tail.iter().rev().fold(0, |word, &value| word << 8 | u32::from(byte(value)))
            << (tail_start % WORD * 8)
    };
    let mut params = Params::default();
    params.numbers([bound.first / WORD])?.bits([in_word(|_| u8::MAX), in_word(|value| value)]);
    let (dispatch, slots) = (
        Dispatch::new(write_bytes_shader(), 1, params),
        Slots { operands: [Some(bound), None, None, None, None, None], ..Slots::default() },
    );
    let pipeline = session.pipeline(&dispatch.shader)?;
    session.guarded("copying to the GPU", || {
        let mut order = session.order();
        // A write overtakes the dispatches that have not been submitted.
        session.flush(&mut order)?;
        if !words.is_empty() {
            session.queue.write_buffer(&Buffer::of(block, session)?.raw, offset, words);
        }
        session.record(&mut order, pipeline, &dispatch, &slots)?;
        session.submit(&mut order, words.len() as u64, |_| ()).map(drop)
    })
}

/// A buffer that the host can read once its submission has run.
#[derive(Clone)]
pub(crate) struct Readback {
    buffer: wgpu::Buffer,
    mapped: Arc<OnceLock<Result<(), wgpu::BufferAsyncError>>>,
}

impl Readback {
    fn map(buffer: wgpu::Buffer) -> Self {
        let mapped = Arc::new(OnceLock::new());
        let outcome = Arc::clone(&mapped);
        buffer.map_async(wgpu::MapMode::Read, .., move |mapped| drop(outcome.set(mapped)));
        Self { buffer, mapped }
    }

    /// Its submission must have been waited for. Another thread's wait may still be mapping it.
    fn view(&self) -> Result<wgpu::BufferView> {
        let unreadable = |cause: &dyn std::fmt::Display| {
            error!(Device, "a result could not be read from the GPU: {cause}")
        };
        self.mapped.wait().as_ref().map_err(|cause| unreadable(cause))?;
        self.buffer.get_mapped_range(..).map_err(|cause| unreadable(&cause))
    }
}

/// A queued reading of the marks, and of some bytes of a buffer.
pub(crate) struct Checkpoint {
    readback: Readback,
    /// Where the bytes lie in it. The marks are its first word.
    wanted: Range<usize>,
    submission: wgpu::SubmissionIndex,
    number: u64,
    /// The epoch that it closes, and the one that wrote the buffer.
    epochs: [Epoch; 2],
}

impl Checkpoint {
    /// Queues a checkpoint that brings back at most [`LARGEST_COPY`] bytes from an offset of a block.
    pub fn queue(session: &Session, wanted: Option<(&Block, u64, usize)>) -> Result<Self> {
        let range = wanted.map_or(Ok(0..0), |(block, offset, bytes)| range_in(block, offset, bytes))?;
        let words = range.start - range.start % WORD..range.end.next_multiple_of(WORD);
        // A closing dispatch makes the expected marks differ from a readback that nothing wrote.
        let mut params = Params::default();
        params.bits([0; 3]);
        let closing = Dispatch::new(write_bytes_shader(), 1, params);
        let pipeline = session.pipeline(&closing.shader)?;
        session.guarded("copying from the GPU", || {
            let source = wanted.map(|(block, ..)| Buffer::of(block, session)).transpose()?;
            let (size, usage) = (WORD + words.end - words.start, Usage::MAP_READ | Usage::COPY_DST);
            let readback = session.pool.take(&session.device, size, usage);
            let mut order = session.order();
            session.record(&mut order, pipeline, &closing, &Slots::default())?;
            let submission = session.submit(&mut order, 0, |encoder| {
                if let Some(source) = source {
                    encoder.copy_buffer_to_buffer(&source.raw, words.start, &readback, WORD, size - WORD);
                }
                encoder.copy_buffer_to_buffer(&session.marks, 0, &readback, 0, WORD);
                encoder.clear_buffer(&session.marks, 0, None);
            })?;
            let readback = Readback::map(readback);
            let (epoch, number) = order.ledger.close(readback.clone());
            let start = (WORD + range.start - words.start) as usize;
            let epochs = [source.map_or_else(Epoch::default, Buffer::epoch), epoch];
            Ok(Self {
                readback,
                wanted: start..start + (range.end - range.start) as usize,
                submission,
                number,
                epochs,
            })
        })
    }

    /// Waits for the checkpoint, and gives its bytes only if all the work before it ran.
    pub fn arrive(self, session: &Session, target: &mut [u8], context: Context<'_>) -> Result<()> {
        session.guarded("waiting for the GPU", || {
            session.wait(Some(self.submission), context)?;
            session.keep_pace(context)?;
            let bytes = self.readback.view()?;
            let marks = |readback: &Readback| Some(u32::from_le_bytes(*readback.view().ok()?.first_chunk()?));
            session.order().ledger.settle(self.number, marks);
            self.epochs.iter().try_for_each(Epoch::ensure_sound)?;
            target.copy_from_slice(&bytes[self.wanted.clone()]);
            drop(bytes);
            self.readback.buffer.unmap();
            session.pool.keep(self.readback.buffer);
            Ok(())
        })
    }
}
