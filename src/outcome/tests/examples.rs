//! Builds evidence for the tests.

use crate::model::{Criterion, Span};
use crate::outcome::*;

pub fn terms() -> Terms {
    Terms { retries: 2, is_resumable: true, graded_in: Some(GradedIn::NewWorker), ..Terms::default() }
}

/// An attempt whose turn has just ended.
pub fn after(turn: TurnEvidence) -> Evidence {
    Evidence { terms: terms(), turn: Some(turn), ..Evidence::default() }
}

pub fn exits(status: i32) -> TurnEvidence {
    TurnEvidence { status: Some(status), ..TurnEvidence::default() }
}

/// A turn in which the model answered once, and then gave these statuses.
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

pub fn with_model(mut turn: TurnEvidence, change: impl FnOnce(&mut ModelTraffic)) -> TurnEvidence {
    change(turn.model.get_or_insert_default());
    turn
}

pub fn probe(status: u16) -> ProbeAnswer {
    ProbeAnswer { status: Some(status), is_well_formed: true, ..ProbeAnswer::default() }
}

pub fn probed(failure: u16, answer: ProbeAnswer) -> TurnEvidence {
    with_model(ends_on(&[failure]), |model| model.probe = Some(answer))
}

pub fn failure(role: ServiceRole, kind: FailureKind) -> ServiceReport {
    ServiceReport { failures: vec![ServiceFailure { service: "it".into(), role, kind }], ..ServiceReport::default() }
}

pub fn from_outside(act: OutsideAct) -> ServiceReport {
    ServiceReport { interference: vec![Interference { service: "db".into(), act }], ..ServiceReport::default() }
}

/// Checks that print no TAP.
pub fn ends(end: CommandEnd) -> CheckRun {
    CheckRun { started_at: "noon".into(), end, ..CheckRun::default() }
}

pub fn status(status: i32) -> CheckRun {
    ends(CommandEnd::Status(status))
}

pub fn hangs() -> CheckRun {
    ends(CommandEnd::TimedOut(Span::seconds(5)))
}

/// A whole report with its plan first. Each `+` is a result that passed, and each `-` one that failed.
pub fn report(results: &str) -> CheckRun {
    let criterion = |(index, mark): (usize, char)| Criterion {
        name: index.to_string(),
        passed: mark == '+',
        skipped: false,
        evidence: String::new(),
    };
    let criteria = results.chars().enumerate().map(criterion).collect();
    CheckRun { tap: Some(Tap { criteria, has_plan: true, plan_came_first: true, fault: None }), ..status(0) }
}

pub fn with_no_plan_first(results: &str) -> CheckRun {
    let mut run = report(results);
    run.tap.get_or_insert_default().plan_came_first = false;
    run
}

pub fn crashes_after(results: &str) -> CheckRun {
    CheckRun { end: CommandEnd::Status(139), ..report(results) }
}

pub fn does_not_load(seconds: f64) -> CheckRun {
    let load = LoadRun { command: "load".into(), end: CommandEnd::Status(1), seconds, output: String::new() };
    CheckRun { load: Some(load), ..ends(CommandEnd::NotRun) }
}

/// What the world would answer to each thing that a ruling can ask for.
#[derive(Clone, Debug, Default)]
pub struct World {
    /// The first grading, and the second if that differs.
    pub gradings: Vec<CheckRun>,
    pub solution: Option<CheckRun>,
    pub passed_work: Option<CheckRun>,
    pub starter: Option<CheckRun>,
}

impl World {
    /// One whose solution passes three criteria.
    pub fn sound(grading: CheckRun) -> Self {
        Self { gradings: vec![grading], solution: Some(report("+++")), ..Self::default() }
    }

    /// Gathers what the ruling asks for until it ends. Returns it with all that was asked.
    pub fn rule(&self, evidence: &mut Evidence) -> (Ruling, Vec<Decision>) {
        let mut asked = Vec::new();
        loop {
            let decision = decide(evidence);
            match &decision {
                Decision::End(ruling) | Decision::NextRound(ruling) => return (ruling.clone(), asked),
                Decision::Grade => evidence.check_runs.push(self.gradings[0].clone()),
                Decision::GradeAgain => evidence.check_runs.extend(self.gradings.last().cloned()),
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
        };
        run.clone().map_or(Control::Missing, |run| Control::Ran(Box::new(run)))
    }
}
