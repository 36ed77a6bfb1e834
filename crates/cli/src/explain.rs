//! `truespan explain`.

use std::ops::RangeInclusive;
use std::str::FromStr;

use clap::{Args, Subcommand, ValueEnum};
use serde_json::json;
use truespan::{AttentionLayout, Call, Causal, ConvLayout, DType, Device, Limits, Op, PadMode, Tensor};

use crate::output::say;
use crate::units::parse_bytes;
use crate::{Conclusion, FINE, Failure};

#[derive(Args)]
#[command(subcommand_value_name = "OP", subcommand_help_heading = "Ops")]
pub struct Arguments {
    #[command(subcommand)]
    op: Operation,
}

#[derive(Subcommand)]
enum Operation {
    /// Shapes: q, k, v. One that is left out is the same as the one before it
    Attention {
        #[command(flatten)]
        site: Site,
        /// bhsd or bshd
        #[arg(long, default_value = "bhsd")]
        layout: AttentionLayout,
        /// Hide later keys from each query
        #[arg(long, num_args = 0..=1, default_missing_value = "square")]
        causal: Option<Alignment>,
    },
    /// Shapes: a, b. Without b, a times one column
    Matmul(Site),
    /// Shapes: x, w, and a bias if there is one
    Linear(Site),
    /// Shapes: x, w, and a bias if there is one
    Conv {
        #[command(flatten)]
        site: Site,
        /// One step for all axes, or one for each
        #[arg(long, default_value = "1")]
        stride: Numbers,
        /// Zeros at both ends of all axes, or of each
        #[arg(long, default_value = "0")]
        padding: Numbers,
        /// channels_first or channels_last
        #[arg(long, default_value = "channels_first")]
        layout: ConvLayout,
    },
    /// Shape: x
    Pad {
        #[command(flatten)]
        site: Site,
        /// One width for every end, or before,after for all axes or for each in turn
        #[arg(long, default_value = "1")]
        widths: Numbers,
        /// constant, edge, reflect, symmetric or wrap
        #[arg(long, default_value = "constant")]
        mode: PadMode,
    },
    /// Shape: x
    Copy {
        #[command(flatten)]
        site: Site,
        /// Cast to this dtype
        #[arg(long, value_name = "DTYPE")]
        to: Option<DType>,
    },
    /// Shape: x
    Check(Site),
}

#[derive(Clone, Copy, ValueEnum)]
#[value(rename_all = "snake_case")]
enum Alignment {
    Square,
    TopLeft,
    BottomRight,
}

/// The inputs of a call, and where it would run.
#[derive(Args)]
struct Site {
    /// An input's shape, such as 1,56,33654,128. Repeat it for each input
    #[arg(long, required = true)]
    shape: Vec<Numbers>,
    /// The inputs' dtype
    #[arg(long, default_value = "f32")]
    dtype: DType,
    /// cpu, cuda, cuda:N, wgpu or wgpu:N [default: the best one present]
    #[arg(long)]
    device: Option<Device>,
    /// The inputs lie on the host, and travel to the device
    #[arg(long)]
    from_host: bool,
    /// Limit the temporary memory, as in 64M
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    scratch: Option<u64>,
    /// Limit what one launch addresses in one operand
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    window: Option<u64>,
    /// Limit the size of one buffer
    #[arg(long, value_name = "BYTES", value_parser = parse_bytes)]
    buffer: Option<u64>,
    /// Limit the groups in one launch
    #[arg(long, value_name = "GROUPS")]
    grid: Option<u64>,
}

#[derive(Clone)]
struct Numbers(Vec<u64>);

impl FromStr for Numbers {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let numbers = text.split(',').map(|number| number.trim().parse()).collect::<Result<_, _>>();
        numbers.map(Self).map_err(|_| "give whole numbers below 2^64 with commas between them, as in 2,3")
    }
}

impl Site {
    fn device(&self) -> truespan::Result<Device> {
        self.device.map_or_else(Device::best, Ok)
    }

    fn placeholder(&self, shape: &[u64]) -> Result<Tensor, Failure> {
        let home = if self.from_host { Device::cpu() } else { self.device() };
        Ok(Tensor::placeholder(shape, self.dtype, home?)?)
    }

    fn inputs(&self, counts: RangeInclusive<usize>, names: &str) -> Result<Vec<Tensor>, Failure> {
        if !counts.contains(&self.shape.len()) {
            return Err(format!("give one --shape for {names}; there are {}", self.shape.len()).into());
        }
        self.shape.iter().map(|shape| self.placeholder(&shape.0)).collect()
    }

    fn explain(&self, call: Call<'_, impl Op>) -> Result<Conclusion, Failure> {
        let [scratch, window, buffer, grid] =
            [self.scratch, self.window, self.buffer, self.grid].map(|limit| limit.unwrap_or(u64::MAX));
        let limits = Limits::NONE.scratch(scratch).window(window).buffer(buffer).grid(grid);
        let plan = call.on(self.device()?).limits(limits).explain()?;
        say(&plan)?;
        let cuts = plan.cuts;
        let document = json!({
            "call": plan.call,
            "device": plan.device.to_string(),
            "kernel": plan.kernel,
            "launches": plan.launches,
            "scratch_bytes": plan.scratch_bytes,
            "host_scratch_bytes": plan.host_scratch_bytes,
            "window_bytes": plan.window_bytes,
            "transfer_bytes": plan.transfer_bytes,
            "cuts": {
                "parallel": cuts.parallel,
                "reduced": cuts.reduced,
                "halo": cuts.halo,
                "staged": cuts.staged,
                "streamed": cuts.streamed,
            },
        });
        Ok(Conclusion { status: FINE, document })
    }
}

pub fn run(arguments: &Arguments) -> Result<Conclusion, Failure> {
    const WEIGHTED: &str = "each of x, w and perhaps a bias";
    match &arguments.op {
        Operation::Attention { site, layout, causal } => {
            let inputs = site.inputs(1..=3, "q, and perhaps for each of k and v")?;
            let [q, k, v] = [0, 1, 2].map(|at: usize| &inputs[at.min(inputs.len() - 1)]);
            let causal = match causal {
                None => Causal::No,
                Some(Alignment::Square) => Causal::Square,
                Some(Alignment::TopLeft) => Causal::TopLeft,
                Some(Alignment::BottomRight) => Causal::BottomRight,
            };
            site.explain(truespan::attention(q, k, v).layout(*layout).causal(causal))
        }
        Operation::Matmul(site) => {
            let inputs = site.inputs(1..=2, "each of a and b")?;
            let column = || site.placeholder(&[inputs[0].shape().last().copied().unwrap_or(1), 1]);
            site.explain(truespan::matmul(&inputs[0], &inputs.get(1).cloned().map_or_else(column, Ok)?))
        }
        Operation::Linear(site) => {
            let inputs = site.inputs(2..=3, WEIGHTED)?;
            site.explain(truespan::linear(&inputs[0], &inputs[1], inputs.get(2)))
        }
        Operation::Conv { site, stride, padding, layout } => {
            let inputs = site.inputs(2..=3, WEIGHTED)?;
            let padding: Vec<_> = padding.0.iter().map(|&both| (both, both)).collect();
            let call = truespan::conv(&inputs[0], &inputs[1], inputs.get(2));
            site.explain(call.stride(&stride.0).padding(&padding).layout(*layout))
        }
        Operation::Pad { site, widths, mode } => {
            let widths = match widths.0.as_chunks() {
                ([], &[every]) => vec![(every, every)],
                (pairs, []) => pairs.iter().map(|&[before, after]| (before, after)).collect(),
                _ => return Err("--widths takes one number, or pairs of them: before,after".into()),
            };
            site.explain(truespan::pad(&site.inputs(1..=1, "x")?[0], &widths).mode(*mode))
        }
        Operation::Copy { site, to } => {
            site.explain(truespan::copy(&site.inputs(1..=1, "x")?[0]).dtype(to.unwrap_or(site.dtype)))
        }
        Operation::Check(site) => site.explain(truespan::check(&site.inputs(1..=1, "x")?[0])),
    }
}
