//! Runs one turn of an agent in its worker, and returns the evidence of how the turn ended.

use super::agent_command::{self, Round};
use super::agent_log::{AgentLog, last_output};
use super::agent_process::AgentProcess;
use super::agent_supervisor::AgentSupervisor;
use super::halt::{Halt, HaltReason};
use super::journal::Journal;
use super::monitor::Monitor;
use super::provider_watch::ProviderWatch;
use super::spending::Spending;
use super::usage::UsageMeter;
use super::worker::Worker;
use super::{AttemptEvent, Condition, services, throwaway, uptake};
use crate::agent::TurnInputs;
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::ledger::EventKind;
use crate::model::{AwakeInstant, Span, last_wake};
use crate::outcome::{Limit, Terms, TurnEvidence, TurnSleep};
use crate::process::{Capped, Exit, Finished};
use crate::runtime::{Destination, ServiceState};
use crate::stack::GATEWAY;
use parking_lot::Mutex;
use std::io::{self, Write};
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

/// A shell's status for a program that it cannot find.
const NOT_FOUND_STATUS: i32 = 127;

/// What lasts from one of an agent's turns to the next.
pub struct AgentSession {
    pub spending: Mutex<Spending>,
    /// `None` for an agent that has no model provider.
    provider: Option<ProviderWatch>,
}

/// What the steps of one turn all need.
struct Turn<'a> {
    journal: &'a Journal<'a>,
    condition: &'a Condition,
    worker: &'a Worker<'a>,
    terms: &'a Terms,
}

/// How the agent's command ended.
struct AgentExit {
    exit: Exit,
    /// Set if labctl stopped it.
    halt: Option<Halt>,
}

/// A writer for the agent's output, which counts it and reads its figures before passing it to `inner`.
struct OutputRecorder<'a, W> {
    inner: W,
    printed: &'a AtomicU64,
    spending: &'a Mutex<Spending>,
}

impl AgentSession {
    pub fn new(condition: &Condition) -> Self {
        Self { spending: Mutex::new(Spending::new(condition)), provider: ProviderWatch::of(condition) }
    }

    pub fn begin_round(&mut self) {
        self.spending.lock().output.begin_round();
        if let Some(provider) = &mut self.provider {
            provider.begin_round();
        }
    }
}

/// Runs the agent until it ends or is stopped, and records its exit and what its worker used.
///
/// A turn that is interrupted, or in which the runtime fails, gives an error and no evidence.
pub fn run(
    journal: &Journal,
    condition: &Condition,
    worker: &mut Worker,
    session: &mut AgentSession,
    terms: &Terms,
) -> Result<TurnEvidence> {
    let context = journal.context;
    let claim = journal.claim()?;
    let waiting_agent = worker.waiting_agent.take();
    let worker = &*worker;
    let turn = Turn { journal, condition, worker, terms };
    let mut meter = UsageMeter::new(journal, worker);
    let started = AwakeInstant::now();
    // Errors are held back until the exit and the usage are recorded.
    let mut log = AgentLog::open(journal)?;
    let ended = turn.run_agent(session, waiting_agent, &mut meter, &mut log);
    let duration = started.elapsed();
    let sleep = sleep_since(started, worker);
    let status = ended.as_ref().ok().and_then(AgentExit::status);
    journal.write(|ledger| ledger.record_agent_exit(claim, status, duration))?;
    log.finish(journal)?;

    let states = if ended.is_err() {
        // No retries here: the runtime may be down, and the caller must see that before it is waited out.
        worker.services()
    } else if status.is_some_and(|status| status != 0) {
        context.with_retries(|| worker.services_after_a_failure())
    } else {
        context.with_retries(|| worker.services())
    };
    let usage = meter.totals(states.as_deref().unwrap_or_default());
    journal.write(|ledger| ledger.record_usage(claim, &usage))?;
    let ended = ended?;
    let states = states?;
    journal.warn_of_failures(&services::failures(worker, &states))?;
    if let Some(halt) = &ended.halt {
        journal.warn(EventKind::Kill, &format!("stopped: {}", halt.text))?;
    }
    let evidence = turn.gather_evidence(session, ended, &states)?;
    let answers_since_wake = session.provider.as_ref().map_or(0, ProviderWatch::answers_since_wake);
    Ok(TurnEvidence { sleep: sleep.map(|sleep| TurnSleep { answers_since_wake, ..sleep }), ..evidence })
}

/// How long the machine has slept, or labctl has been frozen, during a turn that began at `started`.
fn sleep_since(started: AwakeInstant, worker: &Worker) -> Option<TurnSleep> {
    let woke = last_wake().filter(|woke| *woke > started)?;
    Some(TurnSleep {
        seconds: started.slept_since().as_secs_f64(),
        seconds_since_wake: woke.elapsed().as_secs_f64(),
        answers_since_wake: 0,
        had_network: worker.info.limits.contains_key(GATEWAY),
    })
}

impl AgentExit {
    /// `None` if the command did not exit by itself.
    fn status(&self) -> Option<i32> {
        if let Exit::Status(status) = self.exit { Some(status) } else { None }
    }
}

impl Turn<'_> {
    /// Gives the workspace the turn's files, and runs the agent's command if it has one.
    /// `waiting_agent` is that command, if it was started ahead of need.
    fn run_agent(
        &self,
        session: &mut AgentSession,
        waiting_agent: Option<AgentProcess>,
        meter: &mut UsageMeter,
        log: &mut AgentLog,
    ) -> Result<AgentExit> {
        let inputs = self.condition.turn_inputs();
        self.worker.put(Destination::SUPPLIES, &inputs.supplies)?;
        self.worker.put(Destination::Work, &inputs.work)?;
        let mut process = waiting_agent;
        if process.is_none() {
            let spending = session.spending.get_mut();
            let conversation = spending.output.conversation.clone();
            let round = Round { number: self.terms.round, conversation, spent: spending.spent().0 };
            process = agent_command::start(self.condition, self.worker, &inputs, round)?;
        }
        match process {
            Some(process) => self.watch_agent(session, process, meter, log),
            None => list_copied_files(log, &inputs),
        }
    }

    /// Lets the agent begin, and logs its output under a monitor until it ends.
    fn watch_agent(
        &self,
        session: &mut AgentSession,
        mut process: AgentProcess,
        meter: &mut UsageMeter,
        log: &mut AgentLog,
    ) -> Result<AgentExit> {
        let Self { journal, condition, worker, terms } = *self;
        let context = journal.context;
        let timeout = condition.setup.timeout;
        let has_provider = session.provider.is_some();
        let log = worker.secrets.redacting(Capped::new(log, context.policy.max_output.0));
        let spending = &session.spending;
        let mut supervisor = AgentSupervisor::new(journal, condition, worker, spending);
        process.begin();
        context.tell_scheduler(AttemptEvent::WaitBegan(worker.id.clone()));
        // After a successful last turn the batch may start another agent at once, unless it could yet learn that a
        // provider is failing or that its budget is spent.
        let may_free_slot = |finished: &Finished| {
            finished.succeeded() && terms.round >= terms.rounds && context.policy.batch_budget.is_none()
        };
        let free_slot = || context.tell_scheduler(AttemptEvent::SlotFreed(journal.attempt.clone()));
        let monitor = Monitor::new(journal, worker, spending);
        let finished = monitor.watch(meter, &mut supervisor, session.provider.as_mut(), || {
            let mut output = OutputRecorder { inner: log, printed: &monitor.printed, spending };
            // With a provider the monitor enforces the time limit, since waiting on a failing one does not count.
            let deadline = if has_provider { Span::MAX } else { timeout };
            let finished = process.command.with_limits(deadline, &monitor.stop).stream(&mut output);
            context.tell_scheduler(AttemptEvent::WaitEnded(worker.id.clone()));
            if !has_provider && finished.as_ref().is_ok_and(may_free_slot) {
                free_slot();
            }
            finished
        })?;
        if let Some(provider) = session.provider.as_mut().filter(|_| may_free_slot(&finished))
            && provider.has_answered_last(journal, worker)
        {
            free_slot();
        }
        // Collects the last notes and usage, but not if the agent was stopped: its workspace is then about to die.
        if matches!(finished.exit, Exit::Status(_)) {
            supervisor.poll(&worker.cancel);
        }
        // This records the agent's own final figures. The gateway's follow once its log has been read to the end.
        context.when_there_is_room(|| supervisor.record_report())?;
        let halt = match finished.exit {
            Exit::Cancelled => monitor.halt(),
            Exit::TimedOut => Some(Halt::timeout(timeout)),
            Exit::Status(_) | Exit::Abandoned => None,
        };
        Ok(AgentExit { exit: finished.exit, halt })
    }

    /// Builds the turn's evidence from how the command ended, the services' `states` and the gateway's log.
    fn gather_evidence(
        &self,
        session: &mut AgentSession,
        ended: AgentExit,
        states: &[ServiceState],
    ) -> Result<TurnEvidence> {
        let Self { journal, condition, worker, terms } = *self;
        let context = journal.context;
        let mut evidence = TurnEvidence { status: ended.status(), ..TurnEvidence::default() };
        let mut was_cut_off_by_provider = false;
        let mut seen_interference = None;
        if let Some(halt) = ended.halt {
            match halt.reason {
                HaltReason::Limit(limit) => evidence.limit = Some(limit),
                HaltReason::Provider => was_cut_off_by_provider = true,
                HaltReason::Interference(interference) => seen_interference = Some(interference),
                HaltReason::HostUnreachable => return Err(Error::broken(halt.text).into_outage()),
                HaltReason::BatchBudget => return Err(Error::interrupted()),
            }
        } else if ended.exit == Exit::Cancelled {
            return Err(Error::interrupted());
        } else if session.spending.lock().output.has_met_budget && context.policy.budget.is_some() {
            // An agent that enforces its own budget says when that is spent.
            evidence.limit = Some(Limit::Budget);
        }

        evidence.services = services::report(worker, states);
        // What has met these limits may be a process that the agent of a Harbor task would otherwise leave running.
        if condition.setup.harbor().is_some() && matches!(evidence.limit, Some(Limit::Disk | Limit::Processes)) {
            context.with_retries(|| worker.stop_workspace())?;
        }
        if evidence.services.interference.is_empty()
            && let Some(interference) = seen_interference
        {
            evidence.services.interference.push(interference);
        }
        if let Some(provider) = &mut session.provider
            && evidence.services.interference.is_empty()
        {
            uptake::access_times::note_opened_hints(journal, worker);
            // The gateway logs a request only when it ends. Ending the agent ends any that are still open.
            context.with_retries(|| worker.end_agent())?;
            let mut traffic = provider.finish(journal, worker)?;
            traffic.was_cut_off = was_cut_off_by_provider;
            evidence.model = Some(traffic);
            session.spending.lock().set_metered(provider.totals());
            let mut supervisor = AgentSupervisor::new(journal, condition, worker, &session.spending);
            context.when_there_is_room(|| supervisor.record_report())?;
        } else if evidence.status == Some(NOT_FOUND_STATUS) && terms.round == 1 {
            evidence.missing_program = missing_program(condition, worker)?;
        }
        // An agent that the gateway has refused may end before labctl gets to stop it.
        let spending = session.spending.lock();
        if spending.is_held_by_gateway() && context.policy.budget.is_some_and(|budget| spending.has_spent(budget)) {
            evidence.limit = Some(Limit::Budget);
        }
        // What an agent that never got going printed last usually says why.
        if evidence.missing_program.is_some() || evidence.model.as_ref().is_some_and(|model| model.requests == 0) {
            evidence.last_output = last_output(journal).doing("read the agent's log")?;
        }
        Ok(evidence)
    }
}

/// Writes the log for an agent that only copies files in and runs nothing.
fn list_copied_files(log: &mut AgentLog, inputs: &TurnInputs) -> Result<AgentExit> {
    let lines: String = inputs.work.iter().map(|(name, _)| format!("copied {name}\n")).collect();
    log.write_all(lines.as_bytes()).doing("write the agent's log")?;
    Ok(AgentExit { exit: Exit::Status(0), halt: None })
}

/// The name of the agent's program, if its command is just one program with arguments, and a new worker lacks it.
///
/// Any agent can exit with the status for a missing program, so that status alone proves nothing.
fn missing_program(condition: &Condition, worker: &Worker) -> Result<Option<String>> {
    let Some(program) = condition.agent.definition().and_then(|definition| definition.only_program()) else {
        return Ok(None);
    };
    let is_there = throwaway::has_program(worker.context, &condition.setup, &program)?;
    Ok(if is_there { None } else { Some(program) })
}

impl<W: Write> Write for OutputRecorder<'_, W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.printed.fetch_add(bytes.len() as u64, Relaxed);
        self.spending.lock().output.feed(bytes);
        self.inner.write_all(bytes).map(|()| bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.inner.flush()
    }
}
