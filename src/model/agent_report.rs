//! The totals of an agent's work in one attempt: from the gateway's meter where there is one, else from its own output.

use super::{Dollars, MeterTotals, TokenCounts, TokenPrices, Tokens, TranscriptFormat, counted};
use serde::Serialize;

/// The agent's own figure is said to differ from the meter's if they are further apart than this share of the larger.
const LARGE_DIFFERENCE: f64 = 0.2;

/// What an agent has done and used. `None` is unknown, never zero.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct AgentReport {
    pub format: TranscriptFormat,
    /// How many times the model replied.
    pub turns: u32,
    pub tool_calls: u32,
    pub tokens: Option<Tokens>,
    /// How many of the input tokens were written to the provider's cache.
    pub cache_writes: Option<u64>,
    /// In dollars.
    pub cost: Option<f64>,
    /// Whether the gateway counted `tokens`. If not, they are the agent's word.
    pub tokens_metered: bool,
    /// The same for `cost`.
    pub cost_metered: bool,
    /// The agent's own figures.
    pub reported: ReportedUsage,
    /// The last thing that the agent said, cut short if it is long.
    pub last_message: Option<String>,
    /// The dollars that count towards the batch's budget. Except in a row from format 1 of the ledger, they never come
    /// from a cost that the agent has printed.
    #[serde(skip)]
    pub charged: f64,
}

/// What an agent's program says that it has used.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct ReportedUsage {
    pub tokens: Option<Tokens>,
    /// In dollars.
    pub cost: Option<f64>,
}

impl AgentReport {
    /// A report with only the tokens and the cost that an agent has printed.
    pub fn from_own_account(tokens: Option<TokenCounts>, cost: Option<f64>, prices: Option<TokenPrices>) -> Self {
        // The operator's prices win over the agent's own sum, which is wrong if it talks to another provider.
        let priced = prices.zip(tokens).map(|(prices, tokens)| prices.of(tokens));
        Self {
            tokens: tokens.map(TokenCounts::summed),
            cache_writes: tokens.map(TokenCounts::all_cache_writes),
            cost: priced.or(cost),
            reported: ReportedUsage { tokens: tokens.map(TokenCounts::summed), cost },
            charged: priced.unwrap_or(0.0),
            ..Self::default()
        }
    }

    /// This report with the gateway's figures in place of the agent's, as far as the gateway knows them.
    pub fn with_meter(mut self, totals: &MeterTotals, has_prices: bool) -> Self {
        if self.format == TranscriptFormat::Text {
            self.turns = totals.answers;
            self.tool_calls = totals.tool_calls;
        }
        if !totals.has_tokens() {
            if self.tokens_metered {
                self = Self { tokens: self.reported.tokens, cache_writes: None, cost: self.reported.cost, ..self };
            }
            // With an API that the gateway does not know, the agent's own tokens are all that a budget can count.
            let charged = if totals.uncounted > 0 { totals.charged } else { self.charged };
            return Self { tokens_metered: false, cost_metered: false, charged, ..self };
        }
        let cost_metered = has_prices && totals.unpriced_model.is_none();
        Self {
            tokens: Some(totals.tokens.summed()),
            cache_writes: Some(totals.tokens.all_cache_writes()),
            cost: if cost_metered { Some(totals.cost) } else { self.reported.cost },
            tokens_metered: true,
            cost_metered,
            charged: totals.charged,
            ..self
        }
    }

    /// Whether `totals` are from an earlier moment than this report. The end of a gateway's log can lack the model's
    /// lines, if the agent has flooded it with others.
    pub fn is_later_than(&self, totals: &MeterTotals) -> bool {
        let has_more_tokens = self.tokens.is_some_and(|tokens| tokens.total() > totals.tokens.summed().total());
        self.tokens_metered && (has_more_tokens || self.charged > totals.charged)
    }

    /// What the operator should know about these figures. `totals` are those that the report was made with.
    pub fn warnings(&self, totals: &MeterTotals, has_prices: bool) -> Vec<String> {
        let mut warnings = Vec::new();
        if let (true, Some(metered), Some(own)) = (self.tokens_metered, self.tokens, self.reported.tokens)
            && differ(metered.total() as f64, own.total() as f64, 1000.0)
        {
            warnings.push(format!(
                "the agent reported {} tokens, and the gateway counted {}",
                own.total(),
                metered.total()
            ));
        }
        if let (true, Some(metered), Some(own)) = (self.cost_metered, self.cost, self.reported.cost)
            && differ(metered, own, 0.01)
        {
            let metered = Dollars(metered);
            warnings.push(format!("the agent reported a cost of {}, and the metered cost is {metered}", Dollars(own)));
        }
        if totals.uncounted > 0 && totals.counted > 0 {
            let answers = counted(totals.uncounted as usize, "answer");
            warnings.push(format!("the tokens and the cost leave out {answers} for which the provider gave no usage"));
        }
        if totals.unknown_posts > 0 && has_prices {
            let requests = counted(totals.unknown_posts as usize, "request");
            warnings.push(format!("the meter leaves out {requests} to routes of no API that labctl knows"));
        }
        if let (true, Some(model)) = (has_prices, &totals.unpriced_model) {
            warnings.push(format!("the cost is not metered, since prices.yaml lacks `{}`", model.escape_debug()));
        }
        warnings
    }
}

/// Whether two figures are far apart, both as a share and by more than `least`.
fn differ(one: f64, other: f64, least: f64) -> bool {
    (one - other).abs() > least.max(one.max(other) * LARGE_DIFFERENCE)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn input(input: u64) -> TokenCounts {
        TokenCounts { input, ..TokenCounts::default() }
    }

    fn metered(tokens: u64, cost: f64) -> MeterTotals {
        MeterTotals { tokens: input(tokens), cost, charged: cost, counted: 1, ..MeterTotals::default() }
    }

    #[test]
    fn the_meter_replaces_what_the_agent_says_and_a_large_difference_is_a_warning() {
        let own = AgentReport::from_own_account(Some(input(10_000)), Some(1e9), None);
        assert_eq!(own.charged, 0.0);
        let totals = metered(50_000, 2.0);
        let report = own.clone().with_meter(&totals, true);
        assert_eq!((report.tokens.unwrap().input, report.cost, report.charged), (50_000, Some(2.0), 2.0));
        assert_eq!((report.reported, report.warnings(&totals, true).len()), (own.reported, 2));

        let close = metered(11_000, 1.1e9);
        assert_eq!(own.with_meter(&close, true).warnings(&close, true), [""; 0]);
    }

    #[test]
    fn earlier_totals_are_told_from_later_ones() {
        let report = AgentReport::default().with_meter(&metered(500, 2.0), true);
        let totals = [metered(100, 2.0), metered(500, 1.0), metered(500, 2.0), metered(900, 3.0)];
        assert_eq!(totals.map(|totals| report.is_later_than(&totals)), [true, true, false, false]);
    }

    #[test]
    fn with_no_price_the_cost_is_the_agents_or_unknown() {
        let unpriced = MeterTotals { unpriced_model: Some("other".into()), ..metered(500, 0.0) };
        for (totals, has_prices) in [(MeterTotals::default(), false), (unpriced.clone(), false), (unpriced, true)] {
            for own_cost in [None, Some(3.0)] {
                let report = AgentReport::from_own_account(None, own_cost, None).with_meter(&totals, has_prices);
                assert_eq!((report.cost, report.cost_metered, report.tokens_metered), (own_cost, false, true));
            }
        }
    }

    #[test]
    fn answers_with_no_usage_leave_the_figures_unknown_rather_than_zero() {
        let before_any_request = AgentReport::default().with_meter(&MeterTotals::default(), true);
        assert_eq!(before_any_request.cost, Some(0.0));
        for totals in [
            MeterTotals { uncounted: 1, ..MeterTotals::default() },
            MeterTotals { unknown_posts: 1, ..MeterTotals::default() },
        ] {
            let report = before_any_request.clone().with_meter(&totals, true);
            assert_eq!((report.tokens, report.cost, report.tokens_metered), (None, None, false));
        }
    }
}
