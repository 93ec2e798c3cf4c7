//! Builds evidence for the tests of the ruling: agents' turns, runs of the checks, and scenarios that join them.

use crate::model::{Criterion, Span};
use crate::outcome::*;

/// The usual terms: two retries, one round, and grading in a new worker.
pub fn terms() -> Terms {
    Terms { retries: 2, is_resumable: true, graded_in: Some(GradedIn::NewWorker), ..Terms::default() }
}

/// An attempt whose turn has just ended.
pub fn evidence_after(turn: TurnEvidence) -> Evidence {
    Evidence { terms: terms(), turn: Some(turn), ..Evidence::default() }
}

/// A turn in which the agent exited with `status`.
pub fn exits(status: i32) -> TurnEvidence {
    TurnEvidence { status: Some(status), ..TurnEvidence::default() }
}

/// A turn in which the model answered once, then gave these statuses, and the agent exited with 1.
pub fn ends_on(failures: &[u16]) -> TurnEvidence {
    let model = ModelTraffic {
        url: "https://model.test".into(),
        requests: 1 + failures.len() as u32,
        successes: 1,
        failures: failures.into(),
        ..ModelTraffic::default()
    };
    TurnEvidence { model: Some(model), ..exits(1) }
}

/// `turn`, with `change` made to its model traffic, which is added if it has none.
pub fn with_model(mut turn: TurnEvidence, change: impl FnOnce(&mut ModelTraffic)) -> TurnEvidence {
    change(turn.model.get_or_insert_default());
    turn
}

/// The answer `status` to a well-formed request of labctl's own.
pub fn probe(status: u16) -> ProbeAnswer {
    ProbeAnswer { status: Some(status), is_well_formed: true, ..ProbeAnswer::default() }
}

/// A turn that ended on the status `failure`, after which labctl's own request got `answer`.
pub fn probed(failure: u16, answer: ProbeAnswer) -> TurnEvidence {
    with_model(ends_on(&[failure]), |model| model.probe = Some(answer))
}

pub fn service_failure(role: ServiceRole, kind: FailureKind) -> ServiceReport {
    ServiceReport { failures: vec![ServiceFailure { service: "it".into(), role, kind }], ..ServiceReport::default() }
}

pub fn interference(act: OutsideAct) -> ServiceReport {
    ServiceReport { interference: vec![Interference { service: "db".into(), act }], ..ServiceReport::default() }
}

/// A run of checks that print no TAP, and end in this way.
pub fn run_ending(end: CommandEnd) -> CheckRun {
    CheckRun { end, ..CheckRun::default() }
}

/// A run of checks that print no TAP, and exit with `status`.
pub fn status_run(status: i32) -> CheckRun {
    run_ending(CommandEnd::Status(status))
}

pub fn hangs() -> CheckRun {
    run_ending(CommandEnd::TimedOut(Span::seconds(5)))
}

/// A run that prints a whole TAP report, plan first. Each `+` is a result that passed, and each `-` one that failed.
pub fn tap_run(results: &str) -> CheckRun {
    let criterion = |(index, mark): (usize, char)| Criterion {
        name: index.to_string(),
        passed: mark == '+',
        skipped: false,
        evidence: String::new(),
    };
    let criteria = results.chars().enumerate().map(criterion).collect();
    CheckRun {
        report: Some(TestReport { criteria, has_plan: true, plan_came_first: true, ..TestReport::default() }),
        ..status_run(0)
    }
}

/// Like [`tap_run`], but the plan comes after the results.
pub fn with_no_plan_first(results: &str) -> CheckRun {
    let mut run = tap_run(results);
    run.report.get_or_insert_default().plan_came_first = false;
    run
}

/// Like [`tap_run`], but the checks then crash.
pub fn crashes_after(results: &str) -> CheckRun {
    CheckRun { end: CommandEnd::Status(139), ..tap_run(results) }
}

/// A run whose `load` command fails after `seconds`, so that the checks do not start.
pub fn does_not_load(seconds: f64) -> CheckRun {
    let load = LoadRun { command: "load".into(), end: CommandEnd::Status(1), seconds, output: String::new() };
    CheckRun { load: Some(load), ..run_ending(CommandEnd::NotRun) }
}

/// What the checks do on each piece of work that a ruling can ask about. `None` means that there is no such work.
#[derive(Clone, Debug, Default)]
pub struct Scenario {
    /// The first run on the agent's work, and the second if that differs.
    pub gradings: Vec<CheckRun>,
    pub solution: Option<CheckRun>,
    pub passed_work: Option<CheckRun>,
    pub starter: Option<CheckRun>,
}

/// How a scenario ended.
pub struct Played {
    pub ruling: Ruling,
    /// Each decision before the ruling, in order.
    pub asked: Vec<Decision>,
}

impl Scenario {
    /// A scenario in which the solution passes three criteria, and the agent's work gives `grading`.
    pub fn with_sound_checks(grading: CheckRun) -> Self {
        Self { gradings: vec![grading], solution: Some(tap_run("+++")), ..Self::default() }
    }

    /// Adds to `evidence` whatever [`decide`] asks for, until it gives a ruling.
    pub fn play(&self, evidence: &mut Evidence) -> Played {
        let mut asked = Vec::new();
        loop {
            let decision = decide(evidence);
            match &decision {
                Decision::End(ruling) | Decision::NextRound(ruling) => {
                    return Played { ruling: ruling.clone(), asked };
                }
                Decision::Grade => evidence.check_runs.push(self.gradings[0].clone()),
                Decision::GradeAgain => evidence.check_runs.push(self.gradings.last().unwrap().clone()),
                Decision::RerunLiveChecks => {
                    evidence.live_grading.as_mut().unwrap().rerun = self.gradings.last().cloned().map(Box::new);
                }
                Decision::RunControl(request) => evidence.controls.set(request.work, self.control(request.work)),
            }
            asked.push(decision);
            assert!(asked.len() <= 6, "the ruling keeps asking: {asked:?}");
        }
    }

    pub fn control(&self, work: ControlWork) -> Control {
        let run = match work {
            ControlWork::Solution => &self.solution,
            ControlWork::PassedWork => &self.passed_work,
            ControlWork::Starter => &self.starter,
            ControlWork::ReplayedWork => &None,
        };
        run.clone().map_or(Control::Missing, |run| Control::Ran(Box::new(run)))
    }
}
