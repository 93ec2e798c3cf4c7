//! Stores what a worker's gateway and its docs server have seen, once their logs are saved.
//!
//! This also runs in a labctl that takes over from one that died, so no spending is lost with it.

use super::journal::Journal;
use super::worker::Worker;
use super::{Condition, gateway_log, model_steps};
use crate::diagnostic::Result;
use crate::ledger::{EventKind, GatewayRequestCount};
use crate::model::{AgentReport, Cancel};
use crate::stack::{DOCS, GATEWAY};
use std::fs;

/// Returns the requests that it has stored.
pub fn save(journal: &Journal, condition: &Condition, worker: &Worker) -> Result<Vec<GatewayRequestCount>> {
    let ledger = journal.context.ledger;
    let read_log = |service| fs::read(journal.folder().join(format!("logs/{service}.log"))).unwrap_or_default();
    let logs = [read_log(GATEWAY), read_log(DOCS)].concat();
    let logs = String::from_utf8_lossy(&logs);
    let requests = gateway_log::count_requests(&logs);
    if !requests.is_empty() {
        ledger.record_requests(journal.claim()?, &requests)?;
    }
    if !condition.is_metered() {
        return Ok(requests);
    }
    let (metered, totals) = gateway_log::metered_requests(&logs);
    ledger.record_model_requests(journal.claim()?, &metered)?;

    let has_prices = condition.is_priced();
    let format = condition.agent.definition().map(|definition| definition.format).unwrap_or_default();
    let recorded = ledger.report(&journal.attempt)?.unwrap_or(AgentReport { format, ..AgentReport::default() });
    let totals = totals.filter(|totals| !recorded.is_later_than(totals));
    let mut report = match &totals {
        Some(totals) => recorded.with_meter(totals, has_prices),
        None => recorded,
    };
    if worker.setup.stack.additions.meter.records_steps {
        // The work is saved even when the batch is being stopped, and so are these.
        match model_steps::copy_new(journal, worker, &Cancel::default()) {
            Ok(()) => report.last_message = model_steps::last_message(journal),
            Err(error) => journal.warn(EventKind::Warning, &error.summary())?,
        }
    }
    ledger.record_report(journal.claim()?, &report)?;
    // The work is saved after every round.
    let earlier = ledger.events_of_attempt(&journal.attempt)?;
    for warning in report.warnings(&totals.unwrap_or_default(), has_prices) {
        if !earlier.iter().any(|event| event.text == warning) {
            journal.warn(EventKind::Warning, &warning)?;
        }
    }
    Ok(requests)
}
