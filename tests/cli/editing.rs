//! Tests the commands that help to write a lab's files: `init`, `render`, `lint`, `--watch` and the manuals.

use crate::support::{AWAIT_RELEASE, Lab, Tally, Target, Terminal, assert_contains, column, docker, text};
use serde_json::{Value, json};
use std::fs;

fn empty_lab() -> Lab {
    Lab::empty(Target::Auto).unwrap()
}

/// Saves a file as many editors do: writes another, and renames it into place.
fn save_by_rename(lab: &Lab, name: &str, content: &str) {
    lab.write("../next", content);
    fs::rename(lab.outer.join("next"), lab.root.join(name)).unwrap();
}

/// `name`, with a final `.yaml` changed to `.yml`.
fn with_yml_extension(name: &str) -> String {
    match name.strip_suffix(".yaml") {
        Some(stem) => format!("{stem}.yml"),
        None => name.to_owned(),
    }
}

/// What `lint` lists under `severity` (`errors` or `warnings`), each as "file:line message".
fn problems(lab: &Lab, severity: &str) -> Vec<String> {
    let report = lab.run("lint --json").json();
    let line = |problem: &Value| {
        format!("{}:{} {}", text(&problem["place"]["file"]), problem["place"]["line"], text(&problem["message"]))
    };
    report[severity].as_array().unwrap().iter().map(line).collect()
}

#[test]
fn init_writes_a_clean_lab_and_overwrites_nothing() {
    let lab = empty_lab();
    lab.write("plans/sample.yaml", "repeat: 7\n");
    assert_eq!(lab.run("init --json").ok().json()["kept"], json!(["plans/sample.yaml"]));
    assert_eq!(lab.read("plans/sample.yaml"), "repeat: 7\n");
    fs::remove_file(lab.root.join("plans/sample.yaml")).unwrap();
    assert_eq!(lab.run("init --json").ok().json()["written"], json!(["plans/sample.yaml"]));
    lab.run("init assignment search").ok();
    lab.run("init assignment search").exits(2, &["already"]);
    lab.run("init assignment ../up").exits(2, &["cannot be a name"]);
    let report = lab.run("lint --json").ok().json();
    assert_eq!([&report["errors"], &report["warnings"]], [&json!([]); 2]);
    lab.run("render --diff").exits(0, &["renders just as the shipped"]);
    assert_contains(&lab.read(".gitignore"), &[".labctl"]);

    // Each file's first line points at a schema that knows all of its keys.
    for file in ["stacks/harper.yaml", "plans/sample.yaml", "assignments/search/assignment.yaml"] {
        let content = lab.read(file);
        let reference = content.lines().next().unwrap().split_once("$schema=").unwrap().1;
        let schema: Value =
            serde_json::from_str(&lab.read(&format!("{}/{reference}", file.rsplit_once('/').unwrap().0))).unwrap();
        let keys: serde_json::Map<String, Value> = serde_yaml::from_str(&content).unwrap();
        assert!(
            schema["additionalProperties"] == false && keys.keys().all(|key| schema["properties"].get(key).is_some()),
            "{file}"
        );
    }
    assert!(lab.run("schema plan").ok().json()["properties"]["agent-command"].is_object());
}

#[test]
fn a_few_lines_add_a_service_and_render_shows_only_those() {
    let lab = empty_lab();
    lab.run("init").ok();
    lab.write("templates/cached.yaml.j2", "{% extends 'harper.yaml.j2' %}\n{% block services %}\n  cache:\n    <<: *hardened\n    image: redis:7.4\n{% endblock %}\n");
    lab.write("stacks/cached.yaml", &lab.read("stacks/harper.yaml").replace("template: harper", "template: cached"));
    let diff = lab.run("render --stack cached --diff").ok().stdout;
    assert_contains(&diff, &["--- shipped harper", "+  cache:", "+    image: \"redis:7.4\"", "+    read_only: true"]);
    assert_eq!(diff.lines().filter(|line| line.starts_with('-')).count(), 1);
    assert_eq!(
        lab.run("render --json").ok().json()["services"]["workspace"]["environment"]["HARPER_PASSWORD"],
        "${LABCTL_SECRET_HARPER}"
    );
}

#[test]
fn lint_reports_every_mistake_at_once_each_at_its_line() {
    let lab = lab!(Auto);
    lab.write(
        "stacks/two.yaml",
        "template: two.yaml.j2\nvars: {image: a, memory: 1g}\nwaive: [root, writable-root, no-limits, floating-tag]\n",
    );
    let template = "x-base: &base\n  privileged: true\nservices:\n  workspace:\n    <<: *base\n    image: {{ vars.imgae }}\n    mem_limit: {{ vars.memroy }}\n    \
                    working_dir: /app\n    enviroment: {}\n    command: [echo, $HOME]\n";
    lab.write("templates/two.yaml.j2", template);
    lab.write("templates/unused.j2", "ok\n{% for %}\n");
    lab.write("stacks/three.yaml", "template: neutral.yaml.j2\nvras: {}\nready_timeout: soon\nwaive: [rot]\n");
    lab.write("agents/own.yaml", "command: a\ncommand: b\n");
    lab.write("plans/night.yaml", "repeat: 2\nassignments: [fetsh]\n");
    lab.write("plans/tabbed.yaml", "variants:\n\tone: {}\n");
    lab.append("assignments/fetch/assignment.yaml", "teir: 1\n");
    let found = problems(&lab, "errors");
    let expected = [
        "stacks/three.yaml:2 unknown key `vras`",
        "stacks/three.yaml:3 `ready_timeout`: `soon` is not a duration",
        "stacks/three.yaml:4 `waive` cannot be `rot`",
        "templates/two.yaml.j2:6 `vars.imgae` is not defined",
        "templates/two.yaml.j2:7 `vars.memroy` is not defined",
        "templates/two.yaml.j2:2 `services.workspace.privileged` is not allowed",
        "templates/two.yaml.j2:9 Compose has no key `enviroment`",
        "templates/unused.j2:2 syntax error",
        "agents/own.yaml:2 duplicate entry",
        "assignments/fetch/assignment.yaml:5 unknown key `teir`",
        "plans/night.yaml:2 there is no assignment `fetsh`",
        "plans/tabbed.yaml:2 a tab is used for indenting",
    ];
    assert!(
        found.len() == expected.len() && found.iter().zip(expected).all(|(found, start)| found.starts_with(start)),
        "{found:#?}"
    );
    let shown = lab.run("lint").exits(2, &[]).stdout;
    assert_contains(
        &shown,
        &["2 | vras: {}\n  | ^\nhint: did you mean `vars`?", "write {{ vars.HOME }}", "12 errors, 1 warning"],
    );
}

#[test]
fn lint_reports_what_compose_refuses() {
    let lab = lab!(Docker);
    lab.extend("db", "\n    colour: blue");
    lab.set_env("DOCKER_HOST", &format!("unix://{}/no-engine", lab.outer.display()));
    assert_contains(&problems(&lab, "errors").concat(), &["templates/extended.yaml.j2:3 ", "Compose refuses"]);
}

#[test]
fn each_rule_is_named_and_can_be_waived() {
    let errors = [
        ("container-name", "db", "    container_name: fixed"),
        ("host-port", "db", "    ports: ['8080:80']"),
        ("shared-name", "services", "volumes: {data: {name: fixed}}"),
        ("host-namespace", "db", "    pid: host"),
        ("privileged", "db", "    privileged: 'true'"),
        ("capabilities", "db", "    cap_add: [NET_ADMIN]"),
        ("devices", "db", "    devices: [/dev/null]"),
        ("host-mount", "db", "    volumes: ['/srv:/srv']"),
        ("docker-socket", "db", "    volumes: ['/run:/host:ro']"),
    ];
    for (rule, block, content) in errors {
        let lab = lab!(Auto);
        lab.extend(block, content);
        lab.run("up --stack neutral").exits(2, &[&format!("[{rule}]"), "templates/extended.yaml.j2:2"]);
        lab.replace("stacks/neutral.yaml", "waive: [", &format!("waive: [{rule}, "));
        lab.run("render --stack neutral").ok();
    }
    let lab = lab!(Auto);
    lab.replace("stacks/neutral.yaml", "waive:", "#");
    lab.extend("services", "  cache: {image: redis, networks: [lab]}");
    assert_contains(
        &problems(&lab, "warnings").concat(),
        &["[no-limits]", "[root]", "[writable-root]", "[no-health-check]", "[floating-tag]"],
    );
    lab.run("lint").ok();
}

#[test]
fn a_waiver_takes_effect_and_is_recorded_and_a_seccomp_profile_passes_through() {
    let lab = lab!(Docker);
    let name = format!("fixed-{}", getrandom::u32().unwrap());
    let profile = json!({"defaultAction": "SCMP_ACT_ALLOW", "syscalls": [{"names": ["symlink", "symlinkat"], "action": "SCMP_ACT_ERRNO"}]});
    lab.write("templates/profiles/strict.json", &profile.to_string());
    lab.extend(
        "workspace",
        &format!("    container_name: {name}\n    security_opt: ['seccomp=./profiles/strict.json']"),
    );
    lab.replace("stacks/neutral.yaml", "waive: [root,", "waive: [container-name, devices, root,");
    lab.up("");
    docker(&format!("exec {name} touch file")).ok();
    lab.sh(1, "ln -s file link").exits(1, &["not permitted"]);
    assert_eq!(
        lab.run("down --json").ok().array()[0]["waivers"],
        json!(["no-limits", "root", "writable-root", "container-name"])
    );
    lab.assert_nothing_left();
}

#[test]
fn lint_watches_saves_of_every_kind() {
    let lab = lab!(Auto);
    let watch = lab.spawn("lint --watch", &[]);
    let stack = lab.read("stacks/neutral.yaml");
    watch.await_text("0 errors");
    save_by_rename(&lab, "stacks/neutral.yaml", &stack.replace("memory:", "memroy:"));
    watch.await_text("`vars.memory` is not defined");
    lab.write("stacks/neutral.yaml", &stack.replace("256m", "300m"));
    watch.await_text("-    mem_limit: \"256m\"");
    watch.await_text("+    mem_limit: \"300m\"");
    lab.write("agents/new.yaml", "comand: a\n");
    watch.await_text("unknown key `comand`");
}

#[test]
fn up_watch_applies_valid_edits_keeps_the_work_and_ignores_broken_edits() {
    let lab = lab!(Docker);
    let batch = lab
        .spawn("run -a fetch --agent-command", &[&format!("echo begun; {AWAIT_RELEASE}; echo ${{EDIT:-ok}} >answer")]);
    lab.await_agents(1);
    let watch = lab.spawn("up --stack neutral --watch", &[]);
    watch.await_text("watching for edits");
    lab.sh(2, "echo mine >note").ok();
    let template = lab.read("templates/neutral.yaml.j2");
    let before = column(&lab.workers(), "id");

    for (mistake, message) in [("{{ vars.absent }}", "is not defined"), ("exit 4;", "exited with status 4")] {
        save_by_rename(
            &lab,
            "templates/neutral.yaml.j2",
            &template.replace("{% block serve %}", &format!("{{% block serve %}}{mistake}")),
        );
        watch.await_text(message);
        assert_eq!(column(&lab.workers(), "id"), before);
    }
    save_by_rename(&lab, "templates/neutral.yaml.j2", &template.replace("      DB:", "      EDIT: applied\n      DB:"));
    watch.await_text("applied the edit to 1 worker");
    assert_eq!(lab.sh(2, "echo $EDIT; cat note").ok().stdout, "applied\nmine\n");
    watch.signal(nix::sys::signal::Signal::SIGINT);
    watch.finish().exits(130, &[]);

    lab.release(1);
    batch.finish().ok();
    assert_eq!(lab.tally(), Tally::all_passed(1));
    assert_eq!(column(&lab.workers(), "state"), ["held"]);
}

#[test]
fn utf16_with_no_byte_order_mark_is_refused_with_how_to_save_it() {
    for name in ["stacks/neutral.yaml", "assignments/fetch/assignment.md", "assignments/fetch/checks/run"] {
        let lab = lab!(Process);
        let utf16: Vec<u8> = lab.read(name).encode_utf16().flat_map(u16::to_le_bytes).collect();
        fs::write(lab.root.join(name), utf16).unwrap();
        lab.run("run -a fetch").exits(2, &[name, "no byte order mark", "save it as UTF-8"]);
        lab.run("lint").exits(2, &[]);
    }
}

#[test]
fn encodings_line_endings_and_yml_extensions_make_no_difference() {
    let utf16 = |text: &str, unit: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{text}").encode_utf16().flat_map(unit).collect::<Vec<u8>>()
    };
    let encodings: [&dyn Fn(&str) -> _; 3] = [
        &|text| format!("\u{feff}{}", text.replace('\n', "\r\n")).into(),
        &|text| utf16(&text.replace('\n', "\r\n"), u16::to_le_bytes),
        &|text| utf16(text, u16::to_be_bytes),
    ];
    let clean = lab!(Process).run("render --stack neutral").ok().stdout;
    for encode in encodings {
        let lab = lab!(Process);
        lab.write(
            "plans/compare.yaml",
            "# a comment\nassignment: fetch\nrepeat: '1'\ntimeout: 1h30m\nmax-disk: 4GiB\nhints:\n",
        );
        lab.write("plans/nothing.yaml", "");
        for name in [
            "stacks/neutral.yaml",
            "templates/neutral.yaml.j2",
            "plans/compare.yaml",
            "assignments/fetch/assignment.yaml",
            "assignments/fetch/assignment.md",
            "assignments/fetch/checks/run",
        ] {
            let content = encode(&lab.read(name));
            fs::remove_file(lab.root.join(name)).unwrap();
            fs::write(lab.root.join(with_yml_extension(name)), content).unwrap();
        }
        assert_eq!(lab.run("render --stack neutral").ok().stdout, clean);
        lab.run("run compare").ok();
        assert_eq!(lab.tally(), Tally::all_passed(1));
        assert_eq!(column(lab.results()[0]["criteria"].as_array().unwrap(), "passed"), ["true"; 2]);
        lab.run("run nothing --dry-run").ok();
        lab.write("stacks/neutral.yaml", "");
        lab.run("render --stack neutral").exits(2, &["both stacks/neutral.yml and stacks/neutral.yaml"]);
    }
}

#[test]
fn files_that_are_or_expand_too_large_are_refused() {
    // Both are small files whose YAML aliases multiply.
    let wide = format!("vars:\n  a: &a [{}]\n  b: [{}]\n", "1,".repeat(20_000), "*a,".repeat(20_000));
    let mut deep = "l0: &l0 [a]\n".to_owned();
    for level in 1..30 {
        deep += &format!("l{level}: &l{level} [*l{0}, *l{0}, *l{0}]\n", level - 1);
    }
    for (file, content, message) in [
        ("stacks/neutral.yaml", wide, "expands to more than"),
        ("templates/neutral.yaml.j2", deep, "does not render to YAML"),
        (
            "templates/neutral.yaml.j2",
            format!("{{% for n in range(9999) %}}{}{{% endfor %}}", "#".repeat(900_000)),
            "more than 4 MiB",
        ),
        ("templates/neutral.yaml.j2", "{% include 'neutral.yaml.j2' %}".into(), "recursion"),
        ("templates/neutral.yaml.j2", "#".repeat(2 << 20), "larger than the limit of 1 MiB"),
    ] {
        let lab = lab!(Auto);
        lab.write(file, &content);
        lab.run("render --stack neutral").exits(2, &[message]);
    }
}

#[test]
fn compose_reads_back_a_seeded_sample_of_values() {
    use proptest::strategy::{Strategy, ValueTree};
    let lab = lab!(Docker);
    let mut runner = proptest::test_runner::TestRunner::deterministic();
    // Text that YAML could take for a number, a boolean, null or syntax, and any other text.
    let strategy = "([0-9_.:eEx+-]{1,8}|[yYnN~]|no|null|[$\"'\\\\{}#&*!|>%@ \\n\\t]{1,6}|\\PC{0,12})";
    let values: Vec<String> = (0..200).map(|_| strategy.new_tree(&mut runner).unwrap().current()).collect();
    lab.extend("environment", "{% for value in vars.sample %}      V{{ loop.index0 }}: {{ value }}\n{% endfor %}");
    let mut stack: Value = serde_yaml::from_str(&lab.read("stacks/neutral.yaml")).unwrap();
    stack["vars"]["sample"] = json!(values);
    lab.write("stacks/neutral.yaml", &stack.to_string());
    lab.write("../compose.yaml", &lab.run("render --stack neutral").ok().stdout);
    let config =
        docker(&format!("compose --file {}/compose.yaml config --format json", lab.outer.display())).ok().json();
    for (index, value) in values.iter().enumerate() {
        // Compose prints a dollar sign as it is written in a file.
        assert_eq!(
            text(&config["services"]["workspace"]["environment"][format!("V{index}")]).replace("$$", "$"),
            *value
        );
    }
}

#[test]
fn the_reference_is_current_and_the_other_help_is_usable() {
    let lab = empty_lab();
    assert!(lab.run("reference").ok().stdout == include_str!("../../docs/reference.md"), "run `just reference`");
    assert_contains(&lab.run("man").ok().stdout, &[".TH labctl", ".SH \"LABCTL RUN\"", "--agent-command"]);
    assert_contains(&lab.run("run --help").ok().stdout, &["Examples:"]);
    lab.write("completions", &lab.run("completions bash").ok().stdout);
    let complete =
        "source completions; COMP_WORDS=(labctl run --dry); COMP_CWORD=2; _labctl labctl --dry run; echo $COMPREPLY";
    assert_eq!(
        std::process::Command::new("bash").args(["-c", complete]).current_dir(&lab.root).output().unwrap().stdout,
        b"--dry-run\n"
    );
}

#[test]
fn no_color_is_respected() {
    let lab = empty_lab();
    lab.write("plans/bad.yaml", "a: 1\n");
    for (no_color, is_coloured) in [(None, true), (Some("1"), false)] {
        let mut command = lab.command("lint", &[]);
        command.env_remove("NO_COLOR").env_remove("CLICOLOR");
        if let Some(value) = no_color {
            command.env("NO_COLOR", value);
        }
        let terminal = Terminal::start(command);
        terminal.await_text("1 error");
        assert_eq!(terminal.screen().contains('\x1b'), is_coloured);
    }
}
