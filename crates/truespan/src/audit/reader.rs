//! A tensor on any device, as the oracle reads it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use truespan_core::{Context, DType, Error, Layout, Result, Stream};
use truespan_oracle::{Format, Source, Value};

use super::format_of;
use crate::execute::Setting;
use crate::{Device, DeviceKind, Limits, Tensor, transfer};

/// A tensor of at most this many bytes comes to the host at once, and a box of at most the second when asked.
const WHOLE_BYTES: u64 = 8 << 20;
const BOX_BYTES: u64 = 256 << 20;

/// Whoever makes one must hold the tensor for reading while it lives.
#[derive(Clone)]
pub(super) struct Reader {
    tensor: Tensor,
    format: Format,
    stream: Stream,
    /// A box that lies on the host, and its corner.
    held: Option<(Tensor, Vec<u64>)>,
    /// The first failure to fetch. What could not be read counts as zeros until it is reported.
    failure: Arc<OnceLock<Error>>,
}

fn is_at_hand(tensor: &Tensor) -> bool {
    tensor.device().kind() == DeviceKind::Cpu && tensor.address().is_some()
}

impl Reader {
    pub fn new(tensor: &Tensor, stream: Stream) -> Self {
        let (tensor, format) = (tensor.clone(), format_of(tensor.dtype()));
        let mut reader = Self { tensor, format, stream, held: None, failure: Arc::default() };
        let all: Vec<_> = reader.shape().iter().map(|&extent| 0..extent).collect();
        reader.held = reader.fetch(&all, WHOLE_BYTES);
        reader
    }

    pub fn outcome(&self) -> Result<()> {
        self.failure.get().cloned().map_or(Ok(()), Err)
    }

    /// A box on the host and its corner, unless more than `most` bytes would have to travel.
    fn fetch(&self, ranges: &[Range<u64>], most: u64) -> Option<(Tensor, Vec<u64>)> {
        let fetched = || {
            let narrowed = |layout: Layout, (axis, range): (usize, &Range<u64>)| {
                layout.narrow(axis, range.start, range.end - range.start)
            };
            let part = self
                .tensor
                .with_layout(ranges.iter().enumerate().try_fold(self.tensor.layout.clone(), narrowed)?);
            if is_at_hand(&part) {
                return Ok(Some(part));
            }
            if part.layout.without_repeats()?.count().saturating_mul(part.dtype().size()) > most {
                return Ok(None);
            }
            let context = Context { stream: self.stream, interrupt: None };
            let setting = Setting { limits: Limits::NONE, context, allocator: None, flat: true };
            let host = setting.allocate(part.layout.compacted()?, part.dtype(), Device::cpu()?)?;
            let once =
                |tensor: &Tensor| Result::<_>::Ok(tensor.with_layout(tensor.layout.without_repeats()?));
            transfer::between_devices(&once(&part)?, &once(&host)?, &setting).map(|()| Some(host))
        };
        let part = fetched().unwrap_or_else(|cause| self.failure.set(cause).ok().and(None))?;
        Some((part, ranges.iter().map(|range| range.start).collect()))
    }

    /// Gives `read` the address and the step in bytes of a stretch on the host; none if it cannot be had.
    fn locate<R>(
        &self,
        through: &[u64],
        axis: usize,
        range: &Range<u64>,
        read: impl FnOnce(u64, i64) -> R,
    ) -> Option<R> {
        let wanted = |at: usize| if at == axis { range.clone() } else { through[at]..through[at] + 1 };
        let holds = |(part, corner): &&(Tensor, Vec<u64>)| {
            (0..corner.len())
                .all(|at| corner[at] <= wanted(at).start && wanted(at).end <= corner[at] + part.shape()[at])
        };
        let fetched;
        let (part, corner) = match self.held.as_ref().filter(holds) {
            Some(held) => held,
            None => {
                fetched = self.fetch(&(0..through.len()).map(wanted).collect::<Vec<_>>(), u64::MAX)?;
                &fetched
            }
        };
        let (strides, size) = (part.strides(), self.format.size() as i64);
        let step = |at: usize| strides.get(at).map_or(0, |stride| stride * size);
        let offset: i64 =
            (0..corner.len()).map(|at| (wanted(at).start - corner[at]).cast_signed() * step(at)).sum();
        Some(read(part.address()?.wrapping_add_signed(offset), step(axis)))
    }

    /// Appends each element of a stretch, as `convert` takes it from its bytes.
    fn gather<const SIZE: usize, T>(
        &self,
        (through, axis, range): (&[u64], usize, &Range<u64>),
        into: &mut Vec<T>,
        convert: impl Fn([u8; SIZE]) -> T,
    ) {
        let count = range.end - range.start;
        self.locate(through, axis, range, |first, step| {
            let address = |at: u64| first.wrapping_add_signed(at.cast_signed() * step) as *const [u8; SIZE];
            // SAFETY: `locate` has found the stretch inside a live host tensor, whose elements are this size.
            unsafe {
                if step == SIZE as i64 && count > 0 {
                    into.extend(
                        std::slice::from_raw_parts(address(0), count as usize)
                            .iter()
                            .map(|&bytes| convert(bytes)),
                    );
                } else {
                    into.extend((0..count).map(|at| convert(address(at).read())));
                }
            }
        });
        into.resize_with(count as usize, || convert([0; SIZE]));
    }
}

impl Source for Reader {
    fn shape(&self) -> &[u64] {
        self.tensor.shape()
    }

    fn at(&self, coordinates: &[u64]) -> Value {
        self.stretch(coordinates, usize::MAX, 0..1)[0]
    }

    fn stretch(&self, through: &[u64], axis: usize, range: Range<u64>) -> Vec<Value> {
        let (stretch, format, mut values) = ((through, axis, &range), self.format, Vec::new());
        match (self.tensor.dtype(), format.size()) {
            (DType::F32, _) => {
                self.gather(stretch, &mut values, |bytes| Value::Float(f32::from_le_bytes(bytes).into()))
            }
            (DType::BF16, _) => self.gather(stretch, &mut values, |bytes| Value::Float(widened(bytes))),
            (_, 1) => self.gather::<1, _>(stretch, &mut values, |bytes| format.read(&bytes)),
            (_, 2) => self.gather::<2, _>(stretch, &mut values, |bytes| format.read(&bytes)),
            (_, 4) => self.gather::<4, _>(stretch, &mut values, |bytes| format.read(&bytes)),
            _ => self.gather::<8, _>(stretch, &mut values, |bytes| format.read(&bytes)),
        }
        values
    }

    fn reals(&self, through: &[u64], axis: usize, range: Range<u64>, reals: &mut Vec<f64>) {
        reals.clear();
        match self.tensor.dtype() {
            DType::F32 => {
                self.gather((through, axis, &range), reals, |bytes| f32::from_le_bytes(bytes).into())
            }
            DType::BF16 => self.gather((through, axis, &range), reals, widened),
            DType::F16 => {
                self.gather((through, axis, &range), reals, |bytes| half::f16::from_le_bytes(bytes).to_f64())
            }
            _ => reals.extend(self.stretch(through, axis, range).into_iter().map(Value::real)),
        }
    }

    fn near(&self, ranges: &[Range<u64>]) -> Option<Box<dyn Source>> {
        self.held
            .is_none()
            .then(|| Box::new(Self { held: self.fetch(ranges, BOX_BYTES), ..self.clone() }) as _)
    }
}

fn widened(bf16: [u8; 2]) -> f64 {
    f32::from_bits(u32::from(u16::from_le_bytes(bf16)) << 16).into()
}
