//! `labctl override` sets an attempt's verdict by hand.
//!
//! The ledger keeps the earlier verdicts. The override is the one that counts, even after a later regrade.

use super::{ExitStatus, Invocation};
use crate::diagnostic::{Error, Result};
use crate::ledger::GradingKind;
use crate::model::{Grade, Verdict};
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The attempt's id, or the start of it, as `labctl results` lists it
    attempt: String,
    /// The new verdict; `none` leaves the attempt out of the pass rate
    verdict: Verdict,
    /// Why you are setting the verdict; this is recorded with it
    #[arg(long, value_name = "TEXT")]
    reason: String,
}

pub fn run(invocation: &Invocation, args: &Args) -> Result<ExitStatus> {
    if args.reason.trim().is_empty() {
        return Err(Error::bad_input("--reason is empty"));
    }
    let ledger = invocation.ledger()?;
    let before = ledger.find_result(&args.attempt)?;
    let verdict = args.verdict;
    let grade = Grade { verdict, cause: None, reason: Some(args.reason.clone()), criteria: Vec::new(), score: None };
    ledger.add_grading(&before.attempt, GradingKind::Override, None, &grade)?;
    if invocation.json {
        ui::print_json(&ledger.attempt_result(&before.attempt)?);
    } else {
        ui::print(&format!("{} is now {verdict}; it was {}", before.attempt, before.verdict));
    }
    Ok(ExitStatus::Done)
}
