//! The small types that every layer shares: ids, quantities, verdicts, and a few tools for working across threads.

mod agent_report;
mod awake;
mod cancel;
mod count_guard;
mod finding;
mod frozen_file;
mod guidance_kind;
mod id;
mod location;
mod metered;
mod money;
mod outcome;
mod pin;
mod plural;
mod prices;
mod progress;
#[cfg(test)]
mod proptest_config;
mod quantity;
mod resources;
mod runtime_kind;
mod semaphore;
mod time;
mod tokens;
mod transcript_format;
mod worker_info;

pub use agent_report::{AgentReport, ReportedUsage};
pub use awake::{AwakeInstant, last_wake, slept_between, watch_for_sleep};
pub use cancel::Cancel;
pub use count_guard::CountGuard;
pub use finding::{Citation, FindingId, FindingSeverity, FindingSource, FindingState, normal_class};
pub use frozen_file::FrozenFile;
pub use guidance_kind::GuidanceKind;
pub use id::{AttemptId, BatchId, LabId, RunnerId, TrialId, WorkerId, random_hex};
pub use location::{FolderId, LabLocation, machine_name};
pub use metered::{ConnectionFault, ConnectionFaultKind, MeterTotals, MeteredRequest, RequestEnding};
pub use money::Dollars;
pub use outcome::{Cause, Criterion, Grade, Verdict};
pub use pin::{PinKey, Pins, StackUse};
pub use plural::counted;
pub use prices::{PriceList, PriceTable, Prices, TokenPrices};
pub use progress::{Observer, ProgressEvent, ProgressLine};
#[cfg(test)]
pub use proptest_config::seeded_config;
pub use quantity::{Share, Size, Span};
pub use resources::{Limits, Usage};
pub use runtime_kind::RuntimeKind;
pub use semaphore::Semaphore;
pub use time::Time;
pub use tokens::{TokenCounts, Tokens};
pub use transcript_format::TranscriptFormat;
pub use worker_info::WorkerInfo;
