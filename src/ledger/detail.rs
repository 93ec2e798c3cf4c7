//! Gathers all that the ledger holds about one attempt that has ended, for `labctl show` and the dashboard.

use super::columns::Json;
use super::phases::PhaseDuration;
use super::{
    AttemptResult, EventRecord, GatewayRequestCount, GradingRecord, Ledger, MessageRecord, RulingRecord, ServiceUsage,
    Uptake,
};
use crate::diagnostic::Result;
use crate::model::{Limits, MeteredRequest, Pins, WorkerId};
use serde::Serialize;
use std::collections::BTreeMap;
use std::path::PathBuf;

/// An attempt's result with all its other records, as `show --json` prints it.
#[derive(Debug, Serialize)]
pub struct AttemptDetail {
    #[serde(flatten)]
    pub result: AttemptResult,
    /// The folder of its saved work and logs.
    pub folder: PathBuf,
    /// Every worker that it has had, graders included.
    pub workers: Vec<WorkerId>,
    /// The digest of its prompt, under which the lab's store has the text.
    pub prompt: Option<String>,
    /// The limits that were enforced, by service.
    pub limits: Option<BTreeMap<String, Limits>>,
    /// The Docker host or the cluster's node that its agent worked on, where there are several.
    pub host: Option<String>,
    /// What its batch fixed, such as images and versions.
    pub pins: Pins,
    pub ruling: Option<RulingRecord>,
    pub gradings: Vec<GradingRecord>,
    /// The seconds spent in each phase, by the phase's name.
    pub phases: serde_json::Map<String, serde_json::Value>,
    pub usage: Vec<ServiceUsage>,
    pub events: Vec<EventRecord>,
    pub requests: Vec<GatewayRequestCount>,
    /// Each request to the model, as the gateway metered it.
    pub model_requests: Vec<MeteredRequest>,
    /// What it has read of its guidance, if it had any.
    pub uptake: Option<Uptake>,
    pub messages: Vec<MessageRecord>,
}

impl Ledger {
    /// Adds the attempt's other records to its result.
    pub fn detail(&self, outcome: AttemptResult) -> Result<AttemptDetail> {
        let attempt = &outcome.attempt;
        let sql = "SELECT prompt, limits, host FROM attempts WHERE id = ?";
        let (prompt, Json(limits), host) =
            self.read(|connection| connection.query_row(sql, [attempt], |row| row.try_into()))?;
        Ok(AttemptDetail {
            folder: self.attempt_folder(attempt),
            workers: self.workers_of(attempt)?,
            prompt,
            limits,
            host,
            pins: self.pins(&outcome.batch)?,
            ruling: self.ruling(attempt)?,
            gradings: self.gradings(attempt)?,
            phases: self
                .phases(attempt)?
                .into_iter()
                .map(|PhaseDuration { phase, seconds }| (phase.to_string(), seconds.into()))
                .collect(),
            usage: self.usage(attempt)?,
            requests: self.requests(attempt)?,
            model_requests: self.model_requests(attempt)?,
            uptake: self.uptake(attempt)?,
            messages: self.messages(attempt)?,
            events: self.events_of_attempt(attempt)?,
            result: outcome,
        })
    }
}
