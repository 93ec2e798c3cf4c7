//! A ready worker on its way from one thread to another.

use crate::ledger::WorkerRole;
use crate::model::{Size, WorkerId, WorkerInfo};
use crate::stack::Secrets;
use std::collections::BTreeMap;
use std::time::Instant;

/// What a `Worker` has learned by starting, without its borrows of the batch. The fields mean what they do there.
pub struct StartedWorker {
    pub id: WorkerId,
    pub role: WorkerRole,
    pub info: WorkerInfo,
    pub free_disk_at_start: Option<Size>,
    pub secrets: Secrets,
    pub variables: BTreeMap<String, String>,
    pub tracked_since: Instant,
}
