//! A report as JUnit XML. New faults fail; known ones, and ops that are missing, are skipped.

use super::outcome::{Outcome, Verdict};
use super::report::Report;
use crate::text::{line, markup};

const CUT_SHORT: &str =
    r#"    <testcase classname="probe" name="run"><error message="the run was cut short"/></testcase>"#;

fn is_skipped(case: &Outcome) -> bool {
    !case.is_new_fault() && case.verdict != Verdict::Right
}

fn testcase(case: &Outcome) -> String {
    let (known, detail) = (if case.known { ", as in the baseline" } else { "" }, markup(&case.detail));
    let message = format!("{}{known}: {}", case.verdict, markup(&line(&case.detail, 200)));
    let body = match (case.is_new_fault(), is_skipped(case)) {
        (true, _) => format!(r#"<failure type="{}" message="{message}">{detail}</failure>"#, case.verdict),
        (_, true) => format!(r#"<skipped message="{message}"/>"#),
        _ => String::new(),
    };
    format!(
        r#"    <testcase classname="{}" name="{}" time="{:.3}">{body}</testcase>"#,
        case.op,
        markup(&case.id),
        case.seconds
    )
}

pub fn document(report: &Report) -> String {
    let count =
        |is_counted: fn(&Outcome) -> bool| report.cases.iter().filter(|case| is_counted(case)).count();
    let errors = usize::from(!report.complete);
    let (tests, failures, skipped) =
        (report.cases.len() + errors, count(Outcome::is_new_fault), count(is_skipped));
    let (target, seconds, platform) = (markup(&report.target), report.seconds, markup(&report.platform()));
    let cases = report
        .cases
        .iter()
        .map(testcase)
        .chain((errors > 0).then(|| CUT_SHORT.into()))
        .collect::<Vec<_>>()
        .join("\n");
    format!(
        r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
  <testsuite name="truespan probe {target}" tests="{tests}" failures="{failures}" errors="{errors}" skipped="{skipped}" time="{seconds:.3}">
    <properties><property name="platform" value="{platform}"/></properties>
{cases}
  </testsuite>
</testsuites>
"#
    )
}
