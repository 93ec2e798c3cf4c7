//! Tests the four rules of `docs/ruling.md` on random evidence.
//!
//! They are: a retry never depends on the verdict; nothing that an agent does takes its trial out of the count; what it
//! could not influence is never a failure; and a trial's retries are bounded.

use super::examples::*;
use crate::model::{Cause, Verdict};
use crate::outcome::*;
use proptest::prelude::*;
use proptest::sample::select;

const FAULT_KINDS: [FaultKind; 4] = [FaultKind::Other, FaultKind::Outage, FaultKind::LabFiles, FaultKind::LostWork];

/// What an agent or its work can make services do.
fn self_caused_failures() -> impl Strategy<Value = ServiceReport> {
    let kind = prop_oneof![
        prop::option::of(0..256).prop_map(FailureKind::Exited),
        (1..4u32).prop_map(FailureKind::Restarted),
        Just(FailureKind::OutOfMemory),
    ];
    let failed = (select(vec![ServiceRole::Workspace, ServiceRole::Other]), kind);
    prop_oneof![Just(ServiceReport::default()), failed.prop_map(|(role, kind)| service_failure(role, kind))]
}

/// Failures that an agent can get from a sound provider, which therefore answers labctl's own request.
fn self_caused_traffic() -> impl Strategy<Value = ModelTraffic> {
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

/// A turn in which everything that happened was the agent's own doing.
fn self_caused_turn() -> impl Strategy<Value = TurnEvidence> {
    let limits = vec![Limit::Time, Limit::Idle, Limit::Disk, Limit::Output, Limit::Processes, Limit::Budget];
    (
        prop::option::of(0..256),
        prop::option::of(select(limits)),
        self_caused_failures(),
        prop::option::of(self_caused_traffic()),
    )
        .prop_map(|(status, limit, services, model)| TurnEvidence { status, limit, services, model, ..exits(0) })
}

/// A run of the checks in which everything that happened was the work's own doing.
fn self_caused_run() -> impl Strategy<Value = CheckRun> {
    let end = prop_oneof![
        4 => select(vec![0, 0, 1, 2, 127, 137]).prop_map(CommandEnd::Status),
        1 => Just(hangs().end),
        1 => Just(CommandEnd::Flooded),
        1 => Just(CommandEnd::Error { message: "lost".into(), workspace_answers: false }),
    ];
    let report = ("[+-]{0,4}", any::<bool>(), prop::option::weighted(0.2, Just("cut short".to_owned()))).prop_map(
        |(results, plan_came_first, fault)| TestReport { plan_came_first, fault, ..tap_run(&results).report.unwrap() },
    );
    let load =
        prop::option::weighted(0.1, select(vec![1.0, 90.0]).prop_map(|seconds| does_not_load(seconds).load.unwrap()));
    (end, prop::option::of(report), load, any::<bool>(), self_caused_failures()).prop_map(
        |(end, report, load, reached_hosts, services)| CheckRun {
            report,
            load,
            reached_hosts,
            services,
            ..run_ending(end)
        },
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

/// A service that was stopped, paused or removed from outside, perhaps while the engine was down.
fn outside_trouble() -> impl Strategy<Value = ServiceReport> {
    let acts = select(vec![OutsideAct::Stopped, OutsideAct::Paused, OutsideAct::Removed]);
    (acts, any::<bool>()).prop_map(|(act, engine_was_down)| ServiceReport { engine_was_down, ..interference(act) })
}

/// An attempt that something outside its worker has kept from a verdict.
fn disrupted_attempt() -> impl Strategy<Value = Evidence> {
    let quota = probed(429, ProbeAnswer { retry_after: Some(60), ..probe(429) });
    let provider = vec![ends_on(&[529]), ends_on(&[429]), probed(500, probe(503)), probed(401, probe(401)), quota];
    prop_oneof![
        (self_caused_turn(), outside_trouble())
            .prop_map(|(turn, services)| evidence_after(TurnEvidence { services, ..turn })),
        (self_caused_turn(), self_caused_run(), outside_trouble()).prop_map(|(turn, run, services)| Evidence {
            check_runs: vec![CheckRun { services, ..run }],
            ..evidence_after(turn)
        }),
        (select(provider), 0..256)
            .prop_map(|(turn, status)| evidence_after(TurnEvidence { status: Some(status), ..turn })),
        (self_caused_turn(), proptest::sample::select(&FAULT_KINDS)).prop_map(|(turn, kind)| Evidence {
            fault: Some(Fault { message: "m".into(), kind }),
            ..evidence_after(turn)
        }),
        self_caused_turn()
            .prop_map(|turn| Evidence { interruption: Some(Interruption::Stopped), ..evidence_after(turn) }),
        Just(evidence_after(with_model(exits(0), |_| {}))),
    ]
}

proptest! {
    #![proptest_config(crate::model::seeded_config(2000))]

    /// Two runs that differ only in what the checks said lead to the same gradings and the same retry, and a retry
    /// keeps as many of either's runs.
    #[test]
    fn regrading_and_retries_do_not_depend_on_what_the_checks_said(
        terms in any_terms(),
        turn in self_caused_turn(),
        run in self_caused_run(),
        services in prop_oneof![self_caused_failures(), outside_trouble()],
        other in self_caused_run(),
    ) {
        let run = CheckRun { services, ..run };
        let mut other = CheckRun { report: other.report, ..run.clone() };
        if matches!(other.end, CommandEnd::Status(_)) {
            other.end = CommandEnd::Status(i32::from(run.end == CommandEnd::Status(0)));
        }
        let consequences = |run: CheckRun| {
            let mut evidence = Evidence { terms: terms.clone(), ..evidence_after(turn.clone()) };
            let Played { ruling, .. } = Scenario::with_sound_checks(run).play(&mut evidence);
            let runs_kept_for_retry = evidence.for_retry().map(|next| next.check_runs.len());
            (evidence.check_runs.len(), ruling.retry, runs_kept_for_retry)
        };
        prop_assert_eq!(consequences(run), consequences(other));
    }

    /// With sound checks and no trouble from outside the worker, there is a verdict and no retry.
    #[test]
    fn an_agent_cannot_take_its_trial_out_of_the_count(
        terms in any_terms(),
        turn in self_caused_turn(),
        gradings in prop::collection::vec(self_caused_run(), 2),
        sound_work in select(vec![ControlWork::Solution, ControlWork::PassedWork, ControlWork::Starter]),
    ) {
        let mut scenario = Scenario { gradings, ..Scenario::default() };
        match sound_work {
            ControlWork::Solution => scenario.solution = Some(tap_run("+++")),
            ControlWork::PassedWork => {
                scenario.solution = Some(status_run(2));
                scenario.passed_work = Some(tap_run("+++"));
            }
            _ => scenario.starter = Some(tap_run("---")),
        }
        let mut evidence = Evidence { terms, ..evidence_after(turn) };
        let Played { ruling, .. } = scenario.play(&mut evidence);
        prop_assert!(ruling.grade.verdict != Verdict::None && ruling.cause.means_agent_had_its_turn(), "{ruling:?}");
        prop_assert_eq!((ruling.retry, ruling.trouble), (None, None));
        let counted = evidence.check_runs.last().unwrap();
        let is_whole = counted.result_count() >= 3 || counted.report.as_ref().is_some_and(|report| report.plan_came_first);
        prop_assert_eq!(ruling.grade.verdict == Verdict::Pass, counted.has_passed() && is_whole);
    }

    #[test]
    fn outside_trouble_gives_no_verdict_and_a_retry(mut evidence in disrupted_attempt(), run in self_caused_run()) {
        let Played { ruling, asked } = Scenario::with_sound_checks(run).play(&mut evidence);
        prop_assert_eq!((ruling.grade.verdict, asked), (Verdict::None, Vec::new()));
        prop_assert!(!ruling.cause.means_agent_had_its_turn() && ruling.retry.is_some(), "{ruling:?}");
    }

    /// Checks that do the same to the solution, and that no work has passed, fail work only by a criterion.
    #[test]
    fn work_is_not_blamed_for_what_happens_to_the_solution_too(turn in self_caused_turn(), run in self_caused_run()) {
        let scenario = Scenario { gradings: vec![run.clone()], solution: Some(run), ..Scenario::default() };
        let Played { ruling, .. } = scenario.play(&mut evidence_after(turn));
        prop_assert!(ruling.grade.verdict != Verdict::Fail || ruling.rule == DecidingRule::CriterionFailed, "{ruling:?}");
    }

    #[test]
    fn counted_faults_never_exceed_the_retries_plus_one(
        retries in 0..4u32,
        attempts in prop::collection::vec(disrupted_attempt(), 12),
    ) {
        let mut retries_used = 0;
        let mut faults = 0;
        for mut evidence in attempts {
            evidence.terms = Terms { retries, retries_used, ..terms() };
            let Played { ruling, .. } = Scenario::default().play(&mut evidence);
            let is_exempt = ruling.cause == Cause::Interrupted
                || matches!(ruling.trouble, Some(Trouble::Outage | Trouble::ThisMachine | Trouble::Quota(_)));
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
    fn stored_evidence_reads_back(mut evidence in disrupted_attempt(), run in self_caused_run()) {
        evidence.controls.set(ControlWork::Starter, Control::Ran(Box::new(run)));
        let stored = serde_json::to_string(&evidence).unwrap();
        prop_assert_eq!(serde_json::from_str::<Evidence>(&stored).unwrap(), evidence);
    }
}
