//! Tells when there is too little disk or memory for another worker.

use crate::attempt::BatchContext;
use crate::files::free_space;
use crate::model::Size;
use crate::runtime::{WorkerMemory, free_memory};
use crate::stack::Capacity;
use std::time::Instant;

/// Says, for the operator, what has fallen below the minimum that the batch's policy sets. `None` if nothing has.
pub fn describe_shortage(context: &BatchContext) -> Option<String> {
    let policy = &context.policy;
    let mut disks = std::iter::once(context.lab.root()).chain(context.runtime_info.disks());
    if let Some(disk) = disks.find(|disk| free_space(disk).is_some_and(|free| free < policy.min_free_disk)) {
        return Some(format!("less than {} of disk is free under {}", policy.min_free_disk, disk.display()));
    }
    let used_by_workers = || context.memory.total_use(Instant::now());
    if free_worker_memory(context.runtime_info.worker_memory, used_by_workers) < policy.min_free_memory {
        return Some(format!("less than {} of memory is free", policy.min_free_memory));
    }
    None
}

/// The memory that is free on the machine that the workers use. Where something else decides whether a worker fits,
/// it is that of this machine, which labctl itself needs.
fn free_worker_memory(worker_memory: WorkerMemory, used_by_workers: impl FnOnce() -> Size) -> Size {
    match worker_memory {
        WorkerMemory::ThisMachine | WorkerMemory::ManagedElsewhere => free_memory(),
        // An engine does not say how much of its machine's memory is free.
        WorkerMemory::OtherMachine { total } => {
            Size(Capacity::usable_memory(total).0.saturating_sub(used_by_workers().0))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_engine_on_another_machine_has_only_its_own_memory() {
        let engine = WorkerMemory::OtherMachine { total: Size::mebibytes(2048) };
        for (used, free) in [(0, 1536), (1400, 136), (1900, 0)] {
            assert_eq!(free_worker_memory(engine, || Size::mebibytes(used)), Size::mebibytes(free));
        }
    }
}
