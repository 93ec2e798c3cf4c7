//! The data behind each page, which the API gives as JSON.

use super::attempt::{self, AttemptPage};
use super::diff::Diff;
use crate::batch::State;
use crate::diagnostic::{Error, Result};
use crate::lab::Lab;
use crate::ledger::{Filter, LATEST, Ledger};
use crate::model::{AttemptId, BatchId, Share};
use crate::report::{self, Comparison, Morning, Side, Tally};
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::{BTreeSet, HashMap};

const BATCHES_PER_PAGE: u32 = 30;
const LONGEST_FILE: u64 = 1 << 20;

/// One request, with the parts of its path and its query by name.
pub struct Asked<'a> {
    pub lab: &'a Lab,
    pub ledger: Ledger,
    pub values: HashMap<String, String>,
}

impl Asked<'_> {
    pub fn get(&self, name: &str) -> Option<&str> {
        self.values.get(name).map(String::as_str).filter(|value| !value.is_empty())
    }

    pub fn need(&self, name: &str) -> Result<&str> {
        self.get(name).ok_or_else(|| Error::bad_input(format!("`{name}` is missing")))
    }

    /// The one that was named, or else the latest.
    pub fn batch(&self) -> Result<BatchId> {
        self.ledger.find_batch(self.get("batch").unwrap_or(LATEST))
    }

    pub fn attempt(&self) -> Result<AttemptId> {
        Ok(self.need("attempt")?.to_owned().into())
    }
}

pub fn batch(asked: &Asked) -> Result<Morning> {
    Morning::of(asked.lab, &asked.ledger, &asked.batch()?)
}

pub fn batches(asked: &Asked) -> Result<Value> {
    let page = asked.get("page").unwrap_or("1").parse::<u32>().ok().filter(|page| (1..1_000_000).contains(page));
    let page = page.ok_or_else(|| Error::bad_input("`page` is a number from 1 up"))?;
    let rows = asked.ledger.batch_rows((page - 1) * BATCHES_PER_PAGE, BATCHES_PER_PAGE + 1)?;
    let mut batches = Vec::new();
    for row in rows.iter().take(BATCHES_PER_PAGE as usize) {
        let counts = asked.ledger.counts(&row.batch)?;
        let tally = counts.iter().fold(Tally::default(), |sum, one| sum.plus(Tally::new(one.pass, one.fail)));
        let names = json!({
            "none": counts.iter().map(|one| one.none).sum::<u32>(),
            "bounds": tally.bounds(counts.iter().map(|one| one.none + one.unfinished).sum()),
            "assignments": counts.iter().map(|one| &one.assignment).collect::<BTreeSet<_>>(),
            "variants": counts.iter().map(|one| &one.variant).collect::<BTreeSet<_>>(),
            "agents": counts.iter().map(|one| &one.agent).collect::<BTreeSet<_>>(),
        });
        batches.push(merged([json!(row), json!(State::of(&asked.ledger, &row.batch)?), json!(tally), names]));
    }
    Ok(json!({"page": page, "has_more": rows.len() > batches.len(), "batches": batches}))
}

pub fn tiers(asked: &Asked) -> Result<Value> {
    let threshold: Share =
        asked.get("threshold").unwrap_or(report::DEFAULT_THRESHOLD).parse().map_err(Error::bad_input)?;
    Ok(json!({"threshold": threshold, "standings": report::standings(&asked.ledger, &Filter::default(), threshold)?}))
}

pub fn comparison(asked: &Asked) -> Result<Comparison> {
    let batch = asked.batch()?;
    let side = |name: &str| Side::find(&asked.ledger, asked.need(name)?, Some(&batch));
    Comparison::of(asked.lab, &asked.ledger, side("a")?, side("b")?, &[])
}

/// With no sides given, it offers some.
pub fn comparison_form(asked: &Asked) -> Result<Value> {
    let batch = asked.batch()?;
    let variants: BTreeSet<String> = asked.ledger.counts(&batch)?.into_iter().map(|one| one.variant).collect();
    let batches = asked.ledger.batch_rows(0, BATCHES_PER_PAGE)?.into_iter().map(|row| row.batch.to_string());
    let sides: Vec<String> = variants.into_iter().chain(batches).collect();
    Ok(json!({"batch": batch, "sides": sides, "comparison": asked.get("a").map(|_| comparison(asked)).transpose()?}))
}

pub fn attempt(asked: &Asked) -> Result<AttemptPage> {
    AttemptPage::of(&asked.ledger, asked.attempt()?)
}

pub fn file(asked: &Asked) -> Result<impl Serialize + use<>> {
    let (attempt, path) = (asked.attempt()?, asked.need("path")?);
    let excerpt = attempt::folder(&asked.ledger, &attempt)?.excerpt(path, LONGEST_FILE)?;
    Ok(merged([json!({"attempt": attempt, "path": path}), json!(excerpt)]))
}

pub fn diff(asked: &Asked) -> Result<Diff> {
    Diff::of(&asked.ledger, asked.need("a")?, asked.need("b")?)
}

fn merged(objects: impl IntoIterator<Item = Value>) -> Value {
    objects.into_iter().filter_map(|object| object.as_object().cloned()).flatten().collect()
}
