//! Renders a template, pointing every fault at the operator's own line.

use super::rule::Rule;
use super::{Project, Secrets, Stack, jinja, placeholder, policy};
use crate::diagnostic::{Error, Place, Result};
use crate::model::WorkerId;
use crate::yaml;
use minijinja::{AutoEscape, Environment, ErrorKind, OutputSpan, OutputSpanKind, Value};
use serde::Serialize;
use serde_json::json;
use std::sync::{Arc, Mutex, PoisonError};

const MOST_UNDEFINED_REPORTED: usize = 20;

/// What a template knows as `worker`.
#[derive(Clone, Debug, Serialize)]
pub struct Identity {
    pub id: WorkerId,
    pub index: u32,
}

impl Identity {
    /// For checking a template before there is a worker.
    pub fn sample() -> Self {
        Self { id: "w000000000".to_owned().into(), index: 1 }
    }
}

/// A project with all that the policy has to say of it.
pub struct Inspection<'a> {
    pub project: Project,
    pub errors: Vec<Error>,
    pub warnings: Vec<Error>,
    /// The stack's waivers that were needed.
    pub waived: Vec<Rule>,
    pub rendered: Rendered<'a>,
}

pub fn inspect<'a>(stack: &'a Stack, worker: &Identity) -> Result<Inspection<'a>> {
    let secrets = Arc::new(Mutex::new(Secrets::default()));
    let environment = environment(stack, Arc::clone(&secrets));
    let file = format!("templates/{}", stack.template);
    let (mut variables, mut errors) =
        (json!({"vars": stack.vars, "worker": worker, "prepared": stack.prepared}), Vec::new());
    let (text, spans) = loop {
        let error =
            match environment.get_template(&stack.template).and_then(|template| jinja::render(&template, &variables)) {
                Ok(rendered) => break rendered,
                Err(error) => jinja::explain(&error, &file, &variables),
            };
        // With a stand-in for each missing variable, the mistakes after it show too.
        let missing = error
            .message()
            .strip_prefix("`vars.")
            .and_then(|rest| rest.strip_suffix("` is not defined"))
            .map(str::to_owned);
        errors.push(error);
        match missing.filter(|name| !name.contains('.') && errors.len() < MOST_UNDEFINED_REPORTED) {
            Some(name) => variables["vars"][name] = "/undefined:1".into(),
            None => return Err(Error::all(errors)),
        }
    };
    let rendered = Rendered { stack, file, text: placeholder::mark_quoted(&text), spans };
    let tree = yaml::parse(&rendered.text).map_err(|error| {
        let message = placeholder::expand(&error.message, str::to_owned);
        errors.push(
            rendered.locate(Error::bad_input(format!("the template does not render to YAML: {message}")), error.offset),
        );
        Error::all(errors.clone())
    })?;
    let project = Project::new(placeholder::fill(tree), secrets.lock().unwrap_or_else(PoisonError::into_inner).clone());

    let (mut warnings, mut waived) = (Vec::new(), Vec::new());
    for breach in policy::check(&project, &stack.templates) {
        let error = rendered.point_at(breach.error, &breach.keys);
        match breach.rule {
            Some(rule) if stack.waive.contains(&rule) => waived.extend((!waived.contains(&rule)).then_some(rule)),
            Some(rule) if rule.is_advice() => warnings.push(error.tagged(rule)),
            Some(rule) => errors.push(error.tagged(rule)),
            None => errors.push(error),
        }
    }
    Ok(Inspection { project, errors, warnings, waived, rendered })
}

fn environment(stack: &Stack, secrets: Arc<Mutex<Secrets>>) -> Environment<'static> {
    let invalid = |reason: String| minijinja::Error::new(ErrorKind::InvalidOperation, reason);
    let mut environment = jinja::environment(&stack.templates);
    // With escaping on, what a macro prints is marked safe and so stays YAML.
    environment.set_auto_escape_callback(|_| AutoEscape::Json);
    environment.set_formatter(|output, _, value| match value.as_str().filter(|_| value.is_safe()) {
        Some(yaml) => Ok(output.write_str(yaml)?),
        None => Ok(output.write_str(&placeholder::token(&to_json(value)?))?),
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
    environment.add_function("secret", move |name: &str| {
        secrets.lock().unwrap_or_else(PoisonError::into_inner).named(name).map_err(invalid)
    });
    environment
}

fn to_json(value: &Value) -> Result<serde_json::Value, minijinja::Error> {
    fn holds_undefined(value: &Value) -> bool {
        let inner: Vec<Value> = match value.kind() {
            minijinja::value::ValueKind::Seq => value.try_iter().into_iter().flatten().collect(),
            minijinja::value::ValueKind::Map => {
                value.try_iter().into_iter().flatten().filter_map(|key| value.get_item(&key).ok()).collect()
            }
            _ => Vec::new(),
        };
        value.is_undefined() || inner.iter().any(holds_undefined)
    }
    if holds_undefined(value) {
        return Err(ErrorKind::UndefinedError.into());
    }
    serde_json::to_value(value).map_err(|cause| minijinja::Error::new(ErrorKind::BadSerialization, cause.to_string()))
}

pub struct Rendered<'a> {
    stack: &'a Stack,
    file: String,
    text: String,
    spans: Vec<OutputSpan>,
}

impl Rendered<'_> {
    /// Places an error at a path of keys. A key that came by a merge is found at its anchor.
    pub fn point_at(&self, error: Error, keys: &[String]) -> Error {
        let follow = keys.iter().try_fold(0, |from, key| Some(from + yaml::find_key(&self.text[from..], key)?));
        self.locate(error, follow.or_else(|| yaml::find_key(&self.text, keys.last()?)).filter(|_| !keys.is_empty()))
    }

    fn locate(&self, error: Error, offset: Option<usize>) -> Error {
        let place = offset.and_then(|offset| {
            let span = self.spans.iter().rfind(|span| span.output_range().start <= offset)?;
            let within = if span.kind() == OutputSpanKind::Raw { offset - span.output_range().start } else { 0 };
            let source = self.stack.templates.text(span.name()).ok()??;
            Some(Place::at_offset(&format!("templates/{}", span.name()), &source, span.source_range().start + within))
        });
        match place {
            Some(place) => error.at(place),
            None => error.about(&self.file),
        }
    }
}
