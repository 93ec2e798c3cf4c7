//! Describes what an agent has used, for `labctl show`.

use super::{Table, duration, or_blank, print_heading};
use crate::model::{AgentReport, Dollars, MeteredRequest, TokenCounts, Tokens, counted};
use std::collections::BTreeMap;

/// What the requests for one model add up to.
#[derive(Default)]
struct ModelSum {
    requests: u32,
    tokens: Option<TokenCounts>,
    cost: Option<f64>,
    seconds: f64,
}

/// The turns, tool calls, tokens and money that the agent used.
pub fn describe(report: &AgentReport) -> String {
    let source = |is_metered| if is_metered { "" } else { " (not metered)" };
    let turns = counted(report.turns as usize, "turn");
    let tool_calls = counted(report.tool_calls as usize, "tool call");
    let tokens = match report.tokens {
        Some(tokens) => format!("{}{}", describe_tokens(tokens), source(report.tokens_metered)),
        None => "tokens unknown".into(),
    };
    let cost = match report.cost {
        Some(cost) => format!("{}{}", Dollars(cost), source(report.cost_metered)),
        None => "cost unknown".into(),
    };
    [turns, tool_calls, tokens, cost].join("; ")
}

/// The agent's own figures, where the gateway's have taken their place. `None` if there are none such.
pub fn describe_own_account(report: &AgentReport) -> Option<String> {
    let tokens = report.reported.tokens.filter(|_| report.tokens_metered).map(describe_tokens);
    let cost = report.reported.cost.filter(|_| report.cost_metered).map(|cost| Dollars(cost).to_string());
    [tokens, cost].into_iter().flatten().reduce(|tokens, cost| format!("{tokens}; {cost}"))
}

pub fn describe_tokens(Tokens { input, cached, output }: Tokens) -> String {
    format!("{input} input, {cached} cached and {output} output tokens")
}

/// Prints what the gateway metered for each model.
pub fn print_models(requests: &[MeteredRequest]) {
    let mut sums: BTreeMap<&str, ModelSum> = BTreeMap::new();
    for request in requests.iter().filter(|request| request.api.is_some() && request.refusal.is_none()) {
        let sum = sums.entry(request.model.as_deref().or(request.answered_by.as_deref()).unwrap_or("-")).or_default();
        sum.requests += 1;
        sum.seconds += request.seconds;
        if let Some(tokens) = request.tokens {
            sum.tokens = Some(sum.tokens.unwrap_or_default().plus(tokens));
        }
        if let Some(cost) = request.cost {
            sum.cost = Some(sum.cost.unwrap_or(0.0) + cost);
        }
    }
    if sums.is_empty() {
        return;
    }
    print_heading("Models");
    let mut table =
        Table::new(&["MODEL", "REQUESTS", "INPUT", "CACHE READS", "CACHE WRITES", "OUTPUT", "COST", "TIME"]).indented();
    for (model, ModelSum { requests, tokens, cost, seconds }) in sums {
        table.add_row([
            model.into(),
            requests.to_string(),
            or_blank(tokens.map(|tokens| tokens.input)),
            or_blank(tokens.map(|tokens| tokens.cached)),
            or_blank(tokens.map(|tokens| tokens.all_cache_writes())),
            or_blank(tokens.map(|tokens| tokens.output)),
            cost.map_or("unknown".into(), |cost| Dollars(cost).to_string()),
            duration(seconds),
        ]);
    }
    table.print();
}
