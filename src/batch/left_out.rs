//! Leaves out of a batch those assignments of a folder that cannot be run, so that they do not stop the rest.

use super::conditions::conditions_of;
use crate::diagnostic::{Error, ErrorKind, Result};
use crate::lab::{BatchPolicy, BatchSettings, Lab, Selection, Setup};
use crate::ledger::BatchKind;

/// Tries each assignment that was found in a folder by itself, and moves those that fail to `settings.left_out`. One that
/// any variant cannot run is left out of all, so that the variants stay comparable. Fails if none is left.
pub fn leave_out_refused(lab: &Lab, settings: &mut BatchSettings) -> Result<()> {
    let mut errors = Vec::new();
    for name in settings.variants[0].found_together.clone() {
        let tried =
            settings.variants.iter().try_for_each(|selection| try_alone(lab, selection, &settings.policy, &name));
        let Err(error) = tried else { continue };
        if error.kind() != ErrorKind::BadInput {
            return Err(error);
        }
        for selection in &mut settings.variants {
            selection.assignments.retain(|other| *other != name);
        }
        let reason = error.summary().replacen(&format!("Harbor task `{name}`: "), "", 1);
        let hint = error.hint_text().map(|hint| format!("; {hint}")).unwrap_or_default();
        settings.left_out.insert(name.clone(), reason + &hint);
        errors.push((name, error));
    }
    if errors.is_empty() || !settings.variants[0].assignments.is_empty() {
        return Ok(());
    }
    // A mistake that is not theirs, such as a misspelt agent, is the same for all.
    if errors.iter().all(|(_, error)| error.message() == errors[0].1.message()) {
        return Err(errors.swap_remove(0).1);
    }
    let named =
        |(name, error): (String, Error)| if error.message().contains(&name) { error } else { error.about(name) };
    Err(Error::all(errors.into_iter().map(named).collect()))
}

fn try_alone(lab: &Lab, selection: &Selection, policy: &BatchPolicy, name: &str) -> Result<()> {
    // Gathering looks at every folder in `paths`, which for each of many assignments would take too long.
    let paths = selection.paths.get(name).map(|path| (name.to_owned(), path.clone())).into_iter().collect();
    let alone = Selection { assignments: vec![name.into()], paths, docs: None, submission: None, ..selection.clone() };
    let files = alone.gather(lab)?;
    let setup = Setup::read(&files, &Selection { docs: selection.docs.clone(), ..alone }, Some(name))?;
    conditions_of(BatchKind::Run, selection, policy, &files, setup).map(drop)
}
