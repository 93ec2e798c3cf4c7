//! Works out an attempt's uptake: which of its guidance the agent has read or used.
//!
//! Pages are known from the log of the documentation's server. The rest is known from the transcript, and hints also
//! from their files' access times. None of it bears on a verdict.

pub mod access_times;
mod search;

use super::Condition;
use super::journal::Journal;
use crate::agent::Transcript;
use crate::diagnostic::{ErrorContext, Result};
use crate::guidance::site::Site;
use crate::ledger::{GatewayRequestCount, Uptake, UptakeItem};
use crate::model::{GuidanceKind, TranscriptFormat};
use crate::stack::DOCS;
use search::TranscriptSearch;

/// The words with which `templates/gateway/model/steps.cjs` ends a transcript that has reached its cap.
const STEPS_LEFT_OUT: &str = "[The rest is left out: the steps have passed";

/// Records the uptake of an attempt whose logs are saved. `requests` are those in the logs, and `shortened_logs` names
/// the services whose logs lack their middle.
pub fn record(
    journal: &Journal,
    condition: &Condition,
    requests: &[GatewayRequestCount],
    shortened_logs: &[String],
) -> Result<()> {
    let guidance = &condition.setup.guidance;
    if guidance.docs.is_none() && guidance.hints.is_none() && !guidance.needs_agent_support() {
        return Ok(());
    }
    let format = condition.agent.definition().map(|definition| definition.format).unwrap_or_default();
    let site = guidance.docs.as_ref().map(Site::of);
    let mut uptake = site.as_ref().map(|site| Uptake::of_requests(requests, site)).unwrap_or_default();
    if shortened_logs.iter().any(|service| service == DOCS) {
        uptake.watched.clear();
    }

    let mut is_transcript_whole = true;
    let mut search = TranscriptSearch::new(guidance, site.as_ref());
    for step in Transcript::open(&journal.folder(), format).doing("read the transcript")?.into_iter().flatten() {
        let step = step.doing("read the transcript")?;
        is_transcript_whole &= !step.entries.iter().any(|entry| entry.text.contains(STEPS_LEFT_OUT));
        search.read(&step);
    }
    for item in &mut uptake.items {
        item.step = search.step_of_page(&item.name, item.missing);
    }
    uptake.items.extend(search.into_items());

    // An agent that prints plain text may have read anything without showing it.
    let shows_tools = format != TranscriptFormat::Text || condition.is_metered() || condition.agent.is_built_in();
    let shows_tools = shows_tools && is_transcript_whole;
    let opened_hints = access_times::noted_hints(journal);
    if shows_tools {
        uptake.watched.extend([GuidanceKind::Skills, GuidanceKind::Mcp]);
    }
    if shows_tools || opened_hints.is_some() {
        uptake.watched.push(GuidanceKind::Hints);
    }
    for name in opened_hints.into_iter().flatten().filter(|name| guidance.has_hint(name)) {
        if !uptake.items.iter().any(|item| item.kind == GuidanceKind::Hints && item.name == name) {
            uptake.items.push(UptakeItem { kind: GuidanceKind::Hints, name, missing: false, step: None });
        }
    }
    journal.context.ledger.record_uptake(journal.claim()?, &uptake)
}
