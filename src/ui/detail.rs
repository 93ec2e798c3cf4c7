//! Prints everything that is recorded about one attempt or one batch, for `labctl show`.

use super::{
    Table, duration, in_verdict_colour, local_time, or_blank, or_dash, print, print_heading, size_text, terminal_safe,
    usage,
};
use crate::ledger::{AttemptDetail, AttemptResult, Batch, EventRecord, GatewayRequestCount, MessageRecord};
use crate::model::{Criterion, Grade, PinKey, Pins, Verdict};

/// How many lines of evidence are shown for a criterion that did not pass.
const MAX_EVIDENCE_LINES: usize = 12;

/// Prints a summary of the attempt, then a section for each kind of record that it has.
pub fn attempt(detail: &AttemptDetail) {
    let outcome = &detail.result;
    print_summary(detail);
    if let Some(reason) = &outcome.reason {
        print_text_section("Reason", reason);
    }
    print_ruling(detail);
    if !outcome.criteria.is_empty() {
        print_heading("Criteria");
        for criterion in &outcome.criteria {
            print_criterion(criterion);
        }
    }
    print_verdict_history(detail);
    if let Some(message) = outcome.report.as_ref().and_then(|report| report.last_message.as_ref()) {
        print_text_section("Last message", message);
    }
    print_findings(outcome);
    if !detail.messages.is_empty() {
        print_heading("Messages");
        messages(&detail.messages);
    }
    detail.uptake.iter().for_each(super::guidance::uptake);
    usage::print_models(&detail.model_requests);
    print_requests(&detail.requests);
    print_services(detail);
    print_events(&detail.events);

    let mut pins = detail.pins.clone();
    if let Some(digest) = &detail.prompt {
        pins.insert(PinKey::Prompt, format!("sha256:{digest}"));
    }
    print_pins(&pins);
}

/// Prints a summary of the batch, then its events and pins.
pub fn batch(batch: &Batch, events: &[EventRecord]) {
    let mut table = Table::without_headings();
    table.add_row(["batch", &format!("{} from `{}`", batch.id, batch.kind)]);
    if let Some(name) = batch.settings["name"].as_str() {
        table.add_row(["name", name]);
    }
    table.add_row(["runtime", &batch.runtime.to_string()]);
    table.add_row(["started", &local_time(batch.started_at)]);
    table.print();
    print_events(events);
    print_pins(&batch.pins);
}

/// Prints each message with its time and sender.
pub fn messages(messages: &[MessageRecord]) {
    let mut table = Table::without_headings().indented();
    for message in messages {
        table.add_row([&local_time(message.at), &message.sender.to_string(), &message.text]);
    }
    table.print();
}

/// Prints the attempt's main facts, one on each line. Those that do not apply to it are left out.
fn print_summary(detail: &AttemptDetail) {
    let outcome = &detail.result;
    let mut table = Table::without_headings();
    let retried_note = if outcome.is_final { "" } else { " (does not count for its trial)" };
    table.add_row(["attempt", &format!("{}{retried_note}", outcome.attempt)]);
    table.add_row(["trial", &format!("{} in batch {}", outcome.trial, outcome.batch)]);
    if let Some(earlier) = &outcome.retry_of {
        table.add_row(["retry of", earlier.as_ref()]);
    }
    if let Some(name) = &outcome.assignment {
        table.add_row(["assignment", &format!("{name}, variant {}, repeat {}", outcome.variant, outcome.repeat)]);
    }
    match outcome.agent_status {
        Some(status) => table.add_row(["agent", &format!("{} (exit status {status})", outcome.agent)]),
        None => table.add_row(["agent", &outcome.agent]),
    }
    if outcome.aided {
        table.add_row(["aided", "yes; the events say how"]);
    }
    if let Some(report) = &outcome.report {
        table.add_row(["used", &usage::describe(report)]);
        if let Some(own_account) = usage::describe_own_account(report) {
            table.add_row(["it says", &own_account]);
        }
    }
    if let Some(hints) = &outcome.hints {
        table.add_row(["hints", hints]);
    }
    table.add_row(["stack", &format!("{} on {}", outcome.stack, outcome.runtime)]);
    if let Some(host) = &detail.host {
        table.add_row(["host", host]);
    }
    if !outcome.waivers.is_empty() {
        table.add_row(["waived", &outcome.waivers.join(", ")]);
    }
    let overridden_note = if outcome.overridden { " (overridden)" } else { "" };
    table.add_row(["verdict", &format!("{}{overridden_note}", outcome.verdict)]);
    if let Some(score) = outcome.score {
        table.add_row(["score", &score.to_string()]);
    }
    table.add_row(["cause", &outcome.cause.to_string()]);
    table.add_row(["started", &local_time(outcome.started_at)]);
    table.add_row(["phases", &describe_phases(detail)]);
    match &outcome.work {
        Some(folder) => table.add_row(["work", &folder.display().to_string()]),
        None => table.add_row(["work", "not kept"]),
    }
    if detail.folder.exists() {
        table.add_row(["logs", &detail.folder.display().to_string()]);
    }
    table.print();
}

/// Each phase whose length is known, as in "starting 2.1s, working 3m07s".
fn describe_phases(detail: &AttemptDetail) -> String {
    let mut phases = Vec::new();
    for (name, seconds) in &detail.phases {
        if let Some(seconds) = seconds.as_f64() {
            phases.push(format!("{name} {}", duration(seconds)));
        }
    }
    phases.join(", ")
}

fn print_text_section(heading: &str, text: &str) {
    print_heading(heading);
    for line in terminal_safe(text).lines() {
        print(&format!("  {line}"));
    }
}

/// Prints the rule that decided the outcome, and the observations that it was applied to.
fn print_ruling(detail: &AttemptDetail) {
    let Some(ruling) = &detail.ruling else { return };
    print_heading("Ruling");
    print(&format!("  {} ({}).", ruling.statement, ruling.rule));
    let mut table = Table::without_headings().indented();
    for observation in &ruling.observations {
        table.add_row([observation.about, &observation.text]);
    }
    table.print();
}

/// Prints every criterion of one run of the checks, and then the verdict with its reason.
pub fn grade(grade: &Grade) {
    grade.criteria.iter().for_each(print_criterion);
    let judged = grade.criteria.iter().filter(|criterion| !criterion.skipped).count();
    let passed = judged - grade.failed_criteria().count();
    let score = grade.score.map(|score| format!(", score {score}")).unwrap_or_default();
    let verdict = if grade.verdict == Verdict::None { "no verdict".into() } else { grade.verdict.to_string() };
    print(&format!("{verdict}: {passed} of {judged} passed{score}"));
    if let Some(reason) = &grade.reason {
        print(&terminal_safe(reason));
    }
}

fn print_criterion(criterion: &Criterion) {
    let label = if criterion.skipped {
        in_verdict_colour("skip", Verdict::None)
    } else if criterion.passed {
        in_verdict_colour("pass", Verdict::Pass)
    } else {
        in_verdict_colour("fail", Verdict::Fail)
    };
    print(&format!("  {label}  {}", terminal_safe(&criterion.name)));
    if criterion.skipped || !criterion.passed {
        for line in terminal_safe(&criterion.evidence).lines().take(MAX_EVIDENCE_LINES) {
            print(&format!("        {line}"));
        }
    }
}

/// Prints every verdict that the attempt has had, if it has had more than one.
fn print_verdict_history(detail: &AttemptDetail) {
    if detail.gradings.len() <= 1 {
        return;
    }
    print_heading("Verdicts");
    let mut table = Table::new(&["WHEN", "BY", "VERDICT", "REASON"]).indented();
    for grading in &detail.gradings {
        let cells = [
            local_time(grading.graded_at),
            grading.kind.to_string(),
            grading.verdict.to_string(),
            or_blank(grading.reason.as_ref()),
        ];
        table.add_row_with_verdict(grading.verdict, cells);
    }
    table.print();
}

fn print_findings(outcome: &AttemptResult) {
    if outcome.findings.is_empty() {
        return;
    }
    print_heading("Findings");
    let mut table = Table::without_headings().indented();
    for finding in &outcome.findings {
        table.add_row([&finding.class, &finding.text]);
    }
    table.print();
}

/// Prints the network requests that the worker made.
fn print_requests(requests: &[GatewayRequestCount]) {
    if requests.is_empty() {
        return;
    }
    print_heading("Requests");
    let mut table = Table::new(&["VIA", "COUNT", "STATUS", "REQUEST"]).indented();
    for GatewayRequestCount { via, method, target, status, allowed, count } in requests {
        table.add_row([
            via.to_string(),
            count.to_string(),
            if *allowed { status.to_string() } else { "denied".into() },
            format!("{method} {target}"),
        ]);
    }
    table.print();
}

/// Prints each service's limits, followed by what it was measured to use.
fn print_services(detail: &AttemptDetail) {
    let Some(limits_by_service) = &detail.limits else { return };
    print_heading("Services");
    let mut table = Table::new(&[
        "SERVICE",
        "MAX CPUS",
        "MAX MEMORY",
        "MAX PIDS",
        "MAX FILES",
        "PEAK MEMORY",
        "CPU TIME",
        "NETWORK",
        "DISK I/O",
    ])
    .indented();
    for (name, limits) in limits_by_service {
        let usage = detail.usage.iter().find(|usage| usage.service == *name).cloned().unwrap_or_default();
        let mut memory_limit = or_dash(size_text(limits.memory));
        if limits.memory_is_per_process {
            memory_limit += " each";
        }
        table.add_row([
            name.clone(),
            or_dash(limits.cpus),
            memory_limit,
            or_dash(limits.pids),
            or_dash(limits.open_files),
            or_blank(size_text(usage.peak_memory)),
            or_blank(usage.cpu_seconds.map(duration)),
            or_blank(size_text(usage.network_bytes)),
            or_blank(size_text(usage.disk_bytes)),
        ]);
    }
    table.print();
}

fn print_events(events: &[EventRecord]) {
    if events.is_empty() {
        return;
    }
    print_heading("Events");
    let mut table = Table::without_headings().indented();
    for event in events {
        table.add_row([local_time(event.at), event.kind.to_string(), event.text.clone()]);
    }
    table.print();
}

/// Prints the digests and versions that identify the inputs.
fn print_pins(pins: &Pins) {
    print_heading("Pins");
    let mut table = Table::without_headings().indented();
    for (name, value) in pins {
        table.add_row([&name.to_string(), value]);
    }
    table.print();
}
