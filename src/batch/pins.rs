//! Works out a batch's pins: the exact versions of its software and the digests of its input files.
//!
//! The pins are stored with the batch. They let later workers get the same software, and show how two batches differ.

use super::{BatchDraft, Runner};
use crate::attempt::BatchContext;
use crate::diagnostic::{Error, Result};
use crate::files::FileSet;
use crate::guidance::{INSTRUCTIONS_FILE, MCP_FOLDER, SKILLS_FOLDER};
use crate::lab::Setup;
use crate::model::{BatchId, Cancel, GuidanceKind, Observer, PinKey, Pins, RuntimeKind};
use crate::runtime::{Runtime, WorkerSpec};
use crate::stack::{Stack, WorkerIdentity};

/// Has the runtime fetch or build what the draft's stacks need, and returns the versions. Those in `earlier` are kept
/// where they can still be had. What is built while the batch runs is left for [`pin_late_software`].
pub fn pin_software(runner: &Runner, draft: &BatchDraft, runtime: RuntimeKind, earlier: &Pins) -> Result<Pins> {
    let mut stacks: Vec<&Stack> = Vec::new();
    let setups = draft.conditions.iter().map(|condition| &condition.setup).filter(|setup| !setup.is_built_late);
    for stack in setups.flat_map(Setup::all_stacks) {
        if !stacks.iter().any(|seen| seen.renders_like(stack)) {
            stacks.push(stack);
        }
    }
    pin_stacks(&*runner.runtime(runtime), &stacks, earlier, runner.observer, runner.cancel)
}

/// Fetches or builds what one setup of a running batch needs, and adds the versions to the batch's pins.
pub fn pin_late_software(context: &BatchContext, setup: &Setup, cancel: &Cancel) -> Result<()> {
    let pinned = context.ledger.pins(&context.batch)?;
    let stacks: Vec<&Stack> = setup.all_stacks().collect();
    let software = pin_stacks(&*context.runtime, &stacks, &pinned, context.observer, cancel)?;
    require_unchanged(&context.batch, &pinned, &software)?;
    software.iter().try_for_each(|(name, value)| context.ledger.add_pin(&context.batch, name, value))
}

/// Fails if any of a batch's `pinned` software differs from the `present` one.
pub fn require_unchanged(batch: &BatchId, pinned: &Pins, present: &Pins) -> Result<()> {
    let Some(name) = changed_pins(pinned, present).into_iter().next() else { return Ok(()) };
    Err(Error::broken(format!("the {name} that the batch {batch} pinned is gone"))
        .hint("restore it, or start a new batch"))
}

/// Has the runtime fetch or build what `stacks` need. The versions in `earlier` are kept where they can still be had.
pub fn pin_stacks(
    runtime: &dyn Runtime,
    stacks: &[&Stack],
    earlier: &Pins,
    observer: &dyn Observer,
    cancel: &Cancel,
) -> Result<Pins> {
    let mut known = earlier.clone();
    let mut software = Pins::new();
    for stack in stacks {
        let project = stack.render(&WorkerIdentity::sample())?;
        let spec = WorkerSpec { project: &project, templates: &stack.templates, pins: &known };
        software.extend(runtime.prepare(&spec, observer, cancel)?);
        // Later stacks get the same versions as this one.
        known.extend(software.clone());
    }
    Ok(software)
}

/// The pins that are in both sets with different values.
pub fn changed_pins<'a>(before: &Pins, after: &'a Pins) -> Vec<&'a PinKey> {
    after
        .iter()
        .filter(|(name, value)| before.get(*name).is_some_and(|earlier| earlier != *value))
        .map(|(name, _)| name)
        .collect()
}

/// A digest or a version for each input that two batches might differ in.
pub fn input_pins(draft: &BatchDraft) -> Result<Pins> {
    let files = &draft.files;
    let mut pins = Pins::from([(PinKey::tool("labctl"), env!("CARGO_PKG_VERSION").into())]);
    pins.insert(PinKey::Templates, digest(&files.folder("templates"))?);
    pins.insert(PinKey::Stacks, digest(&files.folder("stacks"))?);
    for name in files.folder("assignments").top_level_names() {
        let assignment = files.folder(&format!("assignments/{name}"));
        pins.insert(PinKey::Checks(name.into()), digest(&assignment.folder("checks"))?);
        pins.insert(PinKey::Assignment(name.into()), digest(&assignment.without("checks"))?);
    }
    for name in files.folder("hints").top_level_names() {
        pins.insert(PinKey::Hints(name.into()), digest(&files.folder(&format!("hints/{name}")))?);
    }
    for name in files.folder("docs").top_level_names() {
        pins.insert(PinKey::Docs(name.into()), digest(&files.folder(&format!("docs/{name}")))?);
    }
    for variant in files.folder("guidance").top_level_names() {
        let folder = files.folder(&format!("guidance/{variant}"));
        let mut instructions = FileSet::default();
        folder
            .get(INSTRUCTIONS_FILE)
            .into_iter()
            .for_each(|source| instructions.insert(INSTRUCTIONS_FILE, source.clone()));
        for (kind, files) in [
            (GuidanceKind::Instructions, instructions),
            (GuidanceKind::Skills, folder.folder(SKILLS_FOLDER)),
            (GuidanceKind::Mcp, folder.folder(MCP_FOLDER)),
        ] {
            if !files.is_empty() {
                pins.insert(PinKey::Guidance { kind, variant: variant.into() }, digest(&files)?);
            }
        }
    }
    for stack in draft.stacks().into_iter().map(|setup| &setup.stack) {
        if let Some(sandbox) = stack.sandbox {
            pins.insert(PinKey::Sandbox { stack: stack.name.clone() }, sandbox.to_string());
        }
    }
    if draft.kind.runs_agents() {
        let has_variants = draft.settings.variants.len() > 1;
        for condition in &draft.conditions {
            let variant = has_variants.then(|| condition.setup.variant.clone());
            pins.insert(PinKey::Agent { variant }, condition.agent.version());
        }
    }
    Ok(pins)
}

fn digest(files: &FileSet) -> Result<String> {
    Ok(format!("sha256:{}", files.digest()?))
}
