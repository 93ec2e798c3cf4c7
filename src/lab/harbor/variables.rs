//! Fills in the values of a Harbor task's `env` tables.
//!
//! A value that is exactly `${NAME}` or `${NAME:-default}` is a variable, and any other is plain text. A variable comes
//! from the operator, as with `--set`. It never comes from labctl's own environment, which may hold secrets.

use crate::diagnostic::{Error, Result};
use crate::guidance::fill_variables;
use std::collections::BTreeMap;

/// Fills in variables, and remembers which ones the task has used.
pub struct TaskVariables<'a> {
    /// The operator's values, by name.
    pub given: &'a BTreeMap<String, String>,
    /// Each variable that the task mentions, with its value or else with empty text.
    pub used: BTreeMap<String, String>,
}

impl<'a> TaskVariables<'a> {
    pub fn new(given: &'a BTreeMap<String, String>) -> Self {
        Self { given, used: BTreeMap::new() }
    }

    pub fn fill(&mut self, table: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
        table.iter().map(|(name, value)| Ok((name.clone(), self.fill_value(value)?))).collect()
    }

    /// The same for a table whose values may have variables anywhere inside them, as an MCP server's headers do.
    pub fn fill_inside(&mut self, table: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>> {
        let mut fill =
            |value| fill_variables(value, |name| self.look_up(name).cloned()).map_err(|name| not_given(&name));
        table.iter().map(|(name, value)| Ok((name.clone(), fill(value.as_str())?))).collect()
    }

    /// Records that the task mentions `name`, and returns the operator's value for it.
    pub fn look_up(&mut self, name: &str) -> Option<&'a String> {
        let value = self.given.get(name);
        self.used.insert(name.into(), value.cloned().unwrap_or_default());
        value
    }

    fn fill_value(&mut self, value: &str) -> Result<String> {
        let Some(inner) = value.strip_prefix("${").and_then(|rest| rest.strip_suffix('}')) else {
            return Ok(value.into());
        };
        let (name, default) = inner.split_once(":-").map_or((inner, None), |(name, default)| (name, Some(default)));
        if name.is_empty() || name.contains(['}', ':']) {
            return Ok(value.into());
        }
        self.look_up(name).map(String::as_str).or(default).map(str::to_owned).ok_or_else(|| not_given(name))
    }
}

fn not_given(name: &str) -> Error {
    let message = format!("it reads `{name}` from this machine's environment, which labctl does not pass on");
    Error::bad_input(message).hint(format!("give it with --set {name}=VALUE"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_value_is_a_variable_and_it_never_comes_from_the_environment() {
        let given = BTreeMap::from([("A".to_owned(), "$1".to_owned())]);
        let mut variables = TaskVariables::new(&given);
        for (value, filled) in [
            ("${A}", "$1"),
            ("${A:-x}", "$1"),
            ("${B:-y}", "y"),
            ("$A", "$A"),
            ("a ${A}", "a ${A}"),
            ("${A} ${A}", "${A} ${A}"),
        ] {
            assert_eq!(variables.fill_value(value).unwrap(), filled);
        }
        assert!(variables.fill_value("${PATH}").unwrap_err().to_string().contains("--set PATH=VALUE"));
    }
}
