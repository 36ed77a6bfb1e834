//! A report as one HTML page that needs no other file and runs no script.

use super::case::Kind;
use super::outcome::{Outcome, Verdict};
use super::report::Report;
use super::{plot, repro};
use crate::text::{line, markup};

/// The class, the sign and the meaning of each mark.
const MARKS: [(&str, char, &str); 8] = [
    ("right", '✓', "right"),
    ("varies", '≈', "right, but the bits depend on the batch"),
    ("wrong", 'W', "wrong"),
    ("refused", 'R', "refused only when large"),
    ("crashed", 'C', "crashed"),
    ("hung", 'H', "hung"),
    ("missing", '–', "refused even when small, or out of memory"),
    ("skipped", '?', "skipped"),
];

fn mark(case: &Outcome) -> String {
    let class = match case.verdict {
        Verdict::Right if case.same_bits == Some(false) => "varies".into(),
        Verdict::Refused if !case.fault => "missing".into(),
        verdict => verdict.to_string(),
    };
    let sign = MARKS.iter().find(|mark| mark.0 == class).map_or('?', |mark| mark.1);
    let title = markup(format!("{}: {} {}", case.id, case.verdict, line(&case.detail, 200)).trim_end());
    let link = if case.fault { format!(r##" href="#{}""##, anchor(case)) } else { String::new() };
    format!(r#"<a class="mark {class}" title="{title}"{link}>{sign}</a>"#)
}

fn anchor(case: &Outcome) -> String {
    case.id.replace(['/', '^'], "-")
}

fn grid(report: &Report) -> String {
    let mut ops: Vec<&str> = report.cases.iter().map(|case| case.op).collect();
    ops.sort_by_key(|op| (!report.faults().any(|case| case.op == *op), *op));
    ops.dedup();
    let row = |op: &str| {
        let cases = |kind| report.cases.iter().filter(move |case| (case.op, case.kind) == (op, kind));
        let cells = Kind::ALL.map(|kind| format!("<td>{}</td>", cases(kind).map(mark).collect::<String>()));
        format!("<tr><th scope=\"row\">{op}</th>{}</tr>\n", cells.concat())
    };
    let heads = Kind::ALL.map(|kind| format!("<th scope=\"col\">{kind}</th>")).concat();
    format!("<table>\n<tr><th>op</th>{heads}</tr>\n{}</table>", ops.into_iter().map(row).collect::<String>())
}

fn section(case: &Outcome) -> String {
    let known = if case.known { ", as in the baseline" } else { "" };
    let (inputs, detail) = (markup(&case.inputs.join("; ")), markup(&case.detail));
    let plot = case.damage.as_ref().map(plot::errors).unwrap_or_default();
    let script = repro::script(case)
        .map(|script| format!("<details><summary>Script</summary><pre>{}</pre></details>", markup(&script)));
    format!(
        "<section id=\"{}\"><h3>{}: {}{known}</h3>\n<div class=\"quiet\">{inputs}</div><pre>{detail}</pre>\n{plot}{}</section>\n",
        anchor(case),
        case.id,
        case.verdict,
        script.unwrap_or_default()
    )
}

pub fn document(report: &Report) -> String {
    let legend = MARKS
        .map(|(class, sign, meaning)| format!(r#"<span class="mark {class}">{sign}</span>&nbsp;{meaning}"#));
    let mut faults: Vec<&Outcome> = report.faults().collect();
    faults.sort_by_key(|case| (case.known, case.verdict));
    let sections = if faults.is_empty() {
        "<p>None was found.</p>".into()
    } else {
        faults.into_iter().map(section).collect::<String>()
    };
    format!(
        r#"<!DOCTYPE html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>truespan probe: {target}</title>
<style>
{style}</style>
</head>
<body>
<h1>Faults of size in {target}</h1>
<p class="quiet">{platform}; truespan probe {version}</p>
<p>{summary}</p>
<p>{legend}</p>
<div class="scroll">{grid}</div>
<h2>Faults</h2>
{sections}</body>
</html>
"#,
        target = markup(&report.target),
        style = include_str!("page.css"),
        platform = markup(&report.platform()),
        version = report.truespan,
        summary = report.summary(),
        legend = legend.join(" &ensp;"),
        grid = grid(report),
    )
}
