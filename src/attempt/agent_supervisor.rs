//! Does the bookkeeping for an agent while it works: what it has spent, and the notes that it posts and receives.

use super::halt::{Halt, HaltReason};
use super::journal::Journal;
use super::spending::Spending;
use super::worker::Worker;
use super::{Condition, Mailbox};
use crate::diagnostic::Result;
use crate::model::{AgentReport, AwakeInstant, Cancel};
use crate::outcome::Limit;
use crate::runtime::Exec;
use parking_lot::Mutex;
use std::time::Duration;

/// How long an agent that its gateway holds to its budget may go on once that is spent. It can spend no more, and so
/// gets the time to act on the last answer that was paid for.
const BUDGET_GRACE: Duration = Duration::from_secs(5);

/// An agent is stopped at its budget, so tokens that it prints count towards the batch's only up to this many times that.
const MAX_BELIEVED_BUDGETS: f64 = 2.0;

/// Serves one turn. The monitor's thread calls it, while another thread adds the agent's output to `spending`.
pub struct AgentSupervisor<'a> {
    journal: &'a Journal<'a>,
    condition: &'a Condition,
    worker: &'a Worker<'a>,
    spending: &'a Mutex<Spending>,
    /// The latest report of the agent's cost and activity that was written to the ledger.
    recorded: Option<AgentReport>,
    /// When the attempt's budget was first seen to be spent.
    budget_spent_at: Option<AwakeInstant>,
}

impl<'a> AgentSupervisor<'a> {
    pub fn new(
        journal: &'a Journal<'a>,
        condition: &'a Condition,
        worker: &'a Worker<'a>,
        spending: &'a Mutex<Spending>,
    ) -> Self {
        Self { journal, condition, worker, spending, recorded: None, budget_spent_at: None }
    }

    /// Records the agent's latest report, and returns a reason to stop it if its budget or the batch's is spent.
    /// It is cheap, and called often.
    pub fn check_spending(&mut self) -> Option<Halt> {
        let context = self.journal.context;
        // The report is stored at once, so that a crash loses no record of money spent. The next call tries again.
        let _ = self.record_report();
        let spending = self.spending.lock();
        if let Some(budget) = context.policy.budget
            && spending.has_spent(budget)
        {
            let since = self.budget_spent_at.get_or_insert_with(AwakeInstant::now).elapsed();
            if since >= BUDGET_GRACE || spending.was_refused() || !spending.is_held_by_gateway() {
                let text = format!("the agent spent {}, and its budget is {budget}", spending.spent());
                return Some(Halt::at(Limit::Budget, text));
            }
        }
        drop(spending);
        if let Some(budget) = context.policy.batch_budget
            && self.recorded.is_some()
            && context.ledger.charged(&context.batch).is_ok_and(|spent| spent >= budget.0)
        {
            let text = format!("the batch has spent its budget of {budget}");
            return Some(Halt { reason: HaltReason::BatchBudget, text });
        }
        None
    }

    /// Writes the agent's latest report to the ledger, unless that has it already.
    pub fn record_report(&mut self) -> Result<()> {
        let Some(mut report) = self.spending.lock().report() else { return Ok(()) };
        report.last_message = report.last_message.map(|text| self.worker.secrets.redact(&text));
        if let Some(budget) = self.journal.context.policy.budget
            && !report.tokens_metered
        {
            report.charged = report.charged.min(budget.0 * MAX_BELIEVED_BUDGETS);
        }
        if self.recorded.as_ref() != Some(&report) {
            self.journal.context.ledger.record_report(self.journal.claim()?, &report)?;
            self.recorded = Some(report);
        }
        Ok(())
    }

    /// Collects and delivers notes, then runs the agent's `meter` command, if it has one, which prints its usage.
    /// Errors are ignored, since the next poll tries again.
    pub fn poll(&self, stop: &Cancel) {
        let Some(definition) = self.condition.agent.definition() else { return };
        let mailbox = Mailbox::of(self.journal, self.worker);
        let _ = mailbox.collect();
        if self.journal.context.policy.share_notes {
            let _ = mailbox.deliver_others_notes();
        }
        let Some(meter) = &definition.meter else { return };
        let Ok(command) = self.worker.command(&Exec::shell(meter).run_as_agent(&self.worker.info)) else { return };
        if let Ok(finished) = command.cancel_on(stop).capture() {
            for line in finished.stdout.lines() {
                self.spending.lock().output.read_line(line);
            }
        }
    }
}
