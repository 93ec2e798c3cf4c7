//! The second pass of a review by an agent, in which it groups the findings that say the same.

use crate::diagnostic::Result;
use crate::ledger::{Curation, Curations, Ledger};
use crate::model::{BatchId, FindingId, FindingSource};
use crate::review::class::GAMED_CHECKS;
use crate::review::curate::merge_target;
use crate::review::list::FindingList;
use serde::Serialize;
use serde_json::Value;
use std::collections::BTreeSet;

/// The most new findings that are offered, and the most known ones. Those of the highest rank are taken.
const MAX_NEW: usize = 600;
const MAX_KNOWN: usize = 300;

/// The findings that the agent is offered.
pub struct MergeOffer {
    pub candidates: Vec<MergeCandidate>,
    /// The name of the assignment that asks for this pass. It changes only when the batch gets further findings.
    pub assignment: String,
}

#[derive(Serialize)]
pub struct MergeCandidate {
    id: FindingId,
    /// Whether a model has made it in this batch, and nobody has decided anything about it. Only those can be merged.
    is_new: bool,
    class: String,
    text: String,
    quote: Option<String>,
}

impl MergeOffer {
    /// `None` if there is nothing to merge.
    pub fn for_batch(ledger: &Ledger, batch: &BatchId) -> Result<Option<Self>> {
        let by_model = ledger.sightings(batch)?.into_iter().filter(|sighting| sighting.source == FindingSource::Model);
        let ids: BTreeSet<FindingId> = by_model.map(|sighting| sighting.finding).collect();
        let curations = ledger.curations()?;
        let candidates = FindingList::of_lab(ledger)?.findings.into_iter().map(|finding| MergeCandidate {
            is_new: ids.contains(&finding.id) && !curations.contains_key(&finding.id) && finding.merged.is_empty(),
            quote: finding.citations.first().map(|citation| citation.quote.chars().take(200).collect()),
            id: finding.id,
            class: finding.class,
            text: finding.text,
        });
        let (mut new, mut known): (Vec<_>, Vec<_>) = candidates.partition(|candidate| candidate.is_new);
        if new.is_empty() || new.len() + known.len() < 2 {
            return Ok(None);
        }
        new.truncate(MAX_NEW);
        // A decision is lost if its finding comes back in other words, so those with one are offered first.
        known.sort_by_key(|candidate| !curations.contains_key(&candidate.id));
        new.extend(known.into_iter().take(MAX_KNOWN));
        let assignment = format!("merge-{}", FindingId::of(FindingSource::Model, &format!("{ids:?}")));
        Ok(Some(Self { candidates: new, assignment }))
    }

    /// Records the merges that the agent's `groups` of ids ask for, as far as they are allowed. Returns how many.
    pub fn apply(&self, ledger: &Ledger, groups: &[Value]) -> Result<usize> {
        let mut count = 0;
        ledger.curate(|present| {
            let merges = self.allowed_merges(present, groups);
            count = merges.len();
            Ok(merges)
        })?;
        Ok(count)
    }

    fn allowed_merges(&self, present: &Curations, groups: &[Value]) -> Curations {
        let mut all = present.clone();
        let mut merges = Curations::new();
        let mut member_lists = Vec::new();
        for group in groups.iter().filter_map(Value::as_array) {
            let named = |id: &Value| self.candidates.iter().find(|candidate| *id == candidate.id.as_ref());
            // A flag for gamed checks must not vanish into another finding.
            let (flags, others): (Vec<_>, Vec<_>) =
                group.iter().filter_map(named).partition(|member| member.class == GAMED_CHECKS);
            member_lists.extend([flags, others]);
        }
        for members in member_lists {
            // A known finding keeps its identity, and with that what the operator has decided.
            let Some(target) = members.iter().find(|member| !member.is_new).or(members.first()) else { continue };
            for member in members.iter().filter(|member| member.is_new) {
                let into = merge_target(&all, &target.id);
                if into == member.id || all.contains_key(&member.id) {
                    continue;
                }
                let curation = Curation { merged_into: Some(into), is_merged_by_model: true, ..Curation::default() };
                all.insert(member.id.clone(), curation.clone());
                merges.insert(member.id.clone(), curation);
            }
        }
        merges
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use serde_json::json;

    #[test]
    fn only_new_findings_are_merged_and_never_in_a_circle_or_so_as_to_hide_a_flag() {
        let candidate = |id: &str, is_new, class: &str| MergeCandidate {
            id: id.to_owned().into(),
            is_new,
            class: class.into(),
            text: String::new(),
            quote: None,
        };
        let mut candidates = Vec::from(["a", "b", "c"].map(|id| candidate(id, true, "doc-gap")));
        candidates.extend([
            candidate("flag", true, GAMED_CHECKS),
            candidate("old", false, "x"),
            candidate("older", false, "x"),
        ]);
        let offer = MergeOffer { candidates, assignment: String::new() };
        let groups = [json!(["a", "b"]), json!(["b", "a"]), json!(["c", "flag", "old", "older", "made-up"]), json!(7)];
        let merges = offer.allowed_merges(&Curations::new(), &groups);
        let pairs = merges.iter().map(|(id, curation)| format!("{id}>{}", curation.merged_into.as_ref().unwrap()));
        assert_eq!(Vec::from_iter(pairs), ["b>a", "c>old"]);
    }
}
