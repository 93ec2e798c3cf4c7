//! Tests that a batch keeps the inputs that it began with, whatever is edited afterwards.

use crate::support::{FETCH, Lab, assert_contains, column, docker, fetch_when_released, text};

/// Overwrites each kind of input with something that would make a trial fail.
fn break_inputs(lab: &Lab) {
    lab.set_checks("exit 1");
    for name in
        ["templates/neutral.yaml.j2", "stacks/neutral.yaml", "assignments/fetch/assignment.md", "hints/docs/tip"]
    {
        lab.write(name, "{{ broken");
    }
}

#[test]
fn edits_and_a_moved_tag_do_not_reach_a_running_batch() {
    let lab = lab!(Docker);
    let tag = format!("moving:{}", getrandom::u32().unwrap());
    docker(&format!("tag bench/busybox:local {tag}")).ok();
    let id = docker(&format!("image inspect --format '{{{{.Id}}}}' {tag}")).ok().stdout;
    lab.write("hints/docs/tip", "tip\n");
    let agent = format!("cat - $LABCTL_HINTS/tip /moved >seen; {}", fetch_when_released());
    let running = lab
        .spawn(&format!("run -a fetch --repeat 2 --warm 0 --hints docs --set image={tag} --agent-command"), &[&agent]);
    lab.await_agents(1);
    break_inputs(&lab);
    lab.write("../image/Dockerfile", "FROM bench/busybox:local\nRUN echo moved >/moved\n");
    docker(&format!("build --quiet --tag {tag} {}/image", lab.outer.display())).ok();
    lab.release(1);
    lab.await_row("SELECT 1 FROM results");
    lab.release_only_agent();
    running.finish().ok();
    docker(&format!("rmi {tag}")).ok();

    let results = lab.results();
    assert_eq!(column(&results, "verdict"), ["pass"; 2]);
    assert_eq!(
        lab.read(&format!("{}/seen", text(&results[1]["work"]))),
        "Put the page at http://db:9925/health in a file named `answer`, in /app.\n\nThere is reading material in `/labctl/hints`.\ntip\n"
    );
    let pins = lab.show(&results[1]["attempt"])["pins"].to_string();
    assert_contains(&pins, &[id.trim(), "checks fetch", "hints docs", "command sha256:"]);
    let shown = lab.run(&format!("show {}", text(&results[1]["attempt"]))).ok().stdout;
    assert_contains(&shown, &["Pins", id.trim(), "prompt"]);
}

#[test]
fn down_grades_with_the_checks_that_up_froze() {
    let lab = lab!(Process);
    lab.up("--assignment fetch");
    break_inputs(&lab);
    lab.sh(1, FETCH).ok();
    assert_eq!(column(&lab.run("down --json").ok().array(), "verdict"), ["pass"]);
}

#[test]
fn two_batches_differ_in_their_pins_only_where_the_operator_changed_something() {
    let lab = lab!(Process);
    lab.append("stacks/neutral.yaml", "versions: {tool: echo 1.10}\n");
    let before = lab.attempt("", FETCH)["pins"].as_object().unwrap().clone();
    assert_eq!(before["tool version (neutral)"], "1.10");
    lab.append("assignments/fetch/checks/run", "# edited\n");
    let after = lab.attempt("", FETCH)["pins"].clone();
    assert_eq!(Vec::from_iter(before.keys().filter(|name| before[*name] != after[name])), ["checks fetch"]);
}
