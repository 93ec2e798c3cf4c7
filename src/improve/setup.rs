//! Reads and checks everything that an improvement needs from a plan and the lab.

use super::editable::{EditableGuidance, add_originals};
use super::{Improvement, baseline};
use crate::batch::BatchDraft;
use crate::diagnostic::{Error, Result};
use crate::lab::{BatchPolicy, BatchSettings, ImprovePlan, ImprovementTerms, Lab, Plan, Selection, check_trial_count};
use crate::ledger::{BatchKind, Ledger};
use crate::model::BatchId;
use crate::review;

const DEFAULT_BASELINE_REPEAT: u32 = 5;
const DEFAULT_CANDIDATES: u32 = 3;
/// The fewest with which an assignment that goes from always passing to never is shown to be broken.
const DEFAULT_SCREEN_REPEAT: u32 = 5;
const DEFAULT_CONFIRMATIONS: u32 = 2;
const DEFAULT_MAX_REPEAT: u32 = 50;
const MAX_CANDIDATES: u32 = 20;

impl Improvement {
    /// Reads the lab's files as they are at present. Of the plan's variants, the first is the one to improve.
    pub fn read(lab: &Lab, ledger: &Ledger, plan: &Plan) -> Result<Self> {
        if plan.replay.is_some() || !plan.submissions.is_empty() {
            return Err(Error::bad_input("a plan with `replay` or `submissions` has no agent to guide"));
        }
        let mut own_plan = plan.clone().with_default_assignment();
        own_plan.variants.truncate(1);
        own_plan.ablate.clear();
        own_plan.until_clear = false;
        own_plan.repeat.get_or_insert(DEFAULT_BASELINE_REPEAT);
        let mut draft = BatchDraft::read(lab, BatchKind::Improve, own_plan.resolve(lab)?)?;
        let selection = draft.settings.variants[0].clone();
        if draft.conditions[0].agent.is_built_in() {
            return Err(Error::bad_input(format!(
                "the agent `{}` reads no guidance",
                draft.conditions[0].agent.name()
            ))
            .hint("give the plan an `agent`, such as claude-code"));
        }
        let sources = selection.guidance_sources(lab)?;
        if sources.is_empty() {
            return Err(Error::bad_input("the plan has no guidance to improve")
                .hint("give it `docs`, `hints`, `instructions` or `skills`"));
        }
        add_originals(&mut draft.files, &sources);

        let keys = &plan.improve;
        let editor = BatchSettings {
            variants: vec![editor_of(keys, &selection)],
            policy: BatchPolicy::default(),
            ..draft.settings.clone()
        };
        let mut editor = BatchDraft::read(lab, BatchKind::Edit, editor).map_err(|error| error.about("the editor"))?;
        if editor.conditions[0].agent.is_built_in() {
            return Err(Error::bad_input(format!("the agent `{}` cannot edit", editor.conditions[0].agent.name())));
        }
        draft.files.insert_all("", &editor.files);

        let terms = ImprovementTerms {
            editor: editor.settings.variants.remove(0),
            has_model_review: keys.model_review,
            candidates: count("candidates", keys.candidates, DEFAULT_CANDIDATES, MAX_CANDIDATES)?,
            held_out: held_out(keys, &selection.assignments)?,
            screen_repeat: count("screen-repeat", keys.screen_repeat, DEFAULT_SCREEN_REPEAT, 1000)?,
            confirmations: count("confirmations", keys.confirmations, DEFAULT_CONFIRMATIONS, MAX_CANDIDATES)?,
            max_repeat: count("max-repeat", keys.max_repeat, DEFAULT_MAX_REPEAT, 10_000)?,
            baseline: None,
            sources,
            inputs: baseline::digest_of_inputs(&draft, &selection)?,
            out: keys.out.as_ref().map(|out| lab.root().join(out)),
        };
        let mut improvement = Self { draft, terms };
        improvement.check_steps()?;
        improvement.terms.baseline = baseline::find(lab, ledger, &improvement, keys.baseline.as_deref())?;
        Ok(improvement)
    }

    /// An unfinished improvement with the same inputs and terms, which need only be carried on.
    pub fn find_unfinished(&self, ledger: &Ledger) -> Result<Option<BatchId>> {
        for id in ledger.unfinished_improvements()? {
            let policy = ledger.batch(&id)?.read_settings()?.policy;
            // Its own baseline may be what a new one would take as an earlier batch.
            let is_same = |terms: &ImprovementTerms| {
                *terms == ImprovementTerms { baseline: terms.baseline.clone(), ..self.terms.clone() }
            };
            if policy.measure == self.draft.settings.policy.measure
                && policy.improvement.as_deref().is_some_and(is_same)
            {
                return Ok(Some(id));
            }
        }
        Ok(None)
    }

    /// Fails unless the agent and the editor each have the key that they need, for the host that they began with.
    pub fn check_keys(&self) -> Result<()> {
        for draft in [&self.draft, &self.blank_editor()?] {
            draft.check_hosts_are_unchanged()?;
            draft.check_keys()?;
        }
        Ok(())
    }

    /// Finds what would make a later step impossible, before money is spent on the first.
    fn check_steps(&self) -> Result<()> {
        let assignments = self.current().assignments.len();
        check_trial_count(self.terms.screen_repeat, assignments * (1 + self.terms.candidates as usize))?;
        check_trial_count(self.terms.max_repeat, assignments * 2)?;
        self.editing_batch(&EditableGuidance::of(self)?, &[])?;
        self.confirmation_batch(&self.seen(), "candidate-1", &Default::default()).map(drop)
    }
}

/// The editor has the agent's own model and provider, unless it is another agent.
fn editor_of(keys: &ImprovePlan, agent: &Selection) -> Selection {
    let names_editor = keys.editor.is_some() || keys.editor_command.is_some();
    let is_same_agent = !names_editor || (keys.editor.is_some() && keys.editor == agent.agent);
    let inherited = if is_same_agent { agent.clone() } else { Selection::default() };
    Selection {
        variant: "editor".into(),
        stack: Some(review::STACK.into()),
        sandbox: agent.sandbox,
        agent: keys.editor.clone().or(inherited.agent),
        agent_command: keys.editor_command.clone().or(inherited.agent_command),
        prices: keys.editor_prices.or(inherited.prices.filter(|_| keys.editor_model.is_none())),
        model: keys.editor_model.clone().or(inherited.model),
        is_host_implied: inherited.is_host_implied && keys.editor_base_url.is_none(),
        base_url: keys.editor_base_url.clone().or(inherited.base_url),
        ..Selection::default()
    }
}

fn count(key: &str, given: Option<u32>, default: u32, max: u32) -> Result<u32> {
    let count = given.unwrap_or(default);
    if (1..=max).contains(&count) {
        Ok(count)
    } else {
        Err(Error::bad_input(format!("`{key}` must be from 1 to {max}")))
    }
}

fn held_out(keys: &ImprovePlan, assignments: &[String]) -> Result<Vec<String>> {
    let held_out = match &keys.hold_out {
        None if assignments.len() == 1 => Vec::new(),
        None => assignments[assignments.len() - (assignments.len() / 3).max(1)..].to_vec(),
        Some(patterns) if patterns.iter().all(|pattern| pattern.trim().is_empty()) => Vec::new(),
        Some(patterns) => {
            let chooser = Plan { only: patterns.clone(), ..Plan::default() };
            Vec::from_iter(chooser.choose_among(assignments.iter().cloned().collect())?)
        }
    };
    if held_out.len() == assignments.len() {
        return Err(Error::bad_input("`hold-out` leaves no assignment for the editor to learn from"));
    }
    Ok(held_out)
}
