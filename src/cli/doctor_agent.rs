//! The part of `labctl doctor` that checks an agent: that it has a key, and that its model answers.

use super::Invocation;
use super::invocation::new_runtime;
use crate::agent::Agent;
use crate::attempt::ProviderCheck;
use crate::batch::BatchDraft;
use crate::diagnostic::{ErrorContext, ErrorKind, Result};
use crate::model::{LabId, RuntimeKind, WorkerId};
use crate::runtime::{Diagnosis, OwningLab, Severity};

/// Checks the agent that the draft's one variant names. An `Err` is a mistake in its name or its file, or Ctrl-C.
pub fn check(invocation: &Invocation, draft: &BatchDraft, runtime: Option<RuntimeKind>) -> Result<Diagnosis> {
    let agent = Agent::from_selection(&draft.settings.variants[0], &draft.files)?;
    let (Some(definition), Some(provider)) = (agent.definition(), agent.provider()) else {
        return Ok(Diagnosis::ok("model", format!("`{}` has no provider, so there is nothing to ask", agent.name())));
    };
    provider.check()?;
    if let Err(error) = agent.check_key() {
        return Ok(Diagnosis::from_error("model", Severity::Problem, &error));
    }
    let Some(runtime) = runtime else {
        return Ok(Diagnosis::ok("model", "not tested").into_problem("mend the runtime first"));
    };
    let stack = &draft.conditions[0].setup.stack;
    let check = ProviderCheck { stack, provider: &provider, format: definition.format, model: agent.model() };
    // The worker is in no ledger, so that `doctor` writes nothing into the lab. If labctl is killed, it is an orphan.
    let folder = tempfile::tempdir().doing("create a temporary folder")?;
    let worker = WorkerId::generate();
    std::fs::create_dir(folder.path().join(worker.as_ref())).doing("create a temporary folder")?;
    let owner = OwningLab { id: LabId::generate(), root: invocation.lab.root().into(), workers: folder.path().into() };
    match invocation
        .with_progress(|observer, cancel| check.run(&*new_runtime(runtime, owner), &worker, observer, cancel))
    {
        Err(error) if error.kind() != ErrorKind::Interrupted => {
            Ok(Diagnosis::from_error("model", Severity::Problem, &error))
        }
        result => result,
    }
}
