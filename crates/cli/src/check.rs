//! `truespan check`.

use clap::Args;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::{Value, json};
use truespan::{Device, Findings, Scalar, Tensor};

use crate::files::{self, Elements, Entry, Source};
use crate::options::parse_scalar;
use crate::output::{complain, say};
use crate::{COULD_NOT_RUN, Conclusion, FAULT_FOUND, FINE, Failure, text};

#[derive(Args)]
pub struct Arguments {
    /// .npy or .safetensors files, or indices of shards. FILE:NAME picks one tensor
    #[arg(required = true, value_name = "FILE")]
    files: Vec<Source>,
    /// The least value allowed
    #[arg(long, value_name = "X", value_parser = parse_scalar, allow_hyphen_values = true)]
    min: Option<Scalar>,
    /// The greatest value allowed
    #[arg(long, value_name = "X", value_parser = parse_scalar, allow_hyphen_values = true)]
    max: Option<Scalar>,
    /// cpu, cuda, cuda:N, wgpu or wgpu:N. The CPU is quickest, since the files lie on the host
    #[arg(long, default_value = "cpu")]
    device: Device,
}

impl Arguments {
    /// None if all is fine.
    fn findings(
        &self,
        tensor: &Tensor,
        is_swapped: bool,
        progress: &ProgressBar,
    ) -> Result<Option<Findings>, Failure> {
        let mut all: Option<Findings> = None;
        progress.set_length(tensor.count() * tensor.dtype().size());
        progress.set_position(0);
        files::for_each_piece(tensor, is_swapped, &mut |piece, corner| {
            let call = self.min.into_iter().fold(truespan::check(piece), |call, min| call.min(min));
            let outcome = self.max.into_iter().fold(call, |call, max| call.max(max)).on(self.device).run();
            progress.inc(piece.count() * piece.dtype().size());
            let Err(error) = outcome else { return Ok(()) };
            let mut found = error.findings().cloned().ok_or(error)?;
            found.index.iter_mut().zip(corner).for_each(|(at, start)| *at += start);
            if let Some(earlier) = all.take() {
                found.nan += earlier.nan;
                found.infinite += earlier.infinite;
                found.out_of_range += earlier.out_of_range;
                found.index = found.index.min(earlier.index);
            }
            all = Some(found);
            Ok(())
        })?;
        Ok(all)
    }

    /// Prints the tensor's row, and returns the same as JSON.
    fn judge(&self, source: &Source, entry: &Entry, progress: &ProgressBar) -> Result<Value, Failure> {
        let (Entry { name, shape, elements }, file) = (entry, source.path.display().to_string());
        let label = text::line(&name.iter().fold(file.clone(), |file, name| format!("{file}:{name}")), 500);
        progress.set_message(label.clone());
        let (dtype, findings) = match elements {
            Elements::Known { tensor, is_swapped } => {
                let findings =
                    tensor.dtype().is_numeric().then(|| self.findings(tensor, *is_swapped, progress));
                (tensor.dtype().to_string(), findings.transpose()?)
            }
            Elements::Foreign(dtype) => (dtype.clone(), None),
        };
        let mut row = json!({ "file": file, "name": name, "dtype": dtype, "shape": shape });
        let (verdict, detail) = match findings {
            None => ("unjudged", ": truespan does not compute on this dtype".into()),
            Some(None) => ("fine", String::new()),
            Some(Some(Findings { nan, infinite, out_of_range, index, .. })) => {
                row["findings"] =
                    json!({ "nan": nan, "infinite": infinite, "out_of_range": out_of_range, "index": index });
                let counts = format!("{nan} NaN, {infinite} infinite and {out_of_range} out-of-range values");
                ("bad", format!(": {counts}, the first at index {index:?}"))
            }
        };
        row["verdict"] = verdict.into();
        progress.suspend(|| {
            say(format_args!("{verdict:<9}{label} {}{shape:?}{detail}", text::line(&dtype, 80)))
        })?;
        Ok(row)
    }
}

/// A file that cannot be read does not stop the others.
pub fn run(arguments: &Arguments) -> Result<Conclusion, Failure> {
    // A bad range is no file's fault.
    arguments.findings(&Tensor::from_slice::<f32>(&[], &[0])?, false, &ProgressBar::hidden())?;
    let style = ProgressStyle::with_template("{bar:24} {decimal_bytes}/{decimal_total_bytes} {wide_msg}")?;
    let progress = ProgressBar::new(0).with_style(style);
    let (mut tensors, mut unread) = (Vec::new(), Vec::new());
    for source in &arguments.files {
        let mut judge = |entry| {
            tensors.push(arguments.judge(source, &entry, &progress).map_err(|cause| source.blame(cause))?);
            Ok(())
        };
        if let Err(cause) = source.entries().and_then(|entries| entries.into_iter().try_for_each(&mut judge))
        {
            progress.suspend(|| complain(&cause));
            unread.push(json!({ "file": source.path.display().to_string(), "reason": cause.to_string() }));
        }
    }
    progress.finish_and_clear();
    let [fine, bad, unjudged] = ["fine", "bad", "unjudged"]
        .map(|verdict| tensors.iter().filter(|row| row["verdict"] == verdict).count());
    say(format_args!("{fine} fine, {bad} bad, {unjudged} unjudged; {} files unread", unread.len()))?;
    let status = match (bad, unread.len()) {
        (0, 0) => FINE,
        (0, _) => COULD_NOT_RUN,
        _ => FAULT_FOUND,
    };
    Ok(Conclusion { status, document: json!({ "tensors": tensors, "unread": unread }) })
}
