//! Gathers what the ledger and the runtimes know about workers, for `labctl ps` and `labctl up` to print.

use super::Invocation;
use crate::agent::{OUTPUT_FILE, PROMPT_FILE};
use crate::batch;
use crate::diagnostic::Result;
use crate::ledger::{Ledger, Phase, RunnerRecord, WorkerRecord, WorkerRole, WorkerState};
use crate::model::Time;
use crate::ui;
use crate::ui::workers::{ServiceView, WorkerActivity, WorkerView};
use std::collections::{BTreeMap, BTreeSet};

/// Whether to measure the CPU, memory, network and disk that each service uses.
#[derive(Clone, Copy)]
pub enum ResourceUse {
    Measure,
    Skip,
}

/// Describes each of `workers`. If a runtime cannot list a worker's services, that is a warning and not an error.
pub fn gather(
    invocation: &Invocation,
    ledger: &Ledger,
    workers: Vec<WorkerRecord>,
    resource_use: ResourceUse,
) -> Result<Vec<WorkerView>> {
    let live_runners = batch::live_runners(ledger)?;
    // A set, since all the workers of one engine fail with the same text.
    let mut warnings = BTreeSet::new();
    let mut views = Vec::new();
    for worker in workers {
        let runtime = invocation.runtime(ledger, worker.runtime)?;
        let states = match runtime.worker(&worker.id).services() {
            Ok(states) => Some(states),
            Err(error) => {
                warnings.insert(error.summary());
                None
            }
        };
        let mut usage = match resource_use {
            ResourceUse::Measure => runtime.worker(&worker.id).usage().unwrap_or_default(),
            ResourceUse::Skip => BTreeMap::new(),
        };
        let services: Option<Vec<ServiceView>> = states.map(|states| {
            states
                .into_iter()
                .map(|state| ServiceView { usage: usage.remove(&state.name), state, cpus: None })
                .collect()
        });
        let observed = Observed {
            runner: live_runners.iter().find(|runner| worker.runner.as_ref() == Some(&runner.id)),
            phase: current_phase(ledger, &worker)?,
            is_host_unreachable: services.is_none() && runtime.placement().is_some(),
            services,
        };
        views.push(view(invocation, ledger, worker, observed));
    }
    for warning in &warnings {
        ui::warn(warning);
    }
    Ok(views)
}

/// What was found out about a worker beyond its record in the ledger.
struct Observed<'a> {
    /// The labctl process that runs it, if that is alive.
    runner: Option<&'a RunnerRecord>,
    /// The phase that its attempt is in.
    phase: Option<Phase>,
    /// Whether it is on one of the hosts in hosts.yaml, and that host did not answer.
    is_host_unreachable: bool,
    /// `None` if the runtime could not list them.
    services: Option<Vec<ServiceView>>,
}

fn view(invocation: &Invocation, ledger: &Ledger, worker: WorkerRecord, observed: Observed) -> WorkerView {
    let info = worker.site.as_ref();
    let prompt_copy = worker.attempt.as_ref().map(|attempt| ledger.attempt_folder(attempt).join(PROMPT_FILE));
    // The supplies are the read-only folder in the worker that holds the prompt and hints.
    let supplies = info.map(|info| info.supplies.clone());
    let prompt = match &supplies {
        Some(supplies) if worker.assignment.is_some() => Some(format!("{supplies}/{PROMPT_FILE}")),
        _ => None,
    };
    WorkerView {
        state: activity(&worker, &observed),
        prompt_text: prompt_copy.and_then(|file| std::fs::read_to_string(file).ok()),
        prompt,
        supplies,
        exec: exec_prefix(invocation, &worker),
        compose_file: invocation.lab.worker_folder(&worker.id).join("compose.yaml"),
        host: info.and_then(|info| info.host.clone()),
        work: info.map(|info| info.work.clone()),
        environment: info.map(|info| info.environment.clone()).unwrap_or_default(),
        heartbeat_at: observed.runner.map(|runner| runner.heartbeat_at),
        active_at: last_output_time(ledger, &worker),
        services: observed.services,
        number: worker.number,
        id: worker.id,
        role: worker.role,
        stack: worker.stack,
        assignment: worker.assignment,
        runtime: worker.runtime,
        batch: worker.batch,
        attempt: worker.attempt,
        created_at: worker.created_at,
    }
}

/// The one word that says what the worker is doing.
fn activity(worker: &WorkerRecord, observed: &Observed) -> WorkerActivity {
    // These are meant to have no runner: `up` left them for the operator, or their work could not be saved.
    if worker.runner.is_none() && matches!(worker.state, WorkerState::Held | WorkerState::Unsaved) {
        return WorkerActivity::Recorded(worker.state);
    }
    if observed.is_host_unreachable {
        return WorkerActivity::Unreachable;
    }
    if observed.runner.is_none() {
        return WorkerActivity::Orphaned;
    }
    // A worker with no attempt was started early, for a trial or a grading. A regrade's grader never has one.
    let is_early_grader =
        worker.role == WorkerRole::Grader && observed.runner.is_some_and(|runner| runner.batch.is_some());
    if (worker.number.is_some() || is_early_grader) && worker.attempt.is_none() {
        return if worker.state == WorkerState::Starting { WorkerActivity::Warming } else { WorkerActivity::Warm };
    }
    match observed.phase {
        Some(phase) => WorkerActivity::InPhase(phase),
        None => WorkerActivity::Recorded(worker.state),
    }
}

fn current_phase(ledger: &Ledger, worker: &WorkerRecord) -> Result<Option<Phase>> {
    let Some(attempt) = &worker.attempt else { return Ok(None) };
    Ok(ledger.phases(attempt)?.pop().map(|latest| latest.phase))
}

/// When the worker's agent last printed anything.
fn last_output_time(ledger: &Ledger, worker: &WorkerRecord) -> Option<Time> {
    // Only an agent's worker has a number.
    worker.number?;
    let output = ledger.attempt_folder(worker.attempt.as_ref()?).join(OUTPUT_FILE);
    let modified = output.metadata().ok()?.modified().ok()?;
    jiff::Timestamp::try_from(modified).ok().map(Time::from)
}

/// The first words of a command line that runs, in the worker, whatever command is appended.
fn exec_prefix(invocation: &Invocation, worker: &WorkerRecord) -> Vec<String> {
    let program = std::env::current_exe().map_or_else(|_| "labctl".into(), |path| path.display().to_string());
    let lab = invocation.lab.root().to_string_lossy();
    [&program, "--lab", &lab, "exec", worker.id.as_ref(), "--"].map(str::to_owned).into()
}
