//! Lists the inputs that a set of trials ran with, so that a comparison can say which of them differ.
//!
//! A batch records its inputs as pins: a map from a name, such as `checks fetch` or `agent (with-hints)`, to a digest
//! or a version. Some of those names hold a variant's or a stack's name. Here they are given names that do not, such as
//! `agent`, so that one variant's inputs can be matched with another's.

use super::input_name::{InputName, Inputs};
use crate::agent::Agent;
use crate::diagnostic::{ErrorContext, Result};
use crate::files;
use crate::lab::{BatchSettings, Lab, Selection};
use crate::ledger::{Batch, Ledger, VerdictCounts, VerdictSource};
use crate::model::{FrozenFile, GuidanceKind, PinKey, Pins};
use crate::stack::Stack;
use crate::yaml::text_of;
use serde::Serialize;
use serde_json::json;
use std::collections::{BTreeMap, BTreeSet};

/// The keys of the batch's policy that can change what an agent achieves.
const LIMIT_SETTINGS: [&str; 6] = ["budget", "rounds", "share_notes", "idle_timeout", "max_disk", "max_output"];

/// Each input's name, with every value that it had in a set of trials.
pub type InputValues = BTreeMap<InputName, BTreeSet<String>>;

/// An input that is not the same on the two sides of a comparison.
#[derive(Debug, Serialize)]
pub struct InputDifference {
    pub input: String,
    /// Its values on side A, joined by semicolons, or `None` if that side lacks it; likewise `b`.
    pub a: Option<String>,
    pub b: Option<String>,
    /// Whether it differs only because another input does, as a version follows from its image.
    pub follows: bool,
    /// Whether it is a folder or file of guidance, whose changes a comparison can list.
    pub is_guidance: bool,
}

/// Reads the inputs of some of a batch's trials. Each of `counts` stands for one assignment under one variant.
pub fn read(lab: &Lab, ledger: &Ledger, batch: &Batch, counts: &[VerdictCounts]) -> Result<InputValues> {
    let settings = batch.read_settings()?;
    let mut inputs = vec![(InputName::Runtime, batch.runtime.to_string())];
    for (key, value) in batch.pins.iter().filter(|(key, _)| is_batch_wide(key)) {
        inputs.push((InputName::Pin(key.clone()), value.clone()));
    }
    inputs.extend(template_digests(batch)?);
    inputs.extend(limits(&settings));

    let frozen_files = lab.store().frozen_files(&batch.inputs);
    let regraded = ledger.verdict_sources()?;
    let mut by_variant = BTreeMap::<&str, InputValues>::new();
    for count in counts {
        let mut own = agent_inputs(&batch.pins, count);
        if let Some(selection) = settings.variants.iter().find(|selection| selection.variant == count.variant) {
            // An unreadable stack file is no error. It only means that an override is listed even if it repeats the
            // stack's own value.
            let stack = Stack::read(&frozen_files, &count.stack).ok();
            own.extend(variant_inputs(batch, selection, stack.as_ref(), count));
        }
        for (name, value) in own {
            by_variant.entry(&count.variant).or_default().entry(name).or_default().insert(value);
        }
        for digest in check_digests(ledger, &batch.pins, count, &regraded)? {
            inputs.push((InputName::Pin(PinKey::Checks(count.assignment.clone())), digest));
        }
    }
    let mut values = pooled(&by_variant);
    for (name, value) in inputs {
        values.entry(name).or_default().insert(value);
    }
    Ok(values)
}

/// The inputs of several variants together. Where they disagree, each value says whose it is. A plain set of the values
/// would not show that one variant lacks an input, or that two have swapped theirs.
fn pooled(by_variant: &BTreeMap<&str, InputValues>) -> InputValues {
    let mut pooled = InputValues::new();
    for (name, first) in by_variant.values().flatten() {
        if by_variant.values().all(|values| values.get(name) == Some(first)) {
            pooled.insert(name.clone(), first.clone());
            continue;
        }
        let labelled = by_variant.iter().map(|(variant, values)| match values.get(name) {
            Some(own) => format!("{} ({variant})", Vec::from_iter(own.clone()).join(", ")),
            None => format!("none ({variant})"),
        });
        pooled.insert(name.clone(), labelled.collect());
    }
    pooled
}

/// Whether a pin applies to all of a batch's trials alike.
fn is_batch_wide(key: &PinKey) -> bool {
    match key {
        PinKey::Image(_)
        | PinKey::Build(_)
        | PinKey::Npm(_)
        | PinKey::Program(_)
        | PinKey::Tool(_)
        | PinKey::Isolation { .. }
        | PinKey::Preparation { .. } => true,
        // These differ from trial to trial, or are listed in more detail by the functions below.
        PinKey::Agent { .. }
        | PinKey::Assignment(_)
        | PinKey::Checks(_)
        | PinKey::Prompt
        | PinKey::Hints(_)
        | PinKey::Docs(_)
        | PinKey::Guidance { .. }
        | PinKey::Stacks
        | PinKey::Templates
        | PinKey::Sandbox { .. }
        | PinKey::ServiceVersion { .. } => false,
        // These say nothing about a trial.
        PinKey::Preflight(_) | PinKey::Engine => false,
    }
}

/// The limits that the batch set, under the names of their flags.
fn limits(settings: &BatchSettings) -> Inputs {
    let policy = json!(settings.policy);
    let keys = LIMIT_SETTINGS.into_iter().filter(|key| !policy[key].is_null());
    keys.map(|key| (InputName::Setting(key.replace('_', "-")), text_of(&policy[key]))).collect()
}

/// A digest for each file or folder at the top of `templates/`.
fn template_digests(batch: &Batch) -> Result<Inputs> {
    let mut listings = BTreeMap::<&str, String>::new();
    for FrozenFile { path, digest, is_executable } in &batch.inputs {
        if let Some(top) = path.strip_prefix("templates/").and_then(|rest| rest.split('/').next()) {
            *listings.entry(top).or_default() += &format!("{path} {digest} {is_executable}\n");
        }
    }
    let mut digests = Inputs::new();
    for (top, listing) in listings {
        let digest = files::digest(listing.as_bytes()).doing("digest the templates")?;
        digests.insert(InputName::Template(top.into()), format!("sha256:{digest}"));
    }
    Ok(digests)
}

/// The assignment, the stack, and what the variant's `selection` changed about them.
fn variant_inputs(batch: &Batch, selection: &Selection, stack: Option<&Stack>, count: &VerdictCounts) -> Inputs {
    let mut inputs = Inputs::new();
    let stack_file = Stack::file_name(&count.stack);
    if let Some(FrozenFile { digest, .. }) = batch.inputs.iter().find(|file| file.path == stack_file) {
        inputs.insert(InputName::Stack, format!("{} sha256:{digest}", count.stack));
    }
    if let Some(sandbox) = selection.sandbox
        && stack.is_none_or(|stack| stack.sandbox != Some(sandbox))
    {
        inputs.insert(InputName::setting("sandbox"), sandbox.to_string());
    }
    if let Some(url) = &selection.base_url {
        inputs.insert(InputName::setting("base-url"), url.clone());
    }
    if let Some(url) =
        selection.docs.as_ref().and(selection.docs_address().ok()).filter(|url| url.real_host().is_some())
    {
        inputs.insert(InputName::DocsUrl, url.to_string());
    }
    if let Some(timeout) = selection.timeout {
        inputs.insert(InputName::setting("timeout"), timeout.to_string());
    }
    let allowed_hosts = [&selection.allow[..], &selection.allow_private].concat().join(", ");
    if !allowed_hosts.is_empty() {
        inputs.insert(InputName::setting("allow"), allowed_hosts);
    }
    let assignment_pin = PinKey::Assignment(count.assignment.clone());
    if let Some(digest) = batch.pins.get(&assignment_pin) {
        inputs.insert(InputName::Pin(assignment_pin), digest.clone());
    }
    for (key, value) in overridden_vars(selection, stack) {
        inputs.insert(InputName::Variable(key), value);
    }
    for (name, version) in service_versions(&batch.pins, &count.stack, &count.variant) {
        inputs.insert(InputName::ServiceVersion(name), version);
    }
    inputs
}

/// The template variables that `selection` sets to something other than the stack's own value.
fn overridden_vars(selection: &Selection, stack: Option<&Stack>) -> BTreeMap<String, String> {
    let mut vars: BTreeMap<_, _> = selection.vars.iter().map(|(key, value)| (key.clone(), text_of(value))).collect();
    vars.extend(selection.set.clone());
    if let Some(stack) = stack {
        vars.retain(|key, value| stack.vars.get(key).is_none_or(|own| text_of(own) != *value));
    }
    vars
}

/// The versions that a stack's services reported, such as `4.7.19` under the name `harper`.
pub fn service_versions(pins: &Pins, stack: &str, variant: &str) -> BTreeMap<String, String> {
    let mut versions = BTreeMap::new();
    for (pin, version) in pins {
        if let PinKey::ServiceVersion { name, of } = pin
            && of.covers(stack, variant)
        {
            versions.insert(name.to_owned(), version.clone());
        }
    }
    versions
}

/// The agent's program and model, and the guidance that it was given.
pub fn agent_inputs(pins: &Pins, VerdictCounts { variant, hints, model, .. }: &VerdictCounts) -> Inputs {
    let mut inputs = Inputs::new();
    if let Some(pin) =
        pins.get(&PinKey::Agent { variant: Some(variant.clone()) }).or(pins.get(&PinKey::Agent { variant: None }))
    {
        // After the program the pin names the model and its address, which are inputs of their own.
        inputs.insert(InputName::Agent, Agent::program_in_version(pin).into());
    }
    if let Some(model) = model {
        inputs.insert(InputName::setting("model"), model.clone());
    }
    if let Some(name) = hints
        && let Some(digest) = pins.get(&PinKey::Hints(name.clone()))
    {
        inputs.insert(InputName::Guidance(GuidanceKind::Hints), format!("{name} {digest}"));
    }
    if let Some(digest) = pins.get(&PinKey::Docs(Selection::docs_name(variant))) {
        inputs.insert(InputName::Guidance(GuidanceKind::Page), digest.clone());
    }
    for kind in [GuidanceKind::Instructions, GuidanceKind::Skills, GuidanceKind::Mcp] {
        if let Some(digest) = pins.get(&PinKey::Guidance { kind, variant: Selection::docs_name(variant) }) {
            inputs.insert(InputName::Guidance(kind), digest.clone());
        }
    }
    inputs
}

/// The digests of the checks that gave the verdicts in `count`: its batch's own, those of regrades, or both.
pub fn check_digests(
    ledger: &Ledger,
    pins: &Pins,
    count: &VerdictCounts,
    regraded: &[VerdictSource],
) -> Result<BTreeSet<String>> {
    let pin = PinKey::Checks(count.assignment.clone());
    let mut digests = BTreeSet::new();
    for source in regraded {
        let is_for_count =
            source.batch == count.batch && source.assignment == count.assignment && source.variant == count.variant;
        if is_for_count && let Some(digest) = ledger.pins(&source.checks_batch)?.remove(&pin) {
            digests.insert(digest);
        }
    }
    if digests.is_empty()
        && count.pass + count.fail > 0
        && let Some(digest) = pins.get(&pin)
    {
        digests.insert(digest.clone());
    }
    Ok(digests)
}

/// The assignments whose verdicts were not all given by the same checks.
pub fn assignments_with_mixed_checks(values: &InputValues) -> impl Iterator<Item = &str> {
    values.iter().filter_map(|(name, digests)| match name {
        InputName::Pin(PinKey::Checks(assignment)) if digests.len() > 1 => Some(assignment.as_str()),
        _ => None,
    })
}

/// The inputs that differ between two sides, in the order of their names.
pub fn differences(a: &InputValues, b: &InputValues) -> Vec<InputDifference> {
    let is_one_sided = |name: &InputName| a.contains_key(name) != b.contains_key(name);
    let mut names: BTreeSet<&InputName> = a.keys().chain(b.keys()).filter(|name| a.get(name) != b.get(name)).collect();
    // A template that one side lacks acts only through a file that names it, and that file differs too.
    names.retain(|name| !(matches!(name, InputName::Template(_)) && is_one_sided(name)));

    let stack_differs = names.iter().any(|name| name.shapes_the_stack());
    let agent_differs = names.contains(&InputName::Agent);
    let has_one_side_docs = is_one_sided(&InputName::Guidance(GuidanceKind::Page));
    let software_differs = names.iter().any(|name| name.is_software());

    let mut differences = Vec::new();
    for name in names {
        let follows = if matches!(name, InputName::ServiceVersion(_)) {
            stack_differs || software_differs
        } else if *name == InputName::DocsUrl {
            has_one_side_docs
        } else {
            // Software that only one side has was brought in by that side's stack, agent or docs.
            name.is_software() && is_one_sided(name) && (stack_differs || agent_differs || has_one_side_docs)
        };
        let is_guidance = matches!(name, InputName::Guidance(_));
        let joined = |side: &InputValues| side.get(name).map(|values| Vec::from_iter(values.clone()).join("; "));
        differences.push(InputDifference { input: name.to_string(), a: joined(a), b: joined(b), follows, is_guidance });
    }
    differences.sort_by(|first, second| first.input.cmp(&second.input));
    differences
}
