//! Lets an agent whose work failed go on, knowing only the names of the criteria that it failed.

use super::journal::Journal;
use super::worker::Worker;
use super::{PROMPT_FILE, checks, grader, services};
use crate::agent::Transcript;
use crate::diagnostic::{Context as _, Error, Result};
use crate::files::{FileSet, Source};
use crate::ledger::EventKind;
use crate::outcome::Ruling;
use crate::runtime::Destination;
use std::fs;

/// The name of a round's prompt in the supplies folder.
pub fn prompt_file(round: u32) -> String {
    if round == 1 { PROMPT_FILE.into() } else { format!("round-{round}.md") }
}

/// Takes away whatever live checks left running or readable, which must not meet the agent.
///
/// Returns what went wrong if the workspace cannot be used again, and nothing outside the worker explains that.
pub fn clear_workspace(worker: &Worker) -> Result<Option<String>> {
    let clear = || {
        worker.stop_workspace()?;
        worker.start_workspace()?;
        worker.context.runtime.withdraw(&worker.id, &worker.site, checks::FOLDER_PREFIX)?;
        if worker.answers() { Ok(()) } else { Err(Error::broken("it runs no command")) }
    };
    let Err(error) = clear() else { return Ok(None) };
    worker.cancel.check()?;
    let report = services::report(worker, &worker.services()?);
    if report.engine_was_down || !report.interference.is_empty() {
        return Err(worker.explain(error));
    }
    Ok(Some(error.summary()))
}

/// Keeps the work and the grading of the round before `round`, and gives the agent its new prompt.
pub fn tell_failures(
    journal: &Journal,
    worker: &Worker,
    transcript: &Transcript,
    round: u32,
    failed: &Ruling,
) -> Result<()> {
    const ACTION: &str = "keep the round";
    let (folder, grading) = (journal.folder(), journal.grading_folder());
    let past = folder.join(format!("round-{}", round - 1));
    fs::create_dir_all(&past).doing(ACTION)?;
    for path in [folder.join("work"), grader::first_run_folder(&grading), grading] {
        if let Some(name) = path.file_name().filter(|_| path.exists()) {
            fs::rename(&path, past.join(name)).doing(ACTION)?;
        }
    }

    let mut names: Vec<&str> = failed.grade.failed_criteria().collect();
    if names.is_empty() {
        names.push("the checks run to their end");
    }
    let list: String = names.iter().map(|name| format!("- {name}\n")).collect();
    let mut prompt = format!("Your work failed these checks:\n{list}\nMend it, and stop when you are done.\n");
    // An agent with no conversation to continue needs the assignment again.
    if transcript.conversation.is_none() {
        prompt = format!("{}\n{prompt}", fs::read_to_string(folder.join(PROMPT_FILE)).doing("read the prompt")?);
    }
    let mut files = FileSet::default();
    files.insert(prompt_file(round), Source::text(prompt));
    worker.put(Destination::Supplies, &files)?;
    journal.record(EventKind::Feedback, &format!("round {round}, told of: {}", names.join(", ")))
}
