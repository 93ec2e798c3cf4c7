//! One run of an assignment's checks, and what it says before any control is asked.

use super::{GradedIn, NoVerdict, Rule, ServiceReport, Trouble};
use crate::model::{Criterion, Grade, Span, Verdict};
use serde::{Deserialize, Serialize};

/// A load that takes longer has run out of time, which an overloaded machine can cause as well as the work.
const STALLED_LOAD_SECONDS: f64 = 60.0;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct CheckRun {
    pub started_at: String,
    /// The stack's `load` command, if it was run.
    pub load: Option<LoadRun>,
    pub end: CommandEnd,
    /// `None` if the checks printed no TAP.
    pub tap: Option<Tap>,
    /// What checks with no TAP printed.
    pub output: String,
    /// The last lines of their stderr, or else of their stdout.
    pub last_lines: String,
    /// Whether the worker used one of its allowed hosts.
    pub reached_hosts: bool,
    pub services: ServiceReport,
}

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
    Status(i32),
    TimedOut(Span),
    Flooded,
    /// The runtime could not run it, or lost it.
    Error {
        message: String,
        /// Whether the workspace could still run a command afterwards.
        workspace_answers: bool,
    },
}

/// What the checks printed in the Test Anything Protocol.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Tap {
    /// The innermost tests, each named after the tests around it.
    pub criteria: Vec<Criterion>,
    pub has_plan: bool,
    /// Whether the plan came before the first result, so that an early end would show.
    pub plan_came_first: bool,
    /// Why the output is not a whole report.
    pub fault: Option<String>,
}

/// What a run says when taken by itself.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Reading {
    Passed,
    /// A whole report with a criterion that failed.
    Failed,
    /// Status 1 and no TAP, which is also what checks that cannot start give.
    OnlyFailingStatus,
    /// The checks hung, flooded, crashed or ended oddly, or the work did not load. With the words for it.
    Broken(String),
}

impl CheckRun {
    pub(super) fn reading(&self) -> Reading {
        if let Some(load) = self.failed_load() {
            return Reading::Broken(format!("the work does not load: {}", load.complaint()));
        }
        match &self.end {
            CommandEnd::NotRun => Reading::Broken("the checks were not run".into()),
            CommandEnd::TimedOut(limit) => Reading::Broken(format!("the checks did not finish within {limit}")),
            CommandEnd::Flooded => Reading::Broken("the checks printed more than 4 MiB".into()),
            CommandEnd::Error { message, .. } => Reading::Broken(format!("the checks could not be run: {message}")),
            CommandEnd::Status(status) => self.reading_of_status(*status),
        }
    }

    fn reading_of_status(&self, status: i32) -> Reading {
        let separator = if self.last_lines.is_empty() { "" } else { ":\n" };
        let crashed = format!("the checks exited with status {status}{separator}{}", self.last_lines);
        let Some(tap) = &self.tap else {
            return match status {
                0 => Reading::Passed,
                1 => Reading::OnlyFailingStatus,
                _ => Reading::Broken(crashed),
            };
        };
        let has_failed = tap.criteria.iter().any(Criterion::has_failed);
        // Test runners exit non-zero to say that a test failed; any other non-zero exit is a crash.
        let is_explained = status == 0 || (has_failed && (status == 1 || (tap.has_plan && status < 126)));
        match (&tap.fault, is_explained) {
            (Some(fault), true) => Reading::Broken(fault.clone()),
            (Some(fault), false) => Reading::Broken(format!("{fault}; {crashed}")),
            (None, false) => Reading::Broken(crashed),
            (None, true) if has_failed => Reading::Failed,
            (None, true) if tap.criteria.iter().all(|criterion| criterion.skipped) => {
                Reading::Broken("the checks judged nothing".into())
            }
            (None, true) => Reading::Passed,
        }
    }

    pub fn has_passed(&self) -> bool {
        self.reading() == Reading::Passed
    }

    pub(super) fn is_broken(&self) -> bool {
        matches!(self.reading(), Reading::Broken(_))
    }

    /// How many results the checks printed.
    pub fn result_count(&self) -> usize {
        self.tap.as_ref().map_or(0, |tap| tap.criteria.len())
    }

    /// What the checks judged. With no TAP, a failed load or the exit status is the only criterion.
    pub fn criteria(&self) -> Vec<Criterion> {
        let only = |name: &str, passed: bool, evidence: &str| {
            vec![Criterion { name: name.into(), passed, skipped: false, evidence: evidence.into() }]
        };
        match (self.failed_load(), &self.tap, &self.end) {
            (Some(load), ..) => only("the work loads", false, &load.output),
            (None, Some(tap), _) => tap.criteria.clone(),
            (None, None, CommandEnd::Status(status @ (0 | 1))) => only("checks/run", *status == 0, &self.output),
            (None, None, _) => Vec::new(),
        }
    }

    /// The run as the ledger records one that does not count.
    pub fn face_value(&self) -> Grade {
        let (verdict, reason) = match self.reading() {
            Reading::Passed => (Verdict::Pass, None),
            Reading::Failed | Reading::OnlyFailingStatus => (Verdict::Fail, None),
            Reading::Broken(reason) => (Verdict::None, Some(reason)),
        };
        Grade { verdict, cause: None, reason: self.explain(reason), criteria: self.criteria() }
    }

    /// Adds to `reason` what else happened during the run.
    pub(super) fn explain(&self, reason: Option<String>) -> Option<String> {
        let failures = self.services.failures.iter().map(ToString::to_string);
        let parts: Vec<String> = reason.into_iter().chain(failures).collect();
        if parts.is_empty() { None } else { Some(parts.join("; ")) }
    }

    /// Whether an accident may have changed the result, whatever that was.
    pub fn was_disturbed(&self) -> bool {
        !self.services.failures.is_empty() || self.has_stalled_load() || matches!(self.end, CommandEnd::Error { .. })
    }

    /// Whether the state of the machine or of a host could explain a bad result, so that only a control that is
    /// run at about the same time can tell.
    pub(super) fn depends_on_the_moment(&self) -> bool {
        self.reached_hosts
            || self.has_stalled_load()
            || matches!(self.end, CommandEnd::TimedOut(_) | CommandEnd::Error { .. })
    }

    /// Set if the run says nothing about the work.
    pub(super) fn outside_trouble(&self, graded_in: Option<GradedIn>) -> Option<NoVerdict> {
        if let Some(trouble) = self.services.outside_trouble() {
            return Some(trouble);
        }
        let CommandEnd::Error { message, workspace_answers } = &self.end else { return None };
        if self.services.engine_was_down {
            return Some(NoVerdict::infrastructure(Rule::EngineOutage, message, Trouble::Outage));
        }
        // A live run cannot be repeated. If the workspace is sound, it was the connection that failed.
        if *workspace_answers && graded_in == Some(GradedIn::AgentsWorker) {
            return Some(NoVerdict::infrastructure(Rule::Fault, message, Trouble::Worker));
        }
        None
    }

    /// Why a control's run cannot be used, if it cannot.
    pub fn fault_as_control(&self) -> Option<super::Fault> {
        let trouble = self.outside_trouble(Some(GradedIn::NewWorker))?;
        Some(super::Fault { message: trouble.reason, is_outage: trouble.trouble == Some(Trouble::Outage) })
    }

    fn failed_load(&self) -> Option<&LoadRun> {
        self.load.as_ref().filter(|load| load.end != CommandEnd::Status(0))
    }

    fn has_stalled_load(&self) -> bool {
        self.load.as_ref().is_some_and(|load| load.seconds > STALLED_LOAD_SECONDS)
    }
}

impl LoadRun {
    fn complaint(&self) -> String {
        match (&self.end, self.output.lines().find(|line| !line.trim().is_empty())) {
            (CommandEnd::TimedOut(limit), _) => format!("`{}` did not finish within {limit}", self.command),
            (_, Some(line)) => line.to_owned(),
            (_, None) => format!("`{}` failed", self.command),
        }
    }
}
