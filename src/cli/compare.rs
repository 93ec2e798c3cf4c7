//! `labctl compare` tells whether one variant or batch does better than another, beyond what chance explains.

use super::{ExitStatus, Invocation};
use crate::diagnostic::Result;
use crate::ledger::ResultFilter;
use crate::report::{Comparison, ComparisonSide};
use crate::statistics::Measure;
use crate::ui;

#[derive(clap::Args)]
pub struct Args {
    /// The baseline: a variant's name, a batch's id or name, or BATCH/VARIANT
    a: String,
    /// What to compare with the baseline, written in the same way
    b: String,
    /// The batch in which to look for A or B when it is only a variant's name [default: the latest that has both, or
    /// else the latest that has it]
    #[arg(long, value_name = "ID")]
    batch: Option<String>,
    /// Compare only trials of this assignment; may be repeated
    #[arg(long, short, value_name = "NAME")]
    assignment: Vec<String>,
    /// What to judge by. For all but `pass` less is better, and a failure is worse than any pass [default: what B's
    /// batch was run with, else pass]
    #[arg(long, value_name = "MEASURE")]
    measure: Option<Measure>,
    /// Exit with status 3 if B is worse than A, as a whole or in any assignment, beyond what chance explains
    #[arg(long)]
    fail_on_regression: bool,
}

pub fn run(invocation: &Invocation, args: &Args) -> Result<ExitStatus> {
    let ledger = invocation.ledger()?;
    let batch = args.batch.as_deref().map(|given| ledger.find_batch(given)).transpose()?;
    let [baseline, changed] = ComparisonSide::find_both(&ledger, [&args.a, &args.b], batch.as_ref())?;
    for side in [&baseline, &changed].into_iter().filter(|_| batch.is_none()) {
        side.later_batch_warning(&ledger)?.inspect(|warning| ui::warn(warning));
    }
    ledger.check_filter(&ResultFilter {
        assignments: args.assignment.clone(),
        ..ResultFilter::of_batch(&baseline.batch)
    })?;
    let comparison = Comparison::of(&invocation.lab, &ledger, baseline, changed, &args.assignment, args.measure)?;
    if invocation.json {
        ui::print_json(&comparison);
    } else {
        ui::compare::comparison(&comparison);
    }
    for warning in &comparison.warnings {
        ui::warn(warning);
    }
    if args.fail_on_regression && comparison.is_regression() {
        return Ok(ExitStatus::GateFailed);
    }
    Ok(ExitStatus::Done)
}
