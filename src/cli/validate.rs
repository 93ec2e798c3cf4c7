//! `labctl validate` tests assignments' checks by running them on work whose verdict is known.
//!
//! Each piece of work is a case. The solution must pass, untouched work must fail, and each wrong solution must fail the
//! criteria that are listed for it.

use super::options::{HostFlags, StackFlags};
use super::{ExitStatus, Invocation};
use crate::batch::{BatchDraft, ValidationCase};
use crate::diagnostic::Result;
use crate::lab::Plan;
use crate::ledger::BatchKind;
use crate::model::Verdict;
use crate::ui::{self, Table};

#[derive(clap::Args)]
pub struct Args {
    /// The names or folders of the assignments to test [default: all]
    assignments: Vec<String>,
    /// How many solutions, right or wrong, are tested at once [default: 1]
    #[arg(long, short, value_name = "N")]
    workers: Option<u32>,
    #[command(flatten)]
    stack: StackFlags,
    #[command(flatten)]
    hosts: HostFlags,
}

pub fn run(invocation: &Invocation, args: Args) -> Result<ExitStatus> {
    let assignments = if args.assignments.is_empty() { invocation.lab.assignment_names() } else { args.assignments };
    let plan = Plan {
        assignments,
        workers: args.workers,
        repeat: Some(1),
        ..args.hosts.apply_to(args.stack.apply_to(invocation.base_plan()))
    };
    let draft = BatchDraft::read(&invocation.lab, BatchKind::Validate, plan.resolve(&invocation.lab)?)?;
    let choice = invocation.choose_runtime(&draft, invocation.named_runtime(&plan, &draft)?)?;
    let workers = draft.settings.workers;
    let cases = invocation.as_runner(|runner| {
        runner.recover_at_start(&*runner.runtime(choice.kind))?;
        let mut context = runner.create(draft, choice)?;
        runner.run_trials(&mut context, workers as usize, &mut || {})?;
        runner.cancel.check()?;
        ValidationCase::all(&context)
    })?;

    if invocation.json {
        ui::print_json(&cases);
    } else {
        print_table(&cases);
    }
    Ok(if cases.iter().all(|case| case.holds) {
        ExitStatus::Done
    } else if cases.iter().any(|case| case.verdict == Verdict::None) {
        ExitStatus::Broken
    } else {
        ExitStatus::GateFailed
    })
}

fn print_table(cases: &[ValidationCase]) {
    let mut table = Table::new(&["ASSIGNMENT", "CASE", "VERDICT", "AS EXPECTED", "ATTEMPT", "PROBLEM"]);
    for case in cases {
        let verdict = case.verdict.to_string();
        let as_expected = if case.holds { "yes" } else { "NO" };
        let attempt = case.attempt.as_ref().map(ToString::to_string).unwrap_or_default();
        let problem = case.problem.as_deref().unwrap_or_default();
        let cells = [case.assignment.as_str(), &case.case, &verdict, as_expected, &attempt, problem];
        table.add_row_with_verdict(case.verdict, cells);
    }
    table.print();
    let as_expected = cases.iter().filter(|case| case.holds).count();
    ui::print(&format!("\n{as_expected} of {} cases are as expected", cases.len()));
}
