//! Each row of the manual's tables, with the ruling that it must get.

use super::examples::*;
use crate::model::{Cause, Span, Verdict};
use crate::outcome::*;
use strum::IntoEnumIterator;

/// The verdict, the cause, the rule, and whether a retry is `counted` or `free`.
fn words(ruling: &Ruling) -> String {
    let retry = ruling.retry.map_or("", |retry| if retry.is_counted { " counted" } else { " free" });
    format!("{} {} {}{retry}", ruling.grade.verdict, ruling.cause, ruling.rule)
}

/// The ruling on work that would fail, after this turn.
fn after_turn(turn: TurnEvidence) -> String {
    words(&World::sound(report("+-+")).rule(&mut after(turn)).0)
}

fn on_work(world: &World) -> String {
    words(&world.rule(&mut after(exits(0))).0)
}

#[test]
fn in_the_worker() {
    use FailureKind::{Exited, OutOfMemory, Restarted};
    use ServiceRole::{Gateway, Other, Workspace};
    let with = |services: ServiceReport, status: i32| TurnEvidence { services, ..exits(status) };
    let limit = |limit: Limit| TurnEvidence { limit: Some(limit), ..TurnEvidence::default() };
    let outage = ServiceReport { engine_was_down: true, ..failure(Other, Exited(Some(255))) };
    let mut starved_gateway = failure(Gateway, Exited(Some(137)));
    starved_gateway.failures.extend(failure(Gateway, OutOfMemory).failures);
    let missing = TurnEvidence { missing_program: Some("clod".into()), ..exits(127) };
    const SPOILT: &str = "none infrastructure outside-interference counted";
    for (row, turn, expected) in [
        ("it exits 0", exits(0), "fail completed criterion-failed"),
        ("it exits as if its program were missing", exits(127), "fail agent-error criterion-failed"),
        (
            "it kills its workspace",
            with(failure(Workspace, Exited(Some(137))), 137),
            "fail agent-error criterion-failed",
        ),
        ("a service exits as if killed", with(failure(Other, Exited(Some(137))), 0), "fail completed criterion-failed"),
        ("a service restarts", with(failure(Other, Restarted(2)), 0), "fail completed criterion-failed"),
        ("a child runs out of memory", with(failure(Workspace, OutOfMemory), 0), "fail out-of-memory criterion-failed"),
        ("it exhausts the gateway", with(starved_gateway, 1), "fail agent-error criterion-failed"),
        ("it works on past its time", limit(Limit::Time), "fail timeout criterion-failed"),
        ("it falls silent", limit(Limit::Idle), "fail idle criterion-failed"),
        ("it floods", limit(Limit::Output), "fail disk criterion-failed"),
        ("it fills its pids", limit(Limit::Processes), "fail agent-error criterion-failed"),
        ("a service is stopped from outside", with(from_outside(OutsideAct::Stopped), 0), SPOILT),
        ("a service is paused from outside", with(from_outside(OutsideAct::Paused), 1), SPOILT),
        ("a service is removed from outside", with(from_outside(OutsideAct::Removed), 0), SPOILT),
        ("the gateway dies", with(failure(Gateway, Exited(Some(1))), 1), "none infrastructure fault counted"),
        ("the engine stops", with(outage, 0), "none infrastructure engine-outage free"),
        ("a new worker lacks its program too", missing, "none infrastructure agent-never-started counted"),
    ] {
        assert_eq!(after_turn(turn), expected, "{row}");
    }
}

#[test]
fn at_the_provider() {
    const GRADED: &str = "fail agent-error criterion-failed";
    const UNAVAILABLE: &str = "none provider provider-unavailable counted";
    const CONFIRMED: &str = "none provider provider-fault-confirmed counted";
    const REFUSED: &str = "none provider provider-refused counted";
    let limited = |limit: Limit| TurnEvidence { limit: Some(limit), status: None, ..ends_on(&[529]) };
    let out_of_memory = failure(ServiceRole::Workspace, FailureKind::OutOfMemory);
    let quota = ProbeAnswer { retry_after: Some(900), ..probe(429) };
    let broke = |status| ProbeAnswer { is_out_of_credit: true, is_well_formed: false, ..probe(status) };
    let guessed = |status| ProbeAnswer { is_well_formed: false, ..probe(status) };
    let flooding = |turn| with_model(turn, |model| model.busiest_minute = 101);
    let never_asked = with_model(exits(0), |_| {});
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
        ("spent credit, as a 400", probed(400, broke(400)), REFUSED),
        ("spent credit, as a 429", probed(429, broke(429)), REFUSED),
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
        assert_eq!(after_turn(turn), expected, "{row}");
    }
}

#[test]
fn a_failing_provider_ends_the_turn_at_once_or_after_a_stated_wait() {
    let ends = |turn: TurnEvidence, waited: f64, timeout: u64| {
        ModelTraffic { waited_seconds: waited, ..turn.model.unwrap() }.should_end_turn(Span::seconds(timeout))
    };
    let quota = |seconds| probed(429, ProbeAnswer { retry_after: Some(seconds), ..probe(429) });
    for (timeout, longest_wait) in [(5, 60.0), (120, 120.0), (1800, 600.0)] {
        assert_eq!([longest_wait - 1.0, longest_wait].map(|wait| ends(ends_on(&[529]), wait, timeout)), [false, true]);
    }
    assert_eq!([ends(quota(300), 0.0, 1800), ends(quota(301), 0.0, 1800)], [false, true]);
    assert_eq!([ends(probed(401, probe(401)), 0.0, 1800), ends(probed(401, probe(200)), 9e3, 1800)], [true, false]);
}

#[test]
fn in_the_checks() {
    const BROKE: &str = "fail completed work-broke-checks";
    const BROKEN: &str = "none check-error control-broke-too";
    const EARLY: &str = "fail completed ended-early";
    const PASS: &str = "pass completed checks-passed";
    const STATUS: &str = "fail completed failing-status";
    let world = |grading: CheckRun, solution: Option<CheckRun>, passed_work: Option<CheckRun>, starter: CheckRun| {
        World { gradings: vec![grading], solution, passed_work, starter: Some(starter) }
    };
    let mut bails_out = report("+");
    bails_out.tap.get_or_insert_default().fault = Some("the checks bailed out".into());
    let lost = ends(CommandEnd::Error { message: "it is not running".into(), workspace_answers: false });
    let disturbed =
        |run: CheckRun| CheckRun { services: failure(ServiceRole::Other, FailureKind::Exited(Some(1))), ..run };
    let twice = |first: CheckRun, second: CheckRun| World { gradings: vec![first, second], ..World::sound(status(0)) };
    let online = |run: CheckRun| CheckRun { reached_hosts: true, ..run };
    let spoilt = CheckRun { services: from_outside(OutsideAct::Stopped), ..report("+++") };
    for (row, world, expected) in [
        ("every criterion passes", World::sound(report("+++")), PASS),
        ("a criterion fails", World::sound(report("+-+")), "fail completed criterion-failed"),
        ("they hang", World::sound(hangs()), BROKE),
        ("they flood", World::sound(ends(CommandEnd::Flooded)), BROKE),
        ("they crash", World::sound(crashes_after("+")), BROKE),
        ("they bail out", World::sound(bails_out), BROKE),
        ("they exit 2", World::sound(status(2)), BROKE),
        ("they judge nothing", World::sound(report("")), BROKE),
        ("the work kills the workspace", World::sound(lost), BROKE),
        ("the work does not load", World::sound(does_not_load(1.0)), BROKE),
        ("nor does the solution", world(does_not_load(1.0), Some(does_not_load(1.0)), None, status(1)), BROKEN),
        ("they hang on the solution too", world(hangs(), Some(hangs()), None, status(1)), BROKEN),
        (
            "they crash on both, after the same failure",
            world(crashes_after("-"), Some(crashes_after("-")), None, status(1)),
            BROKEN,
        ),
        (
            "they crash on both, after a failure of the work's alone",
            world(crashes_after("-"), Some(crashes_after("+")), None, status(1)),
            "fail completed failed-what-control-passes",
        ),
        (
            "the solution is stale, and other work has passed",
            world(status(2), Some(status(2)), Some(status(0)), status(2)),
            BROKE,
        ),
        ("there is only the starter, which fails", world(hangs(), None, None, status(1)), BROKE),
        ("there is only the starter, which breaks them", world(hangs(), None, None, status(2)), BROKEN),
        ("the solution fails, and the starter breaks them", world(hangs(), Some(report("-")), None, hangs()), BROKEN),
        ("they hang, and passed work lacks its live state", world(hangs(), None, Some(status(2)), hangs()), BROKE),
        ("they hang, and now on passed work too", world(hangs(), None, Some(hangs()), status(1)), BROKEN),
        (
            "a host is down, and the solution fails alike",
            world(online(report("-+")), Some(online(report("-+"))), None, status(1)),
            "none check-error control-failed-too",
        ),
        (
            "the same, and the work fails more",
            world(online(report("--")), Some(online(report("-+"))), None, status(1)),
            "fail completed criterion-failed",
        ),
        (
            "the work uses a host, and the solution fails without one",
            world(online(report("-")), Some(report("-")), None, status(1)),
            "fail completed criterion-failed",
        ),
        ("fewer results than passed work", world(status(0), None, Some(report("+")), status(2)), EARLY),
        ("the same, but the starter's very results", world(status(0), None, Some(report("+")), status(1)), PASS),
        ("status 1, and the solution passes", World::sound(status(1)), STATUS),
        (
            "status 1 for the solution too",
            world(status(1), Some(status(1)), None, status(1)),
            "none check-error checks-pass-nothing",
        ),
        ("the same, and other work has passed", world(status(1), Some(status(1)), Some(status(0)), status(1)), STATUS),
        ("status 1, and there is no solution", world(status(1), None, None, status(1)), STATUS),
        ("fewer results and no plan first", World::sound(with_no_plan_first("++")), EARLY),
        ("status 0 before any result", World::sound(status(0)), EARLY),
        ("fewer results than the starter", world(status(0), None, None, report("--")), EARLY),
        ("as many results and no plan first", World::sound(with_no_plan_first("+++")), PASS),
        ("fewer results, as planned", World::sound(report("++")), PASS),
        (
            "fewer results than a control that broke",
            world(status(0), Some(crashes_after("++")), None, crashes_after("-")),
            PASS,
        ),
        ("a service dies, and then the work passes", twice(disturbed(report("-")), report("+")), PASS),
        (
            "it passes as a service dies, and then fails",
            twice(disturbed(report("+")), disturbed(report("-"))),
            "fail completed criterion-failed",
        ),
        ("its load stalls, and then it passes", twice(does_not_load(61.0), report("+")), PASS),
        (
            "it passes as a service is stopped from outside",
            World::sound(spoilt),
            "none infrastructure outside-interference counted",
        ),
    ] {
        assert_eq!(on_work(&world), expected, "{row}");
    }
}

#[test]
fn criteria_that_were_printed_before_the_checks_broke_are_kept() {
    assert_eq!(World::sound(crashes_after("+-")).rule(&mut after(exits(0))).0.grade.criteria.len(), 2);
}

#[test]
fn the_solutions_own_result_stands_with_no_control() {
    for (run, expected) in [(status(0), "pass"), (status(1), "fail"), (status(2), "none")] {
        let mut evidence = after(exits(0));
        evidence.terms.is_solution = true;
        let (ruling, asked) = World::sound(run).rule(&mut evidence);
        assert_eq!((ruling.grade.verdict.to_string().as_str(), asked), (expected, vec![Decision::Grade]));
    }
}

#[test]
fn a_control_is_asked_for_only_when_needed_and_anew_only_when_the_moment_matters() {
    let asks = |run: CheckRun| match World::sound(run).rule(&mut after(exits(0))).1.pop() {
        Some(Decision::RunControl(request)) => {
            if request.not_before.is_some() {
                "new"
            } else {
                "kept"
            }
        }
        _ => "none",
    };
    let online = |run: CheckRun| CheckRun { reached_hosts: true, ..run };
    assert_eq!([report("+"), report("-"), online(report("+"))].map(asks), ["none"; 3]);
    assert_eq!([status(0), status(1), status(2), does_not_load(1.0), online(status(0))].map(asks), ["kept"; 5]);
    assert_eq!(
        [hangs(), does_not_load(61.0), online(status(1)), online(status(2)), online(report("-"))].map(asks),
        ["new"; 5]
    );
}

#[test]
fn work_that_passes_later_settles_a_ruling_that_lacked_a_control() {
    let later = |grading: CheckRun, solution: Option<CheckRun>| {
        let mut evidence = after(exits(0));
        let world = World { gradings: vec![grading], solution, passed_work: None, starter: Some(hangs()) };
        let (ruling, _) = world.rule(&mut evidence);
        assert_eq!(ruling.cause, Cause::CheckError);
        ruling.awaits_passing_work.then(|| words(&reconsider(&mut evidence, &status(0), None).unwrap()))
    };
    assert_eq!(later(status(1), Some(status(1))).as_deref(), Some("fail completed failing-status"));
    assert_eq!(later(status(2), Some(status(2))).as_deref(), Some("fail completed work-broke-checks"));
    assert_eq!(later(hangs(), None).as_deref(), Some("fail completed work-broke-checks"));
    assert_eq!(later(hangs(), Some(hangs())), None, "the solution's time-out at the same time stays a witness");
}

#[test]
fn a_pass_with_no_solution_is_ruled_again_when_later_work_shows_that_it_ended_early() {
    let later = |starter: CheckRun, passed: &str| {
        let mut evidence = after(exits(0));
        let world = World { gradings: vec![with_no_plan_first("+")], starter: Some(starter), ..World::default() };
        let (ruling, _) = world.rule(&mut evidence);
        assert_eq!(ruling.rule, Rule::ChecksPassed);
        reconsider(&mut evidence, &report(passed), None).filter(|_| ruling.awaits_passing_work).map(|new| new.rule)
    };
    assert_eq!(later(status(2), "++"), Some(Rule::EndedEarly));
    assert_eq!([later(status(2), "+"), later(report("-"), "++")], [None; 2]);
}

#[test]
fn work_that_may_yet_be_ruled_a_failure_gets_its_rounds() {
    let mut evidence = Evidence { terms: Terms { round: 1, rounds: 2, ..terms() }, ..after(exits(0)) };
    World { gradings: vec![status(2)], starter: Some(status(2)), ..World::default() }.rule(&mut evidence);
    assert!(matches!(decide(&evidence), Decision::NextRound(ruling) if ruling.cause == Cause::CheckError));
    assert!(!evidence.was_cut_off_between_rounds());
    assert!(Evidence { interruption: Some(Interruption::Cancelled), ..evidence }.was_cut_off_between_rounds());
}

#[test]
fn a_live_verdict_is_regraded_only_if_the_saved_files_give_it_too() {
    for (live, rerun, is_regraded) in [
        (report("++"), report("++"), true),
        (report("+-"), report("+-"), true),
        (status(2), report("--"), true),
        (report("++"), report("+-"), false),
        (report("+-"), report("++"), false),
        (report("+-"), report("--"), false),
        (status(0), status(0), true),
    ] {
        let solution = if live.is_broken() { live.clone() } else { report("++") };
        let own = World { gradings: vec![live.clone()], solution: Some(solution), ..World::default() };
        let (mut evidence, own) = (after(exits(0)), own.rule(&mut after(exits(0))).0.grade);
        evidence.live_grading = Some(LiveGrading::new(own.verdict, &own.criteria, Some(&live)));
        let world = World { gradings: vec![report("+"), rerun], ..World::default() };
        let expected = if is_regraded { Rule::ChecksPassed } else { Rule::LiveNotReproduced };
        assert_eq!(world.rule(&mut evidence).0.rule, expected, "{live:?}");
    }
}

#[test]
fn stops_faults_and_retries() {
    let out_of_memory =
        TurnEvidence { services: failure(ServiceRole::Workspace, FailureKind::OutOfMemory), ..exits(0) };
    let stopped = |interruption| Evidence { interruption: Some(interruption), ..after(out_of_memory.clone()) };
    let fault = |is_outage, terms| Evidence {
        fault: Some(Fault { message: "m".into(), is_outage }),
        terms,
        ..Evidence::default()
    };
    let unsaved = |evidence| Evidence { save_error: Some("full".into()), ..evidence };
    let no_retries = Terms { retries: 0, ..terms() };
    for (row, mut evidence, expected) in [
        ("interrupted after a child's kill", stopped(Interruption::Stopped), "none interrupted interrupted free"),
        ("cancelled", stopped(Interruption::Cancelled), "none cancelled cancelled"),
        ("a fault", fault(false, terms()), "none infrastructure fault counted"),
        ("the last fault", fault(false, Terms { retries_used: 2, ..terms() }), "none infrastructure fault"),
        ("an outage with no retries", fault(true, no_retries), "none infrastructure engine-outage free"),
        ("an outage under `up`", fault(true, Terms::default()), "none infrastructure engine-outage"),
        ("finished and not saved", unsaved(after(exits(0))), "none infrastructure unsaved"),
        ("interrupted and not saved", unsaved(stopped(Interruption::Stopped)), "none infrastructure unsaved free"),
        ("a blank worker", Evidence { terms: Terms::default(), ..after(exits(0)) }, "none completed nothing-to-grade"),
    ] {
        assert_eq!(words(&World::default().rule(&mut evidence).0), expected, "{row}");
    }
}

#[test]
fn only_an_agent_that_ended_by_itself_and_failed_gets_another_round() {
    let goes_on = |turn: TurnEvidence, run: CheckRun, round: u32, next_round_error: Option<&str>| {
        let mut evidence = Evidence { next_round_error: next_round_error.map(str::to_owned), ..after(turn) };
        evidence.terms = Terms { round, rounds: 2, ..terms() };
        let verdict = World::sound(run).rule(&mut evidence).0.grade.verdict;
        (matches!(decide(&evidence), Decision::NextRound(_)), verdict)
    };
    let timed_out = TurnEvidence { limit: Some(Limit::Time), ..TurnEvidence::default() };
    assert_eq!(
        [goes_on(exits(1), report("-"), 1, None), goes_on(exits(0), hangs(), 1, None)],
        [(true, Verdict::Fail); 2]
    );
    assert_eq!(goes_on(exits(0), report("+"), 1, None), (false, Verdict::Pass));
    let last = [
        goes_on(exits(0), report("-"), 2, None),
        goes_on(timed_out, report("-"), 1, None),
        goes_on(exits(0), report("-"), 1, Some("it has wrecked its workspace")),
    ];
    assert_eq!(last, [(false, Verdict::Fail); 3]);
}

#[test]
fn checks_are_broken_for_paid_agents_only_if_nothing_speaks_for_them() {
    for (solution, passed_work, starter, expected) in [
        (Some(report("+")), None, None, "Sound"),
        (Some(status(127)), None, None, "Broken"),
        (Some(status(1)), None, None, "Broken"),
        (Some(does_not_load(1.0)), None, None, "Broken"),
        (Some(status(1)), Some(status(0)), None, "Doubtful"),
        (Some(report("+-")), None, None, "Doubtful"),
        (None, None, Some(status(1)), "Sound"),
        (None, None, Some(status(2)), "Doubtful"),
        (None, Some(status(0)), None, "Sound"),
    ] {
        let (world, mut controls) =
            (World { gradings: Vec::new(), solution, passed_work, starter }, Controls::default());
        while let Err(request) = controls.health() {
            controls.set(request.work, world.control(request.work));
        }
        assert!(format!("{:?}", controls.health().unwrap()).starts_with(expected), "{world:?}");
    }
}

#[test]
fn the_manual_names_every_rule() {
    let page = include_str!("../../../docs/ruling.md");
    for rule in Rule::iter() {
        assert!(page.contains(&format!("`{rule}`")), "docs/ruling.md lacks `{rule}`");
    }
}
