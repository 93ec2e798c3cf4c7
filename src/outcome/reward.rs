//! Turns the reward that a Harbor task's tests have written into criteria and a score.
//!
//! A reward of 1 or more passes. Where there are several and one is called `reward`, that one alone decides.

use super::TestReport;
use crate::model::Criterion;
use serde_json::{Map, Value};

/// The name of a task's only or main reward.
const MAIN_REWARD: &str = "reward";

const MAX_REWARDS: usize = 10_000;
const MAX_SHOWN_CHARACTERS: usize = 200;

/// What the tests have left in `/logs/verifier`.
pub enum RewardFile {
    /// The text of `reward.json`: an object whose values are numbers.
    Json(String),
    /// The text of `reward.txt`: one number.
    Text(String),
    Missing,
}

/// A file that Harbor would not take gives a report with a fault.
pub fn read_reward(file: RewardFile) -> TestReport {
    let rewards = match &file {
        RewardFile::Json(text) => parse_json(text).ok_or(("reward.json", "an object of numbers", text)),
        RewardFile::Text(text) => {
            parse_number(text).map(|value| vec![(MAIN_REWARD.into(), value)]).ok_or(("reward.txt", "a number", text))
        }
        RewardFile::Missing => return TestReport::with_fault("tests/test.sh wrote no reward".into()),
    };
    match rewards {
        Ok(rewards) => report_of(rewards),
        Err((name, expected, text)) => {
            TestReport::with_fault(format!("{name} must hold {expected}, and holds {:?}", shortened(text.trim())))
        }
    }
}

fn report_of(rewards: Vec<(String, f64)>) -> TestReport {
    let main = rewards.iter().find(|(name, _)| name == MAIN_REWARD).map(|(_, value)| *value);
    let only = if let [(_, value)] = rewards[..] { Some(value) } else { None };
    let as_criterion = |(name, value): (String, f64)| Criterion {
        passed: value >= 1.0,
        skipped: main.is_some() && name != MAIN_REWARD,
        evidence: format!("reward: {value}"),
        name: shortened(&name),
    };
    let criteria = rewards.into_iter().map(as_criterion).collect();
    // The file is written whole or not at all, so no control is needed to show that the tests ran to their end.
    TestReport { criteria, has_plan: true, plan_came_first: true, fault: None, score: main.or(only) }
}

/// Python counts `true` and `false` as numbers, so Harbor does too.
fn parse_json(text: &str) -> Option<Vec<(String, f64)>> {
    let object = serde_json::from_str::<Map<String, Value>>(text).ok().filter(|object| object.len() <= MAX_REWARDS)?;
    object.into_iter().map(|(name, value)| Some((name, value.as_f64().or(value.as_bool().map(f64::from))?))).collect()
}

fn parse_number(text: &str) -> Option<f64> {
    text.trim().parse().ok().filter(|value: &f64| value.is_finite())
}

fn shortened(text: &str) -> String {
    text.chars().take(MAX_SHOWN_CHARACTERS).collect()
}

#[cfg(test)]
mod tests {
    use super::RewardFile::{Json, Missing, Text};
    use super::*;
    use crate::model::Verdict;
    use crate::outcome::{CheckRun, CommandEnd};

    #[test]
    fn each_form_of_reward_gives_its_verdict_and_score() {
        for (file, verdict, score) in [
            (Text("1\n".into()), Verdict::Pass, Some(1.0)),
            (Text(" +1e0 \r\n".into()), Verdict::Pass, Some(1.0)),
            (Text("2".into()), Verdict::Pass, Some(2.0)),
            (Text(".95".into()), Verdict::Fail, Some(0.95)),
            (Text("-1".into()), Verdict::Fail, Some(-1.0)),
            (Json(r#"{"a, b: c": 0, "reward": true}"#.into()), Verdict::Pass, Some(1.0)),
            (Json(r#"{"reward": 0.5, "style": 1}"#.into()), Verdict::Fail, Some(0.5)),
            (Json(r#"{"accuracy": 1}"#.into()), Verdict::Pass, Some(1.0)),
            (Json(r#"{"a": 1, "b": 0}"#.into()), Verdict::Fail, None),
            (Json("{}".into()), Verdict::None, None),
            (Json("1".into()), Verdict::None, None),
            (Json(r#"{"reward": "1"}"#.into()), Verdict::None, None),
            (Json(r#"{"reward": 1e999}"#.into()), Verdict::None, None),
            (Text(String::new()), Verdict::None, None),
            (Text("inf".into()), Verdict::None, None),
            (Text("1\n1\n".into()), Verdict::None, None),
            (Missing, Verdict::None, None),
        ] {
            let run = CheckRun { report: Some(read_reward(file)), end: CommandEnd::Status(0), ..CheckRun::default() };
            let grade = run.standalone_grade();
            assert_eq!((grade.verdict, grade.score), (verdict, score), "{run:?}");
        }
    }
}
