//! Stores the resources that each service of an attempt's worker used.

use super::cached::CachedStatements;
use super::{Claim, Ledger};
use crate::diagnostic::Result;
use crate::model::AttemptId;
use rusqlite::params;
use serde::Serialize;

/// What one service used up to the end of the agent's turn. `None` means not measured.
#[derive(Clone, Debug, Default, Serialize)]
pub struct ServiceUsage {
    pub service: String,
    /// In bytes.
    pub peak_memory: Option<u64>,
    pub cpu_seconds: Option<f64>,
    pub network_bytes: Option<u64>,
    pub disk_bytes: Option<u64>,
    /// Whether the kernel killed one of its processes for lack of memory.
    pub out_of_memory: bool,
    pub restarts: u32,
}

impl Ledger {
    /// Stores each service's usage, in place of any that an earlier round recorded.
    pub fn record_usage(&self, claim: &Claim, services: &[ServiceUsage]) -> Result<()> {
        self.write_claimed(claim, |transaction| {
            for usage in services {
                // SQLite's integers are signed.
                let values = params![
                    claim.attempt,
                    usage.service,
                    usage.peak_memory.map(u64::cast_signed),
                    usage.cpu_seconds,
                    usage.network_bytes.map(u64::cast_signed),
                    usage.disk_bytes.map(u64::cast_signed),
                    usage.out_of_memory,
                    usage.restarts,
                ];
                transaction.execute_cached("INSERT OR REPLACE INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)?;
            }
            Ok(())
        })
    }

    pub(super) fn usage(&self, attempt: &AttemptId) -> Result<Vec<ServiceUsage>> {
        self.query("SELECT * FROM usage WHERE attempt = ? ORDER BY service", [attempt], |row| {
            let bytes = |column: &str| row.get::<_, Option<i64>>(column).map(|bytes| bytes.map(i64::cast_unsigned));
            Ok(ServiceUsage {
                service: row.get("service")?,
                peak_memory: bytes("peak_memory")?,
                cpu_seconds: row.get("cpu_seconds")?,
                network_bytes: bytes("network_bytes")?,
                disk_bytes: bytes("disk_bytes")?,
                out_of_memory: row.get("out_of_memory")?,
                restarts: row.get("restarts")?,
            })
        })
    }
}
