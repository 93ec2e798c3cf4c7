//! Makes a batch's conditions. A condition is one assignment under one variant, with its agent.

use super::case_kind::CaseKind;
use crate::agent::Agent;
use crate::attempt::Condition;
use crate::diagnostic::{Error, Result};
use crate::files::FileSet;
use crate::lab::{BatchPolicy, GradingMode, Selection, Setup};
use crate::ledger::BatchKind;
use crate::stack::Stack;
use crate::statistics::Measure;

/// Checks a setup and gives it its agent. That makes one condition, except that `validate` has one for each case.
pub(super) fn conditions_of(
    kind: BatchKind,
    selection: &Selection,
    policy: &BatchPolicy,
    files: &FileSet,
    mut setup: Setup,
) -> Result<Vec<Condition>> {
    let agent = match kind {
        BatchKind::Run | BatchKind::Review | BatchKind::Improve | BatchKind::Edit => {
            Agent::from_selection(selection, files)?
        }
        BatchKind::Validate => Agent::Reference,
        BatchKind::Up | BatchKind::Regrade => Agent::Operator,
    };
    agent.add_requirements_to(&mut setup.stack.additions, policy);
    setup.is_built_late &= matches!(kind, BatchKind::Run | BatchKind::Improve);
    setup.check()?;
    if let Some(definition) = agent.definition() {
        definition.guidance.check_takes(&definition.name, &setup.guidance)?;
    }
    if agent.definition().is_some() || kind == BatchKind::Up {
        setup.check_mcp_servers()?;
    }
    if let Some(assignment) = &mut setup.assignment {
        agent.check(assignment, &setup.stack, policy)?;
        if policy.until_clear {
            check_measure(&agent, &setup.stack, policy.measure)?;
        }
        if kind == BatchKind::Validate {
            if setup.checks_stack.is_none() {
                assignment.grading = GradingMode::InPlace;
            }
            let wrong_solutions = assignment.wrong_solutions()?;
            let mut cases = vec![
                validation_condition(&setup, CaseKind::Solution, agent),
                validation_condition(&setup, CaseKind::Empty, Agent::None),
            ];
            for (name, files) in wrong_solutions {
                cases.push(validation_condition(&setup, CaseKind::Wrong(name), Agent::Files(files)));
            }
            return Ok(cases);
        }
    }
    Ok(vec![Condition { setup, agent, from: selection.from.clone() }])
}

/// Fails if the agent's attempts could never have a value for `measure`, since the batch would then run to its cap.
fn check_measure(agent: &Agent, stack: &Stack, measure: Measure) -> Result<()> {
    let is_known = match measure {
        Measure::Pass | Measure::Time => true,
        Measure::Tokens => agent.is_metered_in(stack) || agent.reports_usage(),
        Measure::Cost => agent.is_priced_in(stack) || agent.reports_usage(),
    };
    if is_known {
        return Ok(());
    }
    Err(Error::bad_input(format!(
        "the agent `{}` cannot be compared by {measure}, which labctl would not know",
        agent.name()
    ))
    .hint(Measure::WHEN_KNOWN))
}

fn validation_condition(setup: &Setup, case: CaseKind, agent: Agent) -> Condition {
    Condition { setup: Setup { variant: case.variant_name(), ..setup.clone() }, agent, from: None }
}
