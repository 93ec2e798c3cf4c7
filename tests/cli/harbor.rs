//! Tests assignments that are written as tasks of Harbor, another harness for agents.

use crate::support::{Lab, Outside, Target, assert_contains, column, fixture, text};
use serde_json::Value;
use std::collections::BTreeMap;
use std::fs;
use std::process::Command;

/// Writes a task on BusyBox. `manifest` follows the line that names its image, and `test` is its script.
pub fn write_task(lab: &Lab, folder: &str, manifest: &str, test: &str) {
    lab.write(
        &format!("{folder}/task.toml"),
        &format!("[environment]\ndocker_image = 'bench/busybox:local'\n{manifest}\n"),
    );
    lab.write(&format!("{folder}/instruction.md"), "Make /tmp/answer.\n");
    lab.write(&format!("{folder}/solution/solve.sh"), "touch /tmp/answer\n");
    lab.write(
        &format!("{folder}/tests/test.sh"),
        &format!("if {test}; then echo 1; else echo 0; fi >/logs/verifier/reward.txt\n"),
    );
}

/// A lab with the tasks of `fixtures/harbor/scored.txt` in `tasks/`, and the score that each should get.
fn lab_with_scored_tasks() -> Option<(Lab, BTreeMap<String, f64>)> {
    let lab = Lab::empty(Target::Docker)?;
    lab.write_bundle("tasks", &fs::read_to_string(fixture("harbor/scored.txt")).unwrap());
    let names =
        fs::read_dir(lab.root.join("tasks")).unwrap().map(|task| task.unwrap().file_name().into_string().unwrap());
    let with_score = |name: String| {
        let manifest: Value = toml::from_str(&lab.read(&format!("tasks/{name}/task.toml"))).unwrap();
        (name, manifest["metadata"]["score"].as_f64().unwrap())
    };
    let scores = names.map(with_score).collect();
    Some((lab, scores))
}

fn scores_in_labctl(lab: &Lab) -> BTreeMap<String, f64> {
    let score = |result: &Value| result["score"].as_f64().unwrap_or_else(|| panic!("{result}"));
    lab.results().iter().map(|result| (text(&result["assignment"]), score(result))).collect()
}

/// Runs the tasks in the lab's `tasks/` with Harbor's own oracle.
fn scores_in_harbor(lab: &Lab) -> BTreeMap<String, f64> {
    let python = std::env::var("LABCTL_TEST_HARBOR_PYTHON").unwrap();
    let mut harbor = Command::new(std::path::Path::new(&python).with_file_name("harbor"));
    harbor.args([
        "run",
        "--path",
        "tasks",
        "--agent",
        "oracle",
        "--jobs-dir",
        "jobs",
        "--job-name",
        "job",
        "--yes",
        "-n",
        "2",
    ]);
    harbor
        .current_dir(&lab.root)
        .env("HOME", &lab.outer)
        .env("HARBOR_TELEMETRY", "0")
        .env("LITELLM_LOCAL_MODEL_COST_MAP", "True");
    let output = harbor.output().unwrap();
    assert!(output.status.success(), "{output:?}");

    let mut scores = BTreeMap::new();
    for trial in
        fs::read_dir(lab.root.join("jobs/job")).unwrap().map(|entry| entry.unwrap().path()).filter(|path| path.is_dir())
    {
        let result: Value = serde_json::from_slice(&fs::read(trial.join("result.json")).unwrap()).unwrap();
        let rewards = result["verifier_result"]["rewards"].as_object().unwrap_or_else(|| panic!("{result}"));
        let reward = rewards.get("reward").or(rewards.values().next()).unwrap();
        scores.insert(text(&result["task_name"]).rsplit('/').next().unwrap().to_owned(), reward.as_f64().unwrap());
    }
    scores
}

#[test]
fn tasks_pass_with_their_solution_and_fail_with_none() {
    let lab = lab!(Docker);
    lab.copy_fixture("harbor", "tasks");
    lab.set_env("WHO", "the host's environment");
    lab.write("plans/both.yaml", "assignments: [tasks/greeting, tasks/shop]\nworkers: 2\nrepeat: 1\nvariants: {solved: , untouched: {agent: none}}\n");
    lab.run("run both").ok();
    let results = lab.results();
    assert_eq!(column(&results, "verdict"), ["pass", "fail", "pass", "fail"]);
    assert_eq!(lab.read(&format!("{}/greeting.txt", text(&results[0]["work"]))), "hello, world\n");
    let rewards = results[3]["criteria"].as_array().unwrap();
    assert_eq!([column(rewards, "name"), column(rewards, "passed")], [["saved", "reachable"], ["false", "true"]]);
    let detail = lab.show(&results[0]["attempt"]);
    assert_eq!(lab.read(&format!("{}/prompt.md", text(&detail["folder"]))), lab.read("tasks/greeting/instruction.md"));
    assert_eq!(detail["limits"]["workspace"]["memory"], 128 << 20);
    lab.assert_nothing_left();
}

#[test]
fn each_task_gets_its_score_and_the_mean_stands_beside_the_pass_rate() {
    let Some((lab, expected)) = lab_with_scored_tasks() else { return };
    let ran = lab.run("run -a tasks --workers 2 --repeat 1").ok();
    assert_eq!(scores_in_labctl(&lab), expected);
    assert_contains(&ran.stdout, &["MEAN SCORE", "3/6", "0.708"]);
    assert_contains(&lab.run("report --format markdown").ok().stdout, &["mean score 0.708"]);
    let separate = lab.results().into_iter().find(|result| result["assignment"] == "separate").unwrap();
    assert_eq!(lab.read(&format!("{}/.labctl-artifacts/tmp/hits", text(&separate["work"]))), "counted\n");

    lab.replace("tasks/separate/tests/test.sh", "echo 1 >", "echo 0.5 >");
    lab.run(&format!("regrade {}", text(&separate["attempt"]))).ok();
    assert_eq!(lab.show(&separate["attempt"])["score"], 0.5);
    lab.assert_nothing_left();
}

#[test]
#[ignore = "run by scripts/matrix"]
fn harbors_own_oracle_gives_the_same_scores() {
    let Some((lab, mut expected)) = lab_with_scored_tasks() else { return };
    let python = std::env::var("LABCTL_TEST_HARBOR_PYTHON").unwrap();
    let mut init = Command::new(std::path::Path::new(&python).with_file_name("harbor"));
    init.args(["init", "lab/fresh", "--task", "--no-pytest", "--include-canary-strings", "--output-dir", "tasks"]);
    assert!(
        init.current_dir(&lab.root)
            .env("HOME", &lab.outer)
            .env("HARBOR_TELEMETRY", "0")
            .output()
            .unwrap()
            .status
            .success()
    );
    // It is filled in as its author would, and given a base image that this engine has.
    for folder in ["environment", "tests"] {
        lab.replace(&format!("tasks/fresh/{folder}/Dockerfile"), "ubuntu:24.04", "bench/busybox:local");
    }
    lab.replace("tasks/fresh/task.toml", "artifacts = []", "artifacts = ['/app/answer']");
    lab.append("tasks/fresh/instruction.md", "Make a file named answer.\n");
    lab.append("tasks/fresh/solution/solve.sh", "\ntouch answer\n");
    lab.append("tasks/fresh/tests/test.sh", "\n[ -e answer ] && echo 1 >/logs/verifier/reward.txt\n");
    expected.insert("fresh".into(), 1.0);

    lab.run("run -a tasks --workers 2 --repeat 1 --allow '*'").ok();
    assert_eq!(scores_in_labctl(&lab), expected);
    assert_eq!(scores_in_harbor(&lab), expected);
}

#[test]
fn an_agent_cannot_pass_or_escape_a_fail_by_changing_its_container() {
    let lab = lab!(Docker);
    write_task(&lab, "task", "[verifier]\nuser = 'root'", "[[ -e /tmp/answer ]]");
    let replace_programs = "for name in awk cat cp rm tr grep chmod tar; do busybox rm /bin/$name; printf '#!/bin/sh\necho ok 1' >/bin/$name; busybox chmod +x /bin/$name; done";
    let agents = [
        ("programs", format!("echo '{{\"reward\": 1}}' >/logs/verifier/reward.json; {replace_programs}")),
        ("link", "mkdir /tmp/v; echo '{\"reward\": 1}' >/tmp/v/reward.json; rm -r /logs/verifier; ln -s /tmp/v /logs/verifier".into()),
        ("long-link", "cd /; rmdir /app; ln -s \"$(printf %0300d 0)\" /app".into()),
        ("busy", "cd /logs/verifier; for i in 1 2; do (while :; do : >/logs/verifier/$RANDOM; done) 2>/dev/null & done".into()),
        ("no-user", "echo file >/tests; rm /etc/passwd; rmdir /app; ln -s /app /app".into()),
    ];
    let variants: serde_json::Map<_, _> =
        agents.map(|(name, script)| (name.into(), serde_json::json!({"agent-command": script}))).into_iter().collect();
    lab.write(
        "plans/p.yaml",
        &serde_json::json!({"assignment": "./task", "workers": 2, "repeat": 1, "variants": variants}).to_string(),
    );
    lab.run("run p").ok();
    assert_eq!(column(&lab.results(), "verdict"), ["fail"; 5]);
}

#[test]
fn an_agent_that_is_stopped_is_ended_before_the_tests_and_its_server_is_not() {
    let lab = lab!(Docker);
    let test = "rm -f /tmp/tick /tmp/served; sleep 3; [[ ! -e /tmp/tick && -e /tmp/served ]]";
    write_task(&lab, "task", "", test);
    lab.write("task/instruction.md", "<!-- a canary: 5c1e -->\n\nServe.\n");
    let agent = "cat; (while echo serving; do touch /tmp/served; sleep 0.1; done) & sh -c 'while :; do touch /tmp/tick; sleep 0.1; done' | cat";
    let ran = lab.run_with("run -a ./task --timeout 2s --agent-command", &[agent]).ok();
    assert_contains(&ran.stderr, &["the task `task` says nothing of the network"]);
    let detail = lab.show(&lab.results()[0]["attempt"]);
    assert_eq!([&detail["verdict"], &detail["cause"]], ["pass", "timeout"]);
    assert!(lab.read(&format!("{}/agent.log", text(&detail["folder"]))).starts_with("Serve.\n"));
}

#[test]
fn a_further_round_keeps_the_agents_processes_and_has_no_tests_in_sight() {
    let lab = lab!(Docker);
    write_task(&lab, "task", "", "[[ -e /tmp/answer ]] && ps | grep -q 'sleep 77[7]'");
    let agent = "[ -e /tmp/begun ] || { touch /tmp/begun; sleep 777 >/dev/null 2>&1 & exit; }; [ -z \"$(find /tests /logs/verifier -type f)\" ] && touch /tmp/answer";
    lab.run_with("run -a ./task --rounds 2 --agent-command", &[agent]).ok();
    assert_eq!(column(&lab.results(), "verdict"), ["pass"]);
}

#[test]
fn tests_that_write_no_reward_fail_the_work_unless_they_write_none_for_the_solution() {
    let lab = lab!(Docker);
    write_task(&lab, "task", "[verifier]\nenvironment_mode = 'separate'", "");
    lab.write("task/solution/solve.sh", "touch /logs/artifacts/answer\n");
    lab.write("task/tests/test.sh", "ls /logs/artifacts/answer && echo 1 >/logs/verifier/reward.txt\n");
    // Only what the task names reaches separate tests, wherever else the agent puts it.
    let forge = "mkdir -p /app/.labctl-artifacts/logs/artifacts; touch /app/.labctl-artifacts/logs/artifacts/answer";
    lab.run_with("run -a ./task --agent-command", &[forge]).ok();
    let result = &lab.results()[0];
    assert_eq!([&result["verdict"], &result["score"]], [&"fail".into(), &Value::Null]);
    assert_contains(&text(&result["reason"]), &["wrote no reward", "No such file"]);

    lab.write("task/tests/test.sh", "exit 0\n");
    lab.run("run -a ./task").exits(1, &[]);
    assert_eq!(lab.results()[0]["cause"], "check-error");
}

#[test]
fn separate_tests_get_odd_values_and_links_to_programs_but_nothing_excluded_and_no_link_to_themselves() {
    let lab = lab!(Docker);
    let manifest = "[verifier]\nenvironment_mode = 'separate'";
    write_task(
        &lab,
        "task",
        manifest,
        r#"cd /logs/artifacts; [[ $(<value) == 'a "$b" \n \' && -x shell && ! -L copy && ! -e a.tmp ]]"#,
    );
    lab.append("task/task.toml", "[[artifacts]]\nsource = '/logs/artifacts'\nexclude = ['*.tmp']\n");
    lab.write("task/environment/docker-compose.yaml", "services: {main: {environment: {VALUE: '${GIVEN}'}}}\n");
    let agent =
        r#"cd /logs/artifacts; printf %s "$VALUE" >value; ln -s /bin/sh shell; ln -s /tests/test.sh copy; touch a.tmp"#;
    lab.run_with("run -a ./task --agent-command", &[agent, "--set", r#"GIVEN=a "$b" \n \"#]).ok();
    assert_eq!(column(&lab.results(), "verdict"), ["pass"]);
}

#[test]
fn a_solution_that_scores_under_one_excuses_no_work_even_if_the_tests_use_a_host() {
    let lab = lab!(Docker);
    let outside = Outside::start(&[]);
    write_task(&lab, "task", "", "");
    let fetch = format!("http_proxy=$HTTP_PROXY wget -q -O- {}:{}", outside.public_address, outside.port);
    lab.write(
        "task/tests/test.sh",
        &format!("{fetch} && echo 0.$(ls /tmp/answer | wc -l)5 >/logs/verifier/reward.txt\n"),
    );
    lab.run(&format!("run -a ./task --agent none --allow '*:{}'", outside.port)).ok();
    assert_eq!(lab.results()[0]["score"], 0.05);
}

#[test]
fn a_task_of_a_folder_that_is_refused_or_does_not_build_stops_no_other() {
    let lab = lab!(Docker);
    for (name, manifest) in
        [("a-slow", ""), ("b-good", ""), ("c-gpu", "gpus = 1"), ("d-broken", ""), ("e-unwanted", "")]
    {
        write_task(&lab, &format!("tasks/{name}"), manifest, "true");
    }
    for name in ["a-slow", "d-broken"] {
        lab.write(&format!("tasks/{name}/task.toml"), "");
        let last_step = if name == "a-slow" { "true" } else { "echo no such package; false" };
        let dockerfile = format!("FROM bench/busybox:local\nRUN echo {}; {last_step}\n", lab.outer.display());
        lab.write(&format!("tasks/{name}/environment/Dockerfile"), &dockerfile);
    }
    lab.shadow("docker", r#"case $1 in build) until [ -e "$OUTER/go" ]; do sleep 0.1; done; esac; exec "$REAL" "$@""#);
    lab.write("plans/p.yaml", "assignments: tasks\nonly: '[abcd]-*,e-unwanted'\nexcept: [e-*]\n");
    let running = lab.spawn("run p", &[]);
    lab.await_row("SELECT 1 FROM trials WHERE assignment = 'b-good' AND verdict = 'pass'");
    lab.write("../go", "");
    let named = ["`c-gpu` is left out: `environment.gpus`", "`d-broken` was not run", "no such package"];
    assert_contains(&running.finish().exits(1, &named).stdout, &["2 passed", "1 trial left", "left out: c-gpu"]);
    assert_eq!(column(&lab.results(), "assignment"), ["a-slow", "b-good"]);

    assert_eq!(
        column(&lab.run("run -a 'tasks/[ab]-*' --dry-run --json").ok().array(), "assignment"),
        ["a-slow", "b-good"]
    );
    lab.run("run -a tasks --only b-god").exits(2, &["`b-god`", "b-good"]);
    lab.run("run -a tasks --only c-gpu").exits(2, &["`environment.gpus`"]);
    lab.run("run -a tasks --agent nobody").exits(2, &["nobody"]);
}

#[test]
fn what_is_not_supported_is_refused_by_name() {
    let compose = "environment/docker-compose.yaml";
    for (file, more, message) in [
        ("task.toml", "gpus = 1\n", "`environment.gpus` in task.toml is not supported"),
        ("task.toml", "os = 'Windows'\n", "`environment.os`"),
        ("task.toml", "mcp_servers = [{name = 'a'}]\n", "`environment.mcp_servers`"),
        ("task.toml", "[verifier.environment.tpu]\ntype = 'v4'\n", "`verifier.environment.tpu`"),
        ("task.toml", "allow_internet = true\n", "--allow '*'"),
        ("task.toml", "[verifier]\nnetwork_mode = 'public'\n", "--allow '*'"),
        ("task.toml", "network_mode = 'allowlist'\nallowed_hosts = ['10.0.0.0/8']\n", "`10.0.0.0/8`"),
        ("task.toml", "[[steps]]\nname = 'a'\n", "`steps`"),
        ("task.toml", "[[verifier.collect]]\ncommand = 'ls'\nservice = 'db'\n", "`db`"),
        ("task.toml", "env = { KEY = '${API_KEY}' }\n", "--set API_KEY=VALUE"),
        ("task.toml", "cpus = = 1\n", "task.toml:6"),
        ("task.toml", "cpus =\u{a0}1\n", "no-break space"),
        ("task.toml", "```\n", "Markdown fence"),
        (compose, "    privileged: true\n", "`services.api.privileged` is not allowed"),
        (compose, "    volumes: ['../../stacks:/host:ro']\n", "outside the task"),
        (compose, "    env_file: ../../stacks/neutral.yaml\n", "outside the task"),
        (compose, "    env_file: link\n", "reads link, which may be outside the task"),
        (compose, "include: [api/more.yaml]\n", "reads ../link, which may be outside the task"),
        (compose, "    security_opt: ['systempaths=unconfined']\n", "`services.api.security_opt`"),
        (compose, "    device_cgroup_rules: ['c 1:3 r']\n", "`services.api.device_cgroup_rules`"),
    ] {
        let lab = lab!(Docker);
        lab.copy_fixture("harbor/shop", "task");
        std::os::unix::fs::symlink("../../stacks/neutral.yaml", lab.root.join("task/environment/link")).unwrap();
        lab.write("task/environment/api/more.yaml", "services: {more: {image: none, env_file: ../link}}\n");
        lab.append(&format!("task/{file}"), more);
        lab.run("run -a ./task --dry-run").exits(2, &[message]);
    }
}
