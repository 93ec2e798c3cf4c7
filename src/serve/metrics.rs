//! Writes the dashboard's `/metrics` in Prometheus's text format. They cover the latest batch and any that are running.

use crate::batch::{BatchState, live_runners};
use crate::diagnostic::Result;
use crate::ledger::{Ledger, ResultCount};
use crate::model::BatchId;
use crate::report::escape::terminal_safe;
use std::collections::{BTreeMap, BTreeSet};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Gauge {
    /// Without the prefix `labctl_`.
    name: &'static str,
    help: &'static str,
}

const TRIALS: Gauge = Gauge { name: "trials", help: "Trials by state" };
const VERDICTS: Gauge = Gauge { name: "verdicts", help: "Trials by the verdict that counts" };
const CAUSES: Gauge = Gauge { name: "causes", help: "Trials by how their final attempt ended" };
const ATTEMPTS_UNDER_WAY: Gauge = Gauge { name: "attempts_under_way", help: "Attempts by phase" };
const BATCH_STATE: Gauge = Gauge { name: "batch_state", help: "1 for the state that a batch is in" };
const COST: Gauge = Gauge { name: "cost_dollars", help: "The known cost of all of a batch's attempts" };
const LAST_ACTIVITY: Gauge =
    Gauge { name: "last_activity_timestamp_seconds", help: "When a batch last recorded an event" };
const WORKERS: Gauge = Gauge { name: "workers", help: "Workers that are up, by state" };

/// Every gauge, in the order in which they are written.
const GAUGES: [Gauge; 8] = [TRIALS, VERDICTS, CAUSES, ATTEMPTS_UNDER_WAY, BATCH_STATE, COST, LAST_ACTIVITY, WORKERS];

/// Reads the current metrics from the ledger, and returns the body of the response.
pub fn render(ledger: &Ledger) -> Result<String> {
    let mut batches: BTreeSet<BatchId> = live_runners(ledger)?.into_iter().filter_map(|runner| runner.batch).collect();
    if let Some(latest) = ledger.latest_batch()? {
        batches.insert(latest);
    }
    let mut metrics = Metrics::default();
    for batch in &batches {
        metrics.add_batch(ledger, batch)?;
    }
    for open in ledger.open_attempts()? {
        metrics.add(ATTEMPTS_UNDER_WAY, &[("batch", open.batch.as_ref()), ("phase", &open.phase.to_string())], 1);
    }
    for worker in ledger.workers()? {
        metrics.add(WORKERS, &[("state", &worker.state.to_string())], 1);
    }
    Ok(metrics.to_text())
}

/// Each gauge's values, keyed by their labels as written between the braces.
#[derive(Default)]
struct Metrics(BTreeMap<Gauge, BTreeMap<String, f64>>);

impl Metrics {
    /// Adds `value` to what `gauge` has under `labels`, each of which is a name and its value.
    fn add(&mut self, gauge: Gauge, labels: &[(&str, &str)], value: impl Into<f64>) {
        let labels: Vec<String> =
            labels.iter().map(|(name, value)| format!("{name}=\"{}\"", escape_label(value))).collect();
        *self.0.entry(gauge).or_default().entry(labels.join(",")).or_default() += value.into();
    }

    fn add_batch(&mut self, ledger: &Ledger, id: &BatchId) -> Result<()> {
        let batch_label = ("batch", id.as_ref());
        let BatchState { state, trials, .. } = BatchState::of(ledger, id)?;
        self.add(BATCH_STATE, &[batch_label, ("state", &state.to_string())], 1);
        for (state, number) in [
            ("waiting", trials.waiting),
            ("running", trials.running),
            ("done", trials.done),
            ("abandoned", trials.abandoned),
            ("skipped", trials.skipped),
        ] {
            self.add(TRIALS, &[batch_label, ("state", state)], number);
        }
        for count in ledger.verdict_counts(id)? {
            let assignment_label = ("assignment", count.assignment.as_str());
            let variant_label = ("variant", count.variant.as_str());
            for (verdict, number) in [("pass", count.pass), ("fail", count.fail), ("none", count.none)] {
                self.add(VERDICTS, &[batch_label, assignment_label, variant_label, ("verdict", verdict)], number);
            }
        }
        for ResultCount { cause, count: number, .. } in ledger.count_by_verdict_and_cause(id)? {
            self.add(CAUSES, &[batch_label, ("cause", &cause.to_string())], number);
        }
        match ledger.spent(id)? {
            Some(cost) => self.add(COST, &[batch_label], cost),
            // Its agents have used a model, at a cost that is unknown.
            None if ledger.has_reports(id)? => {}
            None => self.add(COST, &[batch_label], 0.0),
        }
        if let Some(event) = ledger.last_event(id)? {
            self.add(LAST_ACTIVITY, &[batch_label], event.at.timestamp().as_second() as f64);
        }
        Ok(())
    }

    /// A gauge that has no values is still declared.
    fn to_text(&self) -> String {
        let mut text = String::new();
        for gauge in GAUGES {
            let Gauge { name, help } = gauge;
            text += &format!("# HELP labctl_{name} {help}.\n# TYPE labctl_{name} gauge\n");
            let Some(values) = self.0.get(&gauge) else { continue };
            for (labels, value) in values {
                text += &format!("labctl_{name}{{{labels}}} {value}\n");
            }
        }
        text
    }
}

fn escape_label(value: &str) -> String {
    terminal_safe(value).replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n")
}
