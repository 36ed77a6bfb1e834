//! What only wgpu has: its dtypes, its buffers, its trials of shaders and its failures.

use truespan::{ErrorKind, Limits, Tensor};

use crate::harness::{Arrangement, Module, Placed, Subject, Target, Verdict, refusal};
use crate::table::{Options, rows};
use crate::{require, tests};

pub fn adapter(module: &mut Module<'_>) {
    if !module.target.is_wgpu() {
        return;
    }
    tests!(module; f64_is_moved_but_not_computed_on);
}

fn f64_is_moved_but_not_computed_on(target: &Target) -> Verdict {
    let mut refused = 0;
    for row in rows() {
        let cases = row.small.iter().chain(row.edges.iter().filter(|_| row.name == "cast"));
        let subjects = cases
            .flat_map(|case| row.dtypes.iter().map(move |&dtype| Subject::new(target, row, case, dtype)));
        for subject in subjects.filter(Subject::is_refused) {
            let (op, dtype) = (&subject.case.op, subject.dtype);
            let inputs: Vec<Tensor> =
                subject.place(&subject.plain())?.into_iter().map(|input| input.view).collect();
            let out =
                Placed::output(&subject.output_shape(), op.dtype(dtype), &Arrangement::Dense, target.device)?;
            let options = Options {
                out: row.takes_out.then_some(&out.view),
                ..Options::new(target.device, Limits::NONE)
            };
            let error = refusal(op.call(&inputs, dtype, options).run(), ErrorKind::DType)
                .map_err(|stop| stop.during(&subject))?;
            require!(error.to_string().contains("use f32"), "the error gives no way out: {error}");
            out.require_untouched()?;
            refused += 1;
        }
    }
    require!(refused > 0, "no case has f64");
    Ok(())
}
