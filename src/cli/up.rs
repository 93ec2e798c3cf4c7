//! `labctl up` starts workers and leaves them up, with no agent, until `labctl down`.
//!
//! The rest of the code calls such workers "held". With `--watch` the command keeps running, and replaces them whenever
//! an edit changes the files that they were made from.

use super::options::{AgentAccessFlags, StackFlags};
use super::worker_views::{self, ResourceUse};
use super::{ExitStatus, Invocation};
use crate::batch::{BatchDraft, Runner, RuntimeChoice};
use crate::diagnostic::Result;
use crate::editing::LabWatcher;
use crate::lab::Plan;
use crate::ledger::BatchKind;
use crate::model::{BatchId, ProgressEvent, counted};
use crate::ui;
use crate::ui::workers::WorkerView;

#[derive(clap::Args)]
pub struct Args {
    /// How many workers to start [default: 1]
    #[arg(long, short, value_name = "N")]
    workers: Option<u32>,
    #[command(flatten)]
    stack: StackFlags,
    /// The name or folder of an assignment to set up in each worker, which `labctl down` then grades [default: none,
    /// so nothing is graded]
    #[arg(long, short, value_name = "NAME")]
    assignment: Option<String>,
    #[command(flatten)]
    access: AgentAccessFlags,
    /// Load the saved work of the attempt with this id, using the stack and assignment as they were then
    #[arg(long, value_name = "ATTEMPT", conflicts_with_all = ["assignment", "hints", "docs", "docs_url", "instructions", "skill", "mcp", "allow", "allow_private", "stack", "set", "sandbox"])]
    from: Option<String>,
    /// Keep running, and replace the workers after each valid edit of the lab's files. Only their work folders are
    /// carried over
    #[arg(long, conflicts_with = "from")]
    watch: bool,
}

pub fn run(invocation: &Invocation, args: Args) -> Result<ExitStatus> {
    let plan = Plan {
        workers: args.workers,
        assignments: Vec::from_iter(args.assignment),
        retries: Some(0),
        ..args.access.apply_to(args.stack.apply_to(invocation.base_plan()))
    };
    let draft = match &args.from {
        Some(given) => {
            let ledger = invocation.ledger()?;
            let result = ledger.find_result(given)?.require_saved_work()?;
            BatchDraft::for_earlier_attempt(
                &invocation.lab,
                &ledger.batch(&result.batch)?,
                &result,
                BatchKind::Up,
                plan.workers.unwrap_or(1),
            )?
        }
        None => BatchDraft::read(&invocation.lab, BatchKind::Up, plan.resolve(&invocation.lab)?)?,
    };
    let choice = invocation.choose_runtime(&draft, invocation.named_runtime(&plan, &draft)?)?;
    let requested = draft.settings.workers;
    invocation.as_runner(|runner| {
        // Watching begins first, so that an edit made while the workers start is not missed.
        let watcher = if args.watch { Some(LabWatcher::new(invocation.lab.root(), &[])?) } else { None };
        runner.recover_at_start(&*runner.runtime(choice.kind))?;
        let files_digest = draft.files.digest()?;
        let context = runner.create(draft, choice.clone())?;
        let started = runner.hold_all(&context, requested)?;
        let workers = worker_views::gather(invocation, runner.ledger, started, ResourceUse::Skip)?;
        print_workers(invocation, &workers, requested as usize);
        if let Some(watcher) = watcher
            && !workers.is_empty()
        {
            let batches = vec![context.batch.clone()];
            return WatchedWorkers { runner, plan: &plan, choice: &choice, files_digest, batches }
                .follow_edits(watcher);
        }
        Ok(if workers.len() == requested as usize { ExitStatus::Done } else { ExitStatus::Broken })
    })
}

/// Prints the workers that started, how to use them, and how many of the `requested` did not start.
fn print_workers(invocation: &Invocation, workers: &[WorkerView], requested: usize) {
    if invocation.json {
        ui::print_json(&workers);
    } else if let Some(first) = workers.first() {
        ui::workers::table(workers);
        let number = first.number.unwrap_or(1);
        let prompt_hint = match &first.prompt {
            Some(path) => format!("`labctl exec {number} -- cat {path}` shows the prompt, "),
            None => String::new(),
        };
        ui::print_stderr(&format!(
            "\n`labctl shell {number}` opens a worker, {prompt_hint}and `labctl down` saves and removes them all."
        ));
    }
    if workers.len() < requested {
        ui::print_stderr(&format!(
            "{} of {requested} workers did not start; `labctl results` lists them",
            requested - workers.len()
        ));
    }
}

/// The workers that `--watch` keeps in step with the lab's files.
struct WatchedWorkers<'a> {
    runner: &'a Runner<'a>,
    plan: &'a Plan,
    choice: &'a RuntimeChoice,
    /// The digest of the files that the workers were made from.
    files_digest: String,
    /// The batches that the workers may belong to. Each edit that is applied adds one.
    batches: Vec<BatchId>,
}

impl WatchedWorkers<'_> {
    /// Applies each edit, until Ctrl-C or until an edit finds that the workers have been removed.
    fn follow_edits(mut self, mut watcher: LabWatcher) -> Result<ExitStatus> {
        self.note("watching for edits; Ctrl-C ends this and leaves the workers up");
        while watcher.await_change(self.runner.cancel)? {
            if self.runner.held_by(&self.batches)?.is_empty() {
                self.note("the workers are gone");
                return Ok(ExitStatus::Done);
            }
            if let Err(error) = self.apply_edit() {
                self.runner.observer.observe(ProgressEvent::Problem(&error));
                self.note("the edit was not applied");
            }
        }
        Ok(ExitStatus::Interrupted)
    }

    /// Reads the lab again, and replaces the workers if any file that they use has changed.
    fn apply_edit(&mut self) -> Result<()> {
        let lab = self.runner.lab;
        let draft = BatchDraft::read(lab, BatchKind::Up, self.plan.resolve(lab)?)?;
        let digest = draft.files.digest()?;
        if digest != self.files_digest {
            let replaced = self.runner.replace_held(&mut self.batches, draft, self.choice.clone())?;
            self.note(&format!("applied the edit to {}", counted(replaced, "worker")));
            self.files_digest = digest;
        }
        Ok(())
    }

    fn note(&self, text: &str) {
        self.runner.observer.observe(ProgressEvent::Note(text));
    }
}
