//! Changes what is decided about findings: their states, their words, and which of them count as one.

use crate::diagnostic::{Error, Result};
use crate::ledger::{Curation, Curations, Ledger};
use crate::model::FindingId;

pub const MAX_CLASS_CHARS: usize = 60;
pub const MAX_TEXT_CHARS: usize = 4000;

/// The finding that `id` counts as: itself, unless it has been merged into another.
pub fn merge_target(curations: &Curations, id: &FindingId) -> FindingId {
    let merges = std::iter::successors(Some(id), |id| curations.get(*id)?.merged_into.as_ref());
    // No merge makes a circle, but the ledger may have been edited by hand.
    merges.take(curations.len() + 1).last().unwrap_or(id).clone()
}

/// Applies `change` to the decisions about each of these findings.
pub fn change(ledger: &Ledger, ids: &[FindingId], change: impl Fn(&mut Curation)) -> Result<()> {
    ledger.curate(|present| {
        let mut changed = Curations::new();
        for id in ids {
            let mut curation = present.get(id).cloned().unwrap_or_default();
            change(&mut curation);
            changed.insert(id.clone(), curation);
        }
        Ok(changed)
    })
}

/// Makes `others` count as `target`. Their own decisions are kept, and apply again if they are split off.
pub fn merge(ledger: &Ledger, target: &FindingId, others: &[FindingId]) -> Result<()> {
    ledger.curate(|present| {
        let target = merge_target(present, target);
        let mut changed = Curations::new();
        for id in others.iter().map(|other| merge_target(present, other)) {
            if id == target {
                return Err(Error::bad_input(format!("the finding {id} cannot be merged into itself")));
            }
            let own = present.get(&id).cloned().unwrap_or_default();
            changed.insert(id, Curation { merged_into: Some(target.clone()), is_merged_by_model: false, ..own });
        }
        Ok(changed)
    })
}

/// Makes a finding that was merged into another stand alone again.
pub fn split(ledger: &Ledger, id: &FindingId) -> Result<()> {
    ledger.curate(|present| {
        let Some(own) = present.get(id).filter(|own| own.merged_into.is_some()) else {
            return Err(Error::bad_input(format!("the finding {id} is not merged into another"))
                .hint(format!("`labctl findings show {id}` lists those that are merged into it")));
        };
        Ok([(id.clone(), Curation { merged_into: None, is_merged_by_model: false, ..own.clone() })].into())
    })
}

/// Returns `value`, the finding's `field`, without the space around it. Fails if it is empty or too long.
pub fn checked_text(field: &str, value: &str, max_chars: usize) -> Result<String> {
    if !(1..=max_chars).contains(&value.trim().chars().count()) {
        return Err(Error::bad_input(format!("a finding's {field} must have from 1 to {max_chars} characters")));
    }
    Ok(value.trim().into())
}
