//! Stores the network requests that each attempt's worker made.
//!
//! They come from the log of the worker's gateway: the service through which it reaches the model, its documentation
//! and the hosts that it is allowed.

use super::cached::CachedStatements;
use super::columns::{enum_columns, serialize_as_text};
use super::{Claim, Ledger};
use crate::diagnostic::Result;
use crate::model::AttemptId;
use serde::Serialize;

/// The way that a request took through the gateway.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, strum::Display, strum::EnumString)]
#[strum(serialize_all = "lowercase")]
pub enum GatewayRoute {
    /// To the worker's own documentation server.
    Docs,
    Model,
    /// To a host outside the worker.
    Proxy,
    /// Any other word in the log, which a lab's own version of the gateway may write.
    #[strum(default)]
    Other(String),
}

enum_columns!(GatewayRoute);
serialize_as_text!(GatewayRoute);

/// How many requests of one attempt had the same route, method, target and answer.
#[derive(Clone, Debug, Serialize)]
pub struct GatewayRequestCount {
    pub via: GatewayRoute,
    pub method: String,
    /// The host or the path that was asked for.
    pub target: String,
    /// The HTTP status of the answer, or 0 if it is not known.
    pub status: u16,
    /// False if the gateway refused the requests.
    pub allowed: bool,
    pub count: u32,
}

impl Ledger {
    /// Replaces the attempt's recorded requests, since the log that they come from covers all its rounds so far.
    pub fn record_requests(&self, claim: &Claim, requests: &[GatewayRequestCount]) -> Result<()> {
        self.write_claimed(claim, |transaction| {
            transaction.execute_cached("DELETE FROM requests WHERE attempt = ?", [&claim.attempt])?;
            let mut insert = transaction.prepare_cached("INSERT INTO requests VALUES (?, ?, ?, ?, ?, ?, ?)")?;
            for GatewayRequestCount { via, method, target, status, allowed, count } in requests {
                insert.execute((&claim.attempt, via, method, target, status, allowed, count))?;
            }
            Ok(())
        })
    }

    pub fn requests(&self, attempt: &AttemptId) -> Result<Vec<GatewayRequestCount>> {
        self.query(
            "SELECT via, method, target, status, allowed, count FROM requests WHERE attempt = ? ORDER BY rowid",
            [attempt],
            |row| {
                let (via, method, target, status, allowed, count) = row.try_into()?;
                Ok(GatewayRequestCount { via, method, target, status, allowed, count })
            },
        )
    }
}
