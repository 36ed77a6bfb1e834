//! `truespan run`.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use clap::{Args, Subcommand};
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use truespan::{Call, Device, Op, Tensor};

use crate::files::{self, Source, Target};
use crate::output::say;
use crate::signals::Signals;
use crate::whole_file::WholeFile;
use crate::{Conclusion, FINE, Failure, options, text};

#[derive(Args)]
#[command(subcommand_value_name = "OP", subcommand_help_heading = "Ops")]
#[command(
    after_help = "Each input is a .npy, a .safetensors or an index of shards. FILE:NAME picks one tensor."
)]
pub struct Arguments {
    #[command(subcommand)]
    op: Operation,
    /// Where the result goes: a .npy, or FILE.safetensors[:NAME]
    #[arg(short, long, global = true, value_name = "FILE")]
    output: Option<Target>,
    /// cpu, cuda, cuda:N, wgpu or wgpu:N
    #[arg(long, global = true, default_value = "cpu")]
    device: Device,
}

#[derive(Subcommand)]
enum Operation {
    /// The matrix product, by NumPy's rules
    Matmul { a: Source, b: Source },
    /// softmax(scale · q kᵀ) v, without storing the scores
    Attention {
        q: Source,
        k: Source,
        v: Source,
        /// Bools that keep keys, or floats that are added to the scores
        #[arg(long, value_name = "FILE")]
        mask: Option<Source>,
        #[command(flatten)]
        options: options::Attention,
    },
    /// A convolution over one to three axes
    Conv {
        x: Source,
        w: Source,
        bias: Option<Source>,
        #[command(flatten)]
        options: options::Conv,
    },
    /// Padding, as NumPy's
    Pad {
        x: Source,
        #[command(flatten)]
        options: options::Pad,
    },
}

struct Job<'a> {
    target: &'a Target,
    file: WholeFile,
    device: Device,
    stopped: &'a (dyn Fn() -> bool + Sync),
    progress: &'a ProgressBar,
}

impl Job<'_> {
    fn open<'s>(&self, sources: impl IntoIterator<Item = &'s Source>) -> Result<Vec<Tensor>, Failure> {
        let open = |source: &Source| match source.tensor()? {
            (tensor, false) => Ok(tensor),
            (tensor, true) => files::swapped_in(self.file.folder(), &tensor, self.stopped).map_err(|cause| {
                source.blame(format_args!("it is big-endian, and cannot be converted: {cause}"))
            }),
        };
        sources.into_iter().map(open).collect()
    }

    fn finish(self, call: Call<'_, impl Op>) -> Result<Conclusion, Failure> {
        let (began, call) = (Instant::now(), call.on(self.device).interrupt(self.stopped));
        let (plan, (shape, dtype)) = (call.explain()?, call.output()?);
        self.progress.set_message(plan.call.clone());
        self.file.fill(|file| Ok(call.out(&self.target.lay_out(file, &shape, dtype)?).run().map(drop)?))?;
        self.progress.finish_and_clear();
        let (output, seconds) = (self.target.path.display().to_string(), began.elapsed().as_secs_f64());
        let (call, device) = (plan.call, self.device.to_string());
        say(format_args!(
            "{call} on {device}: {dtype}{shape:?} in {}, after {seconds:.1} s",
            text::line(&output, 500)
        ))?;
        let document = json!({
            "call": call, "device": device, "output": output, "dtype": dtype.to_string(), "shape": shape, "seconds": seconds,
        });
        Ok(Conclusion { status: FINE, document })
    }
}

pub fn run(arguments: &Arguments) -> Result<Conclusion, Failure> {
    let target = arguments.output.as_ref().ok_or("say where the result goes, as in -o out.npy")?;
    target.ensure_usable()?;
    let (file, interrupted) = (WholeFile::prepare(target.path.clone())?, Arc::new(AtomicBool::new(false)));
    let _signals = Signals::setting(&interrupted)?;
    let style = ProgressStyle::with_template("{spinner} {elapsed:>4} {wide_msg}")?;
    let progress = &ProgressBar::new_spinner().with_style(style);
    progress.enable_steady_tick(Duration::from_millis(120));
    let stopped = &|| interrupted.load(Ordering::Relaxed);
    let job = Job { target, file, device: arguments.device, stopped, progress };
    match &arguments.op {
        Operation::Matmul { a, b } => {
            let inputs = job.open([a, b])?;
            job.finish(truespan::matmul(&inputs[0], &inputs[1]))
        }
        Operation::Attention { q, k, v, mask, options } => {
            let inputs = job.open([q, k, v].into_iter().chain(mask))?;
            let call = options.call([&inputs[0], &inputs[1], &inputs[2]]);
            job.finish(inputs.get(3).into_iter().fold(call, |call, mask| call.mask(mask)))
        }
        Operation::Conv { x, w, bias, options } => {
            let inputs = job.open([x, w].into_iter().chain(bias))?;
            job.finish(options.call(&inputs))
        }
        Operation::Pad { x, options } => {
            let inputs = job.open([x])?;
            job.finish(options.call(&inputs[0])?)
        }
    }
}
