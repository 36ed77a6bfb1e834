//! Orders a call's GPU work with the work of its arrays' frameworks.

use smallvec::SmallVec;
use truespan::{Device, Stream};

use crate::array::{Array, gpu_number};
use crate::failure::Result;

/// The stream that a call runs on, and the others that its arrays are used on.
#[derive(Default)]
pub struct Streams {
    pub own: Stream,
    others: SmallVec<[(Device, Stream); 2]>,
}

impl Streams {
    /// The call follows the current stream of the first GPU array that a framework owns. A stream
    /// belongs to one GPU, so a call that involves several uses the default stream of each.
    pub fn of<'a, 'py: 'a>(
        arrays: impl Iterator<Item = &'a Array<'py>> + Clone,
        device: Option<Device>,
    ) -> Result<Self> {
        let on_gpu = |device: &Device| gpu_number(*device).is_some();
        let mut asked = SmallVec::<[_; 2]>::new();
        let mut others = SmallVec::<[(Device, Stream); 2]>::new();
        for array in arrays.clone() {
            let (gpu, Some(adapter)) = (array.tensor.device(), &array.adapter) else { continue };
            if on_gpu(&gpu) && !asked.contains(&(gpu, adapter.0.as_ptr())) {
                asked.push((gpu, adapter.0.as_ptr()));
                others.push((gpu, adapter.stream(gpu)?));
            }
        }
        let Some(&(first, stream)) = others.first() else { return Ok(Self::default()) };
        let mut gpus = arrays.map(|array| array.tensor.device()).chain(device).filter(on_gpu);
        let own = if gpus.all(|gpu| gpu == first) { stream } else { Stream::default() };
        others.retain(|other| other.1 != own);
        Ok(Self { own, others })
    }

    /// Runs `work` after what the other streams have queued, and before what they queue next.
    pub fn joined<T>(&self, work: impl FnOnce() -> truespan::Result<T>) -> truespan::Result<T> {
        // SAFETY: each stream is a framework's current one on that GPU, or the default stream.
        let order = |gpu: Device, earlier, later| unsafe { gpu.order_streams(earlier, later) };
        self.others.iter().try_for_each(|&(gpu, other)| order(gpu, other, self.own))?;
        let outcome = work();
        self.others.iter().try_for_each(|&(gpu, other)| order(gpu, self.own, other)).and(outcome)
    }
}
