//! Renders a stack's template to a Compose project, collecting every mistake with the line that caused it.
//!
//! The template prints a placeholder for each expression. Its output is parsed as YAML, the real values are filled in,
//! and the result is checked against the policy.

use super::jinja::TemplateOutput;
use super::source_map::SourceMap;
use super::{ComposeProject, PolicyRule, Secrets, Stack, jinja, jinja_error, placeholder, policy};
use crate::diagnostic::{Error, Result};
use crate::model::WorkerId;
use crate::yaml;
use minijinja::value::ValueKind;
use minijinja::{AutoEscape, Environment, ErrorKind, Value};
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::json;
use std::sync::Arc;

/// The most undefined variables that are reported at once.
const MAX_UNDEFINED_REPORTED: usize = 20;

/// The value that an undefined variable is given so that rendering can go on.
const UNDEFINED_STAND_IN: &str = "/undefined:1";

/// The worker for which a template is rendered. The template reads it as `worker`.
#[derive(Clone, Debug, Serialize)]
pub struct WorkerIdentity {
    pub id: WorkerId,
    /// The worker's number, counted from 1.
    pub index: u32,
}

impl WorkerIdentity {
    /// A made-up worker, for checking a template before there is a real one.
    pub fn sample() -> Self {
        Self { id: "w000000000".to_owned().into(), index: 1 }
    }
}

/// A rendered project with everything that was found wrong in it.
pub struct Inspection<'a> {
    /// What the template rendered to, without labctl's own additions.
    pub project: ComposeProject,
    /// The undefined variables and the breaches of the policy that keep the project from running.
    pub errors: Vec<Error>,
    /// The breaches of rules that are only advice.
    pub warnings: Vec<Error>,
    /// The rules that the project breaks and the stack waives.
    pub waived: Vec<PolicyRule>,
    pub source_map: SourceMap<'a>,
}

/// Renders and checks the stack's template. Fails only if the template gives no YAML to check.
pub fn inspect<'a>(stack: &'a Stack, worker: &WorkerIdentity) -> Result<Inspection<'a>> {
    let secrets = Arc::new(Mutex::new(Secrets::default()));
    let environment = compose_environment(stack, Arc::clone(&secrets));
    let main_file = format!("templates/{}", stack.template);
    let mut errors = Vec::new();
    let Some(output) = render_template(&environment, stack, worker, &main_file, &mut errors) else {
        return Err(Error::all(errors));
    };
    let text = placeholder::mark_quoted(&output.text);
    let source_map = SourceMap { templates: &stack.templates, main_file, text, spans: output.spans };
    let document = match check_pasting(stack, &source_map).and_then(|()| parse_output(&source_map)) {
        Ok(document) => document,
        Err(error) => {
            errors.push(error);
            return Err(Error::all(errors));
        }
    };
    let project = ComposeProject::new(document, secrets.lock().clone());
    let mut inspection = Inspection { project, errors, warnings: Vec::new(), waived: Vec::new(), source_map };
    inspection.apply_policy(stack);
    Ok(inspection)
}

impl Inspection<'_> {
    /// Records each breach of the policy as an error, a warning or a waived rule.
    fn apply_policy(&mut self, stack: &Stack) {
        for breach in policy::check(&self.project, &stack.templates) {
            let error = self.source_map.point_at_keys(breach.error, &breach.keys);
            let Some(rule) = breach.rule else {
                self.errors.push(error);
                continue;
            };
            if stack.waive.contains(&rule) {
                if !self.waived.contains(&rule) {
                    self.waived.push(rule);
                }
            } else if rule.is_advice() {
                self.warnings.push(error.with_rule(rule));
            } else {
                self.errors.push(error.with_rule(rule));
            }
        }
    }
}

/// Renders the stack's template, adding its mistakes to `errors`. `None` if it could not be rendered to the end.
///
/// After an undefined `vars.NAME` it tries again with a stand-in for that variable, so that later mistakes show too.
fn render_template(
    environment: &Environment,
    stack: &Stack,
    worker: &WorkerIdentity,
    main_file: &str,
    errors: &mut Vec<Error>,
) -> Option<TemplateOutput> {
    let mut variables = json!({"vars": stack.vars, "worker": worker, "prepared": stack.prepared});
    loop {
        let result =
            environment.get_template(&stack.template).and_then(|template| jinja::render(&template, &variables));
        let error = match result {
            Ok(output) => return Some(output),
            Err(error) => error,
        };
        errors.push(jinja_error::explain(&error, main_file, &variables));
        let undefined = jinja_error::undefined_name(&error, &variables)?;
        let name = undefined.path.strip_prefix("vars.")?.to_owned();
        if name.contains('.') || errors.len() >= MAX_UNDEFINED_REPORTED {
            return None;
        }
        variables["vars"][name] = UNDEFINED_STAND_IN.into();
    }
}

/// Fails if the template has a Markdown fence, or a character that only looks like YAML's. A batch's stored template
/// is not checked, since an earlier release may have accepted it.
fn check_pasting(stack: &Stack, source_map: &SourceMap) -> Result<()> {
    if !stack.templates.is_frozen(&stack.template)
        && let Some(mistake) = yaml::find_paste_mistake(&source_map.text)
    {
        return Err(source_map.point_at_offset(Error::bad_input(mistake.message), mistake.offset));
    }
    Ok(())
}

/// Parses the rendered text as YAML, and replaces its placeholders by their values.
fn parse_output(source_map: &SourceMap) -> Result<serde_json::Value> {
    let tree = yaml::parse(&source_map.text).map_err(|cause| {
        let message = placeholder::expand(&cause.message);
        let error = Error::bad_input(format!("the template does not render to YAML: {message}"));
        source_map.point_at_offset(error, cause.offset)
    })?;
    let mut document = placeholder::fill(tree);
    // Compose refuses an empty `environment`, which is what a template gives if it has left out every entry.
    let services = document.get_mut("services").and_then(serde_json::Value::as_object_mut);
    for keys in services.into_iter().flat_map(|services| services.values_mut()).filter_map(|keys| keys.as_object_mut())
    {
        keys.retain(|key, value| key != "environment" || !value.is_null());
    }
    Ok(document)
}

/// The Jinja environment for templates of Compose files. It prints values as placeholders, and has the filters `tojson`
/// and `required`, and the function `secret`, which keeps the passwords that it makes in `secrets`.
fn compose_environment(stack: &Stack, secrets: Arc<Mutex<Secrets>>) -> Environment<'static> {
    let invalid = |reason: String| minijinja::Error::new(ErrorKind::InvalidOperation, reason);
    let mut environment = jinja::environment(&stack.templates);
    // With escaping on, what a macro prints is marked safe. The formatter writes safe text as it is, so it stays YAML.
    environment.set_auto_escape_callback(|_| AutoEscape::Json);
    environment.set_formatter(|output, _, value| match value.as_str() {
        Some(yaml) if value.is_safe() => Ok(output.write_str(yaml)?),
        _ => Ok(output.write_str(&placeholder::token(&to_json(value)?))?),
    });
    environment
        .add_filter("tojson", |value: Value| Ok(Value::from_safe_string(placeholder::raw_json(&to_json(&value)?))));
    environment.add_filter("required", move |value: Value, message: String| {
        if value.is_undefined() || value.is_none() || value.as_str() == Some("") {
            Err(invalid(message))
        } else {
            Ok(value)
        }
    });
    environment.add_function("secret", move |name: &str| secrets.lock().password(name).map_err(invalid));
    environment
}

/// Converts a template's value to JSON. An undefined value is an error even inside a list or a mapping.
fn to_json(value: &Value) -> Result<serde_json::Value, minijinja::Error> {
    if contains_undefined(value) {
        return Err(ErrorKind::UndefinedError.into());
    }
    serde_json::to_value(value).map_err(|cause| minijinja::Error::new(ErrorKind::BadSerialization, cause.to_string()))
}

fn contains_undefined(value: &Value) -> bool {
    // Iterating gives the items of a list, but the keys of a mapping.
    let iterate = || value.try_iter().into_iter().flatten();
    match value.kind() {
        ValueKind::Seq => iterate().any(|item| contains_undefined(&item)),
        ValueKind::Map => iterate().filter_map(|key| value.get_item(&key).ok()).any(|item| contains_undefined(&item)),
        _ => value.is_undefined(),
    }
}
