//! Prints findings: as a table, or one in full.

use super::{Table, print, terminal_safe};
use crate::model::Citation;
use crate::report::words;
use crate::review::Finding;

/// How many quotes a finding is shown with.
const MAX_QUOTES: usize = 10;

pub fn table<'a>(findings: impl IntoIterator<Item = &'a Finding>) {
    let mut table = Table::new(&["ID", "STATE", "ATTEMPTS", "CLASS", "PAGE", "FINDING"]);
    for finding in findings {
        let label = if finding.model_labelled { "[model-labelled] " } else { "" };
        table.add_row([
            finding.id.to_string(),
            finding.state.to_string(),
            format!("{} of {}", finding.attempts.len(), finding.out_of),
            finding.class.clone(),
            finding.page.clone().unwrap_or_default(),
            format!("{label}{}", finding.text),
        ]);
    }
    table.print();
}

pub fn detail(finding: &Finding) {
    print(&console::style(terminal_safe(&finding.text)).bold().to_string());
    print("");
    print_facts(finding);

    print("");
    let mut rates = Table::new(&["BATCH", "VARIANT", "ASSIGNMENT", "HIT RATE"]);
    for rate in &finding.rates {
        let assignment = rate.assignment.clone().unwrap_or_default();
        rates.add_row([
            rate.batch.to_string(),
            rate.variant.clone(),
            assignment,
            format!("{} of {}", rate.hits, rate.out_of),
        ]);
    }
    rates.print();

    print("");
    let mut quotes = Table::without_headings();
    for citation in finding.citations.iter().take(MAX_QUOTES) {
        quotes.add_row([citation.attempt.to_string(), place_of(citation), citation.quote.clone()]);
    }
    if finding.citations.is_empty() {
        finding.attempts.iter().take(MAX_QUOTES).for_each(|attempt| quotes.add_row([attempt.to_string()]));
    }
    quotes.print();
    if finding.citations.len() > MAX_QUOTES {
        print(&format!("and {} more, which --json lists", finding.citations.len() - MAX_QUOTES));
    }
}

fn print_facts(finding: &Finding) {
    let label = if finding.model_labelled { ", model-labelled" } else { "" };
    let costs = [
        finding.seconds.map(words::duration),
        finding.tokens.map(|tokens| format!("{} tokens", words::amount(tokens as f64))),
    ];
    let merged: Vec<&str> = finding.merged.iter().map(AsRef::as_ref).collect();
    let facts = [
        ("finding", Some(format!("{}, {}{label}", finding.id, finding.state))),
        ("reason", finding.reason.clone()),
        (
            "fixed by",
            finding.fixed_by.as_ref().map(|fix| format!("{} against {}: {}", fix.b.name, fix.a.name, fix.conclusion)),
        ),
        ("class", Some(format!("{}, of {} severity", finding.class, finding.severity))),
        ("for", Some(finding.owner.into())),
        (
            "attempts",
            Some(format!("{} of {}, of which {} passed", finding.attempts.len(), finding.out_of, finding.passed)),
        ),
        ("its steps took", Some(costs.into_iter().flatten().collect::<Vec<_>>().join(", "))),
        ("page", finding.page.clone()),
        ("recommendation", finding.recommendation.clone()),
        ("ticket", finding.ticket.clone()),
        ("merged into it", Some(merged.join(", "))),
    ];
    let mut table = Table::without_headings();
    for (name, value) in facts {
        if let Some(value) = value.filter(|value| !value.is_empty()) {
            table.add_row([name, &value]);
        }
    }
    table.print();
}

fn place_of(citation: &Citation) -> String {
    match citation.step {
        Some(step) => format!("step {step}"),
        None => format!("{}:{}", citation.file.as_deref().unwrap_or_default(), citation.line.unwrap_or_default()),
    }
}
