//! Runs today's checks on work that was saved earlier.

use super::{Choice, Draft, Runner, slots};
use crate::attempt;
use crate::diagnostic::Result;
use crate::lab::Grading;
use crate::ledger::Outcome;
use crate::model::{Grade, Verdict};

impl Runner<'_> {
    /// All of `outcomes` had one condition, and `draft` holds it as it is today.
    pub fn regrade(&self, draft: Draft, choice: Choice, outcomes: &[Outcome]) -> Result<Vec<Grade>> {
        let (first, at_once) = (&outcomes[0], draft.settings.workers as usize);
        let earlier = Draft::thaw(self.lab, &self.ledger.batch(&first.batch)?)?;
        let mut setups = earlier.conditions.iter().map(|condition| &condition.setup);
        let live = setups
            .find(|setup| setup.variant == first.variant && setup.assignment_name() == first.assignment.as_deref());
        let live = live
            .filter(|setup| setup.assignment.as_ref().is_some_and(|assignment| assignment.grading != Grading::Fresh));

        let context = self.create(draft, choice)?;
        // The control must differ in its checks alone.
        let mut live = live.cloned();
        live.iter_mut().for_each(|setup| setup.stack.prepared.clone_from(&context.conditions[0].setup.stack.prepared));
        let grade = |outcome: &Outcome| {
            attempt::regrade(&context, &outcome.attempt, live.as_ref().filter(|_| outcome.verdict == Verdict::Pass))
        };
        let grades = slots::each(outcomes, at_once, self.cancel, grade);
        self.cancel.check()?;
        grades.into_iter().collect()
    }
}
