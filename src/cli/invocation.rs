//! What every command is given: the lab and the common options, with ways to open the ledger and reach a runtime.

use super::ExitStatus;
use super::options::RuntimeFlags;
use crate::batch::{self, BatchDraft, OrphanSearch, Runner, RuntimeChoice};
use crate::diagnostic::{Error, Result};
use crate::lab::{Lab, Plan};
use crate::ledger::{Ledger, Migration};
use crate::model::{Cancel, Observer, ProgressEvent, RuntimeKind};
use crate::process::{self, StopSignal};
use crate::runtime::{Docker, Host, HostSandbox, Kubernetes, OwningLab, Runtime};
use crate::ui::{self, ProgressDisplay};
use std::collections::BTreeSet;
use std::sync::Arc;

/// One call of labctl, apart from its command.
pub struct Invocation {
    pub lab: Lab,
    /// Whether to print JSON instead of text and tables.
    pub json: bool,
    pub runtime: RuntimeFlags,
}

/// Creates the runtime of that kind. Lower layers are handed this function, so they name no concrete runtime.
pub fn new_runtime(kind: RuntimeKind, owner: OwningLab) -> Arc<dyn Runtime> {
    match kind {
        RuntimeKind::Docker => Arc::new(Docker::new(owner)),
        RuntimeKind::Kubernetes => Arc::new(Kubernetes::new(owner)),
        RuntimeKind::Bubblewrap => Arc::new(Host::new(owner, HostSandbox::Bubblewrap)),
        RuntimeKind::Process => Arc::new(Host::new(owner, HostSandbox::None)),
    }
}

/// Whether the variable `LABCTL_NO_SANDBOX` is on, which asks for workers to run as plain processes.
pub fn is_no_sandbox_set() -> Result<bool> {
    match std::env::var("LABCTL_NO_SANDBOX").unwrap_or_default().to_lowercase().as_str() {
        "1" | "true" | "yes" | "on" => Ok(true),
        "" | "0" | "false" | "no" | "off" => Ok(false),
        other => Err(Error::bad_input(format!("LABCTL_NO_SANDBOX must be 1 or 0, not `{other}`"))),
    }
}

impl Invocation {
    /// Opens the ledger, and tells the operator if that upgraded it. In a lab that has never run, the ledger is empty
    /// and no file is created.
    pub fn ledger(&self) -> Result<Ledger> {
        let ledger = batch::open_ledger(&self.lab)?;
        if let Migration::Done { backup } = &ledger.migration {
            ui::print_stderr(&format!(
                "Upgraded the ledger to this labctl's format; {} holds it as it was.",
                backup.display()
            ));
        }
        Ok(ledger)
    }

    /// The runtime of that kind, for reaching this lab's workers.
    pub fn runtime(&self, ledger: &Ledger, kind: RuntimeKind) -> Result<Arc<dyn Runtime>> {
        Ok(new_runtime(kind, batch::owning_lab(&self.lab, ledger.lab_id()?)))
    }

    /// The runtimes on which this lab may have workers that its ledger does not know: those that need no setting up,
    /// those that its batches have used, and a cluster if the lab or the command names one.
    fn runtimes_to_search(&self, ledger: &Ledger) -> Result<Vec<RuntimeKind>> {
        let mut runtimes = ledger.runtimes_used()?;
        runtimes.extend(self.base_plan().named_runtime()?);
        runtimes.extend([RuntimeKind::Docker, RuntimeKind::Process]);
        if ["kubernetes.yaml", "kubernetes.yml"].iter().any(|name| self.lab.root().join(name).exists()) {
            runtimes.push(RuntimeKind::Kubernetes);
        }
        let mut seen = BTreeSet::new();
        runtimes.retain(|kind| seen.insert(kind.to_string()));
        Ok(runtimes)
    }

    /// Lists the workers on every runtime that this lab may have used, to find orphans among them.
    pub fn search_for_orphans<'a>(&'a self, ledger: &'a Ledger) -> Result<OrphanSearch<'a>> {
        OrphanSearch::new(&self.lab, ledger, new_runtime, &self.runtimes_to_search(ledger)?)
    }

    /// A plan that holds only the common options, to which a command adds its own flags.
    pub fn base_plan(&self) -> Plan {
        Plan {
            runtime: self.runtime.runtime.clone(),
            no_sandbox: self.runtime.no_sandbox,
            json: self.json,
            ..Plan::default()
        }
    }

    /// The runtime that the plan or the environment asks for, if any. `LABCTL_NO_SANDBOX` counts only when no flag,
    /// plan or stack names a runtime.
    pub fn named_runtime(&self, plan: &Plan, draft: &BatchDraft) -> Result<Option<RuntimeKind>> {
        let is_unnamed = plan.runtime.is_none() && draft.stacks().iter().all(|setup| setup.stack.runtime.is_none());
        let named = plan.named_runtime()?;
        if is_no_sandbox_set()? && is_unnamed && named.is_none() {
            return Ok(Some(RuntimeKind::Process));
        }
        Ok(named)
    }

    /// Chooses the runtime for `draft`, a batch that is yet to be recorded, and warns if it isolates less than Docker.
    pub fn choose_runtime(&self, draft: &BatchDraft, named: Option<RuntimeKind>) -> Result<RuntimeChoice> {
        // If the ledger cannot be used, say so before anything is fetched or any warning is printed.
        let ledger = self.ledger()?;
        ledger.require_current_format()?;
        ledger.require_writable()?;
        let choice = batch::choose(&self.lab, new_runtime, draft, named)?;
        if let Some(warning) = choice.warning() {
            ui::warn(&warning);
        }
        Ok(choice)
    }

    /// Does `work` as a runner: a labctl process that is recorded in the ledger and may own attempts and workers.
    pub fn as_runner<T>(&self, work: impl FnOnce(&Runner) -> Result<T>) -> Result<T> {
        self.with_progress(|observer, cancel| Runner::with(&self.lab, observer, cancel, new_runtime, work))
    }

    /// Does `work` with its progress on stderr. The first Ctrl-C asks for an orderly stop, and the second exits at once.
    pub fn with_progress<T>(&self, work: impl FnOnce(&dyn Observer, &Cancel) -> Result<T>) -> Result<T> {
        let progress = Arc::new(ProgressDisplay::new());
        let handler_progress = Arc::clone(&progress);
        let cancel = process::cancel_on_signals(move |signal| match signal {
            StopSignal::First => handler_progress.observe(ProgressEvent::Note(
                "stopping after the work is saved and the workers are removed; press Ctrl-C again to exit at once",
            )),
            StopSignal::Repeated => {
                handler_progress.clear();
                ui::print_stderr(
                    "exited at once; `labctl gc` saves the work of any workers that are left, and removes them",
                );
                std::process::exit(ExitStatus::Interrupted as i32);
            }
        })?;
        let result = work(&*progress, &cancel);
        progress.clear();
        result
    }
}
