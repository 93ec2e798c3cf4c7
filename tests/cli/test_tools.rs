//! Runs real test tools as an assignment's checks, and tests the verdicts and the criteria that labctl gives.

use crate::support::{column, fixture, text};

/// The commands whose output has a result for each test.
const WITH_CRITERIA: [&str; 16] = [
    "node --test --test-reporter=tap node.cjs",
    "node --test --test-reporter=junit node.cjs",
    r#"node --test --test-reporter=tap --test-reporter-destination=stdout --test-reporter=junit --test-reporter-destination="$LABCTL_JUNIT" node.cjs"#,
    "bats math.bats",
    "bats --timing math.bats",
    "bats --formatter junit math.bats",
    "prove --verbose t",
    "prove --verbose --timer t",
    "tap --disable-coverage --allow-empty-coverage tap.cjs",
    "tap --disable-coverage --allow-empty-coverage --reporter junit tap.cjs",
    "mocha --reporter tap globals.test.js",
    "mocha --reporter xunit globals.test.js",
    "vitest run --globals --reporter tap globals.test.js",
    "vitest run --globals --reporter junit globals.test.js",
    r#"JEST_JUNIT_OUTPUT_FILE="$LABCTL_JUNIT" jest --reporters=jest-junit"#,
    r#"pytest --junitxml="$LABCTL_JUNIT""#,
];

/// The commands that print their own format.
const WITH_SUMMARY: [&str; 19] = [
    "node --test --test-reporter=spec node.cjs",
    "node --test --test-reporter=dot node.cjs",
    "TERM=xterm bats --pretty math.bats",
    "prove t",
    "tap --disable-coverage --allow-empty-coverage --reporter base tap.cjs",
    "mocha globals.test.js",
    "mocha --reporter json globals.test.js",
    "vitest run --globals globals.test.js",
    "jest",
    "jest --json",
    "pytest",
    "pytest -q",
    "python3 -m unittest test_math",
    "go test -count=1 ./...",
    "go test -count=1 -v ./...",
    "go test -count=1 -json ./...",
    "cargo test --offline",
    "cargo test --offline --quiet",
    "make",
];

#[test]
#[ignore = "run by scripts/matrix"]
fn every_tool_gives_the_right_verdict_whatever_becomes_of_its_status() {
    let lab = lab!(Process);
    lab.write_bundle("assignments/fetch/starter", &std::fs::read_to_string(fixture("test-tools.txt")).unwrap());
    lab.up("-a fetch");
    let tools = std::env::var("LABCTL_TEST_TOOLS").unwrap();
    let path = format!("{tools}/node_modules/.bin:{tools}/bin:{}", std::env::var("PATH").unwrap());
    let rustup = std::env::var("RUSTUP_HOME").unwrap_or_default();
    let set_up = format!("export PATH='{path}' RUSTUP_HOME='{rustup}' GOTOOLCHAIN=local GOPROXY=off");
    lab.sh(1, &format!("ln -s '{tools}/node_modules' .")).ok();
    let check = |before: &str, command: &str, after: &str| {
        lab.set_checks(&format!("{set_up}\n{before} broken\n{command} </dev/null\n{after}"));
        lab.run("check 1 --json").json()
    };

    for command in WITH_CRITERIA.iter().chain(&WITH_SUMMARY) {
        let runs = [check("rm -f", command, ""), check("touch", command, ""), check("touch", command, "exit 0")];
        assert_eq!(column(&runs, "verdict"), ["pass", "fail", "fail"], "{command}: {runs:#?}");
        let [passing, failing, again] = runs.map(|run| run["criteria"].as_array().unwrap().clone());
        assert_eq!(column(&failing, "name"), column(&again, "name"), "{command}");
        let failed = failing.iter().find(|criterion| criterion["passed"] == false && criterion["skipped"] == false);
        let failed = text(&failed.unwrap()["name"]);
        assert!(column(&passing, "name").contains(&failed), "{command}: {failed}");
        assert!(
            failed.ends_with(if WITH_CRITERIA.contains(command) { "subtracts" } else { "checks/run" }),
            "{command}: {failed}"
        );
        println!("{command}: {}", column(&failing, "name").join(" | "));
    }
}
