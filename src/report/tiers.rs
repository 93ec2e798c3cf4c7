//! Which assignments have reached a pass rate, for each version of the software that they are built on.

use super::inputs;
use super::statistics::{Bounds, Estimate, Tally};
use crate::diagnostic::Result;
use crate::ledger::{Count, Filter, Ledger};
use crate::model::{Pins, Share};
use serde::Serialize;
use std::collections::{BTreeMap, BTreeSet};

pub const DEFAULT_THRESHOLD: &str = "80%";

#[derive(Debug, Serialize)]
pub struct Standing {
    /// Such as `harper 4.7.19`, or the name of a stack that reports no version.
    pub version: String,
    /// With its model, hints and docs, since pooling agents would hide the weaker.
    pub agent: String,
    pub tier: Option<u32>,
    pub assignment: String,
    #[serde(flatten)]
    pub tally: Tally,
    pub rate: Estimate,
    pub bounds: Option<Bounds>,
    pub reached: bool,
    /// Whether the whole interval lies on that side of the threshold.
    pub certain: bool,
    /// Trials with no verdict.
    pub left_out: u32,
    /// How many states of the assignment and its checks the trials had.
    pub editions: usize,
}

#[derive(Default)]
struct Sum {
    tier: Option<u32>,
    tally: Tally,
    left_out: u32,
    unfinished: u32,
    editions: BTreeSet<(Option<String>, String)>,
}

/// Names agents, telling apart those that share a name and differ in their files.
#[derive(Default)]
struct Agents {
    /// By name and inputs, with where each was first seen.
    known: BTreeMap<String, BTreeMap<Pins, String>>,
}

impl Agents {
    fn add(&mut self, pins: &Pins, count: &Count) -> (String, Pins) {
        let inputs = inputs::of_agent(pins, count);
        let hints = count.hints.as_ref().map(|name| format!("hints {name}"));
        let parts = [Some(count.agent.clone()), count.model.clone(), hints, inputs.get("docs").map(|_| "docs".into())];
        let name = parts.into_iter().flatten().collect::<Vec<_>>().join(", ");
        let namesakes = self.known.entry(name.clone()).or_default();
        namesakes.entry(inputs.clone()).or_insert_with(|| format!("{}/{}", count.batch, count.variant));
        (name, inputs)
    }

    fn label(&self, (name, inputs): &(String, Pins)) -> String {
        match &self.known[name] {
            namesakes if namesakes.len() > 1 => format!("{name} as in {}", namesakes[inputs]),
            _ => name.clone(),
        }
    }
}

pub fn standings(ledger: &Ledger, filter: &Filter, threshold: Share) -> Result<Vec<Standing>> {
    let (mut sums, mut agents, regraded) = (BTreeMap::<_, Sum>::new(), Agents::default(), ledger.regraded()?);
    for batch in ledger.batches_of(filter)? {
        let pins = ledger.pins(&batch)?;
        for count in ledger.counts(&batch)? {
            if !filter.admits_condition(&batch, Some(&count.assignment), &count.variant) {
                continue;
            }
            let versions = inputs::versions(&pins, &count.stack, &count.variant);
            let versions: Vec<String> = versions.iter().map(|(name, version)| format!("{name} {version}")).collect();
            let version = if versions.is_empty() { count.stack.clone() } else { versions.join(", ") };
            let sum = sums.entry((version, agents.add(&pins, &count), count.assignment.clone())).or_default();
            // The newest batch says which tier it is in.
            sum.tier = count.tier;
            sum.tally = sum.tally.plus(Tally::new(count.pass, count.fail));
            sum.left_out += count.none;
            sum.unfinished += count.unfinished;
            let (task, checks) = (
                pins.get(&format!("assignment {}", count.assignment)),
                inputs::checks(ledger, &pins, &count, &regraded)?,
            );
            sum.editions.extend(checks.into_iter().map(|checks| (task.cloned(), checks)));
        }
    }
    let standing = |((version, agent, assignment), Sum { tier, tally, left_out, unfinished, editions })| {
        let (rate, agent, editions) = (tally.estimate()?, agents.label(&agent), editions.len());
        let (reached, certain) =
            (threshold.is_reached_by(rate.value), rate.low >= threshold.0 || rate.high < threshold.0);
        let bounds = tally.bounds(left_out + unfinished);
        Some(Standing { version, agent, tier, assignment, tally, rate, bounds, reached, certain, left_out, editions })
    };
    let mut all: Vec<Standing> = sums.into_iter().filter_map(standing).collect();
    all.sort_by_cached_key(|one| (one.version.clone(), one.agent.clone(), one.tier.unwrap_or(u32::MAX)));
    Ok(all)
}
