//! Reads what an assignment's checks have printed, in the format that its `check_format` names.
//!
//! The result is evidence. `outcome` works out a verdict from it and from the exit status.

mod junit;
mod names;
mod node_crash;
mod summary;
mod tap;
mod tap_line;

use crate::lab::CheckFormat;
use crate::model::Criterion;
use crate::outcome::TestReport;

const MAX_EVIDENCE_BYTES: usize = 8 << 10;
const MAX_RESULTS: usize = 10_000;
const MAX_DEPTH: usize = 32;

/// What one run of the checks has written.
#[derive(Clone, Copy, Default)]
pub struct CheckOutput<'a> {
    pub stdout: &'a str,
    pub stderr: &'a str,
    /// The contents of the file `$LABCTL_JUNIT`, if the checks wrote it.
    pub junit_file: Option<&'a str>,
    /// Folders whose paths are different in each worker, and so are taken out of the criteria's names.
    pub changing_folders: &'a [&'a str],
}

/// What the output says of the work.
#[derive(Default)]
pub struct ReadOutput {
    /// `None` if there is no TAP and no JUnit XML.
    pub report: Option<TestReport>,
    /// A line in a test tool's own format which says that something failed.
    pub reported_failure: Option<String>,
}

pub fn read(format: CheckFormat, output: CheckOutput) -> ReadOutput {
    let stdout = console::strip_ansi_codes(output.stdout);
    let missing = |what: &str| TestReport::with_fault(format!("the checks gave no {what}"));
    let mut read = ReadOutput::default();
    match format {
        CheckFormat::Auto => read = read_any_format(&stdout, output),
        CheckFormat::Tap => read.report = Some(tap::read(&stdout).report.unwrap_or_else(|| missing("TAP"))),
        CheckFormat::Junit => {
            let printed = junit::read(&stdout, junit::Start::Anywhere).report;
            read.report = Some(merge([read_junit_file(output), printed]).unwrap_or_else(|| missing("JUnit XML")));
        }
        CheckFormat::ExitStatus => {}
    }
    for criterion in read.report.iter_mut().flat_map(|report| &mut report.criteria) {
        criterion.name = names::without_changing_parts(&criterion.name, output.changing_folders);
    }
    read
}

/// Reads every report that the output holds, so that a failure in one is not hidden by another.
fn read_any_format(stdout: &str, output: CheckOutput) -> ReadOutput {
    let printed_junit = junit::read(stdout, junit::Start::OwnLine);
    let tap = tap::read(&printed_junit.other_text);
    let from_file = read_junit_file(output);
    // Tools that write a file often print TAP too. The file's results then stand for both, unless TAP has worse.
    let repeats_file = from_file.as_ref().zip(tap.report.as_ref()).is_some_and(|(file, tap)| is_repeat(tap, file));
    let report = merge([from_file, printed_junit.report, if repeats_file { None } else { tap.report }]);
    // Beside a whole report, stderr is a log, which may well show a tool that was meant to fail.
    let is_whole = report.as_ref().is_some_and(|report| report.has_plan);
    let log = if is_whole { "".into() } else { console::strip_ansi_codes(output.stderr) };
    // The work can print the start and the end of a document around what the checks print.
    let inside_xml = printed_junit.documents.lines();
    let reported_failure = summary::find_failure(tap.other_lines.into_iter().chain(log.lines()).chain(inside_xml))
        .or_else(|| tap::read(&printed_junit.documents).report.and_then(first_failure));
    ReadOutput { report, reported_failure }
}

fn first_failure(report: TestReport) -> Option<String> {
    report.criteria.into_iter().find(Criterion::has_failed).map(|criterion| format!("not ok - {}", criterion.name))
}

/// Whether `report` is whole, and has the same numbers of results and of failures as `other`.
fn is_repeat(report: &TestReport, other: &TestReport) -> bool {
    let failures = |report: &TestReport| report.criteria.iter().filter(|criterion| criterion.has_failed()).count();
    report.fault.is_none() && report.criteria.len() == other.criteria.len() && failures(report) == failures(other)
}

fn read_junit_file(output: CheckOutput) -> Option<TestReport> {
    let report = junit::read(output.junit_file?, junit::Start::Anywhere).report;
    Some(report.unwrap_or_else(|| TestReport::with_fault("the file $LABCTL_JUNIT holds no JUnit XML".into())))
}

fn merge<const N: usize>(reports: [Option<TestReport>; N]) -> Option<TestReport> {
    reports.into_iter().flatten().reduce(|mut all, next| {
        all.criteria.extend(next.criteria);
        all.has_plan &= next.has_plan;
        all.plan_came_first = false;
        all.fault = all.fault.or(next.fault);
        all
    })
}

/// Cuts evidence to a size that suits a ledger row. The whole output is saved beside the work.
pub fn truncate_evidence(text: &str) -> String {
    match (MAX_EVIDENCE_BYTES..text.len()).find(|end| text.is_char_boundary(*end)) {
        Some(end) => format!("{} […]", &text[..end]),
        None => text.to_owned(),
    }
}

/// Adds a line to a criterion's evidence, if that has room.
fn append_evidence(evidence: &mut String, line: &str) {
    if evidence.len() < MAX_EVIDENCE_BYTES {
        let separator = if evidence.is_empty() { "" } else { "\n" };
        *evidence = truncate_evidence(&format!("{evidence}{separator}{line}"));
    }
}

#[cfg(test)]
mod tests;
