//! What one variant of a batch had pinned, under names that another's can be held against.

use crate::diagnostic::{Context, Result};
use crate::files;
use crate::lab::{Lab, Selection, Settings};
use crate::ledger::{Batch, Count, Ledger, Regraded};
use crate::model::Pins;
use crate::runtime::ENGINE_PIN;
use crate::stack::Stack;
use crate::yaml::text_of;
use serde::Serialize;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

/// The settings that can change what an agent achieves.
const LIMITS: [&str; 6] = ["budget", "rounds", "share_notes", "idle_timeout", "max_disk", "max_output"];
/// How the pins begin that are not the same for all of a batch's trials, or that say nothing of them.
const NOT_COMMON: [&str; 10] = [
    "agent",
    "assignment ",
    "checks ",
    "hints ",
    "docs (",
    "stacks",
    "templates",
    "sandbox (",
    "preflight (",
    ENGINE_PIN,
];
const TEMPLATE: &str = "templates/";

/// Each input with all the values that it had.
pub type Values = BTreeMap<String, BTreeSet<String>>;

#[derive(Debug, Serialize)]
pub struct Difference {
    pub input: String,
    pub a: Option<String>,
    pub b: Option<String>,
    /// Whether it only follows from another, as a version does from its image.
    pub follows: bool,
}

/// The versions that a stack's services reported, such as `harper` to `4.7.19`.
pub fn versions(pins: &Pins, stack: &str, variant: &str) -> Pins {
    let endings = [format!(" version ({stack})"), format!(" version ({stack}, {variant})")];
    let version = |(name, value): (&String, &String)| {
        Some((endings.iter().find_map(|ending| name.strip_suffix(ending))?.to_owned(), value.clone()))
    };
    pins.iter().filter_map(version).collect()
}

/// The agent's program and what it was given to read.
pub fn of_agent(pins: &Pins, Count { variant, hints, model, .. }: &Count) -> Pins {
    let pin = |name: String| pins.get(&name).cloned();
    // The pin goes on with the model and its address, which are inputs of their own.
    let program = |pin: String| Some(pin.split(", ").next()?.to_owned());
    let inputs = [
        ("agent", pin(format!("agent ({variant})")).or(pin("agent".into())).and_then(program)),
        ("model", model.clone()),
        ("hints", hints.as_ref().and_then(|name| Some(format!("{name} {}", pin(format!("hints {name}"))?)))),
        ("docs", pin(format!("docs ({})", Selection::docs_name(variant)))),
    ];
    inputs.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect()
}

/// The digests of the checks that gave a condition's verdicts: its batch's own, those of regrades, or both.
pub fn checks(ledger: &Ledger, pins: &Pins, count: &Count, regraded: &[Regraded]) -> Result<BTreeSet<String>> {
    let is_of_it = |one: &&Regraded| {
        (&one.batch, &one.assignment, &one.variant) == (&count.batch, &count.assignment, &count.variant)
    };
    let (name, mut digests) = (format!("checks {}", count.assignment), BTreeSet::new());
    for source in regraded.iter().filter(is_of_it) {
        digests.extend(ledger.pins(&source.by)?.remove(&name));
    }
    if digests.is_empty() && count.pass + count.fail > 0 {
        digests.extend(pins.get(&name).cloned());
    }
    Ok(digests)
}

/// `conditions` are the batch's assignments and variants that take part.
pub fn of(lab: &Lab, ledger: &Ledger, batch: &Batch, conditions: &[&Count]) -> Result<Values> {
    let settings: Settings =
        serde_json::from_value(batch.settings.clone()).doing(format!("read the settings of {}", batch.id))?;
    let is_common =
        |name: &str| !NOT_COMMON.iter().any(|start| name.starts_with(start)) && !name.contains(" version (");
    let mut inputs = vec![("runtime".to_owned(), batch.runtime.to_string())];
    inputs.extend(batch.pins.clone().into_iter().filter(|(name, _)| is_common(name)));
    inputs.extend(templates(batch)?);
    let policy = json!(settings.policy);
    let limits = LIMITS.iter().filter(|key| !policy[key].is_null());
    inputs.extend(limits.map(|key| (key.replace('_', "-"), text_of(&policy[key]))));

    let (frozen, regraded) = (lab.store().thaw(&batch.inputs), ledger.regraded()?);
    for count in conditions {
        // Without its file, an override only cannot be told from the stack's own value.
        let stack = Stack::read(&frozen, &count.stack).ok();
        let selection = settings.variants.iter().find(|selection| selection.variant == count.variant);
        inputs.extend(selection.iter().flat_map(|selection| of_condition(batch, selection, stack.as_ref(), count)));
        inputs.extend(of_agent(&batch.pins, count));
        let digests = checks(ledger, &batch.pins, count, &regraded)?;
        inputs.extend(digests.into_iter().map(|digest| (format!("checks {}", count.assignment), digest)));
    }
    let mut values = Values::new();
    for (name, value) in inputs {
        values.entry(name).or_default().insert(value);
    }
    Ok(values)
}

/// A digest for each file or folder at the top of `templates/`.
fn templates(batch: &Batch) -> Result<Pins> {
    let mut listings = BTreeMap::<&str, String>::new();
    for (path, digest, is_executable) in &batch.inputs {
        if let Some(top) = path.strip_prefix(TEMPLATE).and_then(|rest| rest.split('/').next()) {
            *listings.entry(top).or_default() += &format!("{path} {digest} {is_executable}\n");
        }
    }
    let pin = |(top, listing): (&str, String)| {
        let digest = files::digest(listing.as_bytes()).doing("digest the templates")?;
        Ok((format!("{TEMPLATE}{top}"), format!("sha256:{digest}")))
    };
    listings.into_iter().map(pin).collect()
}

fn of_condition(batch: &Batch, selection: &Selection, stack: Option<&Stack>, count: &Count) -> Pins {
    let file = batch.inputs.iter().find(|(path, ..)| *path == Stack::file_name(&count.stack));
    let allowed = [&selection.allow[..], &selection.allow_private].concat().join(", ");
    let assignment = format!("assignment {}", count.assignment);
    let sandbox = selection.sandbox.filter(|sandbox| stack.is_none_or(|stack| stack.sandbox != Some(*sandbox)));
    let inputs = [
        ("stack", file.map(|(_, digest, _)| format!("{} sha256:{digest}", count.stack))),
        ("sandbox", sandbox.map(|sandbox| sandbox.to_string())),
        ("base-url", selection.base_url.clone()),
        ("timeout", selection.timeout.map(|span| span.to_string())),
        ("allow", Some(allowed).filter(|hosts| !hosts.is_empty())),
        (&assignment, batch.pins.get(&assignment).cloned()),
    ];
    let mut inputs: Pins = inputs.into_iter().filter_map(|(name, value)| Some((name.into(), value?))).collect();

    let vars = selection.vars.iter().map(|(key, value)| (key.clone(), text_of(value)));
    let mut vars: Pins = vars.chain(selection.set.clone()).collect();
    vars.retain(|key, value| stack.and_then(|stack| stack.vars.get(key)).is_none_or(|own| text_of(own) != *value));
    inputs.extend(vars.into_iter().map(|(key, value)| (format!("vars.{key}"), value)));
    let versions = versions(&batch.pins, &count.stack, &count.variant);
    inputs.extend(versions.into_iter().map(|(name, value)| (format!("{name} version"), value)));
    inputs
}

pub fn differences(a: &Values, b: &Values) -> Vec<Difference> {
    let mut names: BTreeSet<&String> = a.keys().chain(b.keys()).filter(|name| a.get(*name) != b.get(*name)).collect();
    let is_one_sided = |name: &String| a.contains_key(name) != b.contains_key(name);
    // A template that one side lacks acts only through a file that names it, and that file differs too.
    names.retain(|name| !(name.starts_with(TEMPLATE) && is_one_sided(name)));
    let is_software = |name: &str| ["image ", "build ", "npm "].iter().any(|start| name.starts_with(start));
    let has = |wanted: &[&str]| names.iter().any(|name| wanted.iter().any(|start| name.starts_with(start)));
    let chooses_software = has(&["stack", TEMPLATE, "vars.", "agent", "runtime"]);
    let difference = |name: &&String| {
        let follows = if name.ends_with(" version") {
            has(&["stack", TEMPLATE, "vars.", "runtime"]) || names.iter().any(|name| is_software(name))
        } else {
            is_one_sided(name) && is_software(name) && chooses_software
        };
        let [a, b] = [a, b].map(|side| side.get(*name).map(|all| Vec::from_iter(all.clone()).join("; ")));
        Difference { input: (*name).clone(), a, b, follows }
    };
    names.iter().map(difference).collect()
}
