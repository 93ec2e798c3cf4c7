//! Starts short-lived workers that no agent ever touches, each to test a stack or to run one command on it.

use super::BatchContext;
use super::worker::Worker;
use super::workspace::STACK_COMMAND_TIMEOUT;
use crate::diagnostic::{Error, Result};
use crate::lab::Setup;
use crate::ledger::WorkerRole;
use crate::model::{Cancel, ProgressEvent, ProgressLine, WorkerId};
use crate::runtime::Exec;
use crate::stack::Preparation;

/// The most that a `prepare` command may print. The text goes into an environment variable, and Linux takes none of
/// over 128 KiB.
const MAX_PREPARED_BYTES: usize = 100 << 10;

/// Tests that the stack starts, and that `script` succeeds in its workspace if there is a script.
///
/// `purpose` is a noun for the progress line and for errors, such as "preflight" in "preflight of `harper`".
pub fn test_stack(
    context: &BatchContext,
    setup: &Setup,
    script: Option<&str>,
    purpose: &str,
    cancel: &Cancel,
) -> Result<()> {
    let label = format!("{purpose} of `{}`", setup.stack.name);
    with_new_worker(context, setup, label, cancel, |worker| {
        if let Some(script) = script {
            worker.run_script(script)?.required_to(format!("pass `{script}`"))?;
        }
        Ok(())
    })
}

/// Runs the stack's `prepare` command, which does slow set-up once for all workers, and returns what it printed.
pub fn prepare(context: &BatchContext, setup: &Setup, preparation: &Preparation) -> Result<String> {
    let Preparation { service, command, .. } = preparation;
    let label = format!("preparing `{}` once, for all workers", setup.stack.name);
    with_new_worker(context, setup, label, context.cancel(), |worker| {
        let run = worker.command(&Exec { service: service.clone(), ..Exec::shell(command) })?;
        let mut finished =
            run.input_text(&setup.stack.preparation_input()?)?.timeout(STACK_COMMAND_TIMEOUT).capture()?;
        finished.stderr = worker.secrets.redact(&finished.stderr);
        let text = finished.required_to(format!("run `{command}`"))?;
        if text.len() > MAX_PREPARED_BYTES || text.contains('\0') {
            return Err(Error::broken(format!("`{command}` must print text, and at most 100 KiB of it")));
        }
        Ok(text)
    })
}

/// Whether a new workspace has `program`, before any agent could have removed it.
pub fn has_program(context: &BatchContext, setup: &Setup, program: &str) -> Result<bool> {
    let label = format!("looking for the agent's program in `{}`", setup.stack.name);
    with_new_worker(context, setup, label, context.cancel(), |worker| {
        let found = worker.command(&Exec::new(["sh", "-c", r#"command -v "$0""#, program]))?.capture()?;
        worker.cancel.check()?;
        Ok(found.succeeded())
    })
}

/// Starts a worker, runs `task`, and removes the worker whether or not that succeeded. `label` names the job for the
/// operator.
fn with_new_worker<T>(
    context: &BatchContext,
    setup: &Setup,
    label: String,
    cancel: &Cancel,
    task: impl FnOnce(&Worker) -> Result<T>,
) -> Result<T> {
    let mut worker = Worker::register(WorkerId::generate(), context, setup, None, WorkerRole::Preflight, None)?;
    let line = ProgressLine { key: worker.id.to_string(), label };
    context.observer.observe(ProgressEvent::Step(&line, "starting"));
    let result = worker.start(cancel).and_then(|()| task(&worker));
    let removed = worker.remove();
    context.observer.observe(ProgressEvent::Done(&line, if result.is_ok() { "passed" } else { "failed" }, None));
    let value = result.map_err(|error| error.about(&line.label))?;
    removed?;
    Ok(value)
}
