//! The four rules, for evidence that is made up at random.

use super::examples::*;
use crate::model::{Cause, Verdict};
use crate::outcome::*;
use proptest::prelude::*;
use proptest::sample::select;

/// What an agent or its work can make services do.
fn own_failures() -> impl Strategy<Value = ServiceReport> {
    let kind = prop_oneof![
        prop::option::of(0..256).prop_map(FailureKind::Exited),
        (1..4u32).prop_map(FailureKind::Restarted),
        Just(FailureKind::OutOfMemory),
    ];
    let failed = (select(vec![ServiceRole::Workspace, ServiceRole::Other]), kind);
    prop_oneof![Just(ServiceReport::default()), failed.prop_map(|(role, kind)| failure(role, kind))]
}

/// What an agent can draw from a provider that is sound, and that therefore answers labctl's own request.
fn own_traffic() -> impl Strategy<Value = ModelTraffic> {
    let statuses = prop::collection::vec(select(vec![301, 400, 401, 403, 404, 408, 413, 422, 499, 500]), 0..3);
    let guessed = |status| ProbeAnswer { is_well_formed: false, ..probe(status) };
    let answer = prop::option::of(select(vec![probe(200), guessed(200), guessed(400), guessed(404)]));
    (statuses, answer, any::<bool>()).prop_map(|(mut failures, probe, floods)| {
        if floods {
            failures.push(429);
        }
        let busiest_minute = if floods { 500 } else { 5 };
        ModelTraffic { requests: 9, successes: 1, busiest_minute, failures, probe, ..ModelTraffic::default() }
    })
}

fn own_turn() -> impl Strategy<Value = TurnEvidence> {
    let limits = vec![Limit::Time, Limit::Idle, Limit::Disk, Limit::Output, Limit::Processes, Limit::Budget];
    (prop::option::of(0..256), prop::option::of(select(limits)), own_failures(), prop::option::of(own_traffic()))
        .prop_map(|(status, limit, services, model)| TurnEvidence { status, limit, services, model, ..exits(0) })
}

/// What work can make its checks do.
fn own_run() -> impl Strategy<Value = CheckRun> {
    let end = prop_oneof![
        4 => select(vec![0, 0, 1, 2, 127, 137]).prop_map(CommandEnd::Status),
        1 => Just(hangs().end),
        1 => Just(CommandEnd::Flooded),
        1 => Just(CommandEnd::Error { message: "lost".into(), workspace_answers: false }),
    ];
    let tap = ("[+-]{0,4}", any::<bool>(), prop::option::weighted(0.2, Just("cut short".to_owned())))
        .prop_map(|(results, plan_came_first, fault)| Tap { plan_came_first, fault, ..report(&results).tap.unwrap() });
    let load =
        prop::option::weighted(0.1, select(vec![1.0, 90.0]).prop_map(|seconds| does_not_load(seconds).load.unwrap()));
    (end, prop::option::of(tap), load, any::<bool>(), own_failures()).prop_map(
        |(end, tap, load, reached_hosts, services)| CheckRun { tap, load, reached_hosts, services, ..ends(end) },
    )
}

fn any_terms() -> impl Strategy<Value = Terms> {
    let places = select(vec![GradedIn::NewWorker, GradedIn::AgentsWorker]);
    (0..3u32, 1..3u32, places).prop_map(|(retries, rounds, place)| Terms {
        retries,
        rounds,
        graded_in: Some(place),
        ..terms()
    })
}

fn outside_trouble() -> impl Strategy<Value = ServiceReport> {
    let acts = select(vec![OutsideAct::Stopped, OutsideAct::Paused, OutsideAct::Removed]);
    (acts, any::<bool>()).prop_map(|(act, engine_was_down)| ServiceReport { engine_was_down, ..from_outside(act) })
}

/// An attempt that something outside its worker has kept from a verdict.
fn spoilt_attempt() -> impl Strategy<Value = Evidence> {
    let quota = probed(429, ProbeAnswer { retry_after: Some(60), ..probe(429) });
    let provider = vec![ends_on(&[529]), ends_on(&[429]), probed(500, probe(503)), probed(401, probe(401)), quota];
    prop_oneof![
        (own_turn(), outside_trouble()).prop_map(|(turn, services)| after(TurnEvidence { services, ..turn })),
        (own_turn(), own_run(), outside_trouble()).prop_map(|(turn, run, services)| Evidence {
            check_runs: vec![CheckRun { services, ..run }],
            ..after(turn)
        }),
        (select(provider), 0..256).prop_map(|(turn, status)| after(TurnEvidence { status: Some(status), ..turn })),
        (own_turn(), any::<bool>()).prop_map(|(turn, is_outage)| Evidence {
            fault: Some(Fault { message: "m".into(), is_outage }),
            ..after(turn)
        }),
        own_turn().prop_map(|turn| Evidence { interruption: Some(Interruption::Stopped), ..after(turn) }),
        Just(after(with_model(exits(0), |_| {}))),
    ]
}

proptest! {
    #![proptest_config(crate::model::seeded(2000))]

    /// Two runs that differ only in what the checks said lead to the same gradings, retries and take-overs.
    #[test]
    fn blind(
        terms in any_terms(),
        turn in own_turn(),
        run in own_run(),
        services in prop_oneof![own_failures(), outside_trouble()],
        other in own_run(),
    ) {
        let run = CheckRun { services, ..run };
        let mut other = CheckRun { tap: other.tap, ..run.clone() };
        if matches!(other.end, CommandEnd::Status(_)) {
            other.end = CommandEnd::Status(i32::from(run.end == CommandEnd::Status(0)));
        }
        let course = |run: CheckRun| {
            let mut evidence = Evidence { terms: terms.clone(), ..after(turn.clone()) };
            let (ruling, _) = World::sound(run).rule(&mut evidence);
            let taken_over = evidence.for_retry().map(|next| next.check_runs.len());
            (evidence.check_runs.len(), ruling.retry, taken_over)
        };
        prop_assert_eq!(course(run), course(other));
    }

    /// With sound checks and no witness from outside, there is a verdict and no retry.
    #[test]
    fn no_self_made_excuse(
        terms in any_terms(),
        turn in own_turn(),
        gradings in prop::collection::vec(own_run(), 2),
        sound_work in select(vec![ControlWork::Solution, ControlWork::PassedWork, ControlWork::Starter]),
    ) {
        let mut world = World { gradings, ..World::default() };
        match sound_work {
            ControlWork::Solution => world.solution = Some(report("+++")),
            ControlWork::PassedWork => (world.solution, world.passed_work) = (Some(status(2)), Some(report("+++"))),
            ControlWork::Starter => world.starter = Some(report("---")),
        }
        let mut evidence = Evidence { terms, ..after(turn) };
        let (ruling, _) = world.rule(&mut evidence);
        prop_assert!(ruling.grade.verdict != Verdict::None && ruling.cause.is_the_agents(), "{ruling:?}");
        prop_assert_eq!((ruling.retry, ruling.trouble), (None, None));
        let counted = evidence.check_runs.last().unwrap();
        let is_whole = counted.result_count() >= 3 || counted.tap.as_ref().is_some_and(|tap| tap.plan_came_first);
        prop_assert_eq!(ruling.grade.verdict == Verdict::Pass, counted.has_passed() && is_whole);
    }

    #[test]
    fn no_undeserved_blame(mut evidence in spoilt_attempt(), run in own_run()) {
        let (ruling, asked) = World::sound(run).rule(&mut evidence);
        prop_assert_eq!((ruling.grade.verdict, asked), (Verdict::None, Vec::new()));
        prop_assert!(!ruling.cause.is_the_agents() && ruling.retry.is_some(), "{ruling:?}");
    }

    /// Checks that do the same to the solution, and that no work has passed, fail nobody but by a criterion.
    #[test]
    fn no_blame_for_what_the_solution_meets_too(turn in own_turn(), run in own_run()) {
        let world = World { gradings: vec![run.clone()], solution: Some(run), ..World::default() };
        let (ruling, _) = world.rule(&mut after(turn));
        prop_assert!(ruling.grade.verdict != Verdict::Fail || ruling.rule == Rule::CriterionFailed, "{ruling:?}");
    }

    #[test]
    fn bounded(retries in 0..4u32, attempts in prop::collection::vec(spoilt_attempt(), 12)) {
        let (mut retries_used, mut faults) = (0, 0);
        for mut evidence in attempts {
            evidence.terms = Terms { retries, retries_used, ..terms() };
            let (ruling, _) = World::default().rule(&mut evidence);
            let is_exempt =
                ruling.cause == Cause::Interrupted || matches!(ruling.trouble, Some(Trouble::Outage | Trouble::Quota(_)));
            faults += u32::from(!is_exempt);
            let Some(retry) = ruling.retry else {
                prop_assert!(!is_exempt && faults == retries + 1);
                break;
            };
            prop_assert!(faults <= retries && retry.is_counted != is_exempt);
            retries_used += u32::from(retry.is_counted);
        }
    }

    #[test]
    fn stored_evidence_reads_back(mut evidence in spoilt_attempt(), run in own_run()) {
        evidence.controls.set(ControlWork::Starter, Control::Ran(Box::new(run)));
        let stored = serde_json::to_string(&evidence).unwrap();
        prop_assert_eq!(serde_json::from_str::<Evidence>(&stored).unwrap(), evidence);
    }
}
