//! An agent that is a program, with the model and the prices that one variant chose for it.

use super::AgentDefinition;
use crate::diagnostic::{Error, Result};
use crate::lab::BatchPolicy;
use crate::model::{PriceList, TranscriptFormat};
use crate::stack::{MeterSettings, ModelProvider, Stack};
use crate::yaml;

#[derive(Clone, Debug)]
pub struct Program {
    pub definition: AgentDefinition,
    pub(super) model: Option<String>,
    /// Replaces the address of the definition's provider.
    pub(super) base_url: Option<String>,
    pub(super) prices: PriceList,
}

impl Program {
    pub(super) fn provider(&self) -> Option<ModelProvider> {
        let provider = self.definition.provider.clone()?;
        Some(match &self.base_url {
            Some(url) => provider.at(url),
            None => provider,
        })
    }

    pub(super) fn is_metered_in(&self, stack: &Stack) -> bool {
        self.definition.provider.is_some() && stack.has_metering_gateway()
    }

    pub(super) fn meter_settings(&self, policy: &BatchPolicy) -> MeterSettings {
        if self.definition.provider.is_none() {
            return MeterSettings::default();
        }
        let records_steps = self.definition.format == TranscriptFormat::Text;
        MeterSettings { prices: self.prices.clone(), budget: policy.budget, records_steps }
    }

    /// Whether labctl can work out what this agent spends, rather than only read it from what the agent prints.
    pub(super) fn is_priced_in(&self, stack: &Stack) -> bool {
        if self.is_metered_in(stack) {
            !self.prices.is_empty()
        } else {
            self.prices.of(self.model.as_deref()).is_some()
        }
    }

    /// Fails if `policy` has a budget and labctl could not tell what this agent has spent.
    pub(super) fn check_budgets(&self, stack: &Stack, policy: &BatchPolicy) -> Result<()> {
        if policy.budget.is_none() && policy.batch_budget.is_none() {
            return Ok(());
        }
        let unknown_cost = |hint: &str| {
            let name = &self.definition.name;
            Error::bad_input(format!("a budget cannot be kept, since the cost of `{name}` is unknown")).hint(hint)
        };
        let format = self.definition.format;
        if format == TranscriptFormat::Text && !self.is_metered_in(stack) {
            return Err(unknown_cost(match self.definition.provider {
                Some(_) => "the lab's own templates/gateway/start has no meter; delete it to use the shipped one",
                None => "labctl knows the usage only of an agent with a `provider` or a `format`",
            }));
        }
        // Claude Code can stop itself at one attempt's budget, but says what it spent only if it ends by itself.
        let stops_itself = format == TranscriptFormat::ClaudeCode && policy.batch_budget.is_none();
        if !stops_itself && !self.is_priced_in(stack) {
            return Err(unknown_cost("give the model's --prices, or list it in the lab's prices.yaml"));
        }
        Ok(())
    }

    /// Fails if the agent has no model of its own, and the variant names none.
    pub(super) fn check_model(&self) -> Result<()> {
        if self.definition.needs_model && self.model.is_none() {
            let message = format!("the agent `{}` has no default model", self.definition.name);
            return Err(Error::bad_input(message).hint("name one with --model"));
        }
        Ok(())
    }

    /// The definition's environment variables, and `LABCTL_MODEL` if the variant names a model.
    pub(super) fn environment(&self) -> Vec<(String, String)> {
        let mut environment: Vec<(String, String)> =
            self.definition.environment.iter().map(|(name, value)| (name.clone(), yaml::text_of(value))).collect();
        if let Some(model) = &self.model {
            environment.push(("LABCTL_MODEL".into(), model.clone()));
        }
        environment
    }
}
