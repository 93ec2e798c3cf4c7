//! Workers that are ready before their trials.

use crate::support::{FETCH, Lab, column, docker, text, wait_for};
use serde_json::Value;

on_each!([docker: Docker, process: Process], [the_next_worker_waits_untouched_and_no_other_is_started]);

fn gated() -> String {
    format!("ls; echo begun; until [ -e go ]; do sleep 0.1; done; {FETCH}")
}

fn await_warm(lab: &Lab) -> Value {
    let mut found = None;
    wait_for("a warm worker", || {
        found = lab.workers().into_iter().find(|worker| worker["state"] == "warm");
        found.is_some()
    });
    found.unwrap()
}

fn release_the_agent(lab: &Lab) {
    lab.await_agents(1);
    let working: Vec<Value> = lab.workers().into_iter().filter(|worker| worker["state"] == "working").collect();
    assert_eq!(working.len(), 1);
    lab.release(text(&working[0]["number"]).parse().unwrap());
}

fn the_next_worker_waits_untouched_and_no_other_is_started(lab: &Lab) {
    lab.set_checks("echo 1..1; until [ -e judge ]; do sleep 0.1; done; [ -s answer ] && echo ok 1");
    let running = lab.spawn("run -a fetch --repeat 2 --warm 3 --agent-command", &[&gated()]);
    let warm = await_warm(lab);
    assert_eq!((text(&warm["number"]), text(&warm["attempt"])), ("2".into(), "null".into()));
    lab.sh(2, "touch planted").exits(2, &["is being kept warm"]);

    // The second agent works while the first is still being graded.
    release_the_agent(lab);
    wait_for("the slot to pass on", || column(&lab.workers(), "state") == ["grading", "working"]);
    release_the_agent(lab);
    wait_for("both to be graded", || column(&lab.workers(), "state") == ["grading"; 2]);
    for worker in [1, 2] {
        wait_for("the checks to be let go", || {
            lab.sh(worker, "touch judge").status == 0 || lab.results().len() >= worker as usize
        });
    }
    running.finish().ok();

    let second = lab.show(&lab.results()[1]["attempt"]);
    assert_eq!(column(&lab.results(), "verdict"), ["pass"; 2]);
    assert_eq!(second["workers"][0], warm["id"]);
    assert_eq!(lab.read(&format!("{}/agent.log", text(&second["folder"]))), "begun\n");
    assert_eq!(lab.sql("SELECT count(*) FROM workers"), ["2"]);
    lab.assert_nothing_left();
}

#[test]
fn waiting_costs_an_agent_none_of_its_time() {
    let lab = lab!(Process);
    // Both spares wait through the first agent's time, and one through the second's too.
    let agent = format!("{FETCH}; [ -e {0}/b ] && exit; mkdir {0}/a || mkdir {0}/b; sleep 600", lab.outer.display());
    lab.run_with("run -a fetch --repeat 3 --warm 2 --timeout 4s --agent-command", &[&agent]).exits(0, &["warm"]);
    assert_eq!(column(&lab.results(), "cause"), ["timeout", "timeout", "completed"]);
}

#[test]
fn a_warm_worker_that_breaks_costs_its_trial_nothing() {
    let lab = lab!(Docker);
    let running = lab.spawn("run -a fetch --repeat 2 --retries 0 --agent-command", &[&gated()]);
    let warm = text(&await_warm(&lab)["id"]);
    docker(&format!("kill labctl-{warm}-db-1")).ok();
    running.await_text("is given up");
    release_the_agent(&lab);
    wait_for("the first result", || lab.results().len() == 1);
    release_the_agent(&lab);
    running.finish().ok();
    assert_eq!(column(&lab.results(), "verdict"), ["pass"; 2]);
    lab.assert_nothing_left();
}

#[test]
fn a_crash_or_a_cancel_leaves_no_warm_worker_and_starts_no_agent_in_one() {
    let lab = lab!(Process);
    let agent = format!("echo >>{}/agents; {}", lab.outer.display(), gated());
    let running = lab.spawn("run -a fetch --repeat 3 --agent-command", &[&agent]);
    await_warm(&lab);
    running.crash();
    lab.run("gc").ok();
    lab.assert_nothing_left();

    let resumed = lab.spawn("resume", &[]);
    await_warm(&lab);
    lab.run("cancel").ok();
    resumed.finish().exits(1, &[]);
    assert_eq!(column(&lab.results(), "cause"), ["interrupted", "cancelled"]);
    assert_eq!(lab.read("../agents"), "\n\n");
    lab.assert_nothing_left();
}

#[test]
fn no_worker_is_warmed_that_memory_has_no_room_for() {
    let lab = lab!(Process);
    lab.extend("db", "    mem_limit: 9000g");
    let ran = lab.run("run -a fetch --repeat 2 --agent-command 'sleep 3'").ok();
    assert!(!ran.stderr.contains("warming"), "{ran:?}");
    assert_eq!(lab.sql("SELECT min(removed_at) <= max(created_at) FROM workers"), ["1"]);
}

#[test]
fn a_staggered_stack_starts_no_more_workers_at_once_than_there_are_cpus() {
    let lab = lab!(Process);
    let (cpus, starting) = (std::thread::available_parallelism().unwrap().get(), lab.outer.join("starting"));
    std::fs::create_dir(&starting).unwrap();
    // Spelled from `/dev`, since a path that begins with `/tmp` would be moved into the worker.
    let count = format!("cd /dev/..{}; touch $$$$; sleep 1; ls | wc -l >>../counts; rm $$$$;", starting.display());
    lab.extend("serve", &format!("{count} {{{{ super() }}}}"));
    lab.append("stacks/neutral.yaml", "stagger: true\n");
    lab.up(&format!("--workers {}", cpus + 2));
    assert!(lab.read("../counts").lines().all(|count| count.trim().parse::<usize>().unwrap() <= cpus));
}

#[test]
fn a_stack_is_prepared_once_for_each_state_of_its_service() {
    let lab = lab!(Process);
    lab.set_env("XDG_CACHE_HOME", lab.outer.join("cache").to_str().unwrap());
    lab.append("stacks/neutral.yaml", "prepare: {service: db, command: sh, input: gift.sh}\n");
    lab.run("lint --json").exits(2, &[]);
    lab.extend("environment", "      GIFT: {{ prepared }}");
    lab.extend("serve", "{% if prepared == 'poison' %}exit 1; {% endif %}{{ super() }}");
    let up = |flags: &str| {
        let said = lab.run(&format!("up --stack neutral --workers 2 {flags}")).ok().stderr;
        let gift = lab.sh(1, r#"printf %s "$GIFT""#).ok().stdout;
        lab.run("down").ok();
        (gift, said)
    };

    for script in ["exit 1", "printf poison"] {
        lab.write("templates/gift.sh", script);
        let (gift, said) = up("");
        assert!(gift.is_empty() && said.contains("start unprepared"), "{said}");
    }

    lab.write("templates/gift.sh", "sleep 600");
    let interrupted = lab.spawn("run -a fetch --detach", &[]);
    interrupted.await_text("preparation of");
    interrupted.signal(nix::sys::signal::Signal::SIGINT);
    interrupted.finish().exits(130, &[]);
    assert_eq!(lab.sql("SELECT count(*) FROM trials WHERE state != 'done'"), ["0"]);

    lab.write("templates/gift.sh", r#"echo "\$x $PORT""#);
    let (first, again, changed) = (up(""), up("--set pids=99"), up("--set boot=1"));
    assert!(first.0.starts_with("$x 127.0.0.1:") && first.0 == again.0, "{first:?}");
    assert_eq!([first, again, changed].map(|(_, said)| said.contains("preparation of `neutral`")), [true, false, true]);
    lab.assert_nothing_left();
}
