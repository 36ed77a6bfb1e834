//! An f32 array in which an op keeps unrounded results from one of its problems to the next.

use truespan_core::{DType, Layout, Result, ensure};

use crate::execute::Setting;
use crate::ops::{Definition, Output};
use crate::site::Site;
use crate::{Device, Limits, Tensor};

const DTYPE: DType = DType::F32;
/// An op has problems for each filling of the array, so a smaller one would make very many.
const LEAST_BYTES: u64 = 256 << 10;
/// A larger one would no longer stay in a GPU's cache.
const MOST_BYTES: u64 = 16 << 20;

pub(crate) struct Temporary {
    layout: Layout,
    device: Device,
    /// It counts as scratch.
    pub bytes: u64,
}

impl Temporary {
    /// The one that the op needs, if any, in a size that suits the scratch limit.
    pub fn of(
        op: &dyn Definition,
        output: &Output,
        device: Device,
        setting: &Setting<'_>,
    ) -> Result<Option<Self>> {
        let Some(unit) = op.temporary_unit(output).filter(|_| !output.layout.is_empty()) else {
            return Ok(None);
        };
        let limit = setting.limits_on(device).scratch;
        let wanted = (limit / 2).clamp(LEAST_BYTES, MOST_BYTES) / DTYPE.size();
        let layout = Layout::contiguous(&[wanted.max(unit).min(output.layout.count())])?;
        let bytes = layout.dense_bytes(DTYPE.size())?;
        ensure!(
            bytes <= limit,
            Limits,
            "the scratch limit of {limit} bytes is too small for its totals; raise it to {bytes} bytes"
        );
        Ok(Some(Self { layout, device, bytes }))
    }

    pub fn stand_in(&self) -> Result<Tensor> {
        Tensor::unbacked(self.layout.clone(), DTYPE, self.device)
    }

    pub fn allocate(&self, setting: &Setting<'_>) -> Result<Tensor> {
        Setting { flat: true, ..*setting }.allocate(self.layout.clone(), DTYPE, self.device)
    }

    /// The call with `array` as its last input, and with the scratch that this leaves.
    pub fn added_to<'a>(&self, site: &Site<'a>, array: &'a Tensor) -> Site<'a> {
        let left = site.setting.own_limits().scratch - self.bytes;
        let limits = site.setting.limits.lowered_by(Limits::NONE.scratch(left));
        Site {
            inputs: site.inputs.iter().copied().chain([array]).collect(),
            setting: Setting { limits, ..site.setting },
            ..*site
        }
    }
}
