//! Stores each attempt's uptake: which pages, hints and skills its agent read, and which MCP tools it called.

use super::cached::CachedStatements;
use super::columns::Json;
use super::{Claim, GatewayRequestCount, GatewayRoute, Ledger};
use crate::diagnostic::Result;
use crate::guidance::site::{Arrival, Site, without_ending};
use crate::model::{AttemptId, BatchId, GuidanceKind};
use serde::Serialize;
use std::collections::BTreeSet;

#[derive(Debug, Default, Serialize)]
pub struct Uptake {
    /// The kinds of which labctl would have seen any use. Of another, the agent may have read more than `items` says.
    pub watched: Vec<GuidanceKind>,
    pub items: Vec<UptakeItem>,
}

/// One thing that an agent read, called or asked for in vain, however often.
#[derive(Debug, Serialize)]
pub struct UptakeItem {
    pub kind: GuidanceKind,
    /// A page's file, a missing path, `hints/FILE`, `skills/SKILL/FILE` or `mcp/SERVER/TOOL`.
    pub name: String,
    /// Whether it was answered with 404.
    pub missing: bool,
    /// The first step of the transcript that shows it.
    pub step: Option<u32>,
}

impl UptakeItem {
    /// The one name for all the ways of asking for the same missing page.
    pub fn name_of_missing(path: &str) -> String {
        format!("/{}", without_ending(path.trim_matches('/')))
    }
}

impl Uptake {
    /// The pages of `site` that `requests` have fetched and missed.
    pub fn of_requests(requests: &[GatewayRequestCount], site: &Site) -> Self {
        let mut pages = BTreeSet::new();
        for request in requests.iter().filter(|request| request.via == GatewayRoute::Docs) {
            if matches!(request.status, 404 | 410) {
                pages.insert((true, UptakeItem::name_of_missing(&request.target)));
            } else if request.method == "GET"
                && (200..300).contains(&request.status)
                && let Arrival::Page(name) = site.arrival(&request.target)
            {
                pages.insert((false, name));
            }
        }
        let items =
            pages.into_iter().map(|(missing, name)| UptakeItem { kind: GuidanceKind::Page, name, missing, step: None });
        // Requests beyond a number of kinds are counted together, with the status 0.
        let is_complete = !requests.iter().any(|request| request.via == GatewayRoute::Docs && request.status == 0);
        Self { watched: Vec::from_iter(is_complete.then_some(GuidanceKind::Page)), items: items.collect() }
    }
}

impl Ledger {
    /// Replaces the attempt's uptake, since that covers all its rounds so far.
    pub fn record_uptake(&self, claim: &Claim, uptake: &Uptake) -> Result<()> {
        self.write_claimed(claim, |transaction| {
            transaction.execute_cached(
                "UPDATE attempts SET watched = ? WHERE id = ?",
                (Json(&uptake.watched), &claim.attempt),
            )?;
            transaction.execute_cached("DELETE FROM uptake WHERE attempt = ?", [&claim.attempt])?;
            let mut insert = transaction.prepare_cached("INSERT INTO uptake VALUES (?, ?, ?, ?, ?)")?;
            for UptakeItem { kind, name, missing, step } in &uptake.items {
                insert.execute((&claim.attempt, kind, name, missing, step))?;
            }
            Ok(())
        })
    }

    /// Whether any attempt of the batch has read anything.
    pub fn has_uptake(&self, batch: &BatchId) -> Result<bool> {
        if self.is_upgrade_postponed() {
            return Ok(false);
        }
        let sql =
            "SELECT 1 FROM uptake CROSS JOIN attempts ON attempts.id = attempt CROSS JOIN trials ON trials.id = trial
                   WHERE batch = ?";
        self.read(|connection| connection.prepare_cached(sql)?.exists([batch]))
    }

    /// `None` for an attempt that had no guidance, was never saved, or is from ledger format 1.
    pub fn uptake(&self, attempt: &AttemptId) -> Result<Option<Uptake>> {
        if self.is_upgrade_postponed() {
            return Ok(None);
        }
        let watched = self.query("SELECT watched FROM attempts WHERE id = ?", [attempt], |row| row.get(0))?.pop();
        let Some(Json(Some(watched))) = watched else { return Ok(None) };
        let sql =
            "SELECT kind, name, missing, step FROM uptake WHERE attempt = ? ORDER BY step IS NULL, step, kind, name";
        let items = self.query(sql, [attempt], |row| {
            let (kind, name, missing, step) = row.try_into()?;
            Ok(UptakeItem { kind, name, missing, step })
        })?;
        Ok(Some(Uptake { watched, items }))
    }
}
