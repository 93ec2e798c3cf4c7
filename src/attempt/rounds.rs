//! Sets up a further round for an agent whose work failed. It is told only the names of the criteria that it failed.

use super::journal::Journal;
use super::provision::prompt_file;
use super::worker::Worker;
use super::{agent_log, check_program, grader, harbor, services};
use crate::agent::{OutputReader, PROMPT_FILE};
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::files::{FileSet, FileSource, create_folders};
use crate::ledger::EventKind;
use crate::outcome::Ruling;
use crate::runtime::{self, Destination};
use std::fs;

/// What an agent is told at the start of a further round.
pub struct Feedback {
    /// The round that is about to begin.
    round: u32,
    failed_names: Vec<String>,
    prompt: String,
}

impl Feedback {
    /// Writes the prompt for `round`. `failed` is the ruling on the round before.
    pub fn new(journal: &Journal, output: &OutputReader, round: u32, failed: &Ruling) -> Result<Self> {
        let mut failed_names: Vec<String> = failed.grade.failed_criteria().map(str::to_owned).collect();
        if failed_names.is_empty() {
            failed_names.push("the checks run to their end".into());
        }
        let list: String = failed_names.iter().map(|name| format!("- {name}\n")).collect();
        let mut prompt = format!("Your work failed these checks:\n{list}\nMend it, and stop when you are done.\n");
        // An agent with no conversation to continue needs the assignment again.
        if output.conversation.is_none() {
            let assignment = fs::read_to_string(journal.folder().join(PROMPT_FILE)).doing("read the prompt")?;
            prompt = format!("{assignment}\n{prompt}");
        }
        Ok(Self { round, failed_names, prompt })
    }

    /// Removes any process or file that the checks left in the agent's workspace, and puts the new prompt in.
    ///
    /// Returns the error's text if the workspace cannot be used again, which the agent may have caused. If something
    /// outside the worker explains the failure, it is an `Err`.
    pub fn prepare_workspace(&self, worker: &Worker) -> Result<Option<String>> {
        let mut files = FileSet::default();
        files.insert(prompt_file(self.round), FileSource::text(self.prompt.clone()));
        let prepare = || {
            if let (Some(assignment), Some(trial)) = (&worker.setup.assignment, worker.setup.harbor()) {
                // What its agent has left running is part of the work.
                worker.start_workspace()?;
                worker.with_workspace(|workspace| harbor::verifier::remove_tests(workspace, assignment, trial))?;
            } else {
                worker.stop_workspace()?;
                worker.start_workspace()?;
            }
            runtime::remove_supplies(&*worker.handle(), &worker.info, check_program::FOLDER_PREFIX)?;
            worker.put(Destination::SUPPLIES, &files)?;
            if worker.can_run_commands() { Ok(()) } else { Err(Error::broken("the workspace cannot run commands")) }
        };
        let Err(error) = prepare() else { return Ok(None) };
        worker.cancel.check()?;
        let report = services::report(worker, &worker.services()?);
        if report.engine_was_down || !report.interference.is_empty() {
            return Err(worker.mark_if_outage(error));
        }
        Ok(Some(error.summary()))
    }

    /// Moves the work and the grading of the round before into a folder of their own, and logs the feedback.
    pub fn record(&self, journal: &Journal) -> Result<()> {
        const ACTION: &str = "move the last round's files to their own folder";
        let folder = journal.folder();
        let grading = journal.grading_folder();
        let last_round = folder.join(format!("round-{}", self.round - 1));
        create_folders(&last_round).doing(ACTION)?;
        for path in [folder.join("work"), grader::first_run_folder(&grading), grading] {
            if let Some(name) = path.file_name()
                && path.exists()
            {
                fs::rename(&path, last_round.join(name)).doing(ACTION)?;
            }
        }
        agent_log::mark_round(&folder, &self.prompt);
        journal.record(EventKind::Feedback, &format!("round {}, told of: {}", self.round, self.failed_names.join(", ")))
    }
}
