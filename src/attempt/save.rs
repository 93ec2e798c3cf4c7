//! Puts an attempt's work and logs on this machine's disk, before its worker is removed.
//!
//! They come from the worker, or for a retry from an earlier attempt whose agent had already finished.

use super::harbor::{artifacts, hooks};
use super::journal::Journal;
use super::worker::Worker;
use super::{Condition, Mailbox, duplicates, save_traffic, services, uptake};
use crate::agent::{Agent, OUTPUT_FILE, PROMPT_FILE, TIMES_FILE, TRAFFIC_FILE};
use crate::diagnostic::{Error, ErrorContext, ErrorKind, Result};
use crate::files::{self, FileSet, Manifest, SaveSummary, Saver};
use crate::ledger::{DuplicateFile, EventKind, SavedAttempt};
use crate::model::{AttemptId, counted};
use crate::outcome::{Evidence, Terms, TurnEvidence};
use crate::stack::WORKSPACE;
use std::fs;

/// How the name of a folder of half-saved work begins. The id of the labctl process that writes it follows.
const PARTIAL_PREFIX: &str = "saving-";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SaveResult {
    Saved,
    /// There is no workspace left to save from.
    WorkerGone,
}

/// An earlier attempt whose agent had finished, with the evidence that a retry takes over.
pub struct FinishedTurn {
    pub attempt: AttemptId,
    pub evidence: Evidence,
}

/// Ends the agent, then saves the logs and the work. Work is never saved twice.
pub fn save(journal: &Journal, condition: &Condition, worker: &Worker) -> Result<SaveResult> {
    let context = journal.context;
    let is_saved = context.ledger.is_saved(&journal.attempt)?;
    let states = worker.services()?;
    if !states.iter().any(|state| state.name == WORKSPACE) {
        return Ok(if is_saved { SaveResult::Saved } else { SaveResult::WorkerGone });
    }
    // Nothing has monitored a worker that `labctl up` left to the operator, so its failures and notes are still unread.
    if matches!(condition.agent, Agent::Operator) && !is_saved {
        journal.warn_of_failures(&services::failures(worker, &states))?;
        Mailbox::of(journal, worker).collect()?;
    }
    if !is_saved {
        uptake::access_times::note_opened_hints(journal, worker);
    }
    worker.end_agent()?;
    let trial = condition.setup.harbor();
    if let Some(trial) = trial.filter(|_| !is_saved) {
        for warning in worker.with_workspace(|workspace| hooks::run_all(workspace, trial))? {
            journal.warn(EventKind::Warning, &warning)?;
        }
    }
    let shortened_logs = worker.logs().save_all(&journal.folder().join("logs"))?;
    for service in &shortened_logs {
        let text = format!("the log of `{service}` was too long, so only its start and its end are saved");
        journal.warn(EventKind::Warning, &text)?;
    }
    let requests = save_traffic::save(journal, condition, worker)?;
    if !is_saved {
        if let Err(error) = uptake::record(journal, condition, &requests, &shortened_logs) {
            journal.warn(EventKind::Warning, &format!("what the agent has read is unknown: {}", error.summary()))?;
        }
        let copy = |saver: &mut Saver| match trial {
            Some(trial) => worker.with_workspace(|workspace| artifacts::save_work(workspace, trial, saver)),
            None => worker.handle().save(&worker.info, saver),
        };
        let saved = write_work_folder(journal, condition, &worker.info.work, copy)?;
        warn_of_omissions(journal, &saved)?;
        warn_of_duplicates(journal, condition)?;
    }
    Ok(SaveResult::Saved)
}

/// Adds to the error of a failed save which worker it concerns, and what the operator can do about it.
pub fn explain_failure(worker: &Worker, error: Error) -> Error {
    let name = worker.number.map_or_else(|| worker.id.to_string(), |number| number.to_string());
    let hint =
        format!("the worker stays; mend the cause and run `labctl down {name}`, or add --discard to give the work up");
    error.about(format!("the work of worker {name} is not saved")).hint(hint)
}

/// For a retry, finds the latest attempt at the same trial whose saved work it can grade without running the agent.
/// `terms` are the retry's own, and stand in for those of an attempt that has no stored evidence.
pub fn find_finished_turn(journal: &Journal, terms: &Terms) -> Result<Option<FinishedTurn>> {
    let ledger = journal.context.ledger;
    if journal.claim()?.retry_of.is_none() {
        return Ok(None);
    }
    for SavedAttempt { attempt, ending } in ledger.saved_attempts_of_same_trial(&journal.attempt)? {
        let earlier = match ledger.own_evidence(&attempt)? {
            Some(evidence) => evidence,
            None => {
                Evidence { terms: terms.clone(), turn: Some(TurnEvidence::recorded(ending)), ..Evidence::default() }
            }
        };
        let Some(evidence) = earlier.for_retry() else { continue };
        match ledger.verify_work(&attempt) {
            Ok(()) => return Ok(Some(FinishedTurn { attempt, evidence })),
            Err(lost) if lost.kind() == ErrorKind::LostWork => {
                journal.warn(EventKind::Warning, &format!("{}, so it is not graded", lost.message()))?;
            }
            Err(error) => return Err(error),
        }
    }
    Ok(None)
}

/// Copies the work, the logs and the figures of an earlier attempt, so that its agent need not run again.
pub fn inherit(journal: &Journal, condition: &Condition, earlier: &AttemptId) -> Result<()> {
    journal.write(|ledger| ledger.inherit_turn(journal.claim()?, earlier))?;
    journal.context.when_there_is_room(|| copy_files(journal, condition, earlier))?;
    journal.record(EventKind::Retry, &format!("grading the work of {earlier}, whose agent had finished"))
}

fn copy_files(journal: &Journal, condition: &Condition, earlier: &AttemptId) -> Result<()> {
    let ledger = journal.context.ledger;
    write_work_folder(journal, condition, "", |saver| {
        saver.add_folder(&ledger.work_folder(earlier)).doing(format!("copy the work of {earlier}"))
    })?;
    let from = ledger.attempt_folder(earlier);
    let to = journal.folder();
    for name in ["logs", "grading"] {
        FileSet::from_folder(&from.join(name))?.write_to(&to.join(name))?;
    }
    for name in [PROMPT_FILE, OUTPUT_FILE, TIMES_FILE, TRAFFIC_FILE].into_iter().filter(|name| from.join(name).exists())
    {
        fs::copy(from.join(name), to.join(name)).doing(format!("copy the {name} of {earlier}"))?;
    }
    Ok(())
}

/// Writes the attempt's `work/` folder from what `fill` gives to the saver. `origin` is where the files were in the worker.
///
/// The files go into a temporary folder first, so `work/` appears only when it is whole and on the disk.
fn write_work_folder(
    journal: &Journal,
    condition: &Condition,
    origin: &str,
    fill: impl FnOnce(&mut Saver) -> Result<()>,
) -> Result<SaveSummary> {
    let ledger = journal.context.ledger;
    let claim = journal.claim()?;
    let folder = journal.folder();
    let work = ledger.work_folder(&claim.attempt);
    let partial = folder.join(format!("{PARTIAL_PREFIX}{}", claim.runner));
    let action = format!("save the work in {}", work.display());
    let mut saver = Saver::new(&partial, origin.as_ref(), &condition.setup.stack.save).doing(&action)?;
    let filled = fill(&mut saver).and_then(|()| files::flush_tree(&partial).doing(&action));
    let saved = saver.finish();
    let put_in_place = |manifest: &Manifest| {
        fs::write(ledger.manifest_path(&claim.attempt), &manifest.0)?;
        files::remove_tree(&work)?;
        fs::rename(&partial, &work)
    };
    let recorded = filled.and_then(|()| {
        let manifest = Manifest::of_folder(&partial).doing(&action)?;
        let digest = manifest.digest().doing(&action)?;
        ledger.place_work(claim, || put_in_place(&manifest).doing(&action))?;
        fs::File::open(&folder).and_then(|folder| folder.sync_all()).doing(&action)?;
        ledger.record_saved(claim, &saved, &digest)
    });
    // This process's temporary folder always goes. Those of a labctl that died go only once there is a whole copy.
    if let Ok(entries) = fs::read_dir(&folder) {
        for entry in entries.flatten() {
            let is_partial = entry.file_name().as_encoded_bytes().starts_with(PARTIAL_PREFIX.as_bytes());
            if entry.path() == partial || (recorded.is_ok() && is_partial) {
                let _ = files::remove_tree(&entry.path());
            }
        }
    }
    recorded?;
    Ok(saved)
}

/// Warns of the files that the saver left out.
fn warn_of_omissions(journal: &Journal, saved: &SaveSummary) -> Result<()> {
    if saved.omitted == 0 {
        return Ok(());
    }
    let more = if saved.omitted > saved.omissions.len() as u64 { "; and more" } else { "" };
    let count = counted(saved.omitted as usize, "item");
    journal.warn(EventKind::Warning, &format!("{count} not saved: {}{more}", saved.omissions.join("; ")))
}

/// Stores the fingerprints of the saved files, and warns if another attempt has saved an identical file.
fn warn_of_duplicates(journal: &Journal, condition: &Condition) -> Result<()> {
    let ledger = journal.context.ledger;
    let attempt = &journal.attempt;
    let fingerprints = duplicates::fingerprints(&ledger.work_folder(attempt), &condition.setup);
    if fingerprints.is_empty() {
        return Ok(());
    }
    let duplicates = ledger.add_fingerprints(attempt, &fingerprints)?;
    // The reference agent's work and reopened work are copies by design.
    if condition.agent.is_built_in() || condition.from.is_some() {
        return Ok(());
    }
    let Some(DuplicateFile { path, other_attempt: other }) = duplicates.first() else { return Ok(()) };
    let rest = if duplicates.len() > 1 { format!(" ({} such files in all)", duplicates.len()) } else { String::new() };
    journal.warn(EventKind::Warning, &format!("{} is byte-identical to a file of {other}{rest}", path.escape_debug()))
}
