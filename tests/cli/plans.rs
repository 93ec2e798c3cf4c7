//! Tests plans and the batches that run unattended from them: variants, detaching, deadlines, pauses and notifications.

use crate::support::{Tally, Terminal, assert_contains, column, fetch_when_released, text, wait_for};
use serde_json::{Value, json};

#[test]
fn variants_alternate_and_flags_override_the_plan() {
    let lab = lab!(Auto);
    let matrix = lab.run("run compare --dry-run --json").ok().array();
    assert_eq!(column(&matrix, "variant"), ["fetches", "idles", "idles", "fetches", "fetches", "idles"]);
    assert_eq!(column(&matrix, "repeat"), ["1", "1", "2", "2", "3", "3"]);
    let with_flags = "run plans/compare.yaml --dry-run --repeat 1 --agent reference -a fetch -a crud";
    assert_contains(
        &lab.run(with_flags).ok().stdout,
        &["2 assignments × 2 variants × 1 repeat = 4 trials, on 2 workers"],
    );
    assert_eq!(column(&lab.run_with(with_flags, &["--json"]).ok().array(), "agent"), ["reference"; 4]);
    assert!(!lab.root.join(".labctl").exists());
}

#[test]
fn every_flag_of_run_is_also_a_key_of_a_plan() {
    let lab = lab!(Auto);
    let help = lab.run("run --help").ok().stdout;
    let flags =
        help.lines().filter_map(|line| line.split_whitespace().take(2).find_map(|word| word.strip_prefix("--")));
    let flags: Vec<&str> = flags.filter(|flag| !["help", "lab"].contains(flag)).collect();
    assert!(flags.len() > 20, "{flags:?}");
    for flag in flags {
        lab.write("plans/one.yaml", &format!("{flag}: [[1]]\n"));
        let ran = lab.run("run one --dry-run").exits(2, &[]);
        assert!(!ran.stderr.contains("unknown key"), "{flag}");
    }
}

#[test]
fn each_variant_gets_its_own_condition() {
    let lab = lab!(Process);
    lab.write("hints/docs/tip", "tip");
    lab.extend("environment", "      LEVEL: {{ vars.level }}");
    let plan = "assignment: fetch\nvars: {level: 1.10}\nagent-command: echo $LEVEL $LABCTL_MODEL $(cat $LABCTL_HINTS/tip 2>/dev/null)\n\
                variants:\n  plain:\n  helped: {hints: docs, model: large, vars: {level: 2}}\n";
    lab.write("plans/two.yaml", plan);
    lab.run("run two").ok();
    let logs = lab.results().into_iter().map(|result| lab.read(&format!("{}/../agent.log", text(&result["work"]))));
    assert_eq!(Vec::from_iter(logs), ["1.10\n", "2 large tip\n"]);
}

#[test]
fn a_detached_batch_is_seen_cancelled_and_resumed_from_elsewhere() {
    let lab = lab!(Process);
    let mut terminal = Terminal::start(
        lab.command("run -a fetch --repeat 4 --warm 0 --detach --agent-command", &[&fetch_when_released()]),
    );
    assert_eq!(terminal.finish(), Some(0));
    drop(terminal);
    // Releases the next agent, once `done` attempts have ended.
    let finish_one = |done: usize| {
        wait_for("the next attempt", || {
            lab.results().len() == done && lab.workers().iter().any(|worker| worker["state"] == "working")
        });
        lab.release(1);
    };
    finish_one(0);
    wait_for("the first result", || lab.results().len() == 1);
    lab.await_agents(1);
    let batch = &lab.run("ps --json").ok().json()["batches"][0];
    assert_eq!(batch["state"], "running");
    assert_eq!(batch["trials"], json!({"waiting": 2, "running": 1, "done": 1}));
    assert!(batch["seconds_left"].is_number() && batch["active_at"].is_string());
    lab.run("down 1").exits(2, &["belongs to a batch that is running"]);

    lab.run("cancel --after-current").ok();
    finish_one(1);
    wait_for("the batch to stop", || lab.run("ps --json").json()["batches"][0]["state"] == "waiting");
    assert_eq!(column(&lab.results(), "verdict"), ["pass"; 2]);

    lab.run("resume --detach").ok();
    lab.await_agents(1);
    lab.run("cancel").ok();
    lab.assert_nothing_left();
    let cancelled = &lab.results()[2];
    assert!(cancelled["cause"] == "cancelled" && cancelled["final"] == true && cancelled["work"].is_string());
    assert_contains(
        &lab.read(&format!(".labctl/{}.log", text(&batch["batch"]))),
        &["stopped (cancelled): 2 passed, 0 failed, 1 with no verdict; 1 trial left"],
    );
}

#[test]
fn nothing_starts_after_the_deadline() {
    let lab = lab!(Process);
    // Time is what is tested: the deadline passes while the first agent waits.
    let running = lab.spawn("run -a fetch --repeat 2 --until 6s --agent-command", &[&fetch_when_released()]);
    running.await_text("starting nothing more");
    lab.release(1);
    running.finish().exits(1, &["labctl resume"]);
    assert_eq!(lab.tally(), Tally { pass: 1, fail: 0, none: 0, unfinished: 1 });
    let resumed = lab.spawn("resume", &[]);
    lab.await_agents(1);
    lab.release(1);
    resumed.finish().ok();
}

#[test]
fn json_streams_the_event_log() {
    let lab = lab!(Docker);
    let running = lab.spawn("run -a fetch --json --agent-command", &[&fetch_when_released()]);
    lab.await_agents(1);
    running.await_text(r#""kind":"start""#);
    lab.release(1);
    let events: Vec<Value> =
        running.finish().ok().stdout.lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    assert_eq!(column(&events, "kind"), ["start", "exec", "end", "summary"]);
    assert_eq!(events[2]["result"]["verdict"], "pass");
}

#[test]
fn low_disk_or_memory_pauses_the_batch_and_notifies_the_operator() {
    for (flag, reason) in [("--min-free-disk", "of disk is free"), ("--min-free-memory", "of memory is free")] {
        let lab = lab!(Process);
        let running = lab.spawn(&format!("run -a fetch {flag} 9000t --notify 'cat >>told'"), &[]);
        wait_for("the pause", || text(&lab.run("ps --json").ok().json()["batches"][0]["paused"]).contains(reason));
        assert_contains(&lab.run("ps").ok().stdout, &[reason]);
        lab.run("cancel").ok();
        running.finish().exits(1, &["paused"]);
        let told: Vec<Value> = lab.read("told").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
        assert_eq!(column(&told, "state"), ["paused", "stopped"]);
        assert_eq!(lab.sql("SELECT count(*) FROM attempts"), ["0"]);
    }
}

#[test]
fn a_webhook_gets_the_summary() {
    use std::io::{Read, Write};
    let lab = lab!(Process);
    lab.set_env("NO_PROXY", "127.0.0.1");
    lab.set_env("no_proxy", "127.0.0.1");
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let hook = std::thread::spawn(move || {
        let (mut caller, _) = listener.accept().unwrap();
        let mut request = Vec::new();
        // The body ends with the summary's sentence, whose last word is "verdict".
        while !request.ends_with(b"verdict\"}") {
            let mut byte = [0];
            caller.read_exact(&mut byte).unwrap();
            request.extend(byte);
        }
        caller.write_all(b"HTTP/1.1 204 No Content\r\n\r\n").unwrap();
        String::from_utf8(request).unwrap()
    });
    let ran = lab.run(&format!("run -a fetch --notify http://{address}/hook")).ok();
    assert!(!ran.stderr.contains("notification"), "{ran:?}");
    assert_contains(&hook.join().unwrap(), &["POST /hook", r#""state":"finished""#, r#""pass":1"#]);
    lab.run("run -a fetch --notify false").exits(0, &["could not send the notification"]);
}

#[test]
fn a_blank_agent_is_an_error_and_other_blank_keys_are_absent() {
    let lab = lab!(Auto);
    for (keys, place) in [
        ("agent:\n", "p.yaml:2"),
        ("agent_command: ' '\n", "p.yaml:2"),
        ("variants:\n  a:\n    agent: none\n  b:\n    agent:\n", "p.yaml:6"),
        ("variants:\n  mine:\n    agent-command: # to do\n", "p.yaml:4"),
    ] {
        lab.write("plans/p.yaml", &format!("assignments: [fetch]\n{keys}"));
        lab.run("run p --dry-run").exits(2, &["is blank", place]);
    }
    lab.write("plans/p.yaml", "assignments: [fetch]\nmodel:\nvariants:\n  a:\n    vars:\n    hints:\n");
    lab.append("stacks/neutral.yaml", "save:\n  ignore:\n");
    lab.run("run p --dry-run").ok();
}

#[test]
fn the_marks_of_pasting_are_named_at_their_line_in_every_file() {
    for (file, content) in [
        ("plans/p.yaml", "repeat: 2\nassignments: [fetch]\n"),
        ("agents/a.yaml", "needs_model: false\ncommand: ls\n"),
        ("stacks/s.yaml", "stagger: true\ntemplate: harper.yaml.j2\n"),
        ("assignments/fetch/assignment.yaml", "tier: 1\nstack: neutral\n"),
        ("templates/neutral.yaml.j2", "x-a: 1\nx-b: 2\nservices: {workspace: {image: a, working_dir: /a}}\n"),
        ("prices.yaml", "a: 1,1,1\nb: 1,1,1\n"),
        ("hosts.yaml", "# Engines.\nhosts: []\n"),
        ("kubernetes.yaml", "namespace: a\nisolation: firewall\n"),
    ] {
        let lab = lab!(Auto);
        let (first, rest) = content.split_once('\n').unwrap();
        for (pasted, name, line) in [
            (format!("```yaml\n{content}```\n"), "Markdown fence", 1),
            (format!("{first}\n{}", rest.replacen(": ", ":\u{a0}", 1)), "no-break space", 2),
        ] {
            lab.write(file, &pasted);
            let linted = lab.run("lint").exits(2, &[]);
            crate::support::assert_contains(&(linted.stdout + &linted.stderr), &[name, &format!("{file}:{line}")]);
        }
    }
}
