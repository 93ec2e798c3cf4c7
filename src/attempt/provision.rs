//! Makes a new worker ready for its agent.
//!
//! That takes two steps, since a worker can be started before any attempt needs it: [`provision`], then [`assign`].

use super::journal::Journal;
use super::worker::Worker;
use super::{Condition, guidance, harbor, in_use, messages};
use crate::agent::{Agent, PROMPT_FILE};
use crate::diagnostic::{ErrorContext, Result};
use crate::files::{FileSource, create_folders, digest};
use crate::ledger::EventKind;
use crate::model::{AttemptId, Cancel, PinKey};
use crate::runtime::Destination;
use std::fs;

/// The name of a round's prompt in the supplies folder, labctl's read-only folder in the workspace.
pub fn prompt_file(round: u32) -> String {
    if round == 1 { PROMPT_FILE.into() } else { format!("round-{round}.md") }
}

/// An assignment's prompt, as it was rendered for one worker.
pub struct Prompt {
    text: String,
    /// The key under which the lab's file store has the text.
    digest: String,
}

/// Starts the worker and gives it the prompt, the guidance and the assignment's starting files. Returns the prompt, if
/// the setup has one.
pub fn provision(condition: &Condition, worker: &mut Worker, cancel: &Cancel) -> Result<Option<Prompt>> {
    let setup = &condition.setup;
    // Damaged checks would otherwise be found only after the agent has been paid for.
    if let Some(assignment) = &setup.assignment {
        assignment.checks().verify()?;
    }
    worker.start(cancel)?;
    pin_versions(worker)?;
    let info = &worker.info;
    let mut supplies = messages::agent_scripts();
    let mut prompt = None;
    if let Some(text) = setup.prompt(&worker.identity(), &info.work, &info.supplies, &info.environment)? {
        supplies.insert(PROMPT_FILE, FileSource::text(text.clone()));
        prompt = Some(Prompt { digest: digest(text.as_bytes()).doing("hash the prompt")?, text });
    }
    guidance::give(condition, worker, supplies)?;
    match &setup.assignment {
        // The worker of a Harbor task has had its starting files since it started.
        Some(assignment) if assignment.harbor.is_some() => {
            if matches!(condition.agent, Agent::Reference) {
                worker.with_workspace(|workspace| harbor::start::put_solution(workspace, assignment))?;
            }
        }
        // Earlier work takes the place of the starter, and `assign` copies that in.
        Some(assignment) if condition.from.is_none() && !matches!(condition.agent, Agent::Replay) => {
            worker.put(Destination::Work, &assignment.starter())?
        }
        _ => {}
    }
    // If this fails, the first measurement during the agent's turn takes its place.
    let services_disk = worker.handle().services_disk_used(cancel);
    worker.services_disk_at_start = services_disk.unwrap_or_default();
    Ok(prompt)
}

/// Records that a provisioned worker is the attempt's, saves the prompt, and loads any earlier work to start from.
pub fn assign(journal: &Journal, condition: &Condition, worker: &Worker, prompt: Option<Prompt>) -> Result<()> {
    let context = journal.context;
    let folder = journal.folder();
    let digest = prompt.as_ref().map(|prompt| prompt.digest.as_str());
    journal.write(|ledger| ledger.record_start(journal.claim()?, &worker.id, digest, &worker.info))?;
    context.when_there_is_room(|| {
        in_use::write(context.lab, &worker.id, &worker.info)?;
        create_folders(&folder).doing_in_lab(format!("create {}", folder.display()))?;
        let Some(prompt) = &prompt else { return Ok(()) };
        // It is stored only once the ledger names it, so that `labctl rm` cannot take it for unused.
        context.lab.store().add(&FileSource::text(prompt.text.clone())).doing_in_lab("store the prompt")?;
        fs::write(folder.join(PROMPT_FILE), &prompt.text).doing_in_lab("save the prompt")
    })?;
    if !worker.info.unenforced.is_empty() {
        let text =
            format!("the {} runtime does not enforce: {}", context.runtime.kind(), worker.info.unenforced.join(", "));
        journal.record(EventKind::Unenforced, &text)?;
        context.warn_once(text);
    }
    if let Some(earlier) = &journal.claim()?.replay_of {
        return worker.put_archive(Destination::Work, context.pack_saved_work(earlier)?);
    }
    match &condition.from {
        Some(earlier) => load_earlier_work(journal, worker, earlier),
        None => Ok(()),
    }
}

/// Runs those of the stack's `versions` commands whose answers the batch has not yet recorded, and records them.
/// It is done before any agent has touched the worker.
fn pin_versions(worker: &Worker) -> Result<()> {
    let context = worker.context;
    let setup = worker.setup;
    for (name, script) in &setup.stack.versions {
        let pin = PinKey::ServiceVersion { name: name.clone(), of: context.stack_use(setup) };
        if !context.ledger.pins(&context.batch)?.contains_key(&pin) {
            let version =
                worker.run_script(script)?.required_to(format!("learn the {name} version with `{script}`"))?;
            context.ledger.add_pin(&context.batch, &pin, version.trim())?;
        }
    }
    Ok(())
}

/// Copies an earlier attempt's saved work into the worker, and runs the stack's `load` command.
/// Work that does not load gives only a warning, since the operator may have opened it to find out why.
fn load_earlier_work(journal: &Journal, worker: &Worker, earlier: &AttemptId) -> Result<()> {
    worker.put_archive(Destination::Work, journal.context.pack_saved_work(earlier)?)?;
    let Some(load) = &worker.setup.stack.load else { return Ok(()) };
    let loaded = worker.run_script(load)?;
    worker.cancel.check()?;
    if loaded.succeeded() {
        return Ok(());
    }
    let first_line = loaded.stdout.lines().next().unwrap_or_default();
    journal.warn(EventKind::Warning, &format!("the saved work does not load: {first_line}"))
}
