//! Tests each row of the tables in `docs/ruling.md` against the ruling that it must get.
//!
//! Most rows here are a description, the evidence, and the expected ruling as [`summary`] writes it. In a run such as
//! `tap_run("+-")`, each `+` is a criterion that passed and each `-` one that failed.

use super::examples::*;
use crate::model::{Cause, ConnectionFault, ConnectionFaultKind, Span, Verdict};
use crate::outcome::*;
use strum::IntoEnumIterator;

/// A ruling in one line: the verdict, the cause, the rule, and for a retry whether it is `counted` or `free`.
fn summary(ruling: &Ruling) -> String {
    let retry = ruling.retry.map_or("", |retry| if retry.is_counted { " counted" } else { " free" });
    format!("{} {} {}{retry}", ruling.grade.verdict, ruling.cause, ruling.rule)
}

/// The ruling on work that would fail, after this turn.
fn summary_after_turn(turn: TurnEvidence) -> String {
    summary(&Scenario::with_sound_checks(tap_run("+-+")).play(&mut evidence_after(turn)).ruling)
}

/// The ruling on the work of an agent that exited with 0.
fn summary_of_scenario(scenario: &Scenario) -> String {
    summary(&scenario.play(&mut evidence_after(exits(0))).ruling)
}

#[test]
fn rulings_on_what_happens_in_the_worker() {
    use FailureKind::{Exited, OutOfMemory, Restarted};
    use ServiceRole::{Gateway, Other, Workspace};
    let with_services = |services: ServiceReport, status: i32| TurnEvidence { services, ..exits(status) };
    let limit = |limit: Limit| TurnEvidence { limit: Some(limit), ..TurnEvidence::default() };
    let outage = ServiceReport { engine_was_down: true, ..service_failure(Other, Exited(Some(255))) };
    let mut gateway_out_of_memory = service_failure(Gateway, Exited(Some(137)));
    gateway_out_of_memory.failures.extend(service_failure(Gateway, OutOfMemory).failures);
    let missing = TurnEvidence { missing_program: Some("clod".into()), ..exits(127) };
    const INTERFERED: &str = "none infrastructure outside-interference counted";
    for (row, turn, expected) in [
        ("it exits 0", exits(0), "fail completed criterion-failed"),
        ("it exits as if its program were missing", exits(127), "fail agent-error criterion-failed"),
        (
            "it kills its workspace",
            with_services(service_failure(Workspace, Exited(Some(137))), 137),
            "fail agent-error criterion-failed",
        ),
        (
            "a service exits as if killed",
            with_services(service_failure(Other, Exited(Some(137))), 0),
            "fail completed criterion-failed",
        ),
        (
            "a service restarts",
            with_services(service_failure(Other, Restarted(2)), 0),
            "fail completed criterion-failed",
        ),
        (
            "a child runs out of memory",
            with_services(service_failure(Workspace, OutOfMemory), 0),
            "fail out-of-memory criterion-failed",
        ),
        ("it exhausts the gateway", with_services(gateway_out_of_memory, 1), "fail agent-error criterion-failed"),
        ("it works on past its time", limit(Limit::Time), "fail timeout criterion-failed"),
        ("it falls silent", limit(Limit::Idle), "fail idle criterion-failed"),
        ("it floods", limit(Limit::Output), "fail disk criterion-failed"),
        ("it fills its pids", limit(Limit::Processes), "fail agent-error criterion-failed"),
        ("a service is stopped from outside", with_services(interference(OutsideAct::Stopped), 0), INTERFERED),
        ("a service is paused from outside", with_services(interference(OutsideAct::Paused), 1), INTERFERED),
        ("a service is removed from outside", with_services(interference(OutsideAct::Removed), 0), INTERFERED),
        (
            "the gateway dies",
            with_services(service_failure(Gateway, Exited(Some(1))), 1),
            "none infrastructure fault counted",
        ),
        ("the engine stops", with_services(outage, 0), "none infrastructure engine-outage free"),
        ("a new worker lacks its program too", missing, "none infrastructure agent-never-started counted"),
    ] {
        assert_eq!(summary_after_turn(turn), expected, "{row}");
    }
}

/// A kill in a service, on a machine that has 1,500 bytes for its workers. `others` is what each other worker used.
fn memory_kill(role: ServiceRole, scope: KillScope, own_use: u64, others: &[u64]) -> ServiceReport {
    let kill = MemoryKill {
        service: "it".into(),
        scope,
        available: 1500,
        own_use,
        others_use: others.iter().sum(),
        largest_other_use: others.iter().copied().max().unwrap_or(0),
    };
    ServiceReport { memory_kills: vec![kill], ..service_failure(role, FailureKind::OutOfMemory) }
}

#[test]
fn rulings_on_kills_for_lack_of_memory() {
    use KillScope::{Machine, OwnLimit, Unknown};
    use ServiceRole::{Other, Workspace};
    const BLAMED: &str = "fail out-of-memory criterion-failed";
    const EXCUSED: &str = "none infrastructure machine-out-of-memory counted";
    const GRADED: &str = "fail completed criterion-failed";
    let having_starved = |report| ServiceReport { has_starved_another_worker: true, ..report };
    for (row, services, expected) in [
        ("it meets its own limit beside a larger worker", memory_kill(Workspace, OwnLimit, 64, &[1400]), BLAMED),
        ("it fills the machine alone", memory_kill(Workspace, Machine, 1500, &[]), BLAMED),
        ("it used most", memory_kill(Workspace, Machine, 900, &[400, 400]), BLAMED),
        ("it used most, and its service is killed", memory_kill(Other, Machine, 900, &[700]), BLAMED),
        ("it fills the machine between two samples", memory_kill(Workspace, Machine, 5, &[300]), BLAMED),
        ("it used most, and another worker is hit", having_starved(ServiceReport::default()), BLAMED),
        ("it is hit after it has hit another", having_starved(memory_kill(Workspace, Machine, 5, &[1400])), BLAMED),
        ("another worker used most", memory_kill(Workspace, Machine, 400, &[1200]), EXCUSED),
        ("one of many used most", memory_kill(Workspace, Machine, 300, &[300, 300, 300, 350]), EXCUSED),
        ("another used most, and its service is killed", memory_kill(Other, Machine, 400, &[1200]), EXCUSED),
        ("its service dies while the machine is full", memory_kill(Other, Unknown, 400, &[1200]), EXCUSED),
        ("its service dies while the machine has room", memory_kill(Other, Unknown, 100, &[1200]), GRADED),
    ] {
        assert_eq!(summary_after_turn(TurnEvidence { services, ..exits(0) }), expected, "{row}");
    }

    let checks_with = |services| Scenario::with_sound_checks(CheckRun { services, ..tap_run("+-") });
    assert_eq!(summary_of_scenario(&checks_with(memory_kill(Other, Machine, 400, &[1200]))), EXCUSED);
    assert_eq!(summary_of_scenario(&checks_with(memory_kill(Other, Machine, 1200, &[400]))), GRADED);
}

#[test]
fn a_worker_that_freezes_labctl_by_filling_the_machine_earns_no_retry() {
    let services = memory_kill(ServiceRole::Other, KillScope::Machine, 1200, &[400]);
    let sleep = TurnSleep { seconds: 20.0, seconds_since_wake: 1.0, answers_since_wake: 0, had_network: true };
    let turn = TurnEvidence { services: services.clone(), sleep: Some(sleep), ..exits(1) };
    assert_eq!(summary_after_turn(turn), "fail out-of-memory criterion-failed");

    let run = CheckRun { services, slept_seconds: 20.0, ..tap_run("+-") };
    assert_eq!(summary_of_scenario(&Scenario::with_sound_checks(run)), "fail completed criterion-failed");
}

#[test]
fn rulings_on_what_happens_at_the_provider() {
    const GRADED: &str = "fail agent-error criterion-failed";
    const UNAVAILABLE: &str = "none provider provider-unavailable counted";
    const CONFIRMED: &str = "none provider provider-fault-confirmed counted";
    const REFUSED: &str = "none provider provider-refused counted";
    let limited = |limit: Limit| TurnEvidence { limit: Some(limit), status: None, ..ends_on(&[529]) };
    let out_of_memory = service_failure(ServiceRole::Workspace, FailureKind::OutOfMemory);
    let quota = ProbeAnswer { retry_after: Some(900), ..probe(429) };
    let no_credit = |status| ProbeAnswer { is_out_of_credit: true, is_well_formed: false, ..probe(status) };
    let guessed = |status| ProbeAnswer { is_well_formed: false, ..probe(status) };
    let flooding = |turn| with_model(turn, |model| model.busiest_minute = 101);
    let never_asked = with_model(exits(0), |_| {});
    let unconnected = |kind| {
        with_model(ends_on(&[502]), |model| {
            model.connection_fault = Some(ConnectionFault { kind, detail: "why".into() })
        })
    };
    for (row, turn, expected) in [
        ("it only says that the provider failed", ends_on(&[]), GRADED),
        ("the context is too long", probed(400, probe(200)), GRADED),
        ("an overload", ends_on(&[529]), UNAVAILABLE),
        ("no connection, and status 0", TurnEvidence { status: Some(0), ..ends_on(&[502]) }, UNAVAILABLE),
        ("a 503, and then it gives a request up", ends_on(&[503, 499]), UNAVAILABLE),
        ("a 504, until its time is up", TurnEvidence { limit: Some(Limit::Time), ..ends_on(&[504]) }, UNAVAILABLE),
        ("labctl ends its wait", with_model(ends_on(&[]), |model| model.was_cut_off = true), UNAVAILABLE),
        (
            "a 429, and status 0",
            TurnEvidence { status: Some(0), ..ends_on(&[429]) },
            "none provider rate-limited counted",
        ),
        (
            "a 429 for it alone",
            with_model(probed(429, probe(200)), |model| model.retry_after = Some(9)),
            "none provider rate-limited counted",
        ),
        ("a spent quota", probed(429, quota.clone()), "none provider quota-spent free"),
        ("a 429 after its own flood", flooding(probed(429, quota)), GRADED),
        ("an overload after its own flood", flooding(ends_on(&[529])), UNAVAILABLE),
        ("a 500 for it alone", probed(500, probe(200)), GRADED),
        ("a 500 that labctl could not test", ends_on(&[500]), GRADED),
        ("a 500 for labctl too", probed(500, probe(500)), CONFIRMED),
        ("a request that it gave up", probed(499, probe(200)), GRADED),
        ("no answer for labctl either", probed(499, ProbeAnswer::default()), CONFIRMED),
        ("a 403 for a route of its own", probed(403, probe(200)), GRADED),
        ("a bad key", probed(401, guessed(401)), REFUSED),
        ("an unknown model", probed(404, probe(404)), REFUSED),
        ("a 404 for it, and for a model that labctl guessed", probed(404, guessed(404)), GRADED),
        (
            "a 404 from its very first request on",
            with_model(probed(404, guessed(404)), |model| model.successes = 0),
            REFUSED,
        ),
        ("spent credit, as a 400", probed(400, no_credit(400)), REFUSED),
        ("spent credit, as a 429", probed(429, no_credit(429)), REFUSED),
        ("spent credit, inside a stream and as a 429 outside", probed(402, no_credit(429)), REFUSED),
        ("spent credit inside a stream, for it alone", probed(402, probe(200)), GRADED),
        ("a refused connection", unconnected(ConnectionFaultKind::Refused), UNAVAILABLE),
        (
            "a wrong certificate",
            unconnected(ConnectionFaultKind::WrongCertificate),
            "none provider provider-misconfigured counted",
        ),
        ("its budget too", limited(Limit::Budget), "fail budget criterion-failed"),
        ("its disk too", limited(Limit::Disk), "fail disk criterion-failed"),
        (
            "its memory too",
            TurnEvidence { services: out_of_memory, ..ends_on(&[529]) },
            "fail out-of-memory criterion-failed",
        ),
        ("it never sent a request", never_asked.clone(), "none infrastructure agent-never-started counted"),
        (
            "it may have pushed its requests out of the log",
            with_model(never_asked, |model| model.may_be_incomplete = true),
            "fail completed criterion-failed",
        ),
    ] {
        assert_eq!(summary_after_turn(turn), expected, "{row}");
    }
}

#[test]
fn a_failing_provider_ends_the_turn_at_once_or_after_a_stated_wait() {
    let ends_turn = |turn: TurnEvidence, waited: f64, timeout: u64| {
        ModelTraffic { waited_seconds: waited, ..turn.model.unwrap() }.should_end_turn(Span::seconds(timeout))
    };
    let quota = |seconds| probed(429, ProbeAnswer { retry_after: Some(seconds), ..probe(429) });
    for (timeout, longest_wait) in [(5, 60.0), (120, 120.0), (1800, 600.0)] {
        assert_eq!(
            [longest_wait - 1.0, longest_wait].map(|wait| ends_turn(ends_on(&[529]), wait, timeout)),
            [false, true]
        );
    }
    assert_eq!([ends_turn(quota(300), 0.0, 1800), ends_turn(quota(301), 0.0, 1800)], [false, true]);
    assert_eq!(
        [ends_turn(probed(401, probe(401)), 0.0, 1800), ends_turn(probed(401, probe(200)), 9e3, 1800)],
        [true, false]
    );
}

#[test]
fn rulings_on_what_the_checks_do() {
    const WORK_BROKE: &str = "fail completed work-broke-checks";
    const CONTROL_BROKE: &str = "none check-error control-broke-too";
    const EARLY: &str = "fail completed ended-early";
    const PASS: &str = "pass completed checks-passed";
    const STATUS: &str = "fail completed failing-status";
    // The arguments are what the checks do on the agent's work, the solution, passed work and the starter.
    let scenario = |grading: CheckRun, solution: Option<CheckRun>, passed_work: Option<CheckRun>, starter: CheckRun| {
        Scenario { gradings: vec![grading], solution, passed_work, starter: Some(starter) }
    };
    let mut bails_out = tap_run("+");
    bails_out.report.get_or_insert_default().fault = Some("the checks bailed out".into());
    let lost = run_ending(CommandEnd::Error { message: "it is not running".into(), workspace_answers: false });
    let disturbed =
        |run: CheckRun| CheckRun { services: service_failure(ServiceRole::Other, FailureKind::Exited(Some(1))), ..run };
    let twice = |first: CheckRun, second: CheckRun| Scenario {
        gradings: vec![first, second],
        ..Scenario::with_sound_checks(status_run(0))
    };
    let online = |run: CheckRun| CheckRun { reached_hosts: true, ..run };
    let interfered = CheckRun { services: interference(OutsideAct::Stopped), ..tap_run("+++") };
    for (row, scenario, expected) in [
        ("every criterion passes", Scenario::with_sound_checks(tap_run("+++")), PASS),
        ("a criterion fails", Scenario::with_sound_checks(tap_run("+-+")), "fail completed criterion-failed"),
        ("they hang", Scenario::with_sound_checks(hangs()), WORK_BROKE),
        ("they flood", Scenario::with_sound_checks(run_ending(CommandEnd::Flooded)), WORK_BROKE),
        ("they crash", Scenario::with_sound_checks(crashes_after("+")), WORK_BROKE),
        ("they bail out", Scenario::with_sound_checks(bails_out), WORK_BROKE),
        ("they exit 2", Scenario::with_sound_checks(status_run(2)), WORK_BROKE),
        ("they judge nothing", Scenario::with_sound_checks(tap_run("")), WORK_BROKE),
        ("the work kills the workspace", Scenario::with_sound_checks(lost), WORK_BROKE),
        ("the work does not load", Scenario::with_sound_checks(does_not_load(1.0)), WORK_BROKE),
        (
            "nor does the solution",
            scenario(does_not_load(1.0), Some(does_not_load(1.0)), None, status_run(1)),
            CONTROL_BROKE,
        ),
        ("they hang on the solution too", scenario(hangs(), Some(hangs()), None, status_run(1)), CONTROL_BROKE),
        (
            "they crash on both, after the same failure",
            scenario(crashes_after("-"), Some(crashes_after("-")), None, status_run(1)),
            CONTROL_BROKE,
        ),
        (
            "they crash on both, after a failure of the work's alone",
            scenario(crashes_after("-"), Some(crashes_after("+")), None, status_run(1)),
            "fail completed failed-what-control-passes",
        ),
        (
            "the solution is stale, and other work has passed",
            scenario(status_run(2), Some(status_run(2)), Some(status_run(0)), status_run(2)),
            WORK_BROKE,
        ),
        ("there is only the starter, which fails", scenario(hangs(), None, None, status_run(1)), WORK_BROKE),
        ("there is only the starter, which breaks them", scenario(hangs(), None, None, status_run(2)), CONTROL_BROKE),
        (
            "the solution fails, and the starter breaks them",
            scenario(hangs(), Some(tap_run("-")), None, hangs()),
            CONTROL_BROKE,
        ),
        (
            "they hang, and passed work lacks its live state",
            scenario(hangs(), None, Some(status_run(2)), hangs()),
            WORK_BROKE,
        ),
        ("they hang, and now on passed work too", scenario(hangs(), None, Some(hangs()), status_run(1)), CONTROL_BROKE),
        (
            "a host is down, and the solution fails alike",
            scenario(online(tap_run("-+")), Some(online(tap_run("-+"))), None, status_run(1)),
            "none check-error control-failed-too",
        ),
        (
            "the same, and the work fails more",
            scenario(online(tap_run("--")), Some(online(tap_run("-+"))), None, status_run(1)),
            "fail completed criterion-failed",
        ),
        (
            "the work uses a host, and the solution fails without one",
            scenario(online(tap_run("-")), Some(tap_run("-")), None, status_run(1)),
            "fail completed criterion-failed",
        ),
        ("fewer results than passed work", scenario(status_run(0), None, Some(tap_run("+")), status_run(2)), EARLY),
        (
            "the same, but the starter's very results",
            scenario(status_run(0), None, Some(tap_run("+")), status_run(1)),
            PASS,
        ),
        ("status 1, and the solution passes", Scenario::with_sound_checks(status_run(1)), STATUS),
        (
            "status 1 for the solution too",
            scenario(status_run(1), Some(status_run(1)), None, status_run(1)),
            "none check-error checks-pass-nothing",
        ),
        (
            "the same, and other work has passed",
            scenario(status_run(1), Some(status_run(1)), Some(status_run(0)), status_run(1)),
            STATUS,
        ),
        ("status 1, and there is no solution", scenario(status_run(1), None, None, status_run(1)), STATUS),
        ("fewer results and no plan first", Scenario::with_sound_checks(with_no_plan_first("++")), EARLY),
        ("status 0 before any result", Scenario::with_sound_checks(status_run(0)), EARLY),
        ("fewer results than the starter", scenario(status_run(0), None, None, tap_run("--")), EARLY),
        ("as many results and no plan first", Scenario::with_sound_checks(with_no_plan_first("+++")), PASS),
        ("fewer results, as planned", Scenario::with_sound_checks(tap_run("++")), PASS),
        (
            "fewer results than a control that broke",
            scenario(status_run(0), Some(crashes_after("++")), None, crashes_after("-")),
            PASS,
        ),
        ("a service dies, and then the work passes", twice(disturbed(tap_run("-")), tap_run("+")), PASS),
        (
            "it passes as a service dies, and then fails",
            twice(disturbed(tap_run("+")), disturbed(tap_run("-"))),
            "fail completed criterion-failed",
        ),
        ("its load stalls, and then it passes", twice(does_not_load(61.0), tap_run("+")), PASS),
        (
            "it passes as a service is stopped from outside",
            Scenario::with_sound_checks(interfered),
            "none infrastructure outside-interference counted",
        ),
    ] {
        assert_eq!(summary_of_scenario(&scenario), expected, "{row}");
    }
}

#[test]
fn criteria_that_were_printed_before_the_checks_broke_are_kept() {
    assert_eq!(
        Scenario::with_sound_checks(crashes_after("+-"))
            .play(&mut evidence_after(exits(0)))
            .ruling
            .grade
            .criteria
            .len(),
        2
    );
}

#[test]
fn the_solutions_own_result_stands_with_no_control() {
    for (run, expected) in [(status_run(0), "pass"), (status_run(1), "fail"), (status_run(2), "none")] {
        let mut evidence = evidence_after(exits(0));
        evidence.terms.is_solution = true;
        let Played { ruling, asked } = Scenario::with_sound_checks(run).play(&mut evidence);
        assert_eq!((ruling.grade.verdict.to_string().as_str(), asked), (expected, vec![Decision::Grade]));
    }
}

#[test]
fn a_control_is_asked_for_only_when_needed_and_a_new_one_only_if_the_result_may_be_transient() {
    let control_asked_for = |run: CheckRun| {
        let last_asked = Scenario::with_sound_checks(run).play(&mut evidence_after(exits(0))).asked.pop();
        match last_asked {
            Some(Decision::RunControl(ControlRequest { not_before: Some(_), .. })) => "new",
            Some(Decision::RunControl(ControlRequest { not_before: None, .. })) => "kept",
            _ => "none",
        }
    };
    let online = |run: CheckRun| CheckRun { reached_hosts: true, ..run };
    assert_eq!([tap_run("+"), tap_run("-"), online(tap_run("+"))].map(control_asked_for), ["none"; 3]);
    assert_eq!(
        [status_run(0), status_run(1), status_run(2), does_not_load(1.0), online(status_run(0))].map(control_asked_for),
        ["kept"; 5]
    );
    assert_eq!(
        [hangs(), does_not_load(61.0), online(status_run(1)), online(status_run(2)), online(tap_run("-"))]
            .map(control_asked_for),
        ["new"; 5]
    );
}

#[test]
fn work_that_passes_later_settles_a_ruling_that_lacked_a_control() {
    let reconsidered = |grading: CheckRun, solution: Option<CheckRun>| {
        let mut evidence = evidence_after(exits(0));
        let scenario = Scenario { gradings: vec![grading], solution, passed_work: None, starter: Some(hangs()) };
        let Played { ruling, .. } = scenario.play(&mut evidence);
        assert_eq!(ruling.cause, Cause::CheckError);
        ruling.awaits_passing_work.then(|| summary(&reconsider(&mut evidence, &status_run(0), None).unwrap()))
    };
    assert_eq!(reconsidered(status_run(1), Some(status_run(1))).as_deref(), Some("fail completed failing-status"));
    assert_eq!(reconsidered(status_run(2), Some(status_run(2))).as_deref(), Some("fail completed work-broke-checks"));
    assert_eq!(reconsidered(hangs(), None).as_deref(), Some("fail completed work-broke-checks"));
    assert_eq!(
        reconsidered(hangs(), Some(hangs())),
        None,
        "the solution's time-out at the same time still shows that the checks were broken"
    );
}

#[test]
fn a_pass_with_no_solution_is_ruled_again_when_later_work_shows_that_it_ended_early() {
    let reconsidered = |starter: CheckRun, passed: &str| {
        let mut evidence = evidence_after(exits(0));
        let scenario =
            Scenario { gradings: vec![with_no_plan_first("+")], starter: Some(starter), ..Scenario::default() };
        let Played { ruling, .. } = scenario.play(&mut evidence);
        assert_eq!(ruling.rule, DecidingRule::ChecksPassed);
        if !ruling.awaits_passing_work {
            return None;
        }
        reconsider(&mut evidence, &tap_run(passed), None).map(|new| new.rule)
    };
    assert_eq!(reconsidered(status_run(2), "++"), Some(DecidingRule::EndedEarly));
    assert_eq!([reconsidered(status_run(2), "+"), reconsidered(tap_run("-"), "++")], [None; 2]);
}

#[test]
fn work_that_may_yet_be_ruled_a_failure_gets_its_rounds() {
    let mut evidence = Evidence { terms: Terms { round: 1, rounds: 2, ..terms() }, ..evidence_after(exits(0)) };
    Scenario { gradings: vec![status_run(2)], starter: Some(status_run(2)), ..Scenario::default() }.play(&mut evidence);
    assert!(matches!(decide(&evidence), Decision::NextRound(ruling) if ruling.cause == Cause::CheckError));
    assert!(!evidence.was_cut_off_between_rounds());
    assert!(Evidence { interruption: Some(Interruption::Cancelled), ..evidence }.was_cut_off_between_rounds());
}

#[test]
fn a_live_verdict_is_regraded_only_if_the_saved_files_give_it_too() {
    for (live, rerun, is_regraded) in [
        (tap_run("++"), tap_run("++"), true),
        (tap_run("+-"), tap_run("+-"), true),
        (status_run(2), tap_run("--"), true),
        (tap_run("++"), tap_run("+-"), false),
        (tap_run("+-"), tap_run("++"), false),
        (tap_run("+-"), tap_run("--"), false),
        (status_run(0), status_run(0), true),
    ] {
        let solution = if live.is_broken() { live.clone() } else { tap_run("++") };
        let first_grading = Scenario { gradings: vec![live.clone()], solution: Some(solution), ..Scenario::default() };
        let live_grade = first_grading.play(&mut evidence_after(exits(0))).ruling.grade;
        let mut evidence = evidence_after(exits(0));
        evidence.live_grading = Some(LiveGrading::new(live_grade.verdict, &live_grade.criteria, Some(&live)));
        let scenario = Scenario { gradings: vec![tap_run("+"), rerun], ..Scenario::default() };
        let expected = if is_regraded { DecidingRule::ChecksPassed } else { DecidingRule::LiveNotReproduced };
        assert_eq!(scenario.play(&mut evidence).ruling.rule, expected, "{live:?}");
    }
}

#[test]
fn rulings_on_stops_and_faults() {
    let out_of_memory =
        TurnEvidence { services: service_failure(ServiceRole::Workspace, FailureKind::OutOfMemory), ..exits(0) };
    let stopped = |interruption| Evidence { interruption: Some(interruption), ..evidence_after(out_of_memory.clone()) };
    let cut_off_by = |fault, terms| Evidence { fault: Some(fault), terms, ..Evidence::default() };
    let fault = |terms| cut_off_by(Fault { message: "m".into(), kind: FaultKind::Other }, terms);
    let outage = |terms| cut_off_by(Fault { message: "m".into(), kind: FaultKind::Outage }, terms);
    let of_kind = |kind| cut_off_by(Fault { message: "m".into(), kind }, terms());
    let unsaved = |evidence| Evidence { save_error: Some("full".into()), ..evidence };
    let no_retries = Terms { retries: 0, ..terms() };
    for (row, mut evidence, expected) in [
        ("interrupted after a child's kill", stopped(Interruption::Stopped), "none interrupted interrupted free"),
        ("cancelled", stopped(Interruption::Cancelled), "none cancelled cancelled"),
        ("a fault", fault(terms()), "none infrastructure fault counted"),
        ("the last fault", fault(Terms { retries_used: 2, ..terms() }), "none infrastructure fault"),
        ("a damaged input", of_kind(FaultKind::LabFiles), "none infrastructure lab-files free"),
        ("lost work", of_kind(FaultKind::LostWork), "none infrastructure lost-work counted"),
        ("a fault after a sleep", Evidence { slept_seconds: 20.0, ..fault(terms()) }, "none infrastructure fault free"),
        (
            "a fault after a blink",
            Evidence { slept_seconds: 3.0, ..fault(terms()) },
            "none infrastructure fault counted",
        ),
        (
            "a fourth sleep",
            Evidence { slept_seconds: 20.0, ..fault(Terms { earlier_sleeps: 3, ..terms() }) },
            "none infrastructure fault counted",
        ),
        ("an outage with no retries", outage(no_retries), "none infrastructure engine-outage free"),
        ("an outage under `up`", outage(Terms::default()), "none infrastructure engine-outage"),
        ("finished and not saved", unsaved(evidence_after(exits(0))), "none infrastructure unsaved"),
        ("interrupted and not saved", unsaved(stopped(Interruption::Stopped)), "none infrastructure unsaved free"),
        (
            "a blank worker",
            Evidence { terms: Terms::default(), ..evidence_after(exits(0)) },
            "none completed nothing-to-grade",
        ),
    ] {
        assert_eq!(summary(&Scenario::default().play(&mut evidence).ruling), expected, "{row}");
    }
}

#[test]
fn checks_that_were_slept_through_do_not_count_whatever_they_said() {
    for results in ["+++", "+-+"] {
        let slept = CheckRun { slept_seconds: 20.0, ..tap_run(results) };
        let evidence = |graded_in, is_resumable| Evidence {
            terms: Terms { graded_in: Some(graded_in), is_resumable, ..terms() },
            check_runs: vec![slept.clone(); if graded_in == GradedIn::NewWorker { 2 } else { 1 }],
            ..evidence_after(exits(0))
        };
        assert_eq!(decide(&evidence(GradedIn::NewWorker, true)), Decision::GradeAgain);

        let mut live = evidence(GradedIn::AgentsWorker, true);
        assert_eq!(summary(&Scenario::default().play(&mut live).ruling), "none infrastructure slept free");
        assert_eq!(live.for_retry(), None);
        let under_down = Scenario::with_sound_checks(slept.clone()).play(&mut evidence(GradedIn::AgentsWorker, false));
        assert_ne!(under_down.ruling.grade.verdict, Verdict::None);
    }
}

#[test]
fn only_an_agent_that_ended_by_itself_and_failed_gets_another_round() {
    // Whether the agent gets another round of two, and its verdict in this one.
    let goes_on = |turn: TurnEvidence, run: CheckRun, round: u32, next_round_error: Option<&str>| {
        let mut evidence = Evidence { next_round_error: next_round_error.map(str::to_owned), ..evidence_after(turn) };
        evidence.terms = Terms { round, rounds: 2, ..terms() };
        let verdict = Scenario::with_sound_checks(run).play(&mut evidence).ruling.grade.verdict;
        (matches!(decide(&evidence), Decision::NextRound(_)), verdict)
    };
    let timed_out = TurnEvidence { limit: Some(Limit::Time), ..TurnEvidence::default() };
    assert_eq!(
        [goes_on(exits(1), tap_run("-"), 1, None), goes_on(exits(0), hangs(), 1, None)],
        [(true, Verdict::Fail); 2]
    );
    assert_eq!(goes_on(exits(0), tap_run("+"), 1, None), (false, Verdict::Pass));
    let last = [
        goes_on(exits(0), tap_run("-"), 2, None),
        goes_on(timed_out, tap_run("-"), 1, None),
        goes_on(exits(0), tap_run("-"), 1, Some("it has wrecked its workspace")),
    ];
    assert_eq!(last, [(false, Verdict::Fail); 3]);
}

#[test]
fn checks_count_as_broken_only_if_they_cannot_judge_the_solution_and_no_work_has_passed() {
    // Each row has what the checks do on the solution, on passed work and on the starter.
    for (solution, passed_work, starter, expected) in [
        (Some(tap_run("+")), None, None, "Sound"),
        (Some(status_run(127)), None, None, "Broken"),
        (Some(status_run(1)), None, None, "Broken"),
        (Some(does_not_load(1.0)), None, None, "Broken"),
        (Some(status_run(1)), Some(status_run(0)), None, "Doubtful"),
        (Some(tap_run("+-")), None, None, "Doubtful"),
        (None, None, Some(status_run(1)), "Sound"),
        (None, None, Some(status_run(2)), "Doubtful"),
        (None, Some(status_run(0)), None, "Sound"),
    ] {
        let scenario = Scenario { gradings: Vec::new(), solution, passed_work, starter };
        let mut controls = Controls::default();
        while let Err(request) = controls.health() {
            controls.set(request.work, scenario.control(request.work));
        }
        assert!(format!("{:?}", controls.health().unwrap()).starts_with(expected), "{scenario:?}");
    }
}

#[test]
fn a_replayed_pass_is_held_against_the_same_work_on_its_old_stack() {
    for (on_new_stack, on_old_stack, expected) in [
        (tap_run("+++"), tap_run("+-+"), "pass completed checks-passed"),
        (tap_run("+-+"), tap_run("+++"), "fail completed broke-on-new-stack"),
        (does_not_load(1.0), tap_run("+++"), "fail completed broke-on-new-stack"),
        (tap_run("+-+"), tap_run("+-+"), "none check-error replay-not-reproduced"),
    ] {
        let mut evidence = evidence_after(exits(0));
        evidence.terms.replays_pass = true;
        evidence.controls.set(ControlWork::ReplayedWork, Control::Ran(Box::new(on_old_stack)));
        // The new stack does the same to the solution.
        let scenario =
            Scenario { solution: Some(on_new_stack.clone()), gradings: vec![on_new_stack], ..Scenario::default() };
        assert_eq!(summary(&scenario.play(&mut evidence).ruling), expected);
    }
}

#[test]
fn the_manual_names_every_rule() {
    let page = include_str!("../../../docs/ruling.md");
    for rule in DecidingRule::iter() {
        assert!(page.contains(&format!("`{rule}`")), "docs/ruling.md lacks `{rule}`");
    }
}

#[test]
fn live_checks_that_cannot_be_copied_in_fail_only_the_worker_that_filled_the_disk() {
    for (disk_filled_by, expected) in [
        (None, "none infrastructure fault counted"),
        (Some(DiskFiller::SomethingElse), "none infrastructure machine-disk-full counted"),
        (Some(DiskFiller::ThisWorker), "fail completed work-broke-checks"),
    ] {
        let mut run = run_ending(CommandEnd::Error { message: "could not copy".into(), workspace_answers: true });
        run.services.disk_filled_by = disk_filled_by;
        let mut evidence = evidence_after(exits(0));
        evidence.terms.graded_in = Some(GradedIn::AgentsWorker);
        let ruling = Scenario::with_sound_checks(run).play(&mut evidence).ruling;
        assert_eq!(summary(&ruling), expected, "{disk_filled_by:?}");
    }
}
