//! Tests how guidance is given to an agent, what is recorded of its use, and what reports and comparisons say of it.

use crate::harbor::write_task;
use crate::support::{FETCH, Lab, assert_contains, column, files_containing, text};
use serde_json::{Value, json};

/// An agent that takes every kind of guidance, and runs `command`.
fn write_agent(lab: &Lab, command: &str) {
    let places = json!({"instructions": "~/own/rules.md", "skills": "~/own/my skills", "mcp": "claude-code"});
    lab.write("agents/own.yaml", &json!({"command": command, "guidance": places}).to_string());
}

fn write_plan(lab: &Lab, keys: Value) {
    let mut plan = json!({"assignment": "fetch", "workers": 2, "repeat": 2});
    plan.as_object_mut().unwrap().extend(keys.as_object().unwrap().clone());
    lab.write("plans/p.yaml", &plan.to_string());
}

fn agent_log(lab: &Lab, result: &Value) -> String {
    lab.read(&format!(".labctl/attempts/{}/agent.log", text(&result["attempt"])))
}

on_each!([docker: Docker, bubblewrap: Bubblewrap, process: Process, #[ignore = "run by scripts/matrix"] kubernetes: Kubernetes], [guidance_is_frozen_placed_and_kept_out_of_the_work]);

fn guidance_is_frozen_placed_and_kept_out_of_the_work(lab: &Lab) {
    lab.write("notes/rules.md", "\u{feff}MARK-rules\r\n");
    lab.write(
        "pack/.claude/skills/one/SKILL.md",
        "---\r\ndescription: Use: always\r\n---\r\nMARK-skill, in a line that is long\r\n",
    );
    lab.write("tools/serve", "#!/bin/sh\r\ncat \"${0%/*}/data\"\r\n");
    lab.write("tools/data", "MARK-data\n");
    let run_server = r#""$(sed 's/.*"command":"\([^"]*\)".*/\1/' "$LABCTL_MCP")""#;
    write_agent(
        lab,
        &format!(
            r#"cat ~/own/rules.md ~/own/my\ skills/*/SKILL.md; {run_server}; grep -c "$PASSWORD" "$LABCTL_MCP"; {FETCH}"#
        ),
    );
    lab.grade_fresh();
    lab.set_checks(r#"! ls ~/own "$LABCTL_CHECKS/../guidance" 2>/dev/null | grep -q ."#);
    let guidance = "--instructions notes/rules.md --skill pack --mcp 'tool=./tools/serve ${PASSWORD}'";
    lab.run(&format!("run -a fetch --agent own {guidance} --until 0s")).exits(1, &[]);
    for folder in ["notes", "pack", "tools"] {
        std::fs::remove_dir_all(lab.root.join(folder)).unwrap();
    }
    lab.run("resume").ok();
    let result = &lab.results()[0];
    let expected =
        "MARK-rules\n---\nname: one\ndescription: Use: always\n---\nMARK-skill, in a line that is long\nMARK-data\n1\n";
    assert_eq!([agent_log(lab, result), text(&result["verdict"])], [expected, "pass"]);
    assert_eq!(files_containing(text(&result["work"]).as_ref(), "MARK-").len(), 0);
    let detail = lab.show(&result["attempt"]);
    assert_eq!(
        detail["uptake"]["items"],
        json!([{"kind": "skills", "name": "skills/one/SKILL.md", "missing": false, "step": 2}])
    );
    assert_contains(&detail["pins"].to_string(), &["instructions (default)", "skills (default)", "mcp (default)"]);
}

#[test]
fn a_harbor_tasks_own_skills_and_servers_are_given_and_stay_out_of_a_home_that_is_the_work_folder() {
    let lab = lab!(Docker);
    let server = "mcp_servers = [{name = 'api', url = 'http://main:1/', headers = {key = 'is ${TOKEN}'}}]";
    write_task(
        &lab,
        "task",
        &format!("workdir = '/root'\nskills_dir = '/skills'\nenv = {{HOME = '/root'}}\n{server}"),
        "true",
    );
    lab.replace("task/task.toml", "docker_image = 'bench/busybox:local'\n", "");
    lab.write(
        "task/environment/Dockerfile",
        "FROM bench/busybox:local\nRUN mkdir -p /skills/a && echo MARK-a >/skills/a/SKILL.md\n",
    );
    write_agent(&lab, r#"cat ~/own/*/a/SKILL.md "$LABCTL_MCP""#);
    lab.run("run -a ./task --agent own --set TOKEN=t").ok();
    let result = &lab.results()[0];
    assert_contains(
        &agent_log(&lab, result),
        &["MARK-a\n", r#"{"type":"sse","url":"http://main:1/","headers":{"key":"is t"}}"#],
    );
    assert_eq!(files_containing(text(&result["work"]).as_ref(), "MARK-").len(), 0);
    lab.run("run -a ./task --set TOKEN=t --agent-command true").exits(2, &["`command` cannot take skills"]);
}

#[test]
fn guidance_that_cannot_be_given_is_refused_by_name() {
    let lab = lab!(Process);
    lab.copy_fixture("guidance", "");
    lab.write("skills/bare/SKILL.md", "# No front matter\n");
    lab.write("docs/site/a.md", "a");
    write_agent(&lab, "true");
    for (flags, message) in [
        ("--agent-command true --instructions house", "`command` cannot take instructions"),
        ("--agent mini-swe-agent --model m --skill tables", "`mini-swe-agent` cannot take skills"),
        ("--agent codex --mcp a=http://db/sse", "which uses `sse`"),
        ("--agent own --instructions absent", "no file of instructions `absent`"),
        ("--agent own --skill table", "tables"),
        ("--agent own --skill bare", "skills/bare/SKILL.md has no `description`"),
        ("--agent own --skill tables --skill skills/tables/SKILL.md", "two skills are called `tables`"),
        ("--agent own --mcp 'node server.js'", "NAME=COMMAND"),
        ("--agent own --mcp 'a.b=true'", "cannot be the name"),
        ("--agent own --mcp https://mcp.example.com/", "cannot reach the MCP server `mcp`"),
        ("--agent own --mcp 'a=run ${PATH}'", "${PATH}, which the workspace does not have"),
        (r#"--agent own --mcp '{"a": {"command": "x", "arg": []}}'"#, "`arg`"),
        ("--docs-url docs.example.com", "no docs to serve"),
        ("--docs site --docs-url docs", "a dot"),
        ("--docs site --docs-url docs.example.com", "cannot serve documentation, for `docs` or `docs-url`"),
    ] {
        lab.set_env("OPENAI_API_KEY", "made-up");
        lab.run(&format!("run -a fetch {flags}")).exits(2, &[message]);
    }
    lab.run("run -a fetch --instructions house --skill tables --mcp catalogue").ok();

    // A server that cannot start is not the agent's failure.
    lab.run("run -a fetch --retries 0 --agent own --mcp a=absent-program").exits(1, &["no program `absent-program`"]);
    assert_eq!(lab.results()[0]["cause"], "infrastructure");
    lab.replace("agents/own.yaml", "~/own/rules.md", "AGENTS.md");
    lab.run("lint").exits(2, &[]);
}

#[test]
fn variants_that_give_the_same_are_warned_of_and_hints_are_always_announced() {
    let lab = lab!(Process);
    for name in ["a", "copy"] {
        lab.write(&format!("hints/{name}/tip"), "tip\n");
    }
    lab.write("instructions/rules.md", "rules\n");
    write_agent(&lab, "cat");
    let variants = json!({
        "plain": {"instructions": []}, "usual": {"instructions": [], "vars": {"boot": 0}},
        "told": null, "one": {"hints": "a"}, "two": {"hints": "copy"},
    });
    write_plan(&lab, json!({"agent": "own", "repeat": 1, "instructions": "rules", "variants": variants}));
    let same = ["`plain` and `usual` give their agents the same thing", "variants `one` and `two` give"];
    assert_contains(&lab.run("lint").ok().stdout, &same);
    assert!(!lab.run("run p").exits(0, &same).stderr.contains("`told` "));
    let is_announced = lab.results().into_iter().map(|result| agent_log(&lab, &result).contains("reading material"));
    assert_eq!(Vec::from_iter(is_announced), [false, false, false, true, true]);
}

#[test]
fn pages_and_comparisons_say_who_read_what() {
    let lab = lab!(Docker);
    for (name, guide, other) in
        [("old", "wrong", "same"), ("new", "right", "same"), ("aside", "wrong", "<b>edited</b>")]
    {
        lab.write(&format!("docs/{name}/guide.md"), &format!("[Next](next.md)\n{guide}\n"));
        lab.write(&format!("docs/{name}/other.md"), other);
    }
    let agent = format!(
        "for page in guide guide.md next next.html; do wget -q -O- $LABCTL_DOCS$page; done | grep -q right && {FETCH}; true"
    );
    let variants = json!({"old": {"docs": "old"}, "new": {"docs": "new"}, "aside": {"docs": "aside"}});
    write_plan(&lab, json!({"agent-command": agent.replace("grep -q", "grep"), "variants": variants}));
    lab.run("run p").ok();

    let rows = lab.run("results --pages --variant new --json").ok().array();
    let columns = ["page", "attempts", "passed", "missing"].map(|name| column(&rows, name).join(" "));
    assert_eq!(columns, ["guide.md /next other.md", "2 2 0", "2 2 0", "false true false"]);
    assert_contains(
        &lab.run("results --pages").ok().stdout,
        &["old: 0 of 2", "LINKED FROM", "READ BY NOBODY", "association, not cause"],
    );

    let met = lab.run("compare old new").ok().stdout;
    assert_contains(&met, &["guide.md (changed; read by 2 of 2)", "-wrong\n    +right", "too few trials"]);
    assert!(!met.contains("sha256"), "{met}");
    let unmet = lab.run("compare old aside --json").ok().json();
    assert_contains(&text(&unmet["text"]), &["Nobody read the change (0 of 2)"]);
    assert_eq!([&unmet["trials_needed"], &unmet["b"]["graded"]], [&Value::Null, &2.into()]);

    for (format, edit) in [("html", "+&#60;b&#62;edited"), ("markdown", r"added: \<b\>edited")] {
        let report = lab.run(&format!("report --format {format}")).ok().stdout;
        assert_contains(
            &report,
            &["What the agents read", "linked from guide.md", "read by 0 of 2", "Read by nobody", edit],
        );
    }
}

on_each!([docker_hints: Docker, bubblewrap_hints: Bubblewrap], [a_hint_that_is_used_in_silence_is_never_called_unread]);

fn a_hint_that_is_used_in_silence_is_never_called_unread(lab: &Lab) {
    lab.write("hints/h/answer", "ok\n");
    lab.write("hints/h/unused", "no\n");
    let agent = r#"cp "$LABCTL_HINTS/answer" .; ls -l "$LABCTL_HINTS""#;
    write_plan(
        lab,
        json!({"agent-command": agent, "repeat": 1, "variants": {"plain": null, "helped": {"hints": "h"}}}),
    );
    lab.run("run p").ok();
    let changes = &lab.run("compare plain helped --json").ok().json()["changes"];
    let counts = changes["files"].as_array().unwrap().iter().map(|file| text(&file["read"]["attempts"]));
    // A read-only mount keeps no access times.
    let expected = if lab.results()[0]["runtime"] == "docker" { ["1", "0"] } else { ["null"; 2] };
    assert_eq!(Vec::from_iter(counts), expected);
}

#[test]
fn checks_solutions_and_secrets_are_never_frozen_as_guidance() {
    let lab = lab!(Docker);
    lab.use_node_workspace();
    write_agent(&lab, "true");
    lab.write("docs/site/guide.md", "# Guide\n");
    std::os::unix::fs::symlink(lab.root.join("assignments/fetch"), lab.root.join("docs/site/task")).unwrap();
    lab.write("skills/tables/SKILL.md", "---\ndescription: Tables\n---\n");
    lab.write("skills/tables/scripts/.env.local", "KEY=1");
    let server = "server=cat assignments/fetch/assignment.md";
    lab.run_with("run -a fetch --agent own --docs site --skill tables --mcp", &[server]).ok();
    let frozen = lab.sql("SELECT path FROM inputs WHERE path LIKE 'docs/%' OR path LIKE 'guidance/%'").join("\n");
    assert_contains(&frozen, &["task/assignment.md", "server/assignment.md", "SKILL.md"]);
    assert!(["checks", "solution", ".env"].iter().all(|hidden| !frozen.contains(hidden)), "{frozen}");

    lab.run("run -a fetch --docs site --docs-url example.com --allow mcp.example.com")
        .exits(2, &["`mcp.example.com` cannot be allowed"]);
}
