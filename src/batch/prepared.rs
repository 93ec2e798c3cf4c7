//! Keeps what each stack's `prepare` command has printed, in the user's cache.

use super::Runner;
use crate::attempt::{self, Context};
use crate::diagnostic::{Context as _, Error, Result};
use crate::files;
use crate::model::{Pins, RuntimeKind};
use crate::runtime::cache_home;
use crate::stack::{Identity, Preparation, Project, Stack};
use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

/// Named after all that the output could depend on.
fn file(stack: &Stack, preparation: &Preparation, runtime: RuntimeKind, pins: &Pins) -> Result<PathBuf> {
    let mut unprepared = stack.clone();
    unprepared.prepared.clear();
    let project = unprepared.render(&Identity::sample())?;
    let names = || project.services().map(|service| service.name);
    let unknown = || Error::unknown("service", &preparation.service, names());
    let service = project.services().find(|service| service.name == preparation.service).ok_or_else(unknown)?;
    let is_software = |name: &str| {
        ["image ", "npm ", "program "].iter().any(|start| name.starts_with(start))
            || (service.has("build") && name.starts_with("build "))
    };
    let software: Vec<_> = pins.iter().filter(|(name, _)| is_software(name)).collect();
    let keys = Project::new(service.keys.clone(), project.secrets.clone()).masked();
    let all = serde_json::json!([runtime, software, keys, preparation.command, stack.preparation_input()?]);
    Ok(cache_home()?.join("prepared").join(files::digest(all.to_string().as_bytes()).doing("name a preparation")?))
}

/// Gives each of the context's stacks what is kept for it.
pub fn recall(context: &mut Context) {
    for stack in context.conditions.iter_mut().map(|condition| &mut condition.setup.stack) {
        let file = stack.prepare.as_ref().and_then(|one| file(stack, one, context.runtime.kind(), &context.pins).ok());
        stack.prepared = file.and_then(|file| fs::read_to_string(file).ok()).unwrap_or_default();
    }
}

fn keep(file: &Path, text: &str) -> std::io::Result<()> {
    let folder = file.parent().unwrap_or(file);
    let mut draft = fs::create_dir_all(folder).and_then(|()| tempfile::NamedTempFile::new_in(folder))?;
    draft.write_all(text.as_bytes()).and_then(|()| draft.as_file().sync_all())?;
    Ok(draft.persist(file).map(drop)?)
}

impl Runner<'_> {
    /// Runs the `prepare` commands of which nothing is kept. Workers can do without, so a failure is only a warning.
    pub(super) fn prepare_stacks(&self, context: &Context) {
        for setup in context.conditions.iter().map(|condition| &condition.setup) {
            let Some(preparation) = &setup.stack.prepare else { continue };
            let prepared = file(&setup.stack, preparation, context.runtime.kind(), &context.pins).and_then(|file| {
                if file.exists() || !context.is_first(file.display().to_string()) {
                    return Ok(());
                }
                keep(&file, &attempt::prepare(context, setup, preparation)?).doing(format!("write {}", file.display()))
            });
            if let Some(error) = prepared.err().filter(|_| !context.cancel.is_requested()) {
                self.warn_once(format!("workers of `{}` start unprepared: {}", setup.stack.name, error.summary()));
            }
        }
    }
}
