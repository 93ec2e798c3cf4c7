//! Brings one worker's project up or down with Docker Compose.

use super::compose::compose;
use super::engine::Engine;
use super::proxies::ConfigWithoutProxies;
use super::resources::{self, ResourceKind};
use super::{client, container, image_store, podman, project};
use crate::diagnostic::Result;
use crate::files::FileSet;
use crate::model::{Cancel, CountGuard, LabId, WorkerId};
use crate::process::{Command, Finished};
use crate::runtime::{LaunchOptions, OwningLab, WorkerSpec};
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

/// How many times a start is tried while other processes keep taking the subnet that was chosen for it.
const MAX_START_TRIES: usize = 8;

/// What Docker and Podman say when a network's subnet is taken.
const SUBNET_CONFLICTS: [&str; 2] = ["overlaps", "is already used"];

/// How many Compose commands at once keep one of the engine's CPUs busy. More would only make each of them slower.
const COMMANDS_PER_CPU: usize = 3;
/// The most Compose commands at once for an engine on this machine, however many CPUs it has.
const MAX_LOCAL_COMMANDS: usize = 32;
/// The same for a remote engine. Each command opens several connections, and an SSH server turns callers away when
/// too many arrive together.
const MAX_REMOTE_COMMANDS: usize = 3;
/// How many times as many commands may run at once if they mostly wait for a service.
const WAITING_COMMANDS_FACTOR: usize = 3;

/// How long `compose up` gets to end by itself after a cancel. Killing it halfway leaves the engine creating things
/// that a `down` would miss.
const UP_GRACE_PERIOD: Duration = Duration::from_secs(5);

/// The longest that a removal holds back to let starts go first.
const MAX_REMOVAL_DELAY: Duration = Duration::from_secs(2);

/// The pause before each further try at removing what Compose has left, in milliseconds.
const REMOVAL_RETRY_PAUSES_MS: [u64; 4] = [0, 200, 1000, 3000];

/// Creates and starts the worker's containers, without waiting for all of them to be ready.
pub fn up(
    engine: &Engine,
    owner: &OwningLab,
    worker: &WorkerId,
    spec: &WorkerSpec,
    launch: &LaunchOptions,
) -> Result<()> {
    write_seccomp_profiles(spec, &owner.folder(worker))?;
    let mut finished = run_compose_up(engine, owner, worker, spec, launch)?;
    for _ in 1..MAX_START_TRIES {
        if !failed_on_taken_subnet(&finished) {
            break;
        }
        down(engine, &owner.id, worker)?;
        engine.subnets.clear_cache();
        finished = run_compose_up(engine, owner, worker, spec, launch)?;
    }
    client::stdout_or_error(finished, "start the worker's Compose project")
        .map_err(|error| image_store::explain_full_disk(error, engine))?;
    Ok(())
}

/// Writes the seccomp profiles that the services name into the worker's folder, where Compose looks for them.
fn write_seccomp_profiles(spec: &WorkerSpec, folder: &Path) -> Result<()> {
    let mut profiles = FileSet::default();
    for name in spec.project.services().flat_map(|service| service.seccomp_profiles()) {
        if let Some(profile) = spec.templates.get(&name) {
            profiles.insert(&name, profile.clone());
        }
    }
    profiles.write_to(folder)
}

/// Waits for a turn, writes the worker's Compose file with newly chosen subnets, and runs `compose up` once.
fn run_compose_up(
    engine: &Engine,
    owner: &OwningLab,
    worker: &WorkerId,
    spec: &WorkerSpec,
    launch: &LaunchOptions,
) -> Result<Finished> {
    // The long form of `depends_on` has conditions, such as that a service is healthy, and Compose waits for those.
    let mostly_waits = spec.project.services().any(|service| service.keys["depends_on"].is_object());
    let _pending_start = if mostly_waits { None } else { Some(CountGuard::increment(&engine.pending_starts)) };
    let limit = max_commands_at_once(engine)?;
    let _permit = if mostly_waits {
        engine.waiting_compose_commands.acquire(WAITING_COMMANDS_FACTOR * limit, launch.cancel)?
    } else {
        engine.compose_commands.acquire(limit, launch.cancel)?
    };

    let project = project::for_worker(spec, owner, worker, engine, launch)?;
    let file = project.write(&owner.folder(worker))?;
    let command = waiting_compose(["--ansi", "never", "--file"]).arg(file).args(["up", "--detach", "--no-build"]);
    let mut command =
        engine.add_address_to(command).timeout(launch.ready_timeout).cancel_on(launch.cancel).grace(UP_GRACE_PERIOD);
    for (variable, value) in project.secrets.operator_variables() {
        command = command.env(variable, value);
    }
    let config = ConfigWithoutProxies::create()?;
    if let Some(config) = &config {
        command = config.apply_to(command);
    }
    podman::with_health_checks(engine, &owner.id, worker, || command.capture())
}

fn failed_on_taken_subnet(finished: &Finished) -> bool {
    !finished.succeeded() && SUBNET_CONFLICTS.iter().any(|phrase| finished.stderr.contains(phrase))
}

/// Removes the worker's containers, networks and volumes, and fails if any of them remains.
pub fn down(engine: &Engine, lab: &LabId, worker: &WorkerId) -> Result<()> {
    if !engine.is_marked_unreachable() {
        kill_running_containers(engine, lab, worker)?;
        let_starts_go_first(engine);
        run_compose_down(engine, worker)?;
    }
    // Compose can exit 0 with things left. So the removal has worked only when nothing has the worker's label.
    let mut failure = resources::remove_leftovers(engine, lab, worker)?;
    for pause in REMOVAL_RETRY_PAUSES_MS {
        if failure.is_none() {
            break;
        }
        std::thread::sleep(Duration::from_millis(pause));
        failure = resources::remove_leftovers(engine, lab, worker)?;
    }
    match failure {
        Some(error) => Err(error),
        None => Ok(()),
    }
}

/// Saves Compose from signalling each container twice, since every signal starts a `runc`. Compose stops any survivor.
fn kill_running_containers(engine: &Engine, lab: &LabId, worker: &WorkerId) -> Result<()> {
    let containers = resources::find(engine, ResourceKind::Container, lab, Some(worker))?;
    // All at once, since each call mostly waits for the kernel to take the container's network apart.
    std::thread::scope(|scope| {
        for container in containers.iter().filter(|container| container["State"] == "running") {
            scope.spawn(|| container::try_kill(engine, resources::id_of(container)));
        }
    });
    Ok(())
}

/// Waits a little while workers are starting. An agent may be waiting for a start, but none waits for a removal.
fn let_starts_go_first(engine: &Engine) {
    let began = Instant::now();
    while engine.pending_starts.load(SeqCst) > 0 && began.elapsed() < MAX_REMOVAL_DELAY {
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Waits for a turn and runs `compose down`, whose exit status is ignored.
fn run_compose_down(engine: &Engine, worker: &WorkerId) -> Result<()> {
    let _permit = engine.compose_commands.acquire(max_commands_at_once(engine)?, &Cancel::default())?;
    let name = project::project_name(worker);
    let command = waiting_compose(["--project-name", &name, "down", "--timeout", "0", "--volumes", "--remove-orphans"]);
    engine.add_address_to(command).capture()?;
    Ok(())
}

/// A Compose command that does little but wait for the engine. On one thread, Go's runtime takes less CPU for that.
fn waiting_compose<'a>(arguments: impl IntoIterator<Item = &'a str>) -> Command {
    compose(arguments).env("GOMAXPROCS", "1")
}

fn max_commands_at_once(engine: &Engine) -> Result<usize> {
    let max = if engine.socket()?.is_some() { MAX_LOCAL_COMMANDS } else { MAX_REMOTE_COMMANDS };
    Ok((engine.facts()?.cpus as usize * COMMANDS_PER_CPU).min(max))
}
