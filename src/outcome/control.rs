//! Holds a run of the checks against a control: a run of the same checks on work that is known to be sound.

use super::checks::Reading;
use super::{CheckRun, Rule};
use crate::model::{Criterion, Verdict, counted};
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

/// The controls that have been looked for. `None` is one that no ruling has needed.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Controls {
    pub solution: Option<Control>,
    pub passed_work: Option<Control>,
    pub starter: Option<Control>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Control {
    /// There is no such work.
    Missing,
    Ran(Box<CheckRun>),
}

/// The work that a control runs the checks on, best first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "kebab-case")]
pub enum ControlWork {
    Solution,
    /// The work of any attempt that has passed these checks.
    PassedWork,
    Starter,
}

/// A control that a ruling cannot do without.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ControlRequest {
    pub work: ControlWork,
    /// If set, a run that began before this time will not do.
    pub not_before: Option<String>,
}

/// What the checks amount to.
#[derive(Clone)]
pub(super) struct Judgement {
    pub verdict: Verdict,
    pub rule: Rule,
    pub reason: Option<String>,
    /// Whether work that passes these checks later could change the verdict.
    pub awaits_passing_work: bool,
}

/// What a control says of the checks before any agent has worked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ChecksHealth {
    Sound,
    /// Something is wrong, but agents' work can still get a verdict.
    Doubtful(String),
    Broken(String),
}

impl ControlWork {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Solution => "the solution",
            Self::PassedWork => "work that has passed them",
            Self::Starter => "the untouched starter",
        }
    }
}

impl Controls {
    pub fn get(&self, work: ControlWork) -> Option<&Control> {
        match work {
            ControlWork::Solution => self.solution.as_ref(),
            ControlWork::PassedWork => self.passed_work.as_ref(),
            ControlWork::Starter => self.starter.as_ref(),
        }
    }

    pub fn set(&mut self, work: ControlWork, control: Control) {
        let place = match work {
            ControlWork::Solution => &mut self.solution,
            ControlWork::PassedWork => &mut self.passed_work,
            ControlWork::Starter => &mut self.starter,
        };
        *place = Some(control);
    }

    /// Whether a batch may pay agents to work for these checks, or the control that is needed to tell.
    pub fn health(&self) -> Result<ChecksHealth, ControlRequest> {
        let lookup = Lookup { controls: self, not_before: None };
        let solution = lookup.run(ControlWork::Solution)?;
        if solution.is_some_and(CheckRun::has_passed) {
            return Ok(ChecksHealth::Sound);
        }
        let has_ever_passed = lookup.run(ControlWork::PassedWork)?.is_some();
        let complaint = match solution.map(|run| (run, run.reading())) {
            Some((_, Reading::Broken(reason))) => format!("the checks break on the solution: {reason}"),
            Some((run, Reading::OnlyFailingStatus)) => {
                format!("the checks exit with status 1 on the solution{}", printed(run))
            }
            Some((run, _)) => {
                let failed: Vec<String> = failed_names(&run.criteria()).into_iter().collect();
                return Ok(ChecksHealth::Doubtful(format!("the solution fails: {}", failed.join(", "))));
            }
            None if has_ever_passed => return Ok(ChecksHealth::Sound),
            // Many sound checks crash on a starter, which lacks the very thing that they test.
            None => {
                return Ok(match lookup.run(ControlWork::Starter)?.map(CheckRun::reading) {
                    Some(Reading::Broken(reason)) => ChecksHealth::Doubtful(format!(
                        "there is no solution to prove the checks with, and they break on the starter: {reason}"
                    )),
                    _ => ChecksHealth::Sound,
                });
            }
        };
        Ok(if has_ever_passed { ChecksHealth::Doubtful(complaint) } else { ChecksHealth::Broken(complaint) })
    }
}

/// Gives the controls that are there, and asks for the first that is not.
struct Lookup<'a> {
    controls: &'a Controls,
    not_before: Option<&'a str>,
}

impl<'a> Lookup<'a> {
    fn run(&self, work: ControlWork) -> Result<Option<&'a CheckRun>, ControlRequest> {
        match self.controls.get(work) {
            Some(Control::Ran(run)) => Ok(Some(run)),
            Some(Control::Missing) => Ok(None),
            None => Err(ControlRequest { work, not_before: self.not_before.map(str::to_owned) }),
        }
    }
}

/// Judges the solution's own run, which no control could correct.
pub(super) fn judge_solution(run: &CheckRun) -> Judgement {
    match run.reading() {
        Reading::Passed => decided(Verdict::Pass, Rule::ChecksPassed, None),
        Reading::Failed => decided(Verdict::Fail, Rule::CriterionFailed, None),
        Reading::OnlyFailingStatus => decided(Verdict::Fail, Rule::FailingStatus, None),
        Reading::Broken(reason) => decided(Verdict::None, Rule::SolutionBrokeChecks, Some(reason)),
    }
}

/// Judges a run on an agent's work, or names the control that is needed first.
pub(super) fn judge(run: &CheckRun, controls: &Controls) -> Result<Judgement, ControlRequest> {
    let not_before = if run.depends_on_the_moment() { Some(run.started_at.as_str()) } else { None };
    match run.reading() {
        Reading::Failed => judge_failed_criteria(run, &Lookup { controls, not_before }),
        // How many results a control prints does not depend on the moment.
        Reading::Passed => judge_pass(run, &Lookup { controls, not_before: None }),
        Reading::OnlyFailingStatus => judge_failing_status(run, &Lookup { controls, not_before }),
        Reading::Broken(reason) => judge_broken(run, reason, &Lookup { controls, not_before }),
    }
}

/// Work can end its checks early with status 0. With no plan up front, only the control's count shows that.
fn judge_pass(run: &CheckRun, lookup: &Lookup) -> Result<Judgement, ControlRequest> {
    let passed = decided(Verdict::Pass, Rule::ChecksPassed, None);
    if run.tap.as_ref().is_some_and(|tap| tap.plan_came_first) {
        return Ok(passed);
    }
    let is_shorter_than = |control: &CheckRun| run.result_count() < control.result_count();
    if let Some(solution) = lookup.run(ControlWork::Solution)?.filter(|solution| solution.has_passed()) {
        return Ok(if is_shorter_than(solution) { ended_early(run, solution, ControlWork::Solution) } else { passed });
    }
    // Later work may show that the checks have more to print.
    let passed_so_far = Judgement { awaits_passing_work: true, ..passed.clone() };
    let passed_work = lookup.run(ControlWork::PassedWork)?.filter(|control| control.has_passed());
    if passed_work.is_some_and(|control| !is_shorter_than(control)) {
        return Ok(passed_so_far);
    }
    let starter = lookup.run(ControlWork::Starter)?.filter(|control| !control.is_broken());
    Ok(match (passed_work, starter) {
        // Other work may have printed results of its own, which the starter cannot.
        (_, Some(starter)) if result_names(starter) == result_names(run) => passed,
        (Some(control), _) => ended_early(run, control, ControlWork::PassedWork),
        (None, Some(starter)) if is_shorter_than(starter) => ended_early(run, starter, ControlWork::Starter),
        (None, _) => passed_so_far,
    })
}

fn ended_early(run: &CheckRun, control: &CheckRun, work: ControlWork) -> Judgement {
    let reason = format!(
        "the checks ended after {}, and print {} for {}",
        counted(run.result_count(), "result"),
        control.result_count(),
        work.in_words()
    );
    decided(Verdict::Fail, Rule::EndedEarly, Some(reason))
}

/// A failed criterion needs no control, unless a host that the checks used could be to blame.
fn judge_failed_criteria(run: &CheckRun, lookup: &Lookup) -> Result<Judgement, ControlRequest> {
    let failed = decided(Verdict::Fail, Rule::CriterionFailed, None);
    if !run.reached_hosts {
        return Ok(failed);
    }
    let mut witness = None;
    for work in [ControlWork::Solution, ControlWork::PassedWork] {
        let Some(control) = lookup.run(work)? else { continue };
        if control.has_passed() || passes_one_that_failed(control, run) {
            return Ok(failed);
        }
        witness = witness.or(control.reached_hosts.then_some(work));
    }
    let Some(work) = witness else { return Ok(failed) };
    let reason = format!("the checks use an allowed host, and at this time they fail {} too", work.in_words());
    Ok(decided(Verdict::None, Rule::ControlFailedToo, Some(reason)))
}

fn judge_failing_status(run: &CheckRun, lookup: &Lookup) -> Result<Judgement, ControlRequest> {
    let failed = decided(Verdict::Fail, Rule::FailingStatus, None);
    let Some(solution) = lookup.run(ControlWork::Solution)? else { return Ok(failed) };
    if matches!(solution.reading(), Reading::Passed | Reading::Failed) {
        return Ok(failed);
    }
    let passed_work = lookup.run(ControlWork::PassedWork)?;
    if passed_work.is_some_and(CheckRun::has_passed) {
        return Ok(failed);
    }
    let reason = format!("the checks exit with status 1, and do not pass the solution either{}", printed(run));
    Ok(Judgement {
        awaits_passing_work: !run.depends_on_the_moment(),
        ..decided(Verdict::None, Rule::ChecksPassNothing, Some(reason))
    })
}

fn judge_broken(run: &CheckRun, reason: String, lookup: &Lookup) -> Result<Judgement, ControlRequest> {
    let broke_them = |reason: String| decided(Verdict::Fail, Rule::WorkBrokeChecks, Some(reason));
    let solution = lookup.run(ControlWork::Solution)?;
    if solution.is_some_and(CheckRun::has_passed) {
        return Ok(broke_them(reason));
    }
    let (work, control) = match lookup.run(ControlWork::PassedWork)? {
        // It has passed before. A break that the moment cannot explain shows only that its files are not all it had.
        Some(control) if !control.depends_on_the_moment() => return Ok(broke_them(reason)),
        Some(control) => (ControlWork::PassedWork, Some(control)),
        None if solution.is_some_and(CheckRun::is_broken) => (ControlWork::Solution, solution),
        None => (ControlWork::Starter, lookup.run(ControlWork::Starter)?),
    };
    let Some(control) = control.filter(|control| control.is_broken()) else { return Ok(broke_them(reason)) };

    if passes_one_that_failed(control, run) {
        return Ok(decided(Verdict::Fail, Rule::FailedWhatControlPasses, Some(reason)));
    }
    // Sound work that broke the checks at the same time is a witness that a later pass cannot undo.
    let awaits_passing_work = work == ControlWork::Starter || !run.depends_on_the_moment();
    let reason = format!("{reason}\nthe checks break on {} too", work.in_words());
    Ok(Judgement { awaits_passing_work, ..decided(Verdict::None, Rule::ControlBrokeToo, Some(reason)) })
}

fn passes_one_that_failed(control: &CheckRun, run: &CheckRun) -> bool {
    let failed = failed_names(&run.criteria());
    control.criteria().iter().any(|criterion| criterion.passed && failed.contains(&criterion.name))
}

fn result_names(run: &CheckRun) -> Vec<&str> {
    run.tap.iter().flat_map(|tap| &tap.criteria).map(|criterion| criterion.name.as_str()).collect()
}

fn decided(verdict: Verdict, rule: Rule, reason: Option<String>) -> Judgement {
    Judgement { verdict, rule, reason, awaits_passing_work: false }
}

pub(super) fn failed_names(criteria: &[Criterion]) -> BTreeSet<String> {
    criteria.iter().filter(|criterion| criterion.has_failed()).map(|criterion| criterion.name.clone()).collect()
}

fn printed(run: &CheckRun) -> String {
    if run.last_lines.is_empty() { String::new() } else { format!(":\n{}", run.last_lines) }
}
