//! One run of an assignment's checks, and what it says by itself.
//!
//! The checks are a program that may report its results, as in TAP or JUnit XML. A run that is not clear by itself
//! is later compared with a control: a run of the same checks on work that is known to be sound.
//!
//! The ledger stores a [`CheckRun`] as JSON, so the names of the fields and variants in it must not change.

use super::no_verdict::NoVerdict;
use super::{DecidingRule, DiskFiller, Fault, FaultKind, GradedIn, ServiceReport, Trouble, sleep};
use crate::model::{Criterion, Grade, Span, Time, Verdict};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// A `load` command that takes longer than this has stalled. An overloaded machine can cause that as well as the work.
const STALLED_LOAD_SECONDS: f64 = 60.0;

/// What labctl observed of one run of the checks.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckRun {
    pub started_at: Time,
    /// The stack's `load` command, which loads the work into the services first, if it was run.
    pub load: Option<LoadRun>,
    pub end: CommandEnd,
    /// `None` if the checks gave no result for single tests.
    #[serde(rename = "tap")]
    pub report: Option<TestReport>,
    /// A line in a test tool's own format which says that something failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reported_failure: Option<String>,
    /// What checks with no report printed.
    pub output: String,
    /// The last lines of their stderr, or else of their stdout.
    pub last_lines: String,
    /// Whether the worker used one of the outside hosts that it is allowed to reach.
    pub reached_hosts: bool,
    /// What happened to the worker's services during the run.
    pub services: ServiceReport,
    /// How long the machine slept, or labctl was frozen, during the run.
    pub slept_seconds: f64,
}

/// One run of a stack's `load` command.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct LoadRun {
    pub command: String,
    pub end: CommandEnd,
    pub seconds: f64,
    pub output: String,
}

/// How a command in a worker ended.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum CommandEnd {
    #[default]
    NotRun,
    /// It exited with this status.
    Status(i32),
    /// It was stopped at this time limit.
    TimedOut(Span),
    /// It was stopped for printing too much.
    Flooded,
    /// The runtime could not run it, or lost it.
    Error {
        message: String,
        /// Whether the workspace could still run a command afterwards.
        workspace_answers: bool,
    },
}

/// The results of single tests, as the checks gave them in TAP, in JUnit XML or as rewards.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct TestReport {
    /// The innermost tests, each named after the tests around it.
    pub criteria: Vec<Criterion>,
    /// Whether the report marks its own end, as TAP does with its plan: the line `1..N`, which counts the results.
    pub has_plan: bool,
    /// Whether the plan came before the first result, so that an early end would show.
    pub plan_came_first: bool,
    /// Why the output is not a whole report, if it is not.
    pub fault: Option<String>,
    /// The number that the checks gave the work, if they give one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub score: Option<f64>,
}

impl TestReport {
    /// A report with no results, for this reason.
    pub fn with_fault(fault: String) -> Self {
        Self { fault: Some(fault), ..Self::default() }
    }
}

/// What a run says when taken by itself.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum RunResult {
    Passed,
    /// A whole report with a criterion that failed.
    Failed,
    /// No criterion failed, but the status is 1 or a tool has reported a failure. Checks that cannot start do that too.
    OnlyFailingStatus,
    /// The checks hung, printed too much, crashed or ended oddly, or the work did not load. The text says which.
    Broken(String),
}

impl CheckRun {
    pub(super) fn result(&self) -> RunResult {
        if let Some(load) = self.failed_load() {
            return RunResult::Broken(format!("the work does not load: {}", load.failure_message()));
        }
        match &self.end {
            CommandEnd::NotRun => RunResult::Broken("the checks were not run".into()),
            CommandEnd::TimedOut(limit) => RunResult::Broken(format!("the checks did not finish within {limit}")),
            CommandEnd::Flooded => RunResult::Broken("the checks printed more than 4 MiB".into()),
            CommandEnd::Error { message, .. } => RunResult::Broken(format!("the checks could not be run: {message}")),
            CommandEnd::Status(status) => self.result_for_status(*status),
        }
    }

    /// The result of checks that ran until they exited with `status`.
    fn result_for_status(&self, status: i32) -> RunResult {
        let crashed = format!("the checks exited with status {status}{}", self.last_lines_suffix());
        // From 126 on, the status comes from a shell or a signal.
        let has_reported_failure = self.reported_failure.is_some() && status < 126;
        let Some(report) = &self.report else {
            return match status {
                _ if has_reported_failure => RunResult::OnlyFailingStatus,
                0 => RunResult::Passed,
                1 => RunResult::OnlyFailingStatus,
                _ => RunResult::Broken(crashed),
            };
        };
        let has_failed = report.criteria.iter().any(Criterion::has_failed);
        // Test runners exit non-zero to say that a test failed; any other non-zero exit is a crash.
        let may_mean_failed_tests = status == 1 || (report.has_plan && status < 126);
        let has_crashed = status != 0 && !(has_failed && may_mean_failed_tests);
        if let Some(fault) = &report.fault {
            return RunResult::Broken(if has_crashed { format!("{fault}; {crashed}") } else { fault.clone() });
        }
        if has_reported_failure && !has_failed {
            RunResult::OnlyFailingStatus
        } else if has_crashed {
            RunResult::Broken(crashed)
        } else if has_failed {
            RunResult::Failed
        } else if report.criteria.iter().all(|criterion| criterion.skipped) {
            RunResult::Broken("the checks judged nothing".into())
        } else {
            RunResult::Passed
        }
    }

    /// The last lines that the checks printed, in a form to add to the end of a message. Empty if there are none.
    pub(super) fn last_lines_suffix(&self) -> String {
        if self.last_lines.is_empty() { String::new() } else { format!(":\n{}", self.last_lines) }
    }

    pub fn has_passed(&self) -> bool {
        self.result() == RunResult::Passed
    }

    pub(super) fn is_broken(&self) -> bool {
        matches!(self.result(), RunResult::Broken(_))
    }

    /// How many results the checks printed.
    pub fn result_count(&self) -> usize {
        self.report.as_ref().map_or(0, |report| report.criteria.len())
    }

    /// What the checks judged. With no report, a failed load or the whole program is the only criterion.
    pub fn criteria(&self) -> Vec<Criterion> {
        if let Some(load) = self.failed_load() {
            let evidence = load.output.clone();
            return vec![Criterion { name: "the work loads".into(), passed: false, skipped: false, evidence }];
        }
        let whole_program =
            |passed, evidence| Criterion { name: "checks/run".into(), passed, skipped: false, evidence };
        match (&self.report, self.result()) {
            (Some(report), RunResult::OnlyFailingStatus) => {
                let failure = whole_program(false, self.reported_failure.clone().unwrap_or_default());
                [report.criteria.clone(), vec![failure]].concat()
            }
            (Some(report), _) => report.criteria.clone(),
            (None, RunResult::Broken(_)) => Vec::new(),
            (None, result) => vec![whole_program(result == RunResult::Passed, self.output.clone())],
        }
    }

    pub fn score(&self) -> Option<f64> {
        self.report.as_ref()?.score
    }

    /// For a run that has only a failing status: what a tool reported, in words for the operator.
    pub(super) fn reported_failure_reason(&self) -> Option<String> {
        self.reported_failure.as_ref().map(|line| format!("the checks reported: {line}"))
    }

    /// The grade that the run gives by itself, with no control. The ledger records this for a run that does not count.
    pub fn standalone_grade(&self) -> Grade {
        let (verdict, reason) = match self.result() {
            RunResult::Passed => (Verdict::Pass, None),
            RunResult::Failed => (Verdict::Fail, None),
            RunResult::OnlyFailingStatus => (Verdict::Fail, self.reported_failure_reason()),
            RunResult::Broken(reason) => (Verdict::None, Some(reason)),
        };
        Grade {
            verdict,
            cause: None,
            reason: self.with_service_failures(reason),
            criteria: self.criteria(),
            score: self.score(),
        }
    }

    /// `reason`, followed by each failure of a service during the run. `None` if there is neither.
    pub(super) fn with_service_failures(&self, reason: Option<String>) -> Option<String> {
        let failures = self.services.failures.iter().map(ToString::to_string);
        let parts: Vec<String> = reason.into_iter().chain(failures).collect();
        if parts.is_empty() { None } else { Some(parts.join("; ")) }
    }

    /// Whether an accident may have changed the result, whatever that was.
    pub fn was_disturbed(&self) -> bool {
        !self.services.failures.is_empty()
            || self.has_stalled_load()
            || matches!(self.end, CommandEnd::Error { .. })
            || self.was_slept_through()
    }

    /// Whether a sleep during the run may have broken the checks' connections, or made their own timers run out.
    pub(super) fn was_slept_through(&self) -> bool {
        // Work that fills the machine's memory can freeze labctl, and that must not earn it another run.
        sleep::may_break_things(self.slept_seconds) && !self.services.has_filled_machine()
    }

    /// Whether the state of the machine or of an outside host could explain a bad result. Only a control that is run at
    /// about the same time can then tell.
    pub(super) fn may_be_transient(&self) -> bool {
        self.reached_hosts
            || self.has_stalled_load()
            || matches!(self.end, CommandEnd::TimedOut(_) | CommandEnd::Error { .. })
    }

    /// Why there can be no verdict, if something outside the worker means that the run says nothing about the work.
    pub(super) fn outside_trouble(&self, graded_in: Option<GradedIn>) -> Option<NoVerdict> {
        if let Some(trouble) = self.services.outside_trouble() {
            return Some(trouble);
        }
        let CommandEnd::Error { message, workspace_answers } = &self.end else { return None };
        if self.services.engine_was_down {
            return Some(NoVerdict::infrastructure(DecidingRule::EngineOutage, message, Trouble::Outage));
        }
        // A live run cannot be repeated. If the workspace is sound, it was the connection that failed.
        // A worker that has filled its disk is not sound, since the checks cannot be copied into it.
        let is_sound = *workspace_answers && self.services.disk_filled_by != Some(DiskFiller::ThisWorker);
        if is_sound && graded_in == Some(GradedIn::AgentsWorker) {
            return Some(NoVerdict::infrastructure(DecidingRule::Fault, message, Trouble::Worker));
        }
        None
    }

    /// For the run of a control: the fault that makes it unusable, if there was one.
    pub fn fault_as_control(&self) -> Option<Fault> {
        let no_verdict = self.outside_trouble(Some(GradedIn::NewWorker))?;
        let kind = if no_verdict.trouble == Some(Trouble::Outage) { FaultKind::Outage } else { FaultKind::Other };
        Some(Fault { message: no_verdict.reason, kind })
    }

    /// The `load` command's run, if it did not exit with status 0.
    pub(super) fn failed_load(&self) -> Option<&LoadRun> {
        self.load.as_ref().filter(|load| load.end != CommandEnd::Status(0))
    }

    fn has_stalled_load(&self) -> bool {
        self.load.as_ref().is_some_and(|load| load.seconds > STALLED_LOAD_SECONDS)
    }
}

impl LoadRun {
    /// One line on why the command failed.
    fn failure_message(&self) -> String {
        match (&self.end, self.output.lines().find(|line| !line.trim().is_empty())) {
            (CommandEnd::TimedOut(limit), _) => format!("`{}` did not finish within {limit}", self.command),
            (_, Some(line)) => line.to_owned(),
            (_, None) => format!("`{}` failed", self.command),
        }
    }
}

/// The names of the criteria that failed.
pub(super) fn failed_names(criteria: &[Criterion]) -> BTreeSet<String> {
    criteria.iter().filter(|criterion| criterion.has_failed()).map(|criterion| criterion.name.clone()).collect()
}
