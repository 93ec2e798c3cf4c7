//! Gives the operator's commands, such as `exec`, `cp` and `send`, access to a running worker.
//!
//! What an operator does there can help the agent, so commands record it against the worker's attempt.

use super::Invocation;
use crate::attempt::Mailbox;
use crate::diagnostic::{Error, Result};
use crate::ledger::{EventKind, Ledger, WorkerRecord};
use crate::model::WorkerInfo;
use crate::process::Command;
use crate::runtime::{Exec, Runtime, ServiceStatus, WorkerHandle};
use crate::stack::Secrets;
use std::sync::Arc;

/// A worker that has been found in the ledger and seen to be running.
pub struct WorkerAccess {
    pub ledger: Ledger,
    pub worker: WorkerRecord,
    /// The worker's folders, variables and limits. They are empty until it is ready.
    pub info: WorkerInfo,
    runtime: Arc<dyn Runtime>,
    /// The worker's passwords and keys, which must be kept out of the ledger.
    pub secrets: Secrets,
}

impl WorkerAccess {
    /// Finds the worker whose number or id is `given`. Fails unless its `service` is running.
    pub fn open(invocation: &Invocation, given: &str, service: &str) -> Result<Self> {
        let ledger = invocation.ledger()?;
        let worker = ledger.find_worker(given)?;
        // A warm worker was started early and has no attempt yet, so what is done to it could not be recorded.
        if worker.number.is_some() && worker.attempt.is_none() {
            return Err(Error::bad_input(format!(
                "{} is being kept warm for a trial, and must stay untouched",
                worker.label()
            )));
        }

        let runtime = invocation.runtime(&ledger, worker.runtime)?;
        let services = runtime.worker(&worker.id).services()?;
        let found = services.iter().find(|state| state.name == service);
        if found.is_none() && !services.is_empty() {
            return Err(Error::unknown("service", service, services.iter().map(|state| &state.name)));
        }
        if found.is_none_or(|state| state.status == ServiceStatus::Exited) {
            return Err(Error::broken(format!("the service `{service}` of {} is not running", worker.label()))
                .hint(format!("`labctl logs {given}` may say why, and `labctl down` saves what is left")));
        }
        let info = worker.site.clone().unwrap_or_default();
        let secrets = Secrets::read(&invocation.lab.worker_folder(&worker.id));
        Ok(Self { ledger, worker, info, runtime, secrets })
    }

    /// Records what the operator did as an event of the worker's attempt, with secrets masked.
    pub fn record(&self, kind: EventKind, text: &str) -> Result<()> {
        self.ledger.add_event(&self.worker.batch, self.worker.attempt.as_ref(), kind, &self.secrets.redact(text))
    }

    pub fn handle(&self) -> Box<dyn WorkerHandle + '_> {
        self.runtime.worker(&self.worker.id)
    }

    /// The command on this machine that runs `exec` inside the worker.
    pub fn command(&self, exec: &Exec) -> Result<Command> {
        self.handle().command(exec)
    }

    /// The messages to and from the worker's agent. Fails unless this is an agent's worker and it is ready.
    pub fn mailbox(&self) -> Result<Mailbox<'_>> {
        let is_ready_for_agent = self.worker.number.is_some() && self.worker.site.is_some();
        let attempt = match &self.worker.attempt {
            Some(attempt) if is_ready_for_agent => attempt,
            _ => return Err(Error::bad_input(format!("{} has no agent yet", self.worker.label()))),
        };
        Ok(Mailbox { ledger: &self.ledger, worker: self.handle(), site: &self.info, secrets: &self.secrets, attempt })
    }
}
