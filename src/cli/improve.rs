//! `labctl improve` has an agent draft changes to the guidance, tests them, and writes a patch if one is shown to help.

use super::{ExitStatus, Invocation, detach, improve_output, run};
use crate::batch::{Runner, RuntimeChoice, send_notification};
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::improve::{Improvement, ImprovementState};
use crate::lab::{BatchPolicy, ImprovePlan, Plan};
use crate::ledger::{Batch, EventKind, Ledger};
use crate::model::{BatchId, Dollars, Prices};
use crate::report::ImprovementReport;
use crate::statistics::Measure;
use crate::ui;
use std::fs::File;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// A plan file with an agent, its guidance and assignments: its name in plans/, or its path. Flags override it
    plan: String,
    /// How many agents work at once [default: the plan's]
    #[arg(long, short, value_name = "N")]
    workers: Option<u32>,
    /// What a change must improve. For all but `pass` less is better [default: the plan's, else pass]
    #[arg(long, value_name = "MEASURE")]
    measure: Option<Measure>,
    #[command(flatten)]
    editor: EditorFlags,
    #[command(flatten)]
    testing: TestingFlags,
    /// Stop when all its steps together have spent this many dollars
    #[arg(long, value_name = "DOLLARS", help_heading = "Unattended")]
    batch_budget: Option<Dollars>,
    /// Start no attempt after this time of day or duration, such as 07:00 or 8h
    #[arg(long, value_name = "TIME", help_heading = "Unattended")]
    until: Option<String>,
    /// When it ends or stops, send its result as JSON to this shell command's stdin, or POST it to this URL
    #[arg(long, value_name = "SH|URL", help_heading = "Unattended")]
    notify: Option<String>,
    /// Run in the background, and print its id
    #[arg(long, short, help_heading = "Unattended")]
    detach: bool,
    /// Estimate the trials, time and cost of each step, and start nothing
    #[arg(long, help_heading = "Unattended")]
    dry_run: bool,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Editor")]
struct EditorFlags {
    /// The agent that drafts changes [default: the plan's own agent, with its model]
    #[arg(long, value_name = "NAME")]
    editor: Option<String>,
    /// Use this shell command as that agent
    #[arg(long, value_name = "SH", conflicts_with = "editor")]
    editor_command: Option<String>,
    /// The model that the editor uses
    #[arg(long, value_name = "NAME")]
    editor_model: Option<String>,
    /// Send the editor's model requests to this API instead
    #[arg(long, value_name = "URL")]
    editor_base_url: Option<String>,
    /// That model's prices, in dollars for a million input, cached and output tokens [default: those in prices.yaml]
    #[arg(long, value_name = "INPUT,CACHED,OUTPUT")]
    editor_prices: Option<Prices>,
    /// Have the editor's agent review the baseline too, as `labctl review --agent` does
    #[arg(long)]
    model_review: bool,
    /// How many changes are drafted [default: 3]
    #[arg(long, value_name = "N")]
    candidates: Option<u32>,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Testing")]
struct TestingFlags {
    /// Use this batch as the baseline [default: a recent one with the same inputs, else a new one]
    #[arg(long, value_name = "BATCH")]
    baseline: Option<String>,
    /// The assignments of which the editor learns nothing, such as 'git-*' or a,b; '' for none [default: the last third]
    #[arg(long, value_name = "NAMES")]
    hold_out: Option<Vec<String>>,
    /// How many repeats each candidate gets before the best is chosen [default: 5]
    #[arg(long, value_name = "K")]
    screen_repeat: Option<u32>,
    /// How many candidates may be tried on new trials, best first, until one is confirmed [default: 2]
    #[arg(long, value_name = "N")]
    confirmations: Option<u32>,
    /// The most repeats in one confirmation [default: 50]
    #[arg(long, value_name = "K")]
    max_repeat: Option<u32>,
    /// The folder for the patch and its page [default: .labctl/improvements/ID]
    #[arg(long, value_name = "FOLDER")]
    out: Option<PathBuf>,
}

impl Args {
    fn apply_to(self, plan: Plan) -> Result<Plan> {
        let Self { workers, measure, batch_budget, until, notify, detach, dry_run, .. } = self;
        let EditorFlags {
            editor,
            editor_command,
            editor_model,
            editor_base_url,
            editor_prices,
            model_review,
            candidates,
        } = self.editor;
        let TestingFlags { baseline, hold_out, screen_repeat, confirmations, max_repeat, out } = self.testing;
        let out = out.map(std::path::absolute).transpose().doing("find the folder for --out")?;
        let improve = ImprovePlan {
            editor,
            editor_command,
            editor_model,
            editor_base_url,
            editor_prices,
            model_review,
            candidates,
            hold_out,
            screen_repeat,
            confirmations,
            max_repeat,
            baseline,
            out,
        };
        Ok(Plan { workers, measure, batch_budget, until, notify, detach, dry_run, improve, ..plan })
    }
}

pub fn run(mut invocation: Invocation, args: Args) -> Result<ExitStatus> {
    let mut plan = Plan::read(&invocation.lab, &args.plan)?.overridden_by(args.apply_to(invocation.base_plan())?);
    invocation.json = plan.json;
    if plan.workers.is_none() {
        plan.workers = run::workers_on_listed_hosts(&invocation, &plan)?;
    }
    if let [(first, _), _, ..] = &plan.variants[..] {
        ui::warn(&format!("the plan has several variants, and only the guidance of the first, `{first}`, is improved"));
    }
    let ledger = invocation.ledger()?;
    let improvement = Improvement::read(&invocation.lab, &ledger, &plan)?;
    let named_runtime = invocation.named_runtime(&plan, &improvement.draft)?;
    let estimates = improvement.estimate(&ledger)?;
    if let Some(step) = estimates.iter().find(|step| step.least.is_none()) {
        return Err(Error::bad_input(format!("`max-repeat` is too low for the {} to show anything", step.step))
            .hint("even a change that wins every pair needs 9 pairs, 8 of each assignment, and more after earlier confirmations"));
    }
    if plan.dry_run {
        improve_output::print_estimates(&invocation, &improvement, &estimates);
        return Ok(ExitStatus::Done);
    }
    if let Some(id) = improvement.find_unfinished(&ledger)? {
        ui::print_stderr(&format!("Carrying on with {id}, which has the same inputs and is not finished."));
        return resume(&invocation, &ledger, &ledger.batch(&id)?, &plan);
    }
    improvement.check_keys()?;
    improve_output::prepare_folder(&improvement.terms)?;
    let choice = invocation.choose_runtime(&improvement.draft, named_runtime)?;
    invocation.as_runner(|runner| {
        runner.recover_at_start(&*runner.runtime(choice.kind))?;
        let id = runner.create(improvement.into_draft(), choice.clone())?.batch;
        let improvement = Improvement::from_frozen(runner.lab, &runner.ledger.batch(&id)?)?;
        carry_on(&invocation, runner, &id, &improvement, choice, plan.detach)
    })
}

/// Carries on with the improvement `batch`, with the limits that `changes` sets in place of its own.
pub fn resume(invocation: &Invocation, ledger: &Ledger, batch: &Batch, changes: &Plan) -> Result<ExitStatus> {
    let mut batch = batch.clone();
    if let Some(budget) = changes.batch_budget {
        batch.settings["batch_budget"] = budget.0.into();
    }
    let mut improvement = Improvement::from_frozen(&invocation.lab, &batch)?;
    let settings = &mut improvement.draft.settings;
    settings.set_workers(changes.workers.unwrap_or(settings.workers))?;
    if changes.until.is_some() || settings.policy.is_past_deadline() {
        settings.policy.until = changes.until.as_deref().map(BatchPolicy::parse_deadline).transpose()?;
    }
    improvement.check_keys()?;
    let choice = invocation.choose_runtime(&improvement.draft, Some(batch.runtime))?;
    drop(lock(invocation, &batch.id)?);
    ledger.change_settings(&batch)?;
    ledger.clear_stop_request(&batch.id)?;
    invocation.as_runner(|runner| {
        // This fails if its software can no longer be had.
        let context = runner.reopen(&batch.id)?;
        runner.recover_at_start(&*context.runtime)?;
        carry_on(invocation, runner, &batch.id, &improvement, choice, changes.detach)
    })
}

fn carry_on(
    invocation: &Invocation,
    runner: &Runner,
    id: &BatchId,
    improvement: &Improvement,
    choice: RuntimeChoice,
    is_detached: bool,
) -> Result<ExitStatus> {
    let settings = &improvement.draft.settings;
    if is_detached {
        return detach::run_in_background(invocation, runner, id, settings.workers, settings.policy.until);
    }
    let _lock = lock(invocation, id)?;
    runner.ledger.record_runner_status(&runner.id, id, None)?;
    let notify = |result: &serde_json::Value| {
        let text = result["text"].as_str().unwrap_or_default();
        if let Some(Err(error)) = settings.policy.notify.as_ref().map(|target| send_notification(target, result, text))
        {
            ui::warn(&error.summary());
        }
    };
    let outcome = runner.keeping_awake(|| improvement.run(id, runner, choice)).inspect_err(|error| {
        let text = format!("The improvement has stopped before its end: {}", error.summary());
        notify(&serde_json::json!({"batch": id, "state": ImprovementState::Stopped, "text": text}));
    })?;
    let report = ImprovementReport::of(runner.lab, runner.ledger, &improvement.terms, outcome)?;
    let state = report.outcome.state;
    if state == ImprovementState::Stopped {
        runner.ledger.add_event(id, None, EventKind::Warning, &report.text)?;
    } else {
        improve_output::write_files(&report)?;
        runner.ledger.add_event(
            id,
            None,
            EventKind::Summary,
            &format!("{} See {}", report.text, report.page.display()),
        )?;
    }
    notify(&serde_json::json!(report));
    improve_output::print_report(invocation, &report);
    Ok(match state {
        ImprovementState::Proven | ImprovementState::NothingHelped => ExitStatus::Done,
        ImprovementState::Stopped if runner.cancel.is_requested() => ExitStatus::Interrupted,
        ImprovementState::Stopped | ImprovementState::Inconclusive => ExitStatus::Broken,
    })
}

/// Keeps any other labctl from running the improvement for as long as the file is open. Two would each begin its steps.
fn lock(invocation: &Invocation, id: &BatchId) -> Result<File> {
    let folder = invocation.lab.improvement_folder(id);
    let file =
        crate::files::create_folders(&folder).and_then(|()| File::open(&folder)).doing("lock the improvement")?;
    file.try_lock().map_err(|_| {
        Error::bad_input(format!("the improvement {id} is running already"))
            .hint(format!("`labctl cancel {id}` stops it"))
    })?;
    Ok(file)
}
