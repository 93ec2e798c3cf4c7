//! Works out which assignments have reached a pass rate, for each agent and each version of the software under test.
//!
//! This is the data behind `labctl tiers`. Unlike other reports, it adds up trials from different batches.

use super::input_name::{InputName, Inputs};
use super::inputs;
use crate::diagnostic::Result;
use crate::ledger::{Ledger, ResultFilter, VerdictCounts};
use crate::model::{GuidanceKind, PinKey, Pins, Share};
use crate::statistics::{Bounds, Estimate, Tally};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

/// The pass rate that an assignment must reach, unless the operator gives another.
pub const DEFAULT_THRESHOLD: &str = "80%";

/// How one agent has done at one assignment, on one version of the software.
#[derive(Debug, Serialize)]
pub struct TierStanding {
    /// Such as `harper 4.7.19`, or the name of a stack that reports no version.
    pub version: String,
    /// The agent with its model, hints and docs. Each has its own rows, since pooling agents would hide the weaker.
    pub agent: String,
    /// The tier that the assignment declares itself to be in, if any.
    pub tier: Option<u32>,
    pub assignment: String,
    #[serde(flatten)]
    pub tally: Tally,
    pub rate: Estimate,
    pub bounds: Option<Bounds>,
    /// Whether the pass rate has reached the threshold.
    pub reached: bool,
    /// Whether the rate's whole interval lies on one side of the threshold.
    pub certain: bool,
    /// How many trials ended with no verdict.
    pub left_out: u32,
    /// How many different editions of the assignment and its checks the trials had.
    pub editions: usize,
}

/// What trials must have in common to be counted in the same [`TierStanding`].
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct StandingKey {
    version: String,
    agent: AgentKey,
    assignment: String,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct AgentKey {
    /// Such as `claude, some-model, hints basic, docs`.
    name: String,
    /// The pins of its program, model, hints and docs, which can differ between agents of the same name.
    inputs: Inputs,
}

/// The running totals for one [`TierStanding`].
#[derive(Default)]
struct Totals {
    tier: Option<u32>,
    tally: Tally,
    left_out: u32,
    unfinished: u32,
    editions: BTreeSet<Edition>,
}

/// The digests of an assignment and of the checks that graded it.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Edition {
    assignment: Option<String>,
    checks: String,
}

/// Labels agents, telling apart those that share a name and differ in their files.
#[derive(Default)]
struct AgentLabels {
    /// The `BATCH/VARIANT` in which each agent was first seen, by its name and then by its inputs.
    first_seen: BTreeMap<String, BTreeMap<Inputs, String>>,
}

impl AgentLabels {
    /// Records the agent that ran the trials of `count`, and returns its key.
    fn register(&mut self, pins: &Pins, count: &VerdictCounts) -> AgentKey {
        let inputs = inputs::agent_inputs(pins, count);
        let mut name = count.agent.clone();
        if let Some(model) = &count.model {
            name += &format!(", {model}");
        }
        if let Some(hints) = &count.hints {
            name += &format!(", hints {hints}");
        }
        for input in
            inputs.keys().filter(|input| matches!(input, InputName::Guidance(kind) if *kind != GuidanceKind::Hints))
        {
            name += &format!(", {input}");
        }
        let same_name = self.first_seen.entry(name.clone()).or_default();
        same_name.entry(inputs.clone()).or_insert_with(|| format!("{}/{}", count.batch, count.variant));
        AgentKey { name, inputs }
    }

    /// A registered agent's name, followed by where it was first seen if another has the same name.
    fn label(&self, AgentKey { name, inputs }: &AgentKey) -> String {
        let same_name = &self.first_seen[name];
        if same_name.len() > 1 { format!("{name} as in {}", same_name[inputs]) } else { name.clone() }
    }
}

/// The standings of the trials that `filter` admits, sorted by version, agent and tier.
pub fn standings(ledger: &Ledger, filter: &ResultFilter, threshold: Share) -> Result<Vec<TierStanding>> {
    let regraded = ledger.verdict_sources()?;
    let mut agents = AgentLabels::default();
    let mut totals_by_key = BTreeMap::<StandingKey, Totals>::new();
    for batch in ledger.batches_of(filter)? {
        let pins = ledger.pins(&batch)?;
        for count in ledger.verdict_counts(&batch)? {
            if !filter.admits_condition(&batch, Some(&count.assignment), &count.variant) {
                continue;
            }
            let key = StandingKey {
                version: version_label(&pins, &count),
                agent: agents.register(&pins, &count),
                assignment: count.assignment.clone(),
            };
            let totals = totals_by_key.entry(key).or_default();
            totals.add(&count);
            let assignment = pins.get(&PinKey::Assignment(count.assignment.clone()));
            for checks in inputs::check_digests(ledger, &pins, &count, &regraded)? {
                totals.editions.insert(Edition { assignment: assignment.cloned(), checks });
            }
        }
    }
    let mut standings: Vec<TierStanding> =
        totals_by_key.into_iter().filter_map(|(key, totals)| totals.into_standing(key, &agents, threshold)).collect();
    standings.sort_by_cached_key(|row| (row.version.clone(), row.agent.clone(), row.tier.unwrap_or(u32::MAX)));
    Ok(standings)
}

/// The versions that the stack's services reported, or else the stack's name.
fn version_label(pins: &Pins, count: &VerdictCounts) -> String {
    let versions = inputs::service_versions(pins, &count.stack, &count.variant);
    if versions.is_empty() {
        return count.stack.clone();
    }
    versions.iter().map(|(name, version)| format!("{name} {version}")).collect::<Vec<_>>().join(", ")
}

impl Totals {
    fn add(&mut self, count: &VerdictCounts) {
        // Batches come oldest first, so the newest decides which tier the assignment is in.
        self.tier = count.tier;
        self.tally = self.tally.plus(Tally::new(count.pass, count.fail));
        self.left_out += count.none;
        self.unfinished += count.unfinished;
    }

    /// `None` if no trial has a verdict.
    fn into_standing(self, key: StandingKey, agents: &AgentLabels, threshold: Share) -> Option<TierStanding> {
        let rate = self.tally.estimate()?;
        Some(TierStanding {
            version: key.version,
            agent: agents.label(&key.agent),
            tier: self.tier,
            assignment: key.assignment,
            tally: self.tally,
            rate,
            bounds: self.tally.bounds(self.left_out + self.unfinished),
            reached: threshold.is_reached_by(rate.value),
            certain: rate.low >= threshold.0 || rate.high < threshold.0,
            left_out: self.left_out,
            editions: self.editions.len(),
        })
    }
}
