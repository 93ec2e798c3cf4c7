//! Keeps count of what one attempt's agent has used, over all its rounds, and says when its budget is spent.
//!
//! There are two accounts: what the agent prints, and what its gateway meters. The gateway's is believed where there
//! is one.

use super::Condition;
use crate::agent::OutputReader;
use crate::model::{AgentReport, Dollars, MeterTotals};

/// Adding fractions of a dollar leaves errors of about this size. The gateway allows for the same.
const ROUNDING: f64 = 1e-9;

pub struct Spending {
    /// The agent's own account.
    pub output: OutputReader,
    /// The gateway's account. `None` if no gateway meters this agent.
    metered: Option<MeterTotals>,
    has_prices: bool,
}

impl Spending {
    pub fn new(condition: &Condition) -> Self {
        let metered = condition.is_metered().then(MeterTotals::default);
        Self { output: condition.agent.output_reader(), metered, has_prices: condition.is_priced() }
    }

    /// Takes the gateway's latest totals.
    pub fn set_metered(&mut self, totals: &MeterTotals) {
        if let Some(metered) = &mut self.metered {
            metered.clone_from(totals);
        }
    }

    /// The figures so far, or `None` for an agent that prints plain text and is not metered.
    pub fn report(&self) -> Option<AgentReport> {
        let own = self.output.report();
        let Some(totals) = &self.metered else { return own };
        Some(own.unwrap_or_default().with_meter(totals, self.has_prices))
    }

    /// The dollars that count towards the attempt's own budget. An agent can harm only itself by overstating them, so
    /// with no prices its word is taken.
    pub fn spent(&self) -> Dollars {
        let Some(report) = self.report() else { return Dollars(0.0) };
        Dollars(if self.has_prices && (report.tokens_metered || report.charged > 0.0) {
            report.charged
        } else {
            report.cost.unwrap_or(0.0)
        })
    }

    pub fn has_spent(&self, budget: Dollars) -> bool {
        let spent = self.spent().0;
        self.was_refused() || (spent > 0.0 && spent >= budget.0 - ROUNDING)
    }

    /// Whether the gateway itself holds the agent to its budget.
    pub fn is_held_by_gateway(&self) -> bool {
        self.has_prices && self.metered.as_ref().is_some_and(MeterTotals::has_tokens)
    }

    /// Whether the gateway has refused a request because the budget was spent.
    pub fn was_refused(&self) -> bool {
        self.metered.as_ref().is_some_and(|totals| totals.over_budget > 0)
    }
}
