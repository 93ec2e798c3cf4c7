//! A suite for each batch and a case for each trial. No verdict is an error, never a failure.

use super::ACTION;
use crate::diagnostic::{Context, Result};
use crate::ledger::{Filter, Ledger, Outcome};
use crate::model::Verdict;
use crate::report::pages::html_text as text;
use std::io::{self, BufWriter, Seek, Write};

pub fn write(ledger: &Ledger, filter: &Filter, out: &mut dyn Write) -> Result<()> {
    writeln!(out, "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites name=\"labctl\">").doing(ACTION)?;
    for batch in ledger.batches_of(filter)? {
        // The counts come before the cases, which wait in a file meanwhile.
        let mut cases = BufWriter::new(tempfile::tempfile().doing("create a temporary file")?);
        let (mut tests, mut failures, mut errors, mut seconds) = (0, 0, 0, 0.0);
        ledger.each_outcome(&Filter { batches: vec![batch.clone()], ..filter.clone() }, |outcome| {
            let Some(assignment) = outcome.assignment.as_ref().filter(|_| outcome.is_final) else { return Ok(()) };
            tests += 1;
            failures += u32::from(outcome.verdict == Verdict::Fail);
            errors += u32::from(outcome.verdict == Verdict::None);
            seconds += outcome.agent_seconds.unwrap_or(0.0);
            cases.write_all(ended_case(assignment, &outcome).as_bytes()).doing(ACTION)
        })?;
        for (assignment, variant, repeat) in ledger.unfinished_trials(&batch)? {
            if filter.admits_unfinished(&batch, &assignment, &variant) {
                (tests, errors) = (tests + 1, errors + 1);
                let error = "      <error type=\"unfinished\" message=\"the trial has not ended\"/>\n";
                cases.write_all(case(&assignment, &variant, repeat, 0.0, error).as_bytes()).doing(ACTION)?;
            }
        }
        let counts = format!("tests=\"{tests}\" failures=\"{failures}\" errors=\"{errors}\" time=\"{seconds:.3}\"");
        let suite = || {
            writeln!(out, "  <testsuite name=\"{batch}\" {counts}>")?;
            let mut cases = cases.into_inner()?;
            cases.rewind()?;
            io::copy(&mut cases, out)?;
            writeln!(out, "  </testsuite>")
        };
        suite().doing(ACTION)?;
    }
    writeln!(out, "</testsuites>").doing(ACTION)
}

fn ended_case(assignment: &str, outcome: &Outcome) -> String {
    let failed = outcome.criteria.iter().filter(|one| !one.passed && !one.skipped);
    let evidence: String = failed.map(|one| format!("{}\n{}\n", one.name, one.evidence)).collect();
    let message = outcome.reason.clone().unwrap_or_else(|| outcome.failed_criteria().collect::<Vec<_>>().join(", "));
    let element = |name: &str| {
        format!(
            "      <{name} type=\"{}\" message=\"{}\">{}</{name}>\n",
            outcome.cause,
            text(&message),
            text(&evidence)
        )
    };
    let result = match outcome.verdict {
        Verdict::Pass => String::new(),
        Verdict::Fail => element("failure"),
        Verdict::None => element("error"),
    };
    let content = format!("{result}      <system-out>labctl show {}</system-out>\n", outcome.attempt);
    case(assignment, &outcome.variant, outcome.repeat, outcome.agent_seconds.unwrap_or(0.0), &content)
}

fn case(assignment: &str, variant: &str, repeat: u32, seconds: f64, content: &str) -> String {
    let (class, name) = (text(assignment), text(variant));
    format!(
        "    <testcase classname=\"{class}\" name=\"{name} #{repeat}\" time=\"{seconds:.3}\">\n{content}    </testcase>\n"
    )
}
