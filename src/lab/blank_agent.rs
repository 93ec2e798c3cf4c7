//! Refuses a plan in which `agent` or `agent-command` has no value.
//!
//! Any other blank key counts as absent. Without these two the agent is `reference`, which hands in the solution, so a
//! variant that was never filled in would pass every trial.

use crate::diagnostic::Result;
use crate::yaml::{self, SyntaxError};
use serde_json::Value;

const AGENT_KEYS: [&str; 3] = ["agent", "agent-command", "agent_command"];

/// Checks the plan's own keys and those of each variant. `text` is that of the file `name`.
pub fn refuse_blank_agent(name: &str, text: &str) -> Result<()> {
    let plan = yaml::parse(text).unwrap_or_default();
    let refuse = |key: &str, owner: &str, offset: Option<usize>| {
        let error = SyntaxError { message: format!("`{key}` of {owner} is blank"), offset }.in_file(name, text);
        Err(error.hint("give it a value, or write `agent: reference` to hand in the solution"))
    };
    if let Some(key) = blank_key(&plan) {
        let at_line_start = text.find(&format!("\n{key}:")).map(|newline| newline + 1);
        return refuse(key, "the plan", at_line_start.or_else(|| yaml::find_key(text, key)));
    }
    for (variant, keys) in plan["variants"].as_object().into_iter().flatten() {
        if let Some(key) = blank_key(keys) {
            let find_after = |offset, key| yaml::find_key_from(text, offset, key);
            let offset = ["variants", variant, key].into_iter().try_fold(0, find_after);
            return refuse(key, &format!("the variant `{variant}`"), offset);
        }
    }
    Ok(())
}

fn blank_key(keys: &Value) -> Option<&'static str> {
    let is_blank = |value: &Value| value.is_null() || value.as_str().is_some_and(|text| text.trim().is_empty());
    AGENT_KEYS.into_iter().find(|key| keys.get(key).is_some_and(is_blank))
}
