//! Starts, uses and removes one worker, which is one running copy of a stack.
//!
//! The ledger records a worker before anything of it is created, and marks it removed only afterwards, so that
//! recovery can find whatever a crash leaves behind.

use super::agent_process::AgentProcess;
use super::service_logs::ServiceLogs;
use super::started_worker::StartedWorker;
use super::workspace::Workspace;
use super::{AttemptEvent, BatchContext, harbor, in_use};
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::files::{Archive, FileSet, create_folders, free_space};
use crate::lab::Setup;
use crate::ledger::{NewWorker, WorkerRecord, WorkerRole};
use crate::model::{AttemptId, AwakeInstant, Cancel, ProgressEvent, Size, Span, WorkerId, WorkerInfo};
use crate::process::{Command, Finished};
use crate::runtime::{
    self, Destination, Exec, LaunchOptions, OutsideObservations, ServiceState, ServiceStatus, WhenFull, WorkerHandle,
    WorkerSpec,
};
use crate::stack::{Secrets, WORKSPACE, WorkerIdentity};
use std::collections::BTreeMap;
use std::sync::OnceLock;
use std::time::{Duration, Instant};

const HOST_POLL_INTERVAL: Duration = Duration::from_secs(1);
const SERVICE_POLL_INTERVAL: Duration = Duration::from_millis(100);

/// A worker that this process is responsible for. Dropping it removes nothing: that takes [`Worker::remove`].
pub struct Worker<'a> {
    pub context: &'a BatchContext<'a>,
    pub setup: &'a Setup,
    pub id: WorkerId,
    /// The small number by which operators name it. Only an agent's worker has one.
    pub number: Option<u32>,
    pub role: WorkerRole,
    /// Its folders, variables and limits. Empty until the worker is ready.
    pub info: WorkerInfo,
    /// How much room the disk for its files had when this process started it, if that can be measured.
    pub free_disk_at_start: Option<Size>,
    /// The values to redact from whatever it prints.
    pub secrets: Secrets,
    /// The workspace's variables, with the secret ones. Empty unless this process has started the worker.
    pub variables: BTreeMap<String, String>,
    /// Stops the commands that run in it.
    pub cancel: Cancel,
    /// Its agent's command, when that has been started ahead of its turn.
    pub waiting_agent: Option<AgentProcess>,
    /// The disk that each service other than the workspace took before any agent began.
    pub services_disk_at_start: BTreeMap<String, Size>,
    /// Whether it counts, while it starts, against the number of agents that the batch runs at once.
    holds_a_slot: bool,
    /// When this process registered it or took it over.
    tracked_since: Instant,
}

/// Removes a worker that this process has started, and that nothing uses any more.
pub fn remove_unused(context: &BatchContext, id: WorkerId) -> Result<()> {
    // Removing needs neither its own setup nor its role.
    Worker::new(context, &context.conditions[0].setup, id, WorkerRole::Control).remove()
}

impl<'a> Worker<'a> {
    /// Records a new worker in the ledger, with `number` if that is free. Nothing is created until [`Self::start`].
    pub fn register(
        id: WorkerId,
        context: &'a BatchContext<'a>,
        setup: &'a Setup,
        attempt: Option<&AttemptId>,
        role: WorkerRole,
        number: Option<u32>,
    ) -> Result<Self> {
        let new = NewWorker {
            id: &id,
            batch: &context.batch,
            attempt,
            runner: context.runner,
            role,
            stack: &setup.stack.name,
            number,
        };
        let number = context.when_there_is_room(|| context.ledger.add_worker(&new))?;
        let holds_a_slot = role == WorkerRole::Agent && attempt.is_some();
        Ok(Self { number, holds_a_slot, ..Self::new(context, setup, id, role) })
    }

    /// A worker that the ledger already has, which another labctl may have started.
    pub fn from_record(context: &'a BatchContext<'a>, setup: &'a Setup, record: &WorkerRecord) -> Self {
        Self {
            number: record.number,
            info: record.site.clone().or_else(|| in_use::read(context.lab, &record.id)).unwrap_or_default(),
            secrets: Secrets::read(&context.lab.worker_folder(&record.id)),
            ..Self::new(context, setup, record.id.clone(), record.role)
        }
    }

    pub fn into_started(self) -> StartedWorker {
        let Self { id, role, info, free_disk_at_start, secrets, variables, tracked_since, .. } = self;
        StartedWorker { id, role, info, free_disk_at_start, secrets, variables, tracked_since }
    }

    pub fn from_started(context: &'a BatchContext<'a>, setup: &'a Setup, started: StartedWorker) -> Self {
        let StartedWorker { id, role, info, free_disk_at_start, secrets, variables, tracked_since } = started;
        Self { info, free_disk_at_start, secrets, variables, tracked_since, ..Self::new(context, setup, id, role) }
    }

    fn new(context: &'a BatchContext<'a>, setup: &'a Setup, id: WorkerId, role: WorkerRole) -> Self {
        Self {
            context,
            setup,
            id,
            number: None,
            role,
            info: WorkerInfo::default(),
            free_disk_at_start: None,
            secrets: Secrets::default(),
            variables: BTreeMap::new(),
            cancel: context.cancel().clone(),
            waiting_agent: None,
            services_disk_at_start: BTreeMap::new(),
            holds_a_slot: false,
            tracked_since: Instant::now(),
        }
    }

    /// What the stack's template and the prompt are told about this worker.
    pub fn identity(&self) -> WorkerIdentity {
        WorkerIdentity { id: self.id.clone(), index: self.number.unwrap_or(1) }
    }

    /// Renders the stack and starts its services. Returns once they are ready.
    pub fn start(&mut self, cancel: &Cancel) -> Result<()> {
        let context = self.context;
        let stack = &self.setup.stack;
        let mut project = stack.render(&self.identity())?;
        if let Some(capacity) = context.runtime_info.capacity {
            project.clamp_limits(capacity);
            project.add_missing_memory_limits(capacity);
        }
        self.secrets = project.secrets.clone();
        self.free_disk_at_start = context.runtime_info.worker_disk.as_deref().and_then(free_space);
        let folder = context.lab.worker_folder(&self.id);
        create_folders(&folder).doing_in_lab(format!("create {}", folder.display()))?;

        let created_at = OnceLock::new();
        let on_created = || {
            created_at.get_or_init(Instant::now);
            if self.holds_a_slot {
                context.tell_scheduler(AttemptEvent::WaitBegan(self.id.clone()));
            }
        };
        let options = self.launch_options(cancel, &on_created);
        let pins = context.pins_for(self.setup)?;
        let spec = WorkerSpec { project: &project, templates: &stack.templates, pins: &pins };
        let started = self.start_when_allowed(&spec, &options);
        context.tell_scheduler(AttemptEvent::WaitEnded(self.id.clone()));
        let host = context.runtime.placement().and_then(|hosts| hosts.host_of(&self.id));
        if started.is_ok() {
            context.tell_scheduler(AttemptEvent::WorkerStarted(host));
        } else if !cancel.is_requested() {
            context.tell_scheduler(AttemptEvent::WorkerFailedToStart(host));
        }
        self.info = started?;
        // The time says little of the services if they were seldom asked.
        if let Some(created_at) = created_at.get().filter(|_| options.slack.is_zero()) {
            context.start_times.record(&stack.name, created_at.elapsed());
        }
        // A runtime with no containers changes some, such as the services' addresses.
        self.variables = project.workspace().environment().into_iter().chain(self.info.environment.clone()).collect();
        for service in project.services() {
            self.logs().copy_start(service.name);
        }
        if let (Some(assignment), Some(trial)) = (&self.setup.assignment, self.setup.harbor()) {
            let prepare = |workspace: &Workspace| {
                harbor::start::prepare(&Workspace { cancel, ..*workspace }, self.setup, assignment, trial)
            };
            self.with_workspace(prepare)?;
        }
        context.when_there_is_room(|| context.ledger.record_ready(&self.id, &self.info))
    }

    /// Waits for room on a host, then starts the services. A stack with `stagger` starts one worker per CPU at a time.
    fn start_when_allowed(&self, spec: &WorkerSpec, options: &LaunchOptions) -> Result<WorkerInfo> {
        let context = self.context;
        self.await_host(options)?;
        // The permit is taken only after that wait, since a host may have no room until a grader has had a permit.
        let _permit = if self.setup.stack.stagger
            && let Some(capacity) = context.runtime_info.capacity
        {
            let total_cpus = capacity.cpus as usize * context.runtime_info.machines;
            Some(context.startup_limit.acquire(total_cpus, options.cancel)?)
        } else {
            None
        };
        runtime::start(&*context.runtime, &self.id, spec, options)
    }

    /// Where workers are spread over the hosts in `hosts.yaml`, waits until one of them has a slot for this worker.
    fn await_host(&self, options: &LaunchOptions) -> Result<()> {
        let context = self.context;
        let Some(hosts) = context.runtime.placement() else { return Ok(()) };
        let try_to_place = || hosts.place(&self.id, options.when_full);
        if try_to_place()? {
            return Ok(());
        }
        context.observer.observe(ProgressEvent::Note(&format!("{} waits for a slot on a host", self.id)));
        context.tell_scheduler(AttemptEvent::AwaitsHost(self.id.clone()));
        let poll_until_placed = || loop {
            options.cancel.sleep(HOST_POLL_INTERVAL)?;
            if try_to_place()? {
                return Ok(());
            }
        };
        let placed = poll_until_placed();
        context.tell_scheduler(AttemptEvent::NoLongerAwaitsHost(self.id.clone()));
        placed
    }

    fn launch_options<'c>(&self, cancel: &'c Cancel, on_created: &'c (dyn Fn() + Sync)) -> LaunchOptions<'c>
    where
        'a: 'c,
    {
        let context = self.context;
        let ready_timeout = self.setup.stack.ready_timeout;
        let check_timeout =
            self.setup.assignment.as_ref().map_or(Duration::ZERO, |assignment| assignment.check_timeout().0);
        let round_time = self.setup.timeout.0 + check_timeout + ready_timeout.0;
        // Doubled, since a worker that is started ahead of need may wait through another's rounds before its own.
        let time_needed = round_time * context.policy.rounds * 2;
        let when_full = match self.role {
            WorkerRole::Agent if context.can_resume || context.conditions[0].agent.is_built_in() => WhenFull::Wait,
            WorkerRole::Agent => WhenFull::Refuse,
            WorkerRole::Grader | WorkerRole::Control | WorkerRole::Preflight => WhenFull::Exceed,
        };
        let is_awaited = self.holds_a_slot
            || matches!(self.role, WorkerRole::Control | WorkerRole::Preflight)
            || !context.is_unattended;
        LaunchOptions {
            slack: if is_awaited { Duration::ZERO } else { context.start_times.slack(&self.setup.stack.name) },
            ready_timeout,
            workers_per_machine: context.workers.div_ceil(context.runtime_info.machines.max(1) as u32),
            lifetime: Span(time_needed + Duration::from_secs(3600)),
            when_full,
            on_created,
            observer: context.observer,
            cancel,
        }
    }

    /// The runtime's handle on it.
    pub fn handle(&self) -> Box<dyn WorkerHandle + '_> {
        self.context.runtime.worker(&self.id)
    }

    /// False while its host, one of several, does not answer.
    pub fn is_reachable(&self) -> bool {
        self.handle().is_reachable()
    }

    /// What the runtime has seen done to the worker from outside, since this process became responsible for it.
    pub fn outside_observations(&self, states: &[ServiceState]) -> OutsideObservations {
        self.handle().outside_observations(states, self.tracked_since)
    }

    /// Whether its host is unreachable, or the container engine has been down.
    pub fn has_met_outage(&self) -> bool {
        !self.is_reachable() || self.outside_observations(&[]).engine_was_down
    }

    /// Marks an error as an outage if there has been one. That cannot be found out once the worker is removed.
    pub fn mark_if_outage(&self, error: Error) -> Error {
        if self.has_met_outage() { error.into_outage() } else { error }
    }

    /// Calls `action` with the means to run commands in the worker and to give it files.
    pub fn with_workspace<T>(&self, action: impl FnOnce(&Workspace) -> T) -> T {
        action(&Workspace { handle: &*self.handle(), info: &self.info, secrets: &self.secrets, cancel: &self.cancel })
    }

    pub fn command(&self, exec: &Exec) -> Result<Command> {
        self.with_workspace(|workspace| workspace.command(exec))
    }

    pub fn run_script(&self, script: &str) -> Result<Finished> {
        self.with_workspace(|workspace| workspace.run_script(script))
    }

    /// Whether the workspace can run a command.
    pub fn can_run_commands(&self) -> bool {
        self.with_workspace(|workspace| workspace.can_run(&Exec::shell(":")))
    }

    pub fn services(&self) -> Result<Vec<ServiceState>> {
        self.handle().services()
    }

    /// The services' states after a command has failed. If the workspace cannot run commands, it first waits for the
    /// states to show that: a dying workspace fails its command just as bad work would, a moment before they do.
    pub fn services_after_a_failure(&self) -> Result<Vec<ServiceState>> {
        let timeout = Span::seconds(if self.can_run_commands() { 0 } else { 10 });
        self.await_services(timeout, |states| !is_workspace_intact(states))
    }

    /// Starts a stopped workspace, which brings back its files and none of its processes.
    pub fn start_workspace(&self) -> Result<()> {
        self.handle().start_workspace()?;
        let is_up = |states: &[ServiceState]| states.iter().all(|state| state.status != ServiceStatus::Starting);
        self.await_services(self.setup.stack.ready_timeout, is_up)?;
        Ok(())
    }

    /// Ends every process in the workspace.
    pub fn stop_workspace(&self) -> Result<()> {
        self.handle().stop_workspace()
    }

    /// Ends the agent's turn. That ends every process in the workspace, except those that the agent of a Harbor task
    /// has left running.
    pub fn end_agent(&self) -> Result<()> {
        if self.setup.harbor().is_some() { self.with_workspace(harbor::agent::end) } else { self.stop_workspace() }
    }

    /// Polls the services until `is_settled` holds or `timeout` has passed, and returns their last states.
    fn await_services(&self, timeout: Span, is_settled: impl Fn(&[ServiceState]) -> bool) -> Result<Vec<ServiceState>> {
        let started = AwakeInstant::now();
        loop {
            let states = self.services()?;
            if is_settled(&states) || started.elapsed() >= timeout.0 {
                return Ok(states);
            }
            self.cancel.sleep(SERVICE_POLL_INTERVAL)?;
        }
    }

    /// Copies files into the worker.
    pub fn put(&self, destination: Destination, files: &FileSet) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        self.put_archive(destination, Archive::of(files)?)
    }

    pub fn put_archive(&self, destination: Destination, archive: Archive) -> Result<()> {
        self.with_workspace(|workspace| {
            // The work folder of a Harbor task need not exist if its agent starts in `/`.
            if matches!(destination, Destination::Work) && self.setup.harbor().is_some() {
                harbor::start::create_folder(workspace, &self.info.work)?;
            }
            workspace.put_archive(destination, archive)
        })
    }

    /// The logs of its services.
    pub fn logs(&self) -> ServiceLogs<'_> {
        let starts_folder = self.context.lab.worker_folder(&self.id).join("log-starts");
        ServiceLogs { handle: self.handle(), secrets: &self.secrets, starts_folder }
    }

    /// Removes the worker, and records that. An unreachable host is not an error: the worker then stays in the ledger,
    /// where recovery finds it when the host is back.
    pub fn remove(mut self) -> Result<()> {
        if let Some(agent) = self.waiting_agent.take() {
            agent.abandon();
        }
        let removed = self.context.with_retries(|| self.context.runtime.down(&self.id));
        self.context.memory.mark_removed(&self.id, Instant::now());
        let Err(error) = removed else {
            self.logs().delete_starts();
            return self.context.when_there_is_room(|| self.context.ledger.record_removed(&self.id));
        };
        self.context.tell_scheduler(AttemptEvent::WorkerLeftBehind(self.id.clone()));
        if !self.is_reachable() {
            return Ok(());
        }
        Err(error.about(format!("worker {} is not removed", self.id)).hint("`labctl gc` tries again"))
    }

    /// Removes the worker, and records it as removed even if its host is unreachable. If that host does come back, the
    /// worker is removed as one that the ledger does not know.
    pub fn discard(self) -> Result<()> {
        let ledger = self.context.ledger;
        let id = self.id.clone();
        self.remove()?;
        ledger.record_removed(&id)
    }
}

/// Whether the workspace exists, and has neither exited nor restarted.
fn is_workspace_intact(states: &[ServiceState]) -> bool {
    states.iter().any(|state| state.name == WORKSPACE && state.status != ServiceStatus::Exited && state.restarts == 0)
}
