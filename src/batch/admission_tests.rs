//! Tests of [`Admission`], which decides which conditions (assignments under variants) may start attempts.
//!
//! Its main rule is that one variant's trouble never holds up another. Each test has four conditions, with the indexes
//! 0 to 3, under the variants `a` to `d`. `a` and `b` share a model endpoint, `c` has its own, and `d` has none.

use super::*;
use proptest::prelude::*;
use std::time::Duration;

/// The four conditions, once their checks have been found sound.
fn after_controls() -> Admission {
    let mut admission = before_controls();
    while let Some(condition) = admission.begin_control(1) {
        admission.control_ended(condition, &ChecksHealth::Sound);
    }
    admission
}

/// The four conditions at the start of a batch.
fn before_controls() -> Admission {
    let condition = |variant: &str, endpoint: Option<&str>| ConditionDependencies {
        name: ConditionName { variant: variant.into(), assignment: Some("fetch".into()) },
        stack: "neutral".into(),
        endpoint: endpoint.map(str::to_owned),
    };
    Admission::new(vec![
        condition("a", Some("one")),
        condition("b", Some("one")),
        condition("c", Some("two")),
        condition("d", None),
    ])
}

/// Begins an attempt and ends it with `trouble`. Returns the reason if that stops its variant.
fn fail_attempt(admission: &mut Admission, condition: usize, trouble: Trouble, now: Instant) -> Option<String> {
    admission.attempt_began(condition);
    let end = AttemptEnd::Trouble { trouble, reason: "why".into() };
    admission.attempt_ended(condition, &end, now, Time::default()).map(|stop| stop.to_string())
}

/// One word for each condition's status.
fn statuses(admission: &Admission, now: Instant) -> String {
    let word = |status: &ConditionStatus| match status {
        ConditionStatus::Ready => "ready",
        ConditionStatus::AwaitsImages => "images",
        ConditionStatus::AwaitsControl => "control",
        ConditionStatus::Paused(_) => "paused",
        ConditionStatus::MayTestProvider(_) => "test",
        ConditionStatus::Stopped(_) => "stopped",
    };
    admission.statuses(now).iter().map(word).collect::<Vec<_>>().join(" ")
}

#[test]
fn a_condition_waits_only_for_its_own_images_and_a_failed_build_stops_only_that() {
    let mut admission = before_controls();
    let now = Instant::now();
    admission.await_images(0);
    admission.await_images(1);
    // Both use one stack, so they are built in turn. Their controls wait for that.
    assert_eq!([admission.begin_build(2), admission.begin_build(2)], [Some(0), None]);
    assert_eq!(admission.begin_control(9), Some(2));
    assert_eq!(statuses(&admission, now), "images images control ready");

    assert_eq!(admission.build_ended(0, Some("no base")).unwrap().message, "variant `a`: `fetch` was not run: no base");
    assert_eq!(admission.begin_build(2), Some(1));
    assert_eq!(admission.build_ended(1, None), None);
    assert_eq!([admission.begin_control(9), admission.begin_control(9)], [Some(1), None]);
    assert_eq!(statuses(&admission, now), "stopped control control ready");
}

#[test]
fn a_failing_endpoint_pauses_its_own_variants_and_is_tested_by_one_attempt() {
    let mut admission = after_controls();
    let now = Instant::now();
    for condition in [0, 1, 0] {
        assert_eq!(fail_attempt(&mut admission, condition, Trouble::Provider, now), None);
    }
    assert_eq!(statuses(&admission, now), "paused paused ready ready");
    let later = now + Duration::from_secs(5);
    assert_eq!(statuses(&admission, later), "test test ready ready");
    admission.attempt_began(1);
    assert_eq!(statuses(&admission, later), "paused paused ready ready");
    admission.model_answered(1);
    assert_eq!(statuses(&admission, later), "ready ready ready ready");
}

#[test]
fn an_endpoint_that_was_never_reached_is_given_up_after_a_minute_and_one_that_was_is_not() {
    let mut admission = after_controls();
    let now = Instant::now();
    admission.model_answered(2);
    for seconds in [0, 59] {
        for condition in [0, 2] {
            let time = now + Duration::from_secs(seconds);
            assert_eq!(fail_attempt(&mut admission, condition, Trouble::NoConnection, time), None);
        }
    }
    let later = now + Duration::from_secs(60);
    assert!(fail_attempt(&mut admission, 0, Trouble::NoConnection, later).unwrap().contains("never been reached"));
    assert_eq!(fail_attempt(&mut admission, 2, Trouble::NoConnection, later), None);
    assert_eq!(statuses(&admission, later), "stopped paused paused ready");
}

#[test]
fn a_spent_quota_pauses_its_endpoint_until_it_is_renewed() {
    let mut admission = after_controls();
    let now = Instant::now();
    let wait = Duration::from_secs(90);
    fail_attempt(&mut admission, 2, Trouble::Quota(wait), now);
    fail_attempt(&mut admission, 2, Trouble::Quota(wait / 3), now);
    let paused =
        ConditionStatus::Paused("variant `c`: the provider's quota is spent until 1970-01-01T00:01:30.000Z".into());
    assert_eq!(admission.statuses(now + wait / 2)[2], paused);
    assert_eq!(
        [statuses(&admission, now), statuses(&admission, now + wait)],
        ["ready ready paused ready", "ready ready ready ready"]
    );
}

#[test]
fn a_refusal_stops_its_variant_at_once_and_false_starts_after_three_in_a_row() {
    let mut admission = after_controls();
    let now = Instant::now();
    assert_eq!(fail_attempt(&mut admission, 0, Trouble::Refused, now).as_deref(), Some("variant `a`: why"));
    assert_eq!(fail_attempt(&mut admission, 0, Trouble::Refused, now), None, "a stop is reported only once");
    let false_start = Trouble::AgentNeverStarted;
    for trouble in [false_start, false_start, Trouble::Provider, false_start, false_start] {
        assert_eq!(fail_attempt(&mut admission, 2, trouble, now), None);
    }
    assert_eq!(
        fail_attempt(&mut admission, 2, false_start, now).as_deref(),
        Some("variant `c`: 3 times in a row, why")
    );
    assert_eq!(statuses(&admission, now), "stopped ready stopped ready");
}

#[test]
fn a_failing_stack_is_tested_in_the_background_and_given_up_only_if_it_never_started() {
    let mut admission = after_controls();
    let now = Instant::now();
    let at = |seconds| now + Duration::from_secs(seconds);
    for _ in 0..3 {
        fail_attempt(&mut admission, 3, Trouble::Outage, now);
        fail_attempt(&mut admission, 1, Trouble::Worker, now);
    }
    assert_eq!(statuses(&admission, now), "ready paused ready ready");
    assert_eq!([at(0), at(1), at(1)].map(|time| admission.begin_stack_test(time)), [None, Some(1), None]);
    assert_eq!(admission.stack_test_ended(1, StackTest::Failed, at(1)), None);
    assert_eq!([at(2), at(3)].map(|time| admission.begin_stack_test(time)), [None, Some(1)]);
    admission.attempt_began(1);
    assert_eq!(admission.stack_test_ended(1, StackTest::NeverStarted, at(3)), None);
    admission.attempt_ended(1, &AttemptEnd::Inconclusive, at(3), Time::default());
    assert!(admission.stack_test_ended(1, StackTest::NeverStarted, at(9)).is_some());
    assert_eq!(statuses(&admission, at(9)), "ready stopped ready ready");
}

#[test]
fn paid_agents_wait_for_their_control_and_broken_checks_stop_them() {
    let mut admission = before_controls();
    let now = Instant::now();
    assert_eq!(statuses(&admission, now), "control control control ready");
    assert_eq!([(); 4].map(|()| admission.begin_control(1)), [Some(0), Some(1), Some(2), None]);
    assert!(admission.control_ended(0, &ChecksHealth::Broken("they crash".into())).is_some());
    assert_eq!(admission.control_ended(1, &ChecksHealth::Doubtful("hm".into())), None);
    assert_eq!(statuses(&admission, now), "stopped ready control ready");
}

#[test]
fn a_host_is_avoided_for_a_while_after_a_failed_start() {
    let mut admission = after_controls();
    let now = Instant::now();
    admission.worker_failed_to_start_on("two".into(), now);
    admission.worker_started_on("one");
    assert_eq!(admission.hosts_to_avoid(now), ["two"]);
    assert_eq!(admission.hosts_to_avoid(now + Duration::from_secs(30)), [""; 0]);
}

proptest! {
    #![proptest_config(crate::model::seeded_config(200))]

    #[test]
    fn no_trouble_of_one_variant_holds_up_those_on_other_endpoints(
        troubles in prop::collection::vec(prop::sample::select(vec![
            Trouble::Outage,
            Trouble::Worker,
            Trouble::AgentNeverStarted,
            Trouble::Provider,
            Trouble::Quota(Duration::from_secs(60)),
            Trouble::Refused,
        ]), 0..20),
    ) {
        let mut admission = after_controls();
        let now = Instant::now();
        for trouble in troubles {
            fail_attempt(&mut admission, 2, trouble, now);
            let all = admission.statuses(now);
            prop_assert_eq!([&all[0], &all[1], &all[3]], [&ConditionStatus::Ready; 3]);
        }
    }
}
