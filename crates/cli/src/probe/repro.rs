//! For each fault, a script that shows it with the framework alone, and a bug report.

use std::path::Path;

use super::outcome::{Outcome, Source, Verdict};
use super::report::Report;
use crate::Failure;
use crate::text::{fenced, line};
use crate::whole_file::WholeFile;

/// A fault that comes on one run in three is then missed once in 190,000 times.
const RUNS: u32 = 30;

pub fn script(case: &Outcome) -> Option<String> {
    let Source { setup, call, dirty } = case.source.as_ref()?;
    let check = match &case.damage {
        Some(damage) => {
            let witness = |(index, expected, tolerance): &(Vec<u64>, f64, f64)| {
                let index: String = index.iter().map(|at| format!("{at}, ")).collect();
                format!("(({}), {expected:?}, {tolerance:.3e})", index.trim_end())
            };
            format!(
                "for index, expected, tolerance in [{}]:\n        seen = y[index].item()\n        \
                 assert abs(seen - expected) <= tolerance, f\"y{{list(index)}} is {{seen}}, but should be {{expected}}\"",
                damage.witnesses.iter().map(witness).collect::<Vec<_>>().join(", ")
            )
        }
        None => {
            "assert tuple(y.shape) == shape, f\"y has shape {y.shape}\"\n    y[(-1,) * y.ndim].item()".into()
        }
    };
    let (id, verdict, call) = (&case.id, case.verdict, call.replace('\n', "\n    "));
    let note = if case.detail.contains("of memory") { " under a memory limit" } else { "" };
    Some(format!(
        "# {id}: {verdict}{note}\n{setup}\nfor _ in range({RUNS}):\n    y = None\n    {dirty}\n    {call}\n    {check}\n"
    ))
}

fn markdown(report: &Report, case: &Outcome, script: &str) -> String {
    let what = match case.verdict {
        Verdict::Wrong => "silently gives a wrong result",
        Verdict::Refused => "raises an error",
        Verdict::Hung => "hangs",
        _ => "crashes",
    };
    let found = match &case.damage {
        Some(damage) => format!(
            "| | |\n|---|---|\n| First wrong element | `{:?}` |\n| Expected | {} ± {:.1e} |\n| Seen | {} |\n\
             | Boundary | {} |\n| Run on which it showed | {} |\n\nThe expected value was computed in f64.",
            damage.index, damage.expected, damage.tolerance, damage.seen, damage.boundary, damage.run
        ),
        None => format!("Expected: a result. Seen:\n\n{}", fenced(&case.detail, "text")),
    };
    let inputs: String = case.inputs.iter().map(|input| format!("- `{input}`\n")).collect();
    format!(
        "# {op} {what} on {target} near {boundary}\n\n{inputs}\n{found}\n\n## To reproduce\n\n{script}\n\n\
         ## Versions\n\n{platform}\n\nFound by `truespan probe` {version}, as case `{id}`.\n",
        op = case.op,
        target = report.target,
        boundary = case.boundary,
        script = fenced(script, "python"),
        platform = fenced(&line(&report.platform(), 500), "text"),
        version = report.truespan,
        id = case.id,
    )
}

/// Fails now, and not after minutes of work, if files cannot be written in `folder`.
pub fn prepare(folder: &Path) -> Result<(), Failure> {
    std::fs::create_dir_all(folder).map_err(|cause| format!("cannot make {}: {cause}", folder.display()))?;
    WholeFile::prepare(folder.join("trial")).map(drop)
}

pub fn write(folder: &Path, report: &Report, case: &Outcome) -> Result<(), Failure> {
    let Some(script) = script(case) else { return Ok(()) };
    let stem = case.id.replace('/', "-").replace('^', "e");
    WholeFile::prepare(folder.join(format!("{stem}.md")))?.save(&markdown(report, case, &script))?;
    WholeFile::prepare(folder.join(format!("{stem}.py")))?.save(&script)
}
