//! Builds the context in which a batch's attempts run, for a new batch or for one that is already in the ledger.
//!
//! A [`Runner`] is this labctl process in its role as the owner of attempts. A new batch's inputs are frozen (copied
//! into the lab's store) and its software is pinned (recorded by exact version), so that any later runner can open the
//! batch as it was.

use super::pins::{changed_pins, input_pins, pin_software, require_unchanged};
use super::{BatchDraft, Runner, RuntimeChoice, prepared};
use crate::attempt::{BatchContext, ControlCache, MemoryLog, StopRequest};
use crate::diagnostic::{ErrorContext, Result};
use crate::ledger::{Batch, BatchKind, EventKind};
use crate::model::{BatchId, PinKey, Pins, ProgressEvent, Semaphore, Time, counted};
use crate::runtime::RuntimeInfo;
use crate::stack::WorkerIdentity;

impl<'a> Runner<'a> {
    /// Records a new batch with its trials, and runs its stacks' `prepare` commands. It starts no attempt.
    pub fn create(&'a self, draft: BatchDraft, choice: RuntimeChoice) -> Result<BatchContext<'a>> {
        self.ledger.check_pages()?;
        let store = self.lab.store();
        let store_lock = store.lock_to_add()?;
        let inputs = store.freeze(&draft.files)?;
        // Read again from the store, in case a file was edited after it was checked.
        let draft = BatchDraft {
            earlier_pins: draft.earlier_pins,
            replayed: draft.replayed,
            ..BatchDraft::from_files(draft.kind, draft.settings, store.frozen_files(&inputs))?
        };
        self.warn_of_stack_policy(&draft)?;
        let warnings = draft.warnings();
        warnings.iter().for_each(|warning| self.warn_once(warning.clone()));
        if draft.conditions.iter().any(|condition| condition.agent.provider().is_some() && !condition.is_metered()) {
            self.warn_once(
                "the lab's own templates/gateway/start has no meter, so tokens and cost are the agent's word, and \
                 `provider.routes` are not enforced; delete it to use the shipped one"
                    .into(),
            );
        }

        let mut pins = pin_software(self, &draft, choice.kind, &draft.earlier_pins)?;
        self.warn_of_lost_pins(&draft.earlier_pins, &pins);
        pins.extend(choice.probe.versions.clone());
        pins.extend(input_pins(&draft)?);
        let settings = serde_json::to_value(&draft.settings).doing("describe the batch")?;
        let batch = Batch {
            id: BatchId::generate(),
            kind: draft.kind,
            runtime: choice.kind,
            settings,
            started_at: Time::now(),
            pins,
            inputs,
        };
        if matches!(draft.kind, BatchKind::Regrade | BatchKind::Improve) {
            // These work on the attempts of other batches, and have no trials of their own.
            self.ledger.add_batch(&batch, std::iter::empty())?;
        } else {
            self.ledger.add_batch(&batch, draft.trials())?;
        }
        drop(store_lock);
        for warning in &warnings {
            self.ledger.add_event(&batch.id, None, EventKind::Warning, warning)?;
        }

        // A single worker that is started by hand would wait longer for the preparation than it gains from it.
        let skips_preparation = draft.kind == BatchKind::Up && draft.settings.workers == 1;
        let mut context = self.build_context(batch, draft, choice.probe);
        let preparation = if skips_preparation { Ok(()) } else { prepared::prepare_stacks(&mut context, self.cancel) };
        if let Err(error) = preparation.and_then(|()| self.add_old_stacks(&mut context)) {
            self.ledger.drop_trials(&context.batch)?;
            return Err(error);
        }
        Ok(context)
    }

    /// Opens a batch to work on its existing workers. Fails if the container engine is not the one that has them.
    pub(super) fn open_batch(&'a self, id: &BatchId) -> Result<BatchContext<'a>> {
        let context = self.open_batch_on_any_engine(id)?;
        if let Some(pinned_engine) = context.pins.get(&PinKey::Engine)
            && let Some(present_engine) = context.runtime_info.versions.get(&PinKey::Engine)
            && pinned_engine != present_engine
        {
            return Err(context.runtime.wrong_engine_error(id, pinned_engine));
        }
        Ok(context)
    }

    pub(super) fn open_batch_on_any_engine(&'a self, id: &BatchId) -> Result<BatchContext<'a>> {
        let batch = self.ledger.batch(id)?;
        let draft = BatchDraft::from_frozen(self.lab, &batch)?;
        let runtime_info = self.runtime(batch.runtime).probe()?;
        Ok(self.build_context(batch, draft, runtime_info))
    }

    /// Opens a batch to start more of its workers. They must be like the earlier ones, so this fails if any pinned
    /// software can no longer be had.
    pub fn reopen(&'a self, id: &BatchId) -> Result<BatchContext<'a>> {
        self.ledger.check_pages()?;
        let mut context = self.open_batch(id)?;
        let draft = BatchDraft::from_frozen(self.lab, &self.ledger.batch(id)?)?;
        draft.files.verify()?;
        let software = pin_software(self, &draft, context.runtime.kind(), &context.pins)?;
        require_unchanged(id, &context.pins, &software)?;
        prepared::prepare_stacks(&mut context, self.cancel)?;
        self.add_old_stacks(&mut context)?;
        Ok(context)
    }

    pub(super) fn warn_of_lost_pins(&self, wanted: &Pins, present: &Pins) {
        for name in changed_pins(wanted, present) {
            self.observer.observe(ProgressEvent::Warning(&format!("the pinned {name} is gone, so today's is used")));
        }
    }

    fn warn_of_stack_policy(&self, draft: &BatchDraft) -> Result<()> {
        for stack in draft.stacks().into_iter().map(|setup| &setup.stack) {
            let count = stack.inspect(&WorkerIdentity::sample())?.warnings.len();
            if count > 0 {
                let warnings = counted(count, "policy warning");
                self.warn_once(format!("the stack `{}` has {warnings}; `labctl lint` explains", stack.name));
            }
        }
        Ok(())
    }

    pub(super) fn build_context(
        &'a self,
        batch: Batch,
        draft: BatchDraft,
        runtime_info: RuntimeInfo,
    ) -> BatchContext<'a> {
        let mut context = BatchContext {
            lab: self.lab,
            ledger: self.ledger,
            observer: self.observer,
            runner: &self.id,
            warnings: &self.warnings,
            stop: StopRequest::child_of(self.cancel),
            runtime: self.runtime(batch.runtime),
            runtime_info,
            batch: batch.id,
            pins: batch.pins,
            workers: draft.settings.workers,
            policy: draft.settings.policy,
            conditions: draft.conditions,
            is_unattended: false,
            can_resume: batch.kind.runs_agents(),
            startup_limit: Semaphore::default(),
            start_times: Default::default(),
            early_graders: Default::default(),
            controls: ControlCache::default(),
            memory: MemoryLog::default(),
            listener: None,
            old_stacks: None,
        };
        prepared::load_cached_output(&mut context);
        context
    }
}
