//! `labctl doctor` checks that this machine can run workers, and says how to mend each problem.
//!
//! It looks at the runtime, the memory, the disks, the ledger and, if one is named, an agent's model. Each check gives
//! one `Diagnosis`, which is one row of the output. A problem gives the exit status 1; a warning does not.

use super::invocation::new_runtime;
use super::options::StackFlags;
use super::{ExitStatus, Invocation, doctor_agent, doctor_lab};
use crate::batch::{self, BatchDraft, RuntimeChoice};
use crate::diagnostic::Result;
use crate::lab::Plan;
use crate::ledger::BatchKind;
use crate::model::{LabId, PinKey, Size, counted};
use crate::runtime::{Diagnosis, RuntimeInfo, Severity, WorkerMemory, WorkerSpec, free_memory};
use crate::stack::{ComposeProject, WorkerIdentity};
use crate::ui::{self, Table};

/// The least memory that a worker is assumed to need, unless its limits add up to less.
const MIN_WORKER_MEMORY: Size = Size::mebibytes(256);

#[derive(clap::Args)]
pub struct Args {
    /// Check that there is room for this many workers at once [default: 1]
    #[arg(long, short, value_name = "N")]
    workers: Option<u32>,
    /// Also prove this agent's key, endpoint and model, with one request for a few tokens
    #[arg(long, value_name = "NAME")]
    agent: Option<String>,
    /// The model to ask for in that request
    #[arg(long, value_name = "NAME", requires = "agent")]
    model: Option<String>,
    /// Send that request to this API, and not to the agent's usual one
    #[arg(long, value_name = "URL", requires = "agent")]
    base_url: Option<String>,
    #[command(flatten)]
    stack: StackFlags,
}

pub fn run(invocation: &Invocation, args: Args) -> Result<ExitStatus> {
    let Args { workers, agent, model, base_url, stack } = args;
    let plan = Plan { workers, agent, model, base_url, ..stack.apply_to(invocation.base_plan()) };
    let draft = BatchDraft::read(&invocation.lab, BatchKind::Up, plan.resolve(&invocation.lab)?)?;
    let workers = draft.settings.workers as usize;
    let choice = batch::choose(&invocation.lab, new_runtime, &draft, invocation.named_runtime(&plan, &draft)?);
    let mut diagnoses = match &choice {
        Ok(choice) => check_runtime(invocation, &draft, choice, workers)?,
        Err(error) => vec![Diagnosis::from_error("runtime", Severity::Problem, error)],
    };
    diagnoses.extend(Diagnosis::disk("lab disk", invocation.lab.root(), workers));
    diagnoses.extend(doctor_lab::check(invocation));
    if plan.agent.is_some() {
        diagnoses.push(doctor_agent::check(invocation, &draft, choice.ok().map(|choice| choice.kind))?);
    }

    if invocation.json {
        ui::print_json(&diagnoses);
    } else {
        print_table(&diagnoses);
    }
    let problems = diagnoses.iter().filter(|diagnosis| diagnosis.status == Severity::Problem).count();
    Ok(ExitStatus::from_failure_count(problems))
}

fn print_table(diagnoses: &[Diagnosis]) {
    let mut table = Table::without_headings();
    for Diagnosis { check, status, detail, fix } in diagnoses {
        table.add_row([&status.to_string(), check, detail]);
        if let Some(fix) = fix {
            table.add_row(["", "", &format!("→ {fix}")]);
        }
    }
    table.print();
}

/// Checks the chosen runtime, and its memory and disk, for `workers` workers of the draft's stack. Each better
/// runtime that could not be used gives a warning.
fn check_runtime(
    invocation: &Invocation,
    draft: &BatchDraft,
    choice: &RuntimeChoice,
    workers: usize,
) -> Result<Vec<Diagnosis>> {
    let stack = &draft.conditions[0].setup.stack;
    let info = &choice.probe;
    let mut diagnoses = Vec::new();
    for (kind, error) in &choice.passed_over {
        diagnoses.push(Diagnosis::from_error(&kind.to_string(), Severity::Warning, error));
    }
    diagnoses.push(Diagnosis::ok("runtime", format!("{} ({})", choice.kind, versions_and_cpus(info))));

    let mut project = stack.render(&WorkerIdentity::sample())?;
    if let Some(capacity) = info.capacity {
        project.clamp_limits(capacity);
    }
    let runtime = new_runtime(choice.kind, batch::owning_lab(&invocation.lab, LabId::generate()));
    let spec = WorkerSpec { project: &project, templates: &stack.templates, pins: &info.versions };
    diagnoses.extend(runtime.diagnose(&spec, workers));
    if let Some(available) = available_memory(info) {
        diagnoses.push(check_memory(&project, available, workers));
    }
    diagnoses.push(check_worker_disk(info, workers));
    if let Some(folder) = &info.image_disk {
        diagnoses.extend(Diagnosis::image_disk(folder, workers));
    }
    Ok(diagnoses)
}

/// Lists the versions of the runtime's programs and, if it is known, its number of CPUs.
fn versions_and_cpus(info: &RuntimeInfo) -> String {
    let versions = info.versions.iter().filter(|(name, _)| **name != PinKey::Engine);
    let mut facts: Vec<String> = versions.map(|(name, version)| format!("{name} {version}")).collect();
    if let Some(capacity) = info.capacity {
        facts.push(counted(capacity.cpus as usize * info.machines, "CPU"));
    }
    facts.join(", ")
}

/// The memory that all the workers together can have, if it is known.
fn available_memory(info: &RuntimeInfo) -> Option<Size> {
    match info.worker_memory {
        WorkerMemory::ThisMachine => Some(free_memory()),
        WorkerMemory::OtherMachine { total } => Some(total),
        WorkerMemory::ManagedElsewhere => info.capacity.map(|capacity| Size(capacity.memory.0 * info.machines as u64)),
    }
}

/// Checks that the workers fit into `available`. Few workers reach their memory limits at once, so it is only a
/// warning if the limits add up to more. It is a problem if even [`MIN_WORKER_MEMORY`] for each does not fit.
fn check_memory(project: &ComposeProject, available: Size, workers: usize) -> Diagnosis {
    let max_per_worker: u64 = project.services().filter_map(|service| service.limits().memory).sum();
    let min_per_worker = MIN_WORKER_MEMORY.0.min(max_per_worker);
    let max_total = Size(max_per_worker * workers as u64);
    let min_total = Size(min_per_worker * workers as u64);
    let fix = |per_worker: u64| {
        let fitting = (available.0 / per_worker.max(1)).max(1);
        format!("use --workers {fitting} or fewer, lower the stack's limits, or give the runtime more memory")
    };
    let detail = format!("{available} available; {} may take up to {max_total}", counted(workers, "worker"));
    let diagnosis = Diagnosis::ok("memory", detail);
    if min_total > available {
        diagnosis.into_problem(fix(min_per_worker))
    } else if max_total > available {
        diagnosis.into_warning(fix(max_per_worker))
    } else {
        diagnosis
    }
}

/// Checks the disk that holds the workers' files, or warns that it cannot be measured.
fn check_worker_disk(info: &RuntimeInfo, workers: usize) -> Diagnosis {
    let measured = info.worker_disk.as_ref().and_then(|folder| Diagnosis::disk("worker disk", folder, workers));
    measured.unwrap_or_else(|| Diagnosis {
        check: "worker disk".into(),
        status: Severity::Warning,
        detail: "it cannot be measured from this machine".into(),
        fix: Some("allow 1 GiB for each worker where they run; `docker system df` shows what an engine uses".into()),
    })
}
