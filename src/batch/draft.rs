//! A batch that has been read and checked, but not yet recorded or started.

use super::conditions::conditions_of;
use super::left_out::leave_out_refused;
use crate::agent::Agent;
use crate::attempt::Condition;
use crate::diagnostic::{Error, Result};
use crate::files::FileSet;
use crate::lab::{BatchPolicy, BatchSettings, Lab, Selection, Setup};
use crate::ledger::{AttemptResult, Batch, BatchKind, Trial};
use crate::model::{AttemptId, Pins, TrialId};
use crate::stack::{ModelProvider, Stack, is_same_host};
use std::collections::BTreeMap;

/// The earlier attempt whose work each trial hands in, by the trial's variant, assignment and repeat.
type ReplayedWork = BTreeMap<(String, String, u32), AttemptId>;

/// All that is needed to create a batch. Making one writes nothing.
pub struct BatchDraft {
    pub kind: BatchKind,
    pub settings: BatchSettings,
    /// The lab's files that the batch uses.
    pub files: FileSet,
    /// One for each assignment under each variant.
    pub conditions: Vec<Condition>,
    /// The pins (exact versions of images and programs) of the batch that this one is based on, if any. They are kept
    /// where that software can still be had.
    pub earlier_pins: Pins,
    /// Empty unless it is a new replay.
    pub replayed: ReplayedWork,
}

impl BatchDraft {
    /// Reads the lab's files as they are at present.
    pub fn read(lab: &Lab, kind: BatchKind, mut settings: BatchSettings) -> Result<Self> {
        if matches!(kind, BatchKind::Run | BatchKind::Improve) {
            leave_out_refused(lab, &mut settings)?;
        }
        let mut files = FileSet::default();
        for selection in &mut settings.variants {
            let mut variant_files = selection.gather(lab)?;
            selection.remove_ablated_piece(&mut variant_files)?;
            take_base_url_from_environment(selection, &variant_files)?;
            if let Some(name) = files.first_conflict_with(&variant_files) {
                return Err(Error::bad_input(format!("the variants need different versions of {name}"))
                    .hint("run them as separate batches"));
            }
            files.insert_all("", &variant_files);
        }
        Self::from_files(kind, settings, files)
    }

    /// Reads an existing batch from its frozen inputs, the copy of the lab's files that was stored when it was created.
    pub fn from_frozen(lab: &Lab, batch: &Batch) -> Result<Self> {
        let settings = batch.read_settings()?;
        let files = lab.store().frozen_files(&batch.inputs);
        let draft = Self::from_files(batch.kind, settings, files.clone()).map_err(|error| {
            // They could be read when they were frozen, so damage is the likely cause.
            files.verify().err().unwrap_or_else(|| error.about(format!("the stored inputs of {}", batch.id)))
        })?;
        Ok(Self { earlier_pins: batch.pins.clone(), ..draft })
    }

    /// A batch of workers like the one that an earlier attempt of `batch` had. All its inputs are that batch's, except
    /// that a regrade takes the assignment as it is in the lab at present.
    pub fn for_earlier_attempt(
        lab: &Lab,
        batch: &Batch,
        result: &AttemptResult,
        kind: BatchKind,
        workers: u32,
    ) -> Result<Self> {
        let Self { settings, mut files, earlier_pins, .. } = Self::from_frozen(lab, batch)?;
        let same_variant = settings.variants.iter().find(|selection| selection.variant == result.variant);
        let mut selection = Selection {
            assignments: Vec::from_iter(result.assignment.clone()),
            stack: Some(result.stack.clone()),
            from: (kind == BatchKind::Up).then(|| result.attempt.clone()),
            ..same_variant.unwrap_or(&settings.variants[0]).clone()
        };
        if kind == BatchKind::Regrade
            && let Some(name) = &result.assignment
        {
            // A Harbor task brings its stacks, since its tests may be part of an image.
            files = files.without("assignments").without(&Stack::own_templates_folder(&result.stack));
            files.insert_all("", &selection.gather_assignment(lab, name)?);
        }
        selection.remove_unused_variables(&files)?;
        let mut settings = BatchSettings {
            variants: vec![selection],
            repeat: workers,
            workers,
            left_out: BTreeMap::new(),
            replay: None,
            policy: BatchPolicy { retries: 0, ..BatchPolicy::default() },
        };
        settings.set_workers(workers)?;
        Ok(Self { earlier_pins, ..Self::from_files(kind, settings, files)? })
    }

    /// Reads and checks each condition that `settings` ask for in `files`.
    pub fn from_files(kind: BatchKind, settings: BatchSettings, files: FileSet) -> Result<Self> {
        let mut conditions = Vec::new();
        for selection in &settings.variants {
            for setup in Setup::read_all(&files, selection)? {
                conditions.extend(conditions_of(kind, selection, &settings.policy, &files, setup)?);
            }
        }
        Ok(Self { kind, settings, files, conditions, earlier_pins: Pins::new(), replayed: ReplayedWork::new() })
    }

    /// Checks that each agent has the API key that it needs, and that no key would be sent to two different hosts.
    pub fn check_keys(&self) -> Result<()> {
        let mut url_by_key_variable = BTreeMap::new();
        for agent in self.conditions.iter().map(|condition| &condition.agent) {
            agent.check_key()?;
            let Some(provider) = agent.provider() else { continue };
            let Some(key) = provider.find_key() else { continue };
            let variable = key.variable;
            let url = provider.url;
            let other_url = url_by_key_variable.insert(variable.clone(), url.clone());
            if let Some(other_url) = other_url
                && !is_same_host(&other_url, &url)
            {
                return Err(Error::bad_input(format!("the key in {variable} would go to both {other_url} and {url}"))
                    .hint("give one variant an agent of its own, whose `provider.keys` names another variable"));
            }
        }
        Ok(())
    }

    /// For a batch that is resumed: checks that the environment does not give its key to be for another host than the
    /// one that the batch began with. A host that the operator named with `base-url` is always meant.
    pub fn check_hosts_are_unchanged(&self) -> Result<()> {
        for selection in self.settings.variants.iter().filter(|selection| selection.is_host_implied) {
            if let Some(provider) = Agent::from_selection(selection, &self.files)?.provider()
                && let (Some(key), Some(present_url)) = (provider.find_key(), provider.url_in_environment())
                && !is_same_host(&present_url, &provider.url)
            {
                let ModelProvider { url, url_variable, .. } = provider;
                let message = format!(
                    "the batch uses {url}, but by {url_variable} the key in {} is for another host",
                    key.variable
                );
                return Err(Error::bad_input(message).hint(format!("unset {url_variable}, and set the key for {url}")));
            }
        }
        Ok(())
    }

    /// One setup for each stack that renders differently from the others.
    pub fn stacks(&self) -> Vec<&Setup> {
        let mut setups: Vec<&Setup> = Vec::new();
        for setup in self.conditions.iter().map(|condition| &condition.setup) {
            if !setups.iter().any(|seen| seen.stack.renders_like(&setup.stack)) {
                setups.push(setup);
            }
        }
        setups
    }

    /// The batch's trials, in the order in which they are to run. An assignment's variants are neighbours and take
    /// turns at going first, so that the time of day favours none of them.
    pub fn trials(&self) -> impl Iterator<Item = Trial> {
        let groups = self.conditions_by_assignment();
        (1..=self.settings.repeat).flat_map(move |repeat| {
            let mut trials = Vec::new();
            for group in &groups {
                let (last, first) = group.split_at((repeat as usize - 1) % group.len());
                trials.extend(first.iter().chain(last).map(|condition| self.trial(condition, repeat)));
            }
            trials.retain(|trial| self.settings.replay.is_none() || trial.replay_of.is_some());
            trials
        })
    }

    fn conditions_by_assignment(&self) -> Vec<Vec<&Condition>> {
        let mut groups: Vec<Vec<&Condition>> = Vec::new();
        for condition in &self.conditions {
            let assignment = condition.setup.assignment_name();
            match groups.iter_mut().find(|group| group[0].setup.assignment_name() == assignment) {
                Some(group) => group.push(condition),
                None => groups.push(vec![condition]),
            }
        }
        groups
    }

    fn trial(&self, Condition { setup, agent, .. }: &Condition, repeat: u32) -> Trial {
        let selection = self.settings.variants.iter().find(|selection| selection.variant == setup.variant);
        let model = if agent.is_built_in() { None } else { selection.and_then(|selection| selection.model.clone()) };
        let place = (setup.variant.clone(), setup.assignment_name().unwrap_or_default().to_owned(), repeat);
        Trial {
            replay_of: self.replayed.get(&place).cloned(),
            id: TrialId::generate(),
            assignment: setup.assignment_name().map(str::to_owned),
            tier: setup.assignment.as_ref().and_then(|assignment| assignment.tier),
            variant: setup.variant.clone(),
            repeat,
            stack: setup.stack.name.clone(),
            agent: agent.name().into(),
            model,
            waivers: setup.waivers.clone(),
            hints: selection.and_then(|selection| selection.hints.clone()),
        }
    }
}

/// Gives a variant that names no base URL the one in its provider's environment variable, if that is set. The key is
/// then meant for that address, and must not go to the usual one.
fn take_base_url_from_environment(selection: &mut Selection, files: &FileSet) -> Result<()> {
    let agent = Agent::from_selection(selection, files)?;
    if let Some(provider) = agent.provider()
        && selection.base_url.is_none()
    {
        selection.base_url = provider.url_in_environment();
        selection.is_host_implied = true;
    }
    Ok(())
}
