//! The keys of one variant in a plan.
//!
//! The doc comments of the keys appear in the JSON Schema for plan files.

use super::names::optional_list;
use crate::model::Prices;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer};
use serde_json::{Map, Value};

/// One condition to compare. Its keys replace the plan's, and its `vars` are laid over the plan's.
#[derive(Clone, Debug, Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Variant {
    pub hints: Option<String>,
    pub stack: Option<String>,
    pub agent: Option<String>,
    #[serde(alias = "agent-command")]
    pub agent_command: Option<String>,
    pub model: Option<String>,
    #[serde(alias = "base-url")]
    pub base_url: Option<String>,
    pub prices: Option<Prices>,
    pub docs: Option<String>,
    #[serde(alias = "docs-url")]
    pub docs_url: Option<String>,
    #[serde(deserialize_with = "optional_list")]
    #[schemars(with = "Option<super::names::Names>")]
    pub instructions: Option<Vec<String>>,
    #[serde(alias = "skill", deserialize_with = "optional_list")]
    #[schemars(with = "Option<super::names::Names>")]
    pub skills: Option<Vec<String>>,
    pub mcp: Option<Value>,
    pub vars: Map<String, Value>,
}

impl Variant {
    /// Its own keys, with those of `other` for the ones that it lacks.
    pub fn or(self, other: Self) -> Self {
        let names_agent = self.agent.is_some() || self.agent_command.is_some();
        Self {
            hints: self.hints.or(other.hints),
            stack: self.stack.or(other.stack),
            agent: if names_agent { self.agent } else { other.agent },
            agent_command: if names_agent { self.agent_command } else { other.agent_command },
            model: self.model.or(other.model),
            base_url: self.base_url.or(other.base_url),
            prices: self.prices.or(other.prices),
            docs: self.docs.or(other.docs),
            docs_url: self.docs_url.or(other.docs_url),
            instructions: self.instructions.or(other.instructions),
            skills: self.skills.or(other.skills),
            mcp: self.mcp.or(other.mcp),
            vars: other.vars.into_iter().chain(self.vars).collect(),
        }
    }
}

/// Reads `variants` in the order in which they are written. One with no keys, the usual baseline, is a bare `name:`.
pub fn variants_in_order<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<(String, Variant)>, D::Error> {
    let mut variants = Vec::new();
    for (name, mut keys) in Map::deserialize(deserializer)? {
        if let Some(keys) = keys.as_object_mut() {
            keys.retain(|_, value| !value.is_null());
        }
        let variant: Option<Variant> = serde_json::from_value(keys).map_err(serde::de::Error::custom)?;
        variants.push((name, variant.unwrap_or_default()));
    }
    Ok(variants)
}
