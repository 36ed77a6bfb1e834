//! For each fault, a script that shows it with the framework alone, and a bug report.

use std::path::Path;

use super::case::Side;
use super::outcome::{Outcome, Source, Verdict};
use super::report::Report;
use crate::text::{fenced, line};
use crate::whole_file::WholeFile;
use crate::{Failure, units};

/// A fault that comes on one run in three is then missed once in 190,000 times.
const RUNS: u32 = 30;
/// Linux's `ru_maxrss` starts at the parent's peak, which would hide the fault from a large test runner.
const HOST_PEAK: &str = "import resource, sys
def peak():
    if sys.platform == 'darwin': return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return int(open('/proc/self/status').read().split('VmHWM:')[1].split()[0]) * 1024
";

pub fn script(case: &Outcome) -> Option<String> {
    let Source { imports, setup, peak, call, dirty } = case.source.as_ref()?;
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
    let (gauge, bound) = case.memory_limit.map_or_else(Default::default, |limit| {
        // Only the host's memory gets a worker killed.
        let gauge = match peak.as_ref().filter(|_| verdict == Verdict::Refused) {
            Some(peak) => format!("peak = lambda: {peak}\n"),
            None => HOST_PEAK.into(),
        };
        let bound = format!("    assert peak() - start <= {limit}, f\"it took {{peak() - start}} bytes\"\n");
        (gauge + "start = peak()\n", bound)
    });
    Some(format!(
        "# {id}: {verdict}\n{imports}\n{gauge}{setup}\nfor _ in range({RUNS}):\n    y = None\n    {dirty}\n    \
         {call}\n    {check}\n{bound}"
    ))
}

fn markdown(report: &Report, case: &Outcome, script: &str) -> String {
    let greed = case.memory_limit.map(|limit| format!("takes more than {} of memory", units::bytes(limit)));
    let size = match case.side {
        Some(Side::Control) => "even when small".into(),
        _ => format!("near {}", case.boundary),
    };
    let what = greed.as_deref().unwrap_or(match case.verdict {
        Verdict::Wrong => "silently gives a wrong result",
        Verdict::Refused => "raises an error",
        Verdict::Hung => "hangs",
        _ => "crashes",
    });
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
        "# {op} {what} on {target} {size}\n\n{inputs}\n{found}\n\n## To reproduce\n\n{script}\n\n\
         ## Versions\n\n{platform}\n\nFound by `truespan probe` {version}, as case `{id}`.\n",
        op = case.op,
        target = report.target,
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
