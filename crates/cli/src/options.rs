//! The flags of the ops that `explain` and `run` both take.

use std::str::FromStr;

use clap::Args;
use truespan::{AttentionLayout, Call, Causal, ConvLayout, PadMode, Scalar, Tensor, ops};

use crate::Failure;

#[derive(Clone)]
pub struct Numbers(pub Vec<u64>);

impl FromStr for Numbers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split(',').map(|number| number.trim().parse()).collect::<Result<_, _>>();
        numbers.map(Self).map_err(|_| "give whole numbers below 2^64 with commas between them, as in 2,3")
    }
}

/// A whole number keeps all its digits.
pub fn parse_scalar(text: &str) -> Result<Scalar, &'static str> {
    text.parse().map(Scalar::Int).or_else(|_| text.parse().map(Scalar::Float)).map_err(|_| "give a number")
}

#[derive(Args)]
#[group(skip)]
pub struct Attention {
    /// bhsd or bshd
    #[arg(long, default_value = "bhsd")]
    layout: AttentionLayout,
    /// Hide later keys from each query: square, top_left or bottom_right
    #[arg(long, num_args = 0..=1, default_missing_value = "square")]
    causal: Option<Causal>,
    /// The factor on the scores [default: 1 over the root of the head dim]
    #[arg(long, allow_negative_numbers = true)]
    scale: Option<f64>,
}

impl Attention {
    pub fn call<'a>(&self, [q, k, v]: [&'a Tensor; 3]) -> Call<'a, ops::Attention> {
        let call = truespan::attention(q, k, v).layout(self.layout).causal(self.causal.unwrap_or_default());
        self.scale.into_iter().fold(call, |call, scale| call.scale(scale))
    }
}

#[derive(Args)]
#[group(skip)]
pub struct Conv {
    /// One step for all axes, or one for each
    #[arg(long, default_value = "1")]
    stride: Numbers,
    /// Zeros at both ends of all axes, or of each
    #[arg(long, default_value = "0")]
    padding: Numbers,
    /// The step between taps, for all axes or for each
    #[arg(long, default_value = "1")]
    dilation: Numbers,
    /// Into how many groups the channels are parted
    #[arg(long, default_value = "1")]
    groups: u64,
    /// channels_first or channels_last
    #[arg(long, default_value = "channels_first")]
    layout: ConvLayout,
}

impl Conv {
    /// `inputs` are x, w and perhaps a bias.
    pub fn call<'a>(&self, inputs: &'a [Tensor]) -> Call<'a, ops::Conv> {
        let padding: Vec<_> = self.padding.0.iter().map(|&both| (both, both)).collect();
        let call =
            truespan::conv(&inputs[0], &inputs[1], inputs.get(2)).stride(&self.stride.0).padding(&padding);
        call.dilation(&self.dilation.0).groups(self.groups).layout(self.layout)
    }
}

#[derive(Args)]
#[group(skip)]
pub struct Pad {
    /// One width for every end, or before,after for all axes or for each in turn
    #[arg(long, default_value = "1")]
    widths: Numbers,
    /// constant, edge, reflect, symmetric or wrap
    #[arg(long, default_value = "constant")]
    mode: PadMode,
    /// The constant
    #[arg(long, default_value = "0", value_parser = parse_scalar, allow_hyphen_values = true)]
    value: Scalar,
}

impl Pad {
    pub fn call<'a>(&self, x: &'a Tensor) -> Result<Call<'a, ops::Pad>, Failure> {
        let widths = match self.widths.0.as_chunks() {
            ([], &[every]) => vec![(every, every)],
            (pairs, []) => pairs.iter().map(|&[before, after]| (before, after)).collect(),
            _ => return Err("--widths takes one number, or pairs of them: before,after".into()),
        };
        Ok(truespan::pad(x, &widths).mode(self.mode).value(self.value))
    }
}
