//! Tests what every runtime must do alike. Each function runs once on each runtime.

use crate::support::{
    Background, FETCH, HANG, Lab, Tally, assert_contains, column, files_containing, is_running, text, unique_sleep,
    wait_for,
};
use std::fs;
use std::path::Path;

on_every_runtime!(
    workers_stay_up_until_down_saves_them,
    exec_passes_on_streams_and_status,
    a_batch_is_graded_and_recorded,
    the_agent_gets_its_prompt_starter_and_hints,
    variables_reach_the_workspace_unchanged,
    secrets_reach_the_workspace_and_are_hidden_in_what_is_saved,
    every_process_ends_with_its_worker,
    a_service_that_exits_shows_its_last_lines,
    a_service_that_never_gets_healthy_is_given_up,
    services_wait_for_what_they_depend_on,
    a_services_exit_and_restart_are_recorded,
);

/// The part of the contract that is worth a Pod's slow start in every run of the tests.
#[test]
fn a_cluster_holds_workers_and_runs_a_batch() {
    workers_stay_up_until_down_saves_them(&lab!(Kubernetes));
    a_batch_is_graded_and_recorded(&lab!(Kubernetes));
}

fn workers_stay_up_until_down_saves_them(lab: &Lab) {
    assert_eq!(column(&lab.up("--workers 2"), "number"), ["1", "2"]);
    let third = &lab.up("--assignment fetch")[0];
    assert_eq!(third["number"], 3);
    assert_eq!(third["runtime"], lab.runtime());
    assert_eq!(column(&lab.workers(), "state"), ["held"; 3]);
    lab.sh(1, "echo one >note").ok();
    lab.run_with(&format!("exec {} -- sh -c", text(&third["id"])), &[FETCH]).ok();
    assert_eq!(lab.sh(2, "ls").ok().stdout, "");
    assert_contains(&lab.run("logs 3").ok().stdout, &["db        | ", "response:200"]);

    let blank = &lab.run("down 1 --json").ok().array()[0];
    assert_eq!([&blank["verdict"], &blank["cause"]], ["none", "completed"]);
    assert_eq!(fs::read_to_string(Path::new(&text(&blank["work"])).join("note")).unwrap(), "one\n");
    assert_eq!(column(&lab.workers(), "number"), ["2", "3"]);
    assert_eq!(column(&lab.run("down --json").ok().array(), "verdict"), ["none", "pass"]);
    lab.assert_nothing_left();
    lab.run("down").exits(0, &["No workers are up"]);
}

fn exec_passes_on_streams_and_status(lab: &Lab) {
    lab.set_env("OPERATORS_KEY", "private");
    lab.up("");
    lab.write("input", &"line\n".repeat(100_000));
    let mut command = lab.command("exec 1 -- sh -c", &["cat; echo \"[$OPERATORS_KEY]\" >&2; exit 7"]);
    command.stdin(fs::File::open(lab.root.join("input")).unwrap());
    let ran = Background::start(command).finish().exits(7, &[]);
    assert!(ran.stdout == lab.read("input") && ran.stderr == "[]\n", "{}", ran.stderr);
    assert_eq!(lab.run("exec 1 --service db -- sh -c 'cat $SITE/health'").ok().stdout, "ok\n");
    assert!([126, 127].contains(&lab.run("exec 1 -- no-such-program").status));
    lab.run("exec 1 --service bd -- true").exits(2, &["no service `bd`"]);
    assert_contains(
        &lab.sql("SELECT text FROM events WHERE kind = 'exec'").join("\n"),
        &["exit 7", "no-such-program in `workspace` of worker 1"],
    );
}

fn a_batch_is_graded_and_recorded(lab: &Lab) {
    lab.run("run compare --repeat 1").ok();
    assert_eq!(lab.tally(), Tally { pass: 1, fail: 1, none: 0, unfinished: 0 });
    let results = lab.results();
    assert_eq!(column(&results, "verdict"), ["pass", "fail"]);
    assert_eq!(column(&results, "runtime"), [lab.runtime(); 2]);
    assert_eq!(column(results[1]["criteria"].as_array().unwrap(), "name"), ["exists", "holds the page"]);
    let detail = lab.show(&results[0]["attempt"]);
    assert_eq!(
        Vec::from_iter(detail["phases"].as_object().unwrap().keys()),
        ["starting", "working", "saving", "grading", "removing"]
    );
    for usage in detail["usage"].as_array().unwrap() {
        assert!(usage["peak_memory"].as_u64() > Some(0) && usage["cpu_seconds"].is_number(), "{usage}");
    }
    assert_contains(&lab.read(&format!("{}/logs/db.log", text(&detail["folder"]))), &["response:200"]);
    lab.assert_nothing_left();
}

fn the_agent_gets_its_prompt_starter_and_hints(lab: &Lab) {
    lab.write("assignments/fetch/starter/lib/given", "given\n");
    lab.write("hints/short/tip.md", "tip\n");
    lab.write("hints/long/other.md", "other\n");
    lab.append("assignments/fetch/assignment.md", "See {{ hints }}.\n");
    let agent = r#"cat >prompt; echo more >>lib/given; cat "$LABCTL_HINTS"/*; ls "$LABCTL_SUPPLIES"; echo "$DB/health in a file named \`answer\`, in $PWD." "See $LABCTL_HINTS." >real"#;
    let detail = lab.attempt("--hints short", agent);
    let saved = |name: &str| lab.read(&format!("{}/{name}", text(&detail["folder"])));
    assert_eq!(saved("agent.log"), "tip\nhints\ninbox\nnote\nprompt.md\n");
    assert_eq!(saved("work/lib/given"), "given\nmore\n");
    assert_eq!(saved("work/prompt"), saved("prompt.md"));
    assert_eq!(saved("prompt.md").replace(".\nSee", ". See"), format!("Put the page at {}", saved("work/real")));
    assert_eq!(detail["hints"], "short");
}

fn variables_reach_the_workspace_unchanged(lab: &Lab) {
    let values = [
        "no",
        "1.10",
        "2026-02-11",
        "1_000",
        "0x1F",
        "a$b ${HOME} $$",
        "it's \"so\"",
        "two\nlines: here",
        "",
        "~",
        "é#\\",
    ];
    let environment: String = (0..values.len()).map(|n| format!("      V{n}: {{{{ vars.v{n} }}}}\n")).collect();
    lab.extend("environment", &environment);
    // `1.10` comes from the stack's file, where YAML would take it for a number. The rest come from flags.
    lab.replace("stacks/neutral.yaml", "vars:\n", "vars:\n  v1: 1.10\n");
    let mut flags: Vec<String> = values.iter().enumerate().map(|(n, value)| format!("--set=v{n}={value}")).collect();
    flags.remove(1);
    lab.run_with("up --stack neutral", &Vec::from_iter(flags.iter().map(String::as_str))).ok();
    let script: String = (0..values.len()).map(|n| format!("printf '%s|' \"$V{n}\";")).collect();
    assert_eq!(lab.sh(1, &script).ok().stdout, values.join("|") + "|");
}

fn secrets_reach_the_workspace_and_are_hidden_in_what_is_saved(lab: &Lab) {
    lab.set_checks("echo 1..1; echo \"not ok 1 - $PASSWORD\"; echo \"# $PASSWORD\"; echo $PASSWORD >&2");
    // In upper case labctl does not recognise the secret, which is how the test learns it.
    let detail = lab.attempt("", "echo \"it is $PASSWORD\"; echo $PASSWORD | tr a-f A-F >uppercase");
    let folder = text(&detail["folder"]);
    let password = lab.read(&format!("{folder}/work/uppercase")).trim().to_lowercase();
    assert_eq!(password.len(), 32);
    assert_eq!(lab.read(&format!("{folder}/agent.log")), "it is [secret]\n");
    let holders = files_containing(&lab.root, &password);
    assert_eq!(Vec::from_iter(holders.iter().map(|file| file.file_name().unwrap())), [".env"]);
}

fn every_process_ends_with_its_worker(lab: &Lab) {
    let hidden = unique_sleep();
    let neighbour = unique_sleep();
    lab.up("--workers 2");
    for (worker, sleep) in [(1, &hidden), (2, &neighbour)] {
        lab.sh(worker, &format!("(env -i setsid {sleep} >/dev/null 2>&1 &)")).ok();
        wait_for("the sleeper to start", || is_running(sleep));
    }
    lab.run("down 1").ok();
    assert!(!is_running(&hidden) && is_running(&neighbour));
    lab.run("down").ok();
    assert!(!is_running(&neighbour));
    lab.assert_nothing_left();
}

fn a_service_that_exits_shows_its_last_lines(lab: &Lab) {
    lab.extend("serve", "echo early; echo the settings are wrong; exit 0");
    lab.run("up --stack neutral")
        .exits(1, &["the service `db` exited with status 0", "| the settings are wrong", "hint: "]);
    assert_eq!(column(&lab.results(), "cause"), ["infrastructure"]);
    lab.assert_nothing_left();
}

fn a_service_that_never_gets_healthy_is_given_up(lab: &Lab) {
    lab.extend("serve", &format!("echo still warming up; {HANG}"));
    lab.append("stacks/neutral.yaml", "ready_timeout: 8s\n");
    lab.run("up --stack neutral")
        .exits(1, &["the service `db` was not ready within 8s", "| still warming up", "ready_timeout"]);
    lab.assert_nothing_left();
}

fn services_wait_for_what_they_depend_on(lab: &Lab) {
    let seed = r#"  seed:
    image: {{ vars.image }}
    command: [sh, -c, 'busybox wget -q -O "$$OUT/seeded" "$$DB/health"']
    environment: {OUT: /app, DB: "http://db:9925"}
    depends_on: {db: {condition: service_healthy}}
    volumes: ["work:/app"]
    networks: [lab]
    x-host: {programs: [busybox]}
volumes: {work: {}}"#;
    lab.extend("services", seed);
    lab.extend(
        "workspace",
        "    volumes: ['work:/app']\n    depends_on: {seed: {condition: service_completed_successfully}}",
    );
    // Time is what is tested: `db` takes a second to boot, so a `seed` that did not wait would find nothing.
    lab.up("--set boot=1");
    assert_eq!(lab.sh(1, "cat seeded").ok().stdout, "ok\n");
    assert_eq!(lab.run("down --json").ok().array()[0]["warnings"], serde_json::json!([]));
}

fn a_services_exit_and_restart_are_recorded(lab: &Lab) {
    lab.extend(
        "serve",
        r#"echo ok >"$$SITE/health"; echo $$$$ >"$$SITE/pid"; exec busybox httpd -f -p "$$PORT" -h "$$SITE""#,
    );
    lab.up("");
    lab.extend("db", "    restart: always");
    lab.up("");
    let kill_db =
        |worker: usize| lab.run_with(&format!("exec {worker} --service db -- sh -c"), &["kill $(cat $SITE/pid)"]);
    let db_of = |worker: usize| lab.workers()[worker - 1]["services"][0].clone();
    kill_db(1);
    wait_for("the service to exit", || db_of(1)["status"] == "exited");
    kill_db(2);
    wait_for("the service to restart", || {
        let db = db_of(2);
        db["status"] == "ready" && db["restarts"] == 1
    });
    lab.sh(2, FETCH).ok();
    assert_eq!(
        column(&lab.run("down --json").ok().array(), "warnings"),
        [r#"["`db` died with status 143"]"#, r#"["`db` restarted 1 time"]"#]
    );
}
