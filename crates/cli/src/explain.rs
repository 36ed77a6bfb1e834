//! `truespan explain`.

use std::ops::RangeInclusive;

use clap::{Args, Subcommand};
use serde_json::json;
use truespan::{Call, DType, Device, Limits, Op, Tensor};

use crate::options::{self, Numbers};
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
        #[command(flatten)]
        options: options::Attention,
    },
    /// Shapes: a, b. Without b, a times one column
    Matmul(Site),
    /// Shapes: x, w, and a bias if there is one
    Linear(Site),
    /// Shapes: x, w, and a bias if there is one
    Conv {
        #[command(flatten)]
        site: Site,
        #[command(flatten)]
        options: options::Conv,
    },
    /// Shape: x
    Pad {
        #[command(flatten)]
        site: Site,
        #[command(flatten)]
        options: options::Pad,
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
        Operation::Attention { site, options } => {
            let inputs = site.inputs(1..=3, "q, and perhaps for each of k and v")?;
            site.explain(options.call([0, 1, 2].map(|at: usize| &inputs[at.min(inputs.len() - 1)])))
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
        Operation::Conv { site, options } => site.explain(options.call(&site.inputs(2..=3, WEIGHTED)?)),
        Operation::Pad { site, options } => site.explain(options.call(&site.inputs(1..=1, "x")?[0])?),
        Operation::Copy { site, to } => {
            site.explain(truespan::copy(&site.inputs(1..=1, "x")?[0]).dtype(to.unwrap_or(site.dtype)))
        }
        Operation::Check(site) => site.explain(truespan::check(&site.inputs(1..=1, "x")?[0])),
    }
}
