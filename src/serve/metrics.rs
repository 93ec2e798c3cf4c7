//! Prometheus metrics of the latest batch and of those that are running.

use crate::batch::{State, live_runners};
use crate::diagnostic::Result;
use crate::ledger::Ledger;
use crate::model::BatchId;
use crate::report::words::inert;
use std::collections::{BTreeMap, BTreeSet};

const GAUGES: [(&str, &str); 8] = [
    ("trials", "Trials by state"),
    ("verdicts", "Trials by the verdict that counts"),
    ("causes", "Trials by how their final attempt ended"),
    ("attempts_under_way", "Attempts by phase"),
    ("batch_state", "1 for the state that a batch is in"),
    ("cost_dollars", "The known cost of all of a batch's attempts"),
    ("last_activity_timestamp_seconds", "When a batch last recorded an event"),
    ("workers", "Workers that are up, by state"),
];

/// Samples with the same labels add up.
#[derive(Default)]
struct Samples(BTreeMap<(&'static str, String), f64>);

impl Samples {
    fn add(&mut self, name: &'static str, labels: &[(&str, &str)], value: impl Into<f64>) {
        let quoted = |text: &str| inert(text).replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n");
        let labels: Vec<String> = labels.iter().map(|(name, value)| format!("{name}=\"{}\"", quoted(value))).collect();
        *self.0.entry((name, labels.join(","))).or_default() += value.into();
    }

    fn add_batch(&mut self, ledger: &Ledger, id: &BatchId) -> Result<()> {
        let (batch, State { state, trials, .. }) = (("batch", id.as_ref()), State::of(ledger, id)?);
        self.add("batch_state", &[batch, ("state", state)], 1);
        for (state, count) in [("waiting", trials.waiting), ("running", trials.running), ("done", trials.done)] {
            self.add("trials", &[batch, ("state", state)], count);
        }
        for one in ledger.counts(id)? {
            for (verdict, count) in [("pass", one.pass), ("fail", one.fail), ("none", one.none)] {
                self.add(
                    "verdicts",
                    &[batch, ("assignment", &one.assignment), ("variant", &one.variant), ("verdict", verdict)],
                    count,
                );
            }
        }
        for (_, cause, count) in ledger.tally(id)? {
            self.add("causes", &[batch, ("cause", &cause.to_string())], count);
        }
        self.add("cost_dollars", &[batch], ledger.spent(id)?);
        if let Some(time) = ledger.last_event(id)?.and_then(|event| event.at.parse::<jiff::Timestamp>().ok()) {
            self.add("last_activity_timestamp_seconds", &[batch], time.as_second() as f64);
        }
        Ok(())
    }
}

pub fn text(ledger: &Ledger) -> Result<String> {
    let (mut samples, running) =
        (Samples::default(), live_runners(ledger)?.into_iter().filter_map(|runner| runner.batch));
    for batch in running.chain(ledger.latest_batch()?).collect::<BTreeSet<_>>() {
        samples.add_batch(ledger, &batch)?;
    }
    for open in ledger.open_attempts()? {
        samples.add("attempts_under_way", &[("batch", open.batch.as_ref()), ("phase", &open.phase.to_string())], 1);
    }
    for worker in ledger.workers()? {
        samples.add("workers", &[("state", &worker.state.to_string())], 1);
    }
    let family = |(name, help): (&str, &str)| {
        let own = samples.0.iter().filter(|((family, _), _)| *family == name);
        let lines: String = own.map(|((_, labels), value)| format!("labctl_{name}{{{labels}}} {value}\n")).collect();
        format!("# HELP labctl_{name} {help}.\n# TYPE labctl_{name} gauge\n{lines}")
    };
    Ok(GAUGES.map(family).concat())
}
