//! One worker, known to the ledger for as long as anything of it exists.

use super::primed::Primed;
use super::{Context, casualties};
use crate::diagnostic::{Context as _, Result};
use crate::files::{Archive, FileSet};
use crate::lab::Setup;
use crate::ledger::{NewWorker, Role, WorkerRecord};
use crate::model::{AttemptId, Cancel, Event, Site, Span, WorkerId};
use crate::process::{Capped, Command, Finished};
use crate::runtime::{self, Blueprint, Destination, Exec, Launch, LogRequest, ServiceState, WhenFull};
use crate::stack::{Identity, Secrets};
use std::cell::Cell;
use std::fs;
use std::path::Path;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

const LOG_LIMIT: u64 = 64 << 20;

/// For the stack's own commands: `load`, `preflight` and `versions`.
pub const STACK_COMMAND_TIMEOUT: Span = Span::seconds(300);

pub struct Worker<'a> {
    context: &'a Context<'a>,
    setup: &'a Setup,
    pub id: WorkerId,
    pub number: Option<u32>,
    /// Empty until the worker is ready.
    pub site: Site,
    pub secrets: Secrets,
    role: Role,
    holds_a_slot: bool,
    /// Its agent's command, when that has been started ahead of its turn.
    pub primed: Cell<Option<Primed>>,
    is_removed: Cell<bool>,
}

impl<'a> Worker<'a> {
    /// Records a worker. Nothing exists until `boot`.
    pub fn enlist(
        context: &'a Context<'a>,
        setup: &'a Setup,
        attempt: Option<&AttemptId>,
        role: Role,
        number: Option<u32>,
    ) -> Result<Self> {
        let id = WorkerId::generate();
        let new = NewWorker {
            id: &id,
            batch: &context.batch,
            attempt,
            runner: context.runner,
            role,
            stack: &setup.stack.name,
            number,
        };
        let number = context.ledger.add_worker(&new)?;
        Ok(Self {
            context,
            setup,
            id,
            number,
            site: Site::default(),
            secrets: Secrets::default(),
            role,
            holds_a_slot: role == Role::Agent && attempt.is_some(),
            primed: Cell::default(),
            is_removed: false.into(),
        })
    }

    pub fn rejoin(context: &'a Context<'a>, setup: &'a Setup, record: &WorkerRecord) -> Self {
        let secrets = Secrets::read(&context.lab.worker_folder(&record.id));
        let site = record.site.clone().unwrap_or_default();
        Self {
            context,
            setup,
            id: record.id.clone(),
            number: record.number,
            site,
            secrets,
            role: record.role,
            holds_a_slot: false,
            primed: Cell::default(),
            is_removed: false.into(),
        }
    }

    pub fn identity(&self) -> Identity {
        Identity { id: self.id.clone(), index: self.number.unwrap_or(1) }
    }

    /// Returns once the worker is ready.
    pub fn boot(&mut self, cancel: &Cancel) -> Result<()> {
        let (context, stack) = (self.context, &self.setup.stack);
        let mut project = stack.render(&self.identity())?;
        context.probe.capacity.inspect(|capacity| project.clamp(*capacity));
        self.secrets = project.secrets.clone();
        let folder = context.lab.worker_folder(&self.id);
        fs::create_dir_all(&folder).doing(format!("create {}", folder.display()))?;
        let cpus =
            context.probe.capacity.filter(|_| stack.stagger).map(|each| each.cpus as usize * context.probe.machines);
        let launch = self.launch(cancel);
        let blueprint = Blueprint { project: &project, templates: &stack.templates, pins: &context.pins };
        let started = self.await_slot(&launch).and_then(|()| {
            // Only now, since the slot may not be freed until a grader has had a pass.
            let _pass = cpus.map(|cpus| context.shared.boots.enter(cpus, cancel)).transpose()?;
            runtime::start(&*context.runtime, &self.id, &blueprint, &launch)
        });
        context.shared.is_starting_badly.store(started.is_err() && !cancel.is_requested(), Ordering::SeqCst);
        self.site = started?;
        context.ledger.record_ready(&self.id, &self.site)
    }

    fn await_slot(&self, launch: &Launch) -> Result<()> {
        let (context, mut has_waited) = (self.context, false);
        let mut wait = || {
            while !context.runtime.place(&self.id, launch.when_full)? {
                if !std::mem::replace(&mut has_waited, true) {
                    context.observer.observe(Event::Note(&format!("{} waits for a slot on a host", self.id)));
                    context.unplaced().insert(self.id.clone());
                }
                launch.cancel.sleep(Duration::from_secs(1))?;
            }
            Ok(())
        };
        let placed = wait();
        context.unplaced().remove(&self.id);
        placed
    }

    fn launch<'c>(&self, cancel: &'c Cancel) -> Launch<'c>
    where
        'a: 'c,
    {
        let (context, ready_timeout) = (self.context, self.setup.stack.ready_timeout);
        let checks = self.setup.assignment.as_ref().map_or(Duration::ZERO, |assignment| assignment.check_timeout().0);
        // A warm worker may wait through another's rounds before it has its own.
        let rounds = (self.setup.timeout.0 + checks + ready_timeout.0) * context.policy.rounds * 2;
        let when_full = match self.role {
            Role::Agent if context.can_resume || context.conditions[0].agent.is_built_in() => WhenFull::Wait,
            Role::Agent => WhenFull::Refuse,
            Role::Grader | Role::Preflight => WhenFull::Exceed,
        };
        Launch {
            ready_timeout,
            crowd: context.workers.div_ceil(context.probe.machines.max(1) as u32),
            lifetime: Span(rounds + Duration::from_secs(3600)),
            when_full,
            awaited: self.holds_a_slot.then_some(&context.shared.slots_waiting),
            observer: context.observer,
            cancel,
        }
    }

    /// False while its host, one of several, does not answer.
    pub fn is_reachable(&self) -> bool {
        self.context.runtime.is_reachable(&self.id)
    }

    pub fn command(&self, exec: &Exec) -> Result<Command> {
        Ok(self.context.runtime.command(&self.id, exec)?.cancel_on(&self.context.cancel))
    }

    /// Runs one of the stack's own commands. Both its streams are in `stdout`, with no secrets.
    pub fn run_script(&self, script: &str) -> Result<Finished> {
        let mut finished =
            self.command(&Exec::shell(script))?.merge_stderr().timeout(STACK_COMMAND_TIMEOUT).capture()?;
        finished.stdout = self.secrets.hide(&finished.stdout);
        Ok(finished)
    }

    /// A dying workspace fails its command just as bad work would, a moment before its state shows it.
    pub fn services_after_a_failure(&self) -> Result<Vec<ServiceState>> {
        let answers =
            self.command(&Exec::shell(":")).and_then(Command::capture).is_ok_and(|finished| finished.succeeded());
        self.await_services(Span::seconds(if answers { 0 } else { 10 }), |services| {
            !casualties::is_workspace_intact(services)
        })
    }

    /// The services once `is_settled` holds for them, or when `patience` has run out.
    pub fn await_services(
        &self,
        patience: Span,
        is_settled: impl Fn(&[ServiceState]) -> bool,
    ) -> Result<Vec<ServiceState>> {
        let started = Instant::now();
        loop {
            let services = self.context.runtime.services(&self.id)?;
            if is_settled(&services) || started.elapsed() >= patience.0 {
                return Ok(services);
            }
            self.context.cancel.sleep(Duration::from_millis(100))?;
        }
    }

    pub fn put(&self, destination: Destination, files: &FileSet) -> Result<()> {
        if files.is_empty() {
            return Ok(());
        }
        self.context.runtime.put(&self.id, &self.site, destination, Archive::of(files)?)
    }

    pub fn put_saved_work(&self, attempt: &AttemptId) -> Result<()> {
        self.context.runtime.put(
            &self.id,
            &self.site,
            Destination::Work,
            Archive::of_saved(&self.context.ledger.work_folder(attempt))?,
        )
    }

    /// A log replaces an earlier copy only once it is whole.
    pub fn save_logs(&self, folder: &Path) -> Result<()> {
        let action = format!("save logs in {}", folder.display());
        fs::create_dir_all(folder).doing(&action)?;
        for service in self.context.runtime.services(&self.id)? {
            let mut file = tempfile::NamedTempFile::new_in(folder).doing(&action)?;
            let request = LogRequest { service: &service.name, last_lines: None, follow: None };
            self.context.runtime.logs(
                &self.id,
                &request,
                &mut self.secrets.hiding(Capped::new(&mut file, LOG_LIMIT)),
            )?;
            file.persist(folder.join(format!("{}.log", service.name))).doing(&action)?;
        }
        Ok(())
    }

    /// One on a silent host stays in the ledger, where recovery finds it when the host is back.
    pub fn remove(&self) -> Result<()> {
        self.primed.take().into_iter().for_each(Primed::abandon);
        if !self.is_removed.get() {
            let removed = self.context.patiently(|| self.context.runtime.down(&self.id));
            if removed.is_err() && !self.is_reachable() {
                return Ok(());
            }

            removed.map_err(|error| {
                error.about(format!("worker {} is not removed", self.id)).hint("`labctl gc` tries again")
            })?;
            self.context.ledger.record_removed(&self.id)?;
            self.is_removed.set(true);
        }
        Ok(())
    }
}
