//! What a review with no model has noticed in one attempt, and how that is put in words and weighed.

use crate::agent::Step;
use crate::ledger::Sighting;
use crate::model::{Citation, FindingId, FindingSource, Time};
use crate::review::class;
use std::collections::{BTreeMap, BTreeSet};

/// The most observations of one kind in one attempt, since an agent can print different errors without end.
const MAX_OF_A_KIND: usize = 100;

/// The most of a message or a command that a finding's text holds.
const MAX_SUBJECT_CHARS: usize = 200;

/// How many attempts it is worth to have lost the whole of one attempt's effort.
const COST_WEIGHT: f64 = 4.0;

/// The weight of what only a log shows. It did not hold the agent up, and services log errors that harm nothing.
const LOG_WEIGHT: f64 = 0.25;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display)]
#[strum(serialize_all = "kebab-case")]
pub enum PatternKind {
    Error,
    MissingPage,
    DeniedHost,
    RepeatedCommand,
    RepeatedEdit,
    /// Reading the source of a package.
    Detour,
    FailedCriterion,
}

pub struct PatternObservation {
    pub kind: PatternKind,
    /// What makes it the same as one in another attempt.
    pub key: String,
    /// The message, page, host, command, file, package or criterion, as this attempt has it.
    pub subject: String,
    /// Of the first time.
    pub citation: Citation,
    pub page: Option<String>,
    pub times: u32,
    pub steps: BTreeSet<u32>,
}

/// One attempt's observations, by kind and key.
#[derive(Default)]
pub struct Observations(BTreeMap<PatternKind, BTreeMap<String, PatternObservation>>);

/// When each step of a transcript began, and how many tokens it added.
#[derive(Default)]
pub struct StepCosts(Vec<StepCost>);

struct StepCost {
    at: Option<Time>,
    tokens: Option<u64>,
}

impl PatternObservation {
    pub fn new(kind: PatternKind, key: String, subject: &str, citation: Citation) -> Self {
        let subject = subject.chars().take(MAX_SUBJECT_CHARS).collect();
        Self { kind, key, subject, steps: citation.step.into_iter().collect(), citation, page: None, times: 1 }
    }

    pub fn finding(&self) -> FindingId {
        FindingId::of(FindingSource::Pattern, &format!("{} {}", self.kind, self.key))
    }

    /// Counts `later`, which is the same thing again.
    pub fn absorb(&mut self, later: Self) {
        // A log repeats what the transcript has shown.
        if later.citation.step.is_some() == self.citation.step.is_some() {
            self.times += later.times;
        }
        self.steps.extend(later.steps);
    }

    pub fn into_sighting(self, costs: &StepCosts) -> Sighting {
        // The step after a setback is spent on it too.
        let steps: BTreeSet<u32> = self.steps.iter().flat_map(|step| [*step, step + 1]).collect();
        let weight = match self.kind {
            PatternKind::FailedCriterion => 1.0,
            _ if steps.is_empty() => LOG_WEIGHT,
            _ => 1.0 + COST_WEIGHT * costs.share_of(&steps),
        };
        let Wording { class, text, recommendation } = self.wording();
        Sighting {
            attempt: self.citation.attempt.clone(),
            finding: self.finding(),
            source: FindingSource::Pattern,
            class: class.into(),
            text,
            severity: None,
            recommendation: Some(recommendation.into()),
            page: self.page,
            citations: vec![self.citation],
            seconds: costs.seconds(steps.iter().copied()),
            tokens: costs.tokens(steps.iter().copied()).map(|tokens| tokens.try_into().unwrap_or(i64::MAX)),
            weight,
        }
    }

    fn wording(&self) -> Wording {
        let subject = &self.subject;
        let lacks_software = ["cannot find module", "cannot find package", "no module named"]
            .iter()
            .any(|words| self.key.contains(words))
            || subject.ends_with(": command not found")
            || subject.ends_with(": not found");
        let (class, text, recommendation) = match self.kind {
            PatternKind::Error if lacks_software => (
                class::PACKAGING,
                format!("Error: {subject}"),
                "Provide what is missing, or say how to get it or what to use instead.",
            ),
            PatternKind::Error => (
                class::DEVELOPER_EXPERIENCE,
                format!("Error: {subject}"),
                "Say in the docs how to avoid this error, or make its message say what to do.",
            ),
            PatternKind::MissingPage => (
                class::DOC_GAP,
                format!("Missing page: {subject}"),
                "Write the page or redirect its address, and mend any link to it.",
            ),
            PatternKind::DeniedHost => (
                class::LAB_FAULT,
                format!("Denied host: {subject}"),
                "Allow the host with --allow, or give agents what they look for there.",
            ),
            PatternKind::RepeatedCommand => (
                class::DEVELOPER_EXPERIENCE,
                format!("Run again and again: {subject}"),
                "Show in the docs what this command needs, and how to tell that it has worked.",
            ),
            PatternKind::RepeatedEdit => (
                class::DOC_GAP,
                format!("Edited again and again: {subject}"),
                "Give a whole, working example of this file.",
            ),
            PatternKind::Detour => (
                class::DOC_GAP,
                format!("Read the source of the package {subject}"),
                "Document what the cited steps look for in the source.",
            ),
            PatternKind::FailedCriterion => (
                class::AGENT_ERROR,
                format!("First criterion to fail: {subject}"),
                "Check that the assignment asks for this, and that the docs say how to do it.",
            ),
        };
        Wording { class, text, recommendation }
    }
}

struct Wording {
    class: &'static str,
    text: String,
    recommendation: &'static str,
}

impl Observations {
    pub fn add(&mut self, observation: PatternObservation) {
        let of_kind = self.0.entry(observation.kind).or_default();
        if let Some(earlier) = of_kind.get_mut(&observation.key) {
            earlier.absorb(observation);
        } else if of_kind.len() < MAX_OF_A_KIND {
            of_kind.insert(observation.key.clone(), observation);
        }
    }

    pub fn has(&self, kind: PatternKind, key: &str) -> bool {
        self.0.get(&kind).is_some_and(|of_kind| of_kind.contains_key(key))
    }

    pub fn into_all(self) -> impl Iterator<Item = PatternObservation> {
        self.0.into_values().flat_map(BTreeMap::into_values)
    }
}

impl StepCosts {
    /// Adds the transcript's next step. Tokens that were read from the cache are left out, since they only grow with
    /// the conversation.
    pub fn add(&mut self, step: &Step) {
        let tokens =
            step.usage.tokens.map(|tokens| tokens.summed()).map(|tokens| tokens.input.saturating_add(tokens.output));
        self.0.push(StepCost { at: step.at, tokens });
    }

    fn step(&self, number: u32) -> Option<&StepCost> {
        self.0.get(number as usize - 1)
    }

    /// A step lasts until the next begins.
    fn seconds(&self, steps: impl Iterator<Item = u32>) -> Option<f64> {
        let length = |number| Some(self.step(number + 1)?.at?.seconds_after(self.step(number)?.at?).max(0.0));
        steps.filter_map(length).reduce(|sum, seconds| sum + seconds)
    }

    fn tokens(&self, steps: impl Iterator<Item = u32>) -> Option<u64> {
        steps.filter_map(|number| self.step(number)?.tokens).reduce(u64::saturating_add)
    }

    /// How much of the attempt these steps are: the mean of their shares of its steps, its time and its tokens, as far
    /// as those are known.
    fn share_of(&self, steps: &BTreeSet<u32>) -> f64 {
        let all = 1..=self.0.len() as u32;
        let chosen = || steps.iter().copied().filter(|step| all.contains(step));
        let pairs = [
            Some((chosen().count() as f64, self.0.len() as f64)),
            self.seconds(chosen()).zip(self.seconds(all.clone())),
            self.tokens(chosen()).zip(self.tokens(all.clone())).map(|(part, whole)| (part as f64, whole as f64)),
        ];
        let shares: Vec<f64> =
            pairs.into_iter().flatten().filter(|(_, whole)| *whole > 0.0).map(|(part, whole)| part / whole).collect();
        shares.iter().sum::<f64>() / shares.len().max(1) as f64
    }
}
