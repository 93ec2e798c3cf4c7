//! Puts the evidence of an attempt into lines of text, for `labctl show` and the dashboard.

use super::provider::MAX_REQUESTS_PER_MINUTE;
use super::{
    CheckRun, CommandEnd, Control, ControlWork, Evidence, FaultKind, KillCause, ModelTraffic, ServiceReport,
    TurnEvidence,
};
use crate::model::counted;
use serde::Serialize;

/// One line of evidence.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Observation {
    /// The line's label, which says what it concerns, such as `agent` or `control`.
    pub about: &'static str,
    pub text: String,
}

/// Collects the lines.
#[derive(Default)]
struct ObservationList(Vec<Observation>);

impl Evidence {
    /// The evidence as lines of text, in the order in which things happened.
    pub fn observations(&self) -> Vec<Observation> {
        let mut lines = ObservationList::default();
        if let Some(turn) = &self.turn {
            lines.add_turn(turn);
        }
        for run in &self.check_runs {
            lines.add("checks", describe_run(run));
            lines.add_services(&run.services);
        }
        if let Some(live) = &self.live_grading {
            let rerun = live.rerun.as_deref().map_or("not run".into(), describe_run);
            lines.add("old checks", format!("{} when run live; on the saved files: {rerun}", live.verdict));
        }
        for work in [ControlWork::Solution, ControlWork::PassedWork, ControlWork::Starter, ControlWork::ReplayedWork] {
            match self.controls.get(work) {
                Some(Control::Ran(run)) => lines.add("control", format!("{}: {}", work.in_words(), describe_run(run))),
                Some(Control::Missing) => lines.add("control", format!("{}: there is none", work.in_words())),
                None => {}
            }
        }
        if let Some(error) = &self.next_round_error {
            lines.add("rounds", format!("the workspace could not be made ready for another: {error}"));
        }
        if let Some(fault) = &self.fault {
            let about = if fault.kind == FaultKind::Outage { "outage" } else { "fault" };
            lines.add(about, fault.message.lines().next().unwrap_or_default().into());
        }
        if self.slept_seconds > 0.0 {
            let seconds = self.slept_seconds;
            lines.add(
                "sleep",
                format!("the machine slept or labctl was frozen for {seconds:.0} s, which count towards no limit"),
            );
        }
        if self.interruption.is_some() {
            lines.add("stop", "it was told to stop before it had a verdict".into());
        }
        lines.0
    }
}

impl ObservationList {
    fn add(&mut self, about: &'static str, text: String) {
        self.0.push(Observation { about, text });
    }

    fn add_turn(&mut self, turn: &TurnEvidence) {
        let text = match (turn.recorded_cause, turn.limit, turn.status) {
            (Some(cause), ..) => format!("its turn is on record as `{cause}`"),
            (None, Some(limit), _) => format!("met its {limit} limit"),
            (None, None, Some(status)) => format!("exited with status {status}"),
            (None, None, None) => "was stopped".into(),
        };
        self.add("agent", text);
        self.add_services(&turn.services);
        if let Some(model) = &turn.model {
            self.add_traffic(model);
        }
    }

    fn add_services(&mut self, report: &ServiceReport) {
        for failure in &report.failures {
            self.add("services", failure.to_string());
        }
        for interference in &report.interference {
            self.add("services", interference.to_string());
        }
        for kill in report.memory_kills.iter().filter(|kill| kill.cause() != KillCause::OwnLimit) {
            self.add("memory", kill.to_string());
        }
        if report.has_starved_another_worker {
            self.add("memory", "it used most when the machine ran out, and another worker lost a process".into());
        }
        if report.engine_was_down {
            self.add("services", "the engine stopped answering for a time".into());
        }
    }

    /// Adds what the worker's gateway saw of the agent's requests to its model.
    fn add_traffic(&mut self, model: &ModelTraffic) {
        let mut text =
            format!("{} to the model, {} answered", counted(model.requests as usize, "request"), model.successes);
        if !model.failures.is_empty() {
            let statuses: Vec<String> = model.failures.iter().map(ToString::to_string).collect();
            text += &format!("; it ended on {}", statuses.join(", "));
            if let Some(code) = &model.stream_error {
                text += &format!(", with {code} inside a stream");
            }
        }
        if model.has_flooded() {
            text += &format!("; {} in one minute, and over {MAX_REQUESTS_PER_MINUTE} is a flood", model.busiest_minute);
        }
        if model.waited_seconds >= 1.0 {
            text += &format!("; {:.0} s of waiting counted towards no limit", model.waited_seconds);
        }
        self.add("gateway", text);
        if let Some(probe) = &model.probe {
            let answer = probe.status.map_or("no answer".into(), |status| status.to_string());
            self.add("gateway", format!("labctl's own request got {answer}"));
        }
    }
}

/// How a run of the checks ended and what it printed, or how the command that loads the work failed before it.
fn describe_run(run: &CheckRun) -> String {
    if let Some(load) = run.failed_load() {
        return format!("`{}` {}", load.command, describe_end(&load.end));
    }
    let printed = match &run.report {
        Some(report) => {
            let failed = report.criteria.iter().filter(|criterion| criterion.has_failed()).count();
            format!("{} ({failed} failed)", counted(report.criteria.len(), "result"))
        }
        None => "no report".into(),
    };
    format!("{}, with {printed}", describe_end(&run.end))
}

fn describe_end(end: &CommandEnd) -> String {
    match end {
        CommandEnd::NotRun => "did not run".into(),
        CommandEnd::Status(status) => format!("exited with status {status}"),
        CommandEnd::TimedOut(limit) => format!("did not finish within {limit}"),
        CommandEnd::Flooded => "printed too much".into(),
        CommandEnd::Error { message, .. } => format!("could not be run ({message})"),
    }
}
