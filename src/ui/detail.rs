//! One attempt or one batch in full, as `show` prints it.

use super::{Table, coloured, duration, inert, local_time, or_dash, print};
use crate::agent::Entry;
use crate::ledger::{AttemptDetail, Batch, EventRecord, Message, Request};
use crate::model::{Criterion, Dollars, Pins, Report, Size, Tokens, Verdict, counted};

const EVIDENCE_LINES: usize = 12;

pub(super) fn heading(text: &str) {
    print(&format!("\n{}", console::style(text).bold()));
}

fn facts(facts: impl IntoIterator<Item = (&'static str, Option<String>)>) {
    let mut table = Table::bare();
    facts.into_iter().filter_map(|(name, value)| Some([name.to_owned(), value?])).for_each(|row| table.row(row));
    table.print();
}

pub fn attempt(detail: &AttemptDetail) {
    let outcome = &detail.outcome;
    let phases =
        detail.phases.iter().filter_map(|(name, seconds)| Some(format!("{name} {}", duration(seconds.as_f64()?))));
    let agent = outcome.agent.clone()
        + &outcome.agent_status.map(|status| format!(" (exit status {status})")).unwrap_or_default();
    facts([
        (
            "attempt",
            Some(format!(
                "{}{}",
                outcome.attempt,
                if outcome.is_final { "" } else { " (does not count for its trial)" }
            )),
        ),
        ("trial", Some(format!("{} in batch {}", outcome.trial, outcome.batch))),
        ("retry of", outcome.retry_of.as_ref().map(ToString::to_string)),
        (
            "assignment",
            outcome
                .assignment
                .as_ref()
                .map(|name| format!("{name}, variant {}, repeat {}", outcome.variant, outcome.repeat)),
        ),
        ("agent", Some(agent)),
        ("aided", outcome.aided.then(|| "yes; the events say how".into())),
        ("used", outcome.report.as_ref().map(used)),
        ("hints", outcome.hints.clone()),
        ("stack", Some(format!("{} on {}", outcome.stack, outcome.runtime))),
        ("host", detail.host.clone()),
        ("waived", Some(outcome.waivers.join(", ")).filter(|rules| !rules.is_empty())),
        ("verdict", Some(format!("{}{}", outcome.verdict, if outcome.overridden { " (overridden)" } else { "" }))),
        ("cause", Some(outcome.cause.to_string())),
        ("started", Some(local_time(&outcome.started_at))),
        ("phases", Some(phases.collect::<Vec<_>>().join(", "))),
        ("work", Some(outcome.work.as_ref().map_or("not kept".into(), |work| work.display().to_string()))),
        ("logs", detail.folder.exists().then(|| detail.folder.display().to_string())),
    ]);
    if let Some(reason) = &outcome.reason {
        heading("Reason");
        inert(reason).lines().for_each(|line| print(&format!("  {line}")));
    }
    if let Some(ruling) = &detail.ruling {
        heading("Ruling");
        print(&format!("  {} ({}).", ruling.statement, ruling.rule));
        let mut table = Table::bare().indented();
        ruling.observations.iter().for_each(|one| table.row([one.about, &one.text]));
        table.print();
    }
    if !outcome.criteria.is_empty() {
        heading("Criteria");
        outcome.criteria.iter().for_each(criterion);
    }
    if detail.gradings.len() > 1 {
        heading("Verdicts");
        let mut table = Table::new(&["WHEN", "BY", "VERDICT", "REASON"]).indented();
        for one in &detail.gradings {
            table.row([
                local_time(&one.graded_at),
                one.kind.to_string(),
                one.verdict.to_string(),
                one.reason.clone().unwrap_or_default(),
            ]);
        }
        table.print();
    }
    if let Some(message) = outcome.report.as_ref().and_then(|report| report.last_message.as_ref()) {
        heading("Last message");
        inert(message).lines().for_each(|line| print(&format!("  {line}")));
    }
    if !outcome.findings.is_empty() {
        heading("Findings");
        let mut table = Table::bare().indented();
        outcome.findings.iter().for_each(|finding| table.row([&finding.class, &finding.text]));
        table.print();
    }
    if !detail.messages.is_empty() {
        heading("Messages");
        messages(&detail.messages);
    }
    requests(&detail.requests);
    services(detail);
    events(&detail.events);
    let prompt = detail.prompt.iter().map(|digest| ("prompt".to_owned(), format!("sha256:{digest}")));
    pins(&detail.pins.clone().into_iter().chain(prompt).collect());
}

pub fn batch(batch: &Batch, log: &[EventRecord]) {
    facts([
        ("batch", Some(format!("{} from `{}`", batch.id, batch.kind))),
        ("runtime", Some(batch.runtime.to_string())),
        ("started", Some(local_time(&batch.started_at))),
    ]);
    events(log);
    pins(&batch.pins);
}

pub fn transcript_entry(entry: &Entry) {
    for (index, line) in inert(&entry.text).lines().enumerate() {
        let label = if index == 0 { entry.kind } else { "" };
        print(&format!("{} {line}", console::style(format!("{label:>6} |")).dim()));
    }
}

pub fn messages(messages: &[Message]) {
    let mut table = Table::bare().indented();
    messages.iter().for_each(|message| table.row([&local_time(&message.at), &message.sender, &message.text]));
    table.print();
}

fn used(report: &Report) -> String {
    let tokens = report
        .tokens
        .map(|Tokens { input, cached, output }| format!("{input} input, {cached} cached and {output} output tokens"));
    let cost = report.cost.map(|cost| Dollars(cost).to_string());
    let (turns, calls) = (counted(report.turns as usize, "turn"), counted(report.tool_calls as usize, "tool call"));
    [turns, calls, tokens.unwrap_or("tokens unknown".into()), cost.unwrap_or("cost unknown".into())].join("; ")
}

fn requests(requests: &[Request]) {
    if !requests.is_empty() {
        heading("Requests");
        let mut table = Table::new(&["VIA", "COUNT", "STATUS", "REQUEST"]).indented();
        for Request { via, method, target, status, allowed, count } in requests {
            table.row([
                via.clone(),
                count.to_string(),
                if *allowed { status.to_string() } else { "denied".into() },
                format!("{method} {target}"),
            ]);
        }
        table.print();
    }
}

fn criterion(criterion: &Criterion) {
    let (word, verdict) = match (criterion.skipped, criterion.passed) {
        (true, _) => ("skip", Verdict::None),
        (_, true) => ("pass", Verdict::Pass),
        (_, false) => ("fail", Verdict::Fail),
    };
    print(&format!("  {}  {}", coloured(word, verdict), inert(&criterion.name)));
    let evidence = inert(&criterion.evidence);
    evidence
        .lines()
        .take(if verdict == Verdict::Pass { 0 } else { EVIDENCE_LINES })
        .for_each(|line| print(&format!("        {line}")));
}

fn services(detail: &AttemptDetail) {
    let Some(limits) = &detail.limits else { return };
    heading("Services");
    let mut table =
        Table::new(&["SERVICE", "CPUS", "MEMORY", "PIDS", "FILES", "PEAK MEMORY", "CPU TIME", "NETWORK", "DISK I/O"])
            .indented();
    let size = |bytes: Option<u64>| bytes.map(|bytes| Size(bytes).to_string());
    for (name, limits) in limits {
        let used = detail.usage.iter().find(|usage| usage.service == *name).cloned().unwrap_or_default();
        let memory = or_dash(size(limits.memory)) + if limits.memory_is_per_process { " each" } else { "" };
        let held = [name.clone(), or_dash(limits.cpus), memory, or_dash(limits.pids), or_dash(limits.open_files)];
        let measured =
            [size(used.peak_memory), used.cpu_seconds.map(duration), size(used.network_bytes), size(used.disk_bytes)];
        table.row(held.into_iter().chain(measured.map(Option::unwrap_or_default)));
    }
    table.print();
}

fn events(events: &[EventRecord]) {
    if !events.is_empty() {
        heading("Events");
        let mut table = Table::bare().indented();
        events.iter().for_each(|event| table.row([local_time(&event.at), event.kind.to_string(), event.text.clone()]));
        table.print();
    }
}

fn pins(pins: &Pins) {
    heading("Pins");
    let mut table = Table::bare().indented();
    pins.iter().for_each(|(name, value)| table.row([name, value]));
    table.print();
}
