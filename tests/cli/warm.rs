//! Tests warm workers, which labctl boots ahead of their trials, and the other ways in which it speeds up starts.

use crate::support::{
    Background, FETCH, HANG, Lab, column, docker, fetch_when_released, text, wait_for, wait_for_some,
};
use nix::sys::signal::Signal;
use serde_json::Value;

on_each!([docker: Docker, process: Process], [the_next_worker_waits_untouched_and_no_other_is_started]);

/// An agent that prints the files that it finds, and solves `fetch` once it is released.
fn waiting_agent() -> String {
    format!("ls; {}", fetch_when_released())
}

/// Waits until a worker is warm, and returns it.
fn await_warm(lab: &Lab) -> Value {
    wait_for_some("a warm worker", || lab.workers().into_iter().find(|worker| worker["state"] == "warm"))
}

fn the_next_worker_waits_untouched_and_no_other_is_started(lab: &Lab) {
    lab.set_checks("echo 1..1; until [ -e judge ]; do sleep 0.1; done; [ -s answer ] && echo ok 1");
    let running = lab.spawn("run -a fetch --repeat 2 --warm 3 --agent-command", &[&waiting_agent()]);
    let warm = await_warm(lab);
    assert_eq!(warm["number"], 2);
    assert_eq!(warm["attempt"], Value::Null);
    lab.sh(2, "touch planted").exits(2, &["is being kept warm"]);

    // The second agent works while the first is still being graded.
    lab.release_only_agent();
    wait_for("the slot to pass on", || column(&lab.workers(), "state") == ["grading", "working"]);
    lab.release_only_agent();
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
fn time_spent_warm_does_not_count_towards_the_agents_limit() {
    let lab = lab!(Process);
    // The first two agents run into their time limit. Both warm workers wait through the first, and one through both.
    let agent = format!("{FETCH}; [ -e {0}/b ] && exit; mkdir {0}/a || mkdir {0}/b; {HANG}", lab.outer.display());
    lab.run_with("run -a fetch --repeat 3 --warm 2 --timeout 4s --agent-command", &[&agent]).exits(0, &["warm"]);
    assert_eq!(column(&lab.results(), "cause"), ["timeout", "timeout", "completed"]);
}

#[test]
fn a_warm_worker_that_breaks_costs_its_trial_nothing() {
    let lab = lab!(Docker);
    let running = lab.spawn("run -a fetch --repeat 2 --retries 0 --agent-command", &[&waiting_agent()]);
    let warm = text(&await_warm(&lab)["id"]);
    docker(&format!("kill labctl-{warm}-db-1")).ok();
    lab.await_row(&format!("SELECT 1 FROM workers WHERE id = '{warm}' AND removed_at NOT NULL"));
    lab.release_only_agent();
    wait_for("the first result", || lab.results().len() == 1);
    lab.release_only_agent();
    running.finish().exits(0, &["is given up"]);
    assert_eq!(column(&lab.results(), "verdict"), ["pass"; 2]);
    lab.assert_nothing_left();
}

#[test]
fn a_crash_or_a_cancel_leaves_no_warm_worker_and_starts_no_agent_in_one() {
    let lab = lab!(Process);
    let agent = format!("echo >>{}/agents; {}", lab.outer.display(), waiting_agent());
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
    // Time is what is tested: in three seconds of an agent's turn, labctl must not begin to warm a worker.
    let ran = lab.run("run -a fetch --repeat 2 --agent-command 'sleep 3'").ok();
    assert!(!ran.stderr.contains("warming"), "{ran:?}");
    assert_eq!(lab.sql("SELECT min(removed_at) <= max(created_at) FROM workers"), ["1"]);
}

#[test]
fn a_staggered_stack_starts_no_more_workers_at_once_than_there_are_cpus() {
    let lab = lab!(Process);
    let cpus = std::thread::available_parallelism().unwrap().get();
    let starting = lab.outer.join("starting");
    std::fs::create_dir(&starting).unwrap();
    // Each `db` keeps a file in `starting` while it boots, and counts the files. Time is what is tested: a boot takes
    // a second, in which no worker beyond the limit may begin.
    // The path is spelled from `/dev`, since a path that begins with `/tmp` would be moved into the worker.
    let count = format!("cd /dev/..{}; touch $$$$; sleep 1; ls | wc -l >>../counts; rm $$$$;", starting.display());
    lab.extend("serve", &format!("{count} {{{{ super() }}}}"));
    lab.append("stacks/neutral.yaml", "stagger: true\n");
    lab.up(&format!("--workers {}", cpus + 2));
    assert!(lab.read("../counts").lines().all(|count| count.trim().parse::<usize>().unwrap() <= cpus));
}

/// What one `up` of a stack with a `prepare` step did.
#[derive(Debug)]
struct Preparation {
    /// The template's variable `prepared`, as the workers got it.
    value: String,
    /// Whether the step ran, rather than being read from the cache.
    has_run: bool,
    stderr: String,
}

/// Starts two workers, reads `$PREPARED` in one, and takes them down.
fn up_and_down(lab: &Lab, flags: &str) -> Preparation {
    let stderr = lab.run(&format!("up --stack neutral --workers 2 {flags}")).ok().stderr;
    let value = lab.sh(1, r#"printf %s "$PREPARED""#).ok().stdout;
    let batch = text(&lab.workers()[0]["batch"]);
    // The step runs in a throwaway worker.
    let has_run =
        !lab.sql(&format!("SELECT id FROM workers WHERE batch = '{batch}' AND role = 'preflight'")).is_empty();
    lab.run("down").ok();
    Preparation { value, has_run, stderr }
}

#[test]
fn a_stack_is_prepared_once_for_each_state_of_its_service() {
    let lab = lab!(Process);
    lab.set_env("XDG_CACHE_HOME", lab.outer.join("cache").to_str().unwrap());
    lab.append("stacks/neutral.yaml", "prepare: {service: db, command: sh, input: prepare.sh}\n");
    lab.run("lint --json").exits(2, &[]);
    lab.extend("environment", "      PREPARED: {{ prepared }}");
    lab.extend("serve", "{% if prepared == 'poison' %}exit 1; {% endif %}{{ super() }}");

    for script in ["exit 1", "printf poison"] {
        lab.write("templates/prepare.sh", script);
        let failed = up_and_down(&lab, "");
        assert!(failed.value.is_empty() && failed.stderr.contains("start unprepared"), "{failed:?}");
    }

    lab.write("templates/prepare.sh", HANG);
    let interrupted = lab.spawn("run -a fetch --detach", &[]);
    lab.await_row("SELECT 1 FROM workers WHERE role = 'preflight' AND removed_at IS NULL");
    interrupted.signal(nix::sys::signal::Signal::SIGINT);
    interrupted.finish().exits(130, &["preparing `neutral` once"]);
    assert_eq!(lab.sql("SELECT count(*) FROM trials WHERE state != 'done'"), ["0"]);

    lab.write("templates/prepare.sh", r#"echo "\$x $PORT""#);
    let first = up_and_down(&lab, "");
    // `pids` changes only the workspace, while `boot` changes the service that is prepared.
    let again = up_and_down(&lab, "--set pids=99");
    let changed = up_and_down(&lab, "--set boot=1");
    assert!(first.value.starts_with("$x 127.0.0.1:") && first.value == again.value, "{first:?}");
    assert_eq!([first.has_run, again.has_run, changed.has_run], [true, false, true]);
    lab.assert_nothing_left();
}

/// Starts an attempt that is graded fresh, and returns it with its grader's id once that is ready. Its agent is waiting.
fn attempt_with_early_grader(lab: &Lab) -> (Background, String) {
    lab.grade_fresh();
    let running = lab.start_attempt("", &fetch_when_released());
    let ready = "SELECT id FROM workers WHERE role = 'grader' AND state = 'working' AND attempt IS NULL";
    lab.await_row(ready);
    (running, lab.sql(ready).remove(0))
}

#[test]
fn the_last_attempts_grader_starts_while_its_agent_works_and_is_replaced_if_it_breaks() {
    for is_broken in [false, true] {
        let lab = lab!(Docker);
        let (running, grader) = attempt_with_early_grader(&lab);
        if is_broken {
            docker(&format!("kill labctl-{grader}-db-1")).ok();
        }
        lab.release_only_agent();
        let detail = lab.finish_attempt(running);
        assert_eq!([&detail["verdict"], &detail["cause"]], ["pass", "completed"]);
        assert_eq!(detail["gradings"].as_array().unwrap().len(), 1);
        let graders = lab.sql("SELECT id FROM workers WHERE role = 'grader' AND attempt NOT NULL ORDER BY rowid");
        assert_eq!((&graders[0], graders.len()), (&grader, 1 + usize::from(is_broken)));
        lab.assert_nothing_left();
    }
}

#[test]
fn a_grader_that_was_started_early_and_is_never_needed_is_removed() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let lab = lab!(Docker);
        let (running, _) = attempt_with_early_grader(&lab);
        if signal == Signal::SIGKILL {
            running.crash();
            lab.run("gc").ok();
        } else {
            running.signal(signal);
            running.finish().exits(130, &[]);
        }
        lab.assert_nothing_left();
    }
}

#[test]
fn no_more_graders_are_started_early_than_memory_has_room_for() {
    let lab = lab!(Process);
    lab.grade_fresh();
    let mut machine = sysinfo::System::new();
    machine.refresh_memory();
    // Half of the free memory then has room for one more worker.
    lab.extend("db", &format!("    mem_limit: {}m", (machine.available_memory() >> 20) * 35 / 100));
    let flags = "run -a fetch --repeat 3 --workers 3 --min-free-memory 1m --agent-command";
    let running = lab.spawn(flags, &[HANG]);
    lab.await_row("SELECT 1 FROM workers WHERE role = 'grader' AND state = 'working'");
    assert_eq!(lab.sql("SELECT count(*) FROM workers WHERE role = 'grader'"), ["1"]);
    lab.run("cancel latest").ok();
    running.finish();
    lab.assert_nothing_left();
}
