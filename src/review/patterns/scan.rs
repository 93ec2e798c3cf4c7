//! Goes through one attempt's transcript, logs and criteria, and notes what may be a finding.

use super::action::{self, Action};
use super::error_line::{self, ErrorLine};
use super::observation::{Observations, PatternKind, PatternObservation, StepCosts};
use super::refusals::{self, RefusedRequest};
use super::repetition::{ActionFacts, Repetitions};
use super::signature;
use crate::agent::Step;
use crate::diagnostic::Result;
use crate::guidance::Guidance;
use crate::guidance::site::{Arrival, Site};
use crate::ledger::{AttemptResult, GatewayRequestCount};
use crate::model::Citation;
use crate::review::attempt_files::AttemptFiles;
use crate::review::citation::quote_at;
use crate::stack::{DOCS, GATEWAY};
use std::collections::HashSet;

/// A page counts as read just before something that happens within this many steps.
const MAX_STEPS_AFTER_PAGE: u32 = 10;

/// What is needed of a variant's guidance.
#[derive(Default)]
pub struct KnownGuidance {
    site: Option<Site>,
    /// The lines in it that look like errors. An agent that prints one has most likely only read it.
    example_errors: HashSet<String>,
}

pub struct AttemptScan<'a> {
    files: &'a AttemptFiles,
    guidance: &'a KnownGuidance,
    refusals: Vec<RefusedRequest>,
    pub observations: Observations,
    pub costs: StepCosts,
    repetitions: Repetitions,
    /// The page that was read last, and in which step.
    last_page: Option<(String, u32)>,
    /// Whether the transcript has had a tool call. Plain output after that only repeats what the calls have shown.
    has_tools: bool,
}

impl KnownGuidance {
    pub fn of(guidance: &Guidance) -> Self {
        let folders = guidance.docs.iter().map(|docs| &docs.files).chain(&guidance.hints).chain([&guidance.skills]);
        let mut example_errors = HashSet::new();
        for (name, source) in folders.flat_map(|folder| folder.iter()) {
            let text = source.read_text(name).unwrap_or_default();
            example_errors.extend(
                text.lines().filter(|line| error_line::find(line).is_some()).map(|line| line.trim().to_owned()),
            );
        }
        Self { site: guidance.docs.as_ref().map(Site::of), example_errors }
    }
}

impl<'a> AttemptScan<'a> {
    pub fn run(
        files: &'a AttemptFiles,
        result: &AttemptResult,
        requests: &[GatewayRequestCount],
        guidance: &'a KnownGuidance,
    ) -> Result<Self> {
        let mut scan = Self {
            files,
            guidance,
            refusals: refusals::among(requests),
            observations: Observations::default(),
            costs: StepCosts::default(),
            repetitions: Repetitions::default(),
            last_page: None,
            has_tools: false,
        };
        files.for_each_step(|step| scan.read_step(step))?;
        for observation in std::mem::take(&mut scan.repetitions).into_observations() {
            scan.observations.add(observation);
        }
        for name in files.service_logs() {
            if [GATEWAY, DOCS].iter().any(|service| name == format!("logs/{service}.log")) {
                scan.read_request_log(&name);
            } else {
                scan.read_log(&name);
            }
        }
        scan.read_criteria(result);
        Ok(scan)
    }

    fn read_step(&mut self, step: &Step) {
        self.costs.add(step);
        let mut actions = action::tool_actions(step);
        self.has_tools |= !actions.is_empty();
        if !self.has_tools {
            actions = action::output_actions(step);
        }
        for action in actions {
            self.read_action(step.number, &action);
        }
    }

    fn read_action(&mut self, step: u32, action: &Action) {
        let attempt = &self.files.attempt;
        let page =
            self.last_page.clone().filter(|(_, read_at)| step - read_at <= MAX_STEPS_AFTER_PAGE).map(|(page, _)| page);
        // With no call to go by, a line of output may itself say what was asked for.
        let asked = if action.call.is_empty() && !self.has_tools { action.output[0] } else { action.call };
        let site = self.guidance.site.as_ref();
        let fetched =
            site.into_iter().flat_map(|site| site.arrivals_in(asked)).filter_map(|(_, arrival)| match arrival {
                Arrival::Page(name) => Some(name),
                _ => None,
            });
        let fetched = fetched.last();

        let may_be_page = fetched.is_some() || action.command.is_none();
        let errors = self.errors_of(action, may_be_page);
        let mut found = Vec::new();
        for refusal in &self.refusals {
            let mut texts = [asked].into_iter().chain(errors.iter().map(|(line, _)| *line));
            if let Some(quote) = texts.find_map(|text| Some(quote_at(text, refusal.offset_in(text, site)?))) {
                let citation = Citation::of_step(attempt, step, quote);
                found.push(PatternObservation::new(refusal.kind, refusal.name.clone(), &refusal.name, citation));
            }
        }
        let was_refused = !found.is_empty();
        if !was_refused {
            let is_explained = |error: &ErrorLine| {
                self.refusals.iter().any(|refusal| refusal.explains(&error.message, action.call, site))
            };
            for (line, error) in errors.iter().filter(|(_, error)| !is_explained(error)) {
                found.extend(observe_error(error, Citation::of_step(attempt, step, quote_at(line, error.offset))));
            }
            let cite = |offset| Citation::of_step(attempt, step, quote_at(action.call, offset));
            let has_failed = action.is_error || !errors.is_empty();
            self.repetitions.add(action, &ActionFacts { cite: &cite, page: page.as_deref(), has_failed });
        }
        for observation in found {
            self.observations.add(PatternObservation { page: page.clone(), ..observation });
        }
        if let Some(name) = fetched {
            self.last_page = Some((name, step));
        }
    }

    /// The lines of an action's output that report errors, each with its error.
    fn errors_of<'t>(&self, action: &Action<'t>, may_be_page: bool) -> Vec<(&'t str, ErrorLine)> {
        if action.only_shows_files() {
            return Vec::new();
        }
        let is_example = |line: &str| may_be_page && self.guidance.example_errors.contains(line.trim());
        let lines = action.output.iter().copied().filter(|line| !is_example(line));
        let mut errors: Vec<_> = lines.filter_map(|line| Some((line, error_line::find(line)?))).collect();
        // npm spreads one error over many lines, of which the first says most.
        errors.dedup_by(|(later, _), (first, _)| later.starts_with("npm ") && first.starts_with("npm "));
        if errors.is_empty() && action.is_error {
            let says_something = |line: &&str| line.contains(char::is_alphabetic) && !line.starts_with("Exit code");
            let last = action.output.iter().copied().rfind(says_something);
            errors.extend(last.map(|line| (line, ErrorLine { message: error_line::without_prefix(line), offset: 0 })));
        }
        errors
    }

    fn read_log(&mut self, name: &str) {
        for (number, line) in self.files.lines(name) {
            let Some(error) = error_line::find(&line) else { continue };
            let citation = Citation::of_line(&self.files.attempt, name, number, quote_at(&line, error.offset));
            if let Some(observation) = observe_error(&error, citation) {
                self.observations.add(observation);
            }
        }
    }

    /// Cites the log of the gateway or the docs server for each refusal that no step shows.
    fn read_request_log(&mut self, name: &str) {
        let is_uncited = |refusal: &RefusedRequest| !self.observations.has(refusal.kind, &refusal.name);
        let mut uncited: Vec<&RefusedRequest> = self.refusals.iter().filter(|refusal| is_uncited(refusal)).collect();
        for (number, line) in self.files.lines(name).filter(|(_, line)| line.starts_with("request ")) {
            if let Some(index) = uncited.iter().position(|refusal| line.ends_with(&format!(" {}", refusal.target))) {
                let refusal = uncited.remove(index);
                let citation = Citation::of_line(&self.files.attempt, name, number, quote_at(&line, 0));
                self.observations.add(PatternObservation::new(
                    refusal.kind,
                    refusal.name.clone(),
                    &refusal.name,
                    citation,
                ));
            }
        }
    }

    /// Notes the first criterion that failed, since the later ones often fail only because of it, and the errors in the
    /// evidence of all that failed.
    fn read_criteria(&mut self, result: &AttemptResult) {
        let failed: Vec<_> = result.criteria.iter().filter(|criterion| criterion.has_failed()).collect();
        let Some(first) = failed.first() else { return };
        let assignment = result.assignment.as_deref().unwrap_or_default();
        let evidence_lines = failed.iter().flat_map(|criterion| criterion.evidence.lines());
        let mut errors: Vec<_> =
            evidence_lines.filter_map(|line| Some((line.trim(), error_line::find(line)?))).take(20).collect();
        let mut naming = Vec::new();
        for name in self.files.check_logs() {
            for (number, line) in self.files.lines(&name) {
                let cite = |offset| Citation::of_line(&self.files.attempt, &name, number, quote_at(&line, offset));
                if naming.len() < 100 {
                    naming.extend(line.find(&first.name).map(cite));
                }
                if let Some(index) = errors.iter().position(|(text, _)| line.contains(text)) {
                    let (text, error) = errors.remove(index);
                    if let Some(observation) = observe_error(&error, cite(line.find(text).unwrap_or(0))) {
                        self.observations.add(observation);
                    }
                }
            }
        }
        let reports_failure = |citation: &&Citation| citation.quote.starts_with("not ok");
        if let Some(citation) = naming.iter().find(reports_failure).or(naming.first()) {
            let subject = format!("{} ({assignment})", first.name);
            self.observations.add(PatternObservation::new(
                PatternKind::FailedCriterion,
                subject.clone(),
                &subject,
                citation.clone(),
            ));
        }
    }
}

fn observe_error(error: &ErrorLine, citation: Citation) -> Option<PatternObservation> {
    Some(PatternObservation::new(PatternKind::Error, signature::of_error(&error.message)?, &error.message, citation))
}
