//! Notices when an agent keeps doing the same: running a command, editing a file, or reading a package's source.

use super::action::Action;
use super::observation::{PatternKind, PatternObservation};
use super::signature;
use crate::model::Citation;
use regex::Regex;
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// A command is repeated if it fails or runs in a row this often, or runs [`MIN_RUNS`] times in any way.
const MIN_FAILURES: u32 = 3;
const MIN_RUNS: u32 = 5;
const MIN_EDITS: u32 = 4;
const MIN_SOURCE_READS: u32 = 3;

/// The most commands, files and packages that are counted in one attempt.
const MAX_COUNTED: usize = 5000;

/// A path inside an installed package, of which it captures the name.
static PACKAGE_PATH: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r"(?:node_modules|site-packages|dist-packages|\.cargo/registry/src/[^/\s]+|pkg/mod/[^/\s]+/[^/\s]+)/((?:@[\w.-]+/)?\w[\w-]*)")
        .expect("the pattern is valid")
});

#[derive(Default)]
pub struct Repetitions {
    /// By kind, and by the command, file or package exactly as the agent wrote it.
    counts: BTreeMap<(PatternKind, String), Count>,
    /// The command that the last action ran, and how often in a row.
    last_command: Option<String>,
    in_a_row: u32,
}

struct Count {
    observation: PatternObservation,
    failures: u32,
    most_in_a_row: u32,
}

/// Where an action is in its attempt, and how it went.
pub struct ActionFacts<'a> {
    /// Cites the call, at an offset in its text.
    pub cite: &'a dyn Fn(usize) -> Citation,
    pub page: Option<&'a str>,
    pub has_failed: bool,
}

impl Repetitions {
    pub fn add(&mut self, action: &Action, facts: &ActionFacts) {
        if action.call.is_empty() {
            return;
        }
        self.in_a_row = if action.command == self.last_command { self.in_a_row + 1 } else { 1 };
        self.last_command.clone_from(&action.command);

        if let Some(path) = action.edited_file() {
            let name = path.rsplit('/').next().unwrap_or(path);
            self.count(
                path,
                PatternObservation::new(PatternKind::RepeatedEdit, name.into(), name, (facts.cite)(0)),
                facts,
            );
        } else if let Some(package) = PACKAGE_PATH.captures(action.call).and_then(|found| found.get(1))
            && action.only_reads()
        {
            let name = package.as_str();
            self.count(
                name,
                PatternObservation::new(PatternKind::Detour, name.into(), name, (facts.cite)(package.start())),
                facts,
            );
        } else if let Some(command) = &action.command
            && (facts.has_failed || !action.only_shows_files())
        {
            let command = command.split_whitespace().collect::<Vec<_>>().join(" ");
            let key = signature::of_command(&command);
            self.count(
                &command,
                PatternObservation::new(PatternKind::RepeatedCommand, key, &command, (facts.cite)(0)),
                facts,
            );
        }
    }

    fn count(&mut self, exact: &str, observation: PatternObservation, facts: &ActionFacts) {
        let key = (observation.kind, exact.to_owned());
        if let Some(count) = self.counts.get_mut(&key) {
            count.observation.absorb(observation);
            count.failures += u32::from(facts.has_failed);
            count.most_in_a_row = count.most_in_a_row.max(self.in_a_row);
        } else if self.counts.len() < MAX_COUNTED {
            let observation = PatternObservation { page: facts.page.map(str::to_owned), ..observation };
            self.counts.insert(key, Count { observation, failures: u32::from(facts.has_failed), most_in_a_row: 1 });
        }
    }

    /// What has been done often enough to be a finding.
    pub fn into_observations(self) -> impl Iterator<Item = PatternObservation> {
        let is_enough = |Count { observation, failures, most_in_a_row }: &Count| match observation.kind {
            PatternKind::RepeatedEdit => observation.times >= MIN_EDITS,
            PatternKind::Detour => observation.times >= MIN_SOURCE_READS,
            _ => *failures.max(most_in_a_row) >= MIN_FAILURES || observation.times >= MIN_RUNS,
        };
        self.counts.into_values().filter(is_enough).map(|count| count.observation)
    }
}
