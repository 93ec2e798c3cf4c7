//! Finds where an imported Compose file's variables end up, and makes them variables of the stack.
//!
//! Compose itself fills variables in. It is asked for the project once as it is, and once for each variable with a
//! number standing in for its value. Where that number appears, the template gets an expression.

use super::template_text::{jinja, optional_entry};
use crate::diagnostic::{Error, Result};
use crate::lab::compose::{ComposeSource, Variables};
use crate::stack::escape_dollars;
use crate::yaml;
use serde_json::{Map, Value};
use std::collections::BTreeSet;

/// The keys whose values say which files are copied or what things are called, and so are settled by the import.
const SETTLED_KEYS: [&str; 8] =
    ["source", "context", "dockerfile", "dockerfile_inline", "file", "name", "container_name", "ipv4_address"];

/// The keys that the import removes, so that their variables do not matter.
const REMOVED_KEYS: [&str; 2] = ["ports", "ipam"];

/// The most variables that are converted. Each takes a run of Compose.
const MAX_VARIABLES: usize = 1000;

/// The stand-ins count up from here. They are valid ports, and unlike any round number or default that Compose adds.
const STAND_INS_ABOVE: u32 = 53_170;

/// The project, with expressions in place of its variables.
pub struct ProjectWithVariables {
    /// Its strings are for `template_text` to turn into Jinja.
    pub document: Value,
    /// The stack's `vars`.
    pub vars: Map<String, Value>,
    /// What the operator should know, one sentence each.
    pub changes: Vec<String>,
}

struct Variable {
    name: String,
    /// Its value in the stack: that in `.env`, or the default that all its uses share, or empty.
    value: String,
    required: Option<MissingValue>,
    /// A number that is nowhere in the project. Numbers are also accepted as ports, sizes and counts.
    stand_in: String,
    /// The project with the stand-in for this variable alone. `None` if Compose refuses that.
    project: Option<Value>,
}

/// What is known of a variable that must be set and is not.
struct MissingValue {
    message: String,
    /// The value that lets Compose read the file meanwhile.
    number: String,
}

/// Compares the project as it is with its variants.
struct Converter<'a> {
    variables: &'a [Variable],
    /// The names of the variables that have got an expression, or an optional entry.
    used: Vec<&'a str>,
    changes: Vec<String>,
}

pub fn resolve(source: &ComposeSource) -> Result<ProjectWithVariables> {
    let mut variables = find_variables(source)?;
    let required = |variable: &Variable| Some((variable.name.clone(), variable.required.as_ref()?.number.clone()));
    let base: Variables = variables.iter().filter_map(required).collect();
    let (mut document, warnings) = source.resolve(&base)?;
    add_unmentioned_variables(&mut variables, &document, source)?;
    for variable in &mut variables {
        let given = base.clone().into_iter().chain([(variable.name.clone(), variable.stand_in.clone())]).collect();
        variable.project = source.resolve(&given).ok().map(|(project, _)| project);
    }

    let mut converter = Converter { variables: &variables, used: Vec::new(), changes: Vec::new() };
    converter.convert(&mut document, "");
    converter.inline_secrets_from_variables(&mut document);
    let Converter { used, mut changes, .. } = converter;
    let mut vars = Map::new();
    for variable in &variables {
        let name = &variable.name;
        if variable.required.as_ref().is_some_and(|missing| is_left_in(&document, &missing.number)) {
            return Err(Error::bad_input(format!("`{name}` must be set before the file can be imported"))
                .hint("give it a value in a file .env beside the Compose file"));
        } else if variable.project.is_none() {
            changes.push(format!(
                "`{name}` keeps its present value and is no variable of the stack, since it is a path or must be a certain word"
            ));
        } else if used.contains(&name.as_str()) {
            vars.insert(name.clone(), variable.value.clone().into());
            if variable.value.is_empty() {
                changes.push(format!("`{name}` is now a variable with no value; set it in the stack, or with --set"));
            }
        }
    }
    let is_explained =
        |warning: &String| variables.iter().any(|variable| warning.contains(&format!("\"{}\"", variable.name)));
    changes
        .extend(warnings.iter().filter(|warning| !is_explained(warning)).map(|text| format!("Compose warns: {text}")));

    let started = document["services"].clone();
    for name in source.all_service_names(&base).into_iter().filter(|name| started.get(name).is_none()) {
        changes.push(format!("left out `{name}`, which Compose starts only with one of its `profiles`"));
    }
    Ok(ProjectWithVariables { document, vars, changes })
}

/// The variables that the Compose files mention or that `.env` sets.
fn find_variables(source: &ComposeSource) -> Result<Vec<Variable>> {
    let uses = source.variable_uses();
    let dot_env = source.dot_env()?;
    let mut variables = Vec::new();
    for name in uses.iter().map(|found| found.name).chain(dot_env.keys().map(String::as_str)) {
        let modifiers: Vec<&str> = uses.iter().filter(|found| found.name == name).map(|found| found.modifier).collect();
        let shared_default = modifiers.first().and_then(|first| first.strip_prefix('-')).filter(|default| {
            !default.contains('$') && modifiers.iter().all(|modifier| modifier.strip_prefix('-') == Some(default))
        });
        let value = dot_env.get(name).map(String::as_str).or(shared_default).unwrap_or_default();
        let message =
            modifiers.iter().find_map(|modifier| modifier.strip_prefix('?')).filter(|_| !dot_env.contains_key(name));
        add_variable(&mut variables, source, name, value, message)?;
    }
    Ok(variables)
}

/// Adds the variables that are named without a `$`: bare names in `environment` or `args`, and the sources of secrets.
fn add_unmentioned_variables(variables: &mut Vec<Variable>, document: &Value, source: &ComposeSource) -> Result<()> {
    let values = |section: &str| document[section].as_object().into_iter().flat_map(Map::values);
    let lists = values("services").flat_map(|keys| [&keys["environment"], &keys["build"]["args"]]);
    let bare_names = lists
        .filter_map(Value::as_object)
        .flatten()
        .filter(|(_, value)| value.is_null())
        .map(|(name, _)| name.as_str());
    let secret_sources = values("secrets").chain(values("configs")).filter_map(|keys| keys["environment"].as_str());
    for name in bare_names.chain(secret_sources) {
        add_variable(variables, source, name, "", None)?;
    }
    Ok(())
}

fn add_variable(
    variables: &mut Vec<Variable>,
    source: &ComposeSource,
    name: &str,
    value: &str,
    required_message: Option<&str>,
) -> Result<()> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_') && !name.starts_with("COMPOSE_");
    if !is_plain || variables.iter().any(|variable| variable.name == name) {
        return Ok(());
    }
    if variables.len() >= MAX_VARIABLES {
        return Err(Error::bad_input(format!("the Compose file has more than {MAX_VARIABLES} variables")));
    }
    let last: u32 = variables.last().and_then(|variable| variable.stand_in.parse().ok()).unwrap_or(STAND_INS_ABOVE);
    let mut unused = (last + 1..).map(|number| number.to_string()).filter(|number| !source.text.contains(number));
    let required =
        required_message.zip(unused.next()).map(|(message, number)| MissingValue { message: message.into(), number });
    let stand_in = unused.next().unwrap_or_default();
    variables.push(Variable { name: name.into(), value: value.into(), required, stand_in, project: None });
    Ok(())
}

/// Whether `number` is anywhere in the project but in a key that will be removed.
fn is_left_in(value: &Value, number: &str) -> bool {
    match value {
        Value::Object(entries) => {
            entries.iter().any(|(key, item)| !REMOVED_KEYS.contains(&key.as_str()) && is_left_in(item, number))
        }
        Value::Array(items) => items.iter().any(|item| is_left_in(item, number)),
        scalar => yaml::text_of(scalar).contains(number),
    }
}

impl Variable {
    fn expression(&self) -> String {
        // Quotes and backslashes would break the Jinja string, or the YAML string around it.
        let message = |text: &str| format!("{} must be set: {text}", self.name).replace(['\'', '"', '\\'], "");
        let filter = self.required.as_ref().map(|missing| format!(" | required('{}')", message(&missing.message)));
        jinja(&format!("{{{{ vars.{}{} }}}}", self.name, filter.unwrap_or_default()))
    }

    /// What stands for it in the project as it is.
    fn present_text(&self) -> String {
        self.required.as_ref().map_or_else(|| escape_dollars(&self.value), |missing| missing.number.clone())
    }
}

impl<'a> Converter<'a> {
    /// Converts `value`, which is at the JSON pointer `path` in the project.
    fn convert(&mut self, value: &mut Value, path: &str) {
        let differs = |variable: &&Variable| {
            variable.project.as_ref().is_some_and(|project| project.pointer(path) != Some(value))
        };
        let involved: Vec<&Variable> = self.variables.iter().filter(differs).collect();
        let has_same_shape = |variable: &&Variable| match (variant_at(variable, path), &*value) {
            (Value::Array(other), Value::Array(items)) => other.len() == items.len(),
            (Value::Object(_), Value::Object(_)) => true,
            _ => false,
        };
        let keeps_shape = involved.iter().all(has_same_shape);
        match value {
            _ if involved.is_empty() => {}
            Value::Object(entries) if keeps_shape => {
                let holds_free_names =
                    path.ends_with("/environment") || path.ends_with("/args") || path.ends_with("/labels");
                for (key, item) in entries {
                    let path = format!("{path}/{}", key.replace('~', "~0").replace('/', "~1"));
                    if holds_free_names
                        || !(SETTLED_KEYS.contains(&key.as_str()) || REMOVED_KEYS.contains(&key.as_str()))
                    {
                        self.convert(item, &path);
                    } else if SETTLED_KEYS.contains(&key.as_str()) {
                        let changed = involved.iter().filter(|variable| variant_at(variable, &path) != item);
                        self.report_fixed(&changed.copied().collect::<Vec<_>>(), &path);
                    }
                }
            }
            Value::Array(items) if keeps_shape => {
                for (index, item) in items.iter_mut().enumerate() {
                    self.convert(item, &format!("{path}/{index}"));
                }
            }
            Value::Object(_) | Value::Array(_) => self.report_fixed(&involved, path),
            _ => match scalar_template(value, &involved, path) {
                Some(template) => {
                    *value = template.into();
                    self.used.extend(involved.iter().map(|variable| variable.name.as_str()));
                }
                None => self.report_fixed(&involved, path),
            },
        }
    }

    fn report_fixed(&mut self, variables: &[&Variable], path: &str) {
        let place = path.trim_start_matches('/').replace('/', ".");
        for Variable { name, .. } in variables {
            self.changes.push(format!(
                "`{place}` keeps the value that `{name}` gives it now, whatever `{name}` is set to later"
            ));
        }
    }

    /// Gives a secret or config that takes its text from a variable that variable's expression as its `content`.
    fn inline_secrets_from_variables(&mut self, document: &mut Value) {
        for section in ["secrets", "configs"] {
            let Some(Value::Object(entries)) = document.get_mut(section) else { continue };
            for keys in entries.values_mut() {
                if let Some(variable) = self.variables.iter().find(|variable| keys["environment"] == variable.name) {
                    keys["content"] = variable.expression().into();
                    self.used.push(&variable.name);
                }
            }
        }
    }
}

/// What the project has at `path` when `variable` has its stand-in.
fn variant_at<'a>(variable: &'a Variable, path: &str) -> &'a Value {
    variable.project.as_ref().and_then(|project| project.pointer(path)).unwrap_or(&Value::Null)
}

/// The template for a scalar whose value is `present` and depends on the `involved` variables. `None` if they combine
/// in a way that cannot be worked out.
fn scalar_template(present: &Value, involved: &[&Variable], path: &str) -> Option<String> {
    if let ([variable], Value::Null) = (involved, present) {
        return Some(optional_entry(&variable.name));
    }
    let present = yaml::text_of(present);
    let variants: Vec<String> = involved.iter().map(|variable| yaml::text_of(variant_at(variable, path))).collect();
    if let Some(template) = plain_template(&present, involved, &variants) {
        return Some(template);
    }
    // Compose has rewritten the value, as it turns `512m` into a number of bytes.
    if let ([variable], [variant]) = (involved, &variants[..])
        && *variant == variable.stand_in
        && !variable.value.is_empty()
    {
        return Some(variable.expression());
    }
    // It has a default of its own, an alternative (`:+`), or a variable inside its default. Several variables must then
    // all be for the same place in the text, and the first that has been changed decides.
    let with_gap = |(variable, variant): (&&Variable, &String)| variant.replace(&variable.stand_in, "\0");
    let places: BTreeSet<String> = involved.iter().zip(&variants).map(with_gap).collect();
    let can_be_tested =
        |variable: &&Variable| variable.required.is_none() && !variable.value.contains(['\'', '"', '\\', '\n']);
    if places.len() > 1 || !involved.iter().all(can_be_tested) {
        return None;
    }
    let mut template = String::new();
    for (variable, variant) in involved.iter().zip(&variants) {
        let keyword = if template.is_empty() { "if" } else { "elif" };
        template += &jinja(&format!("{{% {keyword} vars.{} != '{}' %}}", variable.name, variable.value));
        template += &variant.replace(&variable.stand_in, &variable.expression());
    }
    Some(format!("{template}{}{present}{}", jinja("{% else %}"), jinja("{% endif %}")))
}

/// The template for a text in which each variable's value simply stands where the variable did.
fn plain_template(present: &str, involved: &[&Variable], variants: &[String]) -> Option<String> {
    // Each place in `present` at which a value stands: its offset, its length and its expression.
    let mut places = Vec::new();
    for (variable, variant) in involved.iter().zip(variants) {
        let value = variable.present_text();
        if variant.replace(&variable.stand_in, &value) != present {
            return None;
        }
        for (count, (offset, _)) in variant.match_indices(&variable.stand_in).enumerate() {
            places.push((
                offset - count * variable.stand_in.len() + count * value.len(),
                value.len(),
                variable.expression(),
            ));
        }
    }
    places.sort_by_key(|(offset, length, _)| (*offset, *length));
    let mut template = String::new();
    let mut copied = 0;
    for (offset, length, expression) in places {
        template += present.get(copied..offset)?;
        template += &expression;
        copied = offset + length;
    }
    Some(template + present.get(copied..)?)
}
