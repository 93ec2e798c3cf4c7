//! Tests of rendering a stack, each with a small template of its own.

use super::*;
use crate::files::FileSource;
use serde_json::json;

/// The first four lines of every template here. Text that is appended to them starts on line 5, inside the workspace.
const TEMPLATE_START: &str = "services:\n  workspace:\n    image: i\n    working_dir: /app\n";

/// Renders a template made of `TEMPLATE_START` and `rest`. It may include `part.j2`, whose second line is a mistake.
fn render(rest: &str, vars: Value) -> Result<ComposeProject> {
    let mut files = FileSet::default();
    files.insert("stacks/s.yaml", FileSource::text(json!({"template": "t.j2", "vars": vars}).to_string()));
    files.insert("templates/t.j2", FileSource::text(format!("{TEMPLATE_START}{rest}")));
    files.insert("templates/part.j2", FileSource::text("    user: u\n    init: {{ vars.absent }}\n".into()));
    Stack::read(&files, "s")?.render(&WorkerIdentity::sample())
}

/// The text of the error that rendering gives, with `vars.memory` defined.
fn render_error(rest: &str) -> String {
    render(rest, json!({"memory": 1})).err().expect("an error").to_string()
}

#[test]
fn a_value_arrives_unchanged_whether_bare_quoted_embedded_or_as_json() {
    let template = "    environment:\n      A: {{ vars.v }}\n      B: \"{{ vars.v }}\"\n      C: <{{ vars.v }}>\n      D: {{ vars.v | tojson }}\n";
    for text in [
        "no",
        "1.10",
        "2026-02-11",
        "a$b",
        "${HOME}",
        "say \"it's\"",
        "a\n    privileged: true",
        "",
        "# [x]: {y}",
        "\u{e000}",
    ] {
        let environment = render(template, json!({"v": text})).unwrap().workspace().environment();
        assert_eq!(Vec::from_iter(environment.values()), [text, text, &format!("<{text}>"), text]);
    }
}

#[test]
fn a_whole_value_keeps_its_type_unless_quoted() {
    let template = "    x-a: {{ vars.n }}\n    x-b: '{{ vars.n }}'\n    x-c: {{ [vars.n, '$'] }}\n";
    let project = render(template, json!({"n": 2})).unwrap();
    let keys = project.workspace().keys;
    assert_eq!([&keys["x-a"], &keys["x-b"], &keys["x-c"]], [&json!(2), &json!("2"), &json!([2, "$$"])]);
}

#[test]
fn a_macro_writes_yaml() {
    let project =
        render("{% macro user(name) %}user: {{ name }}{% endmacro %}    {{ user('a: b') }}\n", json!({})).unwrap();
    assert_eq!(project.workspace().text("user").unwrap(), "a: b");
}

#[test]
fn an_undefined_variable_is_named_with_its_line_and_a_suggestion() {
    let text = render_error("    mem_limit: {{ vars.memroy }}\n");
    assert!(text.starts_with("`vars.memroy` is not defined\n --> templates/t.j2:5:19\n"), "{text}");
    assert!(text.ends_with("did you mean `memory`?"), "{text}");
    for expression in ["{{ [vars.absent] }}", "{{ {'a': vars.absent} }}", "{{ 'a' ~ vars.absent }}", "{{ absent }}"] {
        assert!(render_error(&format!("    x-a: {expression}\n")).contains("templates/t.j2:5"), "{expression}");
    }
}

#[test]
fn errors_point_at_the_line_that_the_operator_wrote() {
    assert!(render_error("{% include 'part.j2' %}").contains("templates/part.j2:2"));
    let bad_yaml_after_loop = "{% for n in range(9) %}\n    x-{{ n }}: é\n{% endfor %}\n    user: a: b\n";
    assert!(render_error(bad_yaml_after_loop).contains("templates/t.j2:8"));
    assert!(render_error("    user: {{ vars.memory\n").contains("templates/t.j2:"));
    let long_loop = "{% for a in range(9999) %}{% for b in range(9999) %}{% endfor %}{% endfor %}";
    assert!(render_error(long_loop).contains("endless loop"));
}

#[test]
fn what_breaks_isolation_is_refused_even_when_it_comes_by_a_yaml_merge() {
    for (rest, key) in [
        ("    container_name: a\n", "container_name"),
        ("    <<: {<<: {privileged: true}}\n", "privileged"),
        ("    network_mode: host\n", "network_mode"),
        ("    volumes: ['/var/run/docker.sock:/s:ro']\n", "volumes"),
        ("    volumes: [{type: bind, source: /srv, target: /srv}]\n", "volumes"),
        ("    tmpfs: /app\n", "working_dir"),
        ("    command: [login, {{ secret('a') }}]\n", "command"),
        ("volumes: {a: {external: true}}\n", "external"),
    ] {
        let text = render_error(rest);
        assert!(text.contains(&format!(".{key}` is not allowed")) && text.contains("--> templates/t.j2:"), "{text}");
    }
    assert!(render_error("networks: {lab: {}}\n").contains("has a route out"));
}

#[test]
fn a_secret_is_the_same_within_a_worker_and_absent_from_its_compose_file() {
    let template = "    environment: {A: {{ secret('db') }}, B: 'x:{{ secret('db') }}'}\n";
    let project = render(template, json!({})).unwrap();
    let environment = project.workspace().environment();
    assert_eq!(environment["B"], format!("x:{}", environment["A"]));
    assert_ne!(render(template, json!({})).unwrap().workspace().environment()["A"], environment["A"]);
    let folder = tempfile::tempdir().unwrap();
    let text = std::fs::read_to_string(project.write(folder.path()).unwrap()).unwrap();
    assert!(text.contains("x:${LABCTL_SECRET_DB}") && !text.contains(&environment["A"]));
    assert!(Secrets::read(folder.path()).occur_in(&environment["A"]));
}

#[test]
fn limits_are_lowered_to_the_capacity() {
    let mut project = render("    cpus: 2\n    mem_limit: 4g\n", json!({})).unwrap();
    project.clamp_limits(Capacity { cpus: 4, memory: crate::model::Size(8 << 30) });
    assert_eq!((project.workspace().limits().cpus, project.workspace().limits().memory), (Some(2.0), Some(4 << 30)));
    project.clamp_limits(Capacity { cpus: 1, memory: crate::model::Size(1 << 30) });
    assert_eq!((project.workspace().limits().cpus, project.workspace().limits().memory), (Some(1.0), Some(768 << 20)));
}

#[test]
fn every_service_is_limited_to_less_than_the_machines_memory() {
    for (keys, machine_mebibytes, expected_mebibytes) in [
        ("    cpus: 1\n", 2048, 1536),
        ("    cpus: 1\n", 16384, 15360),
        ("    mem_limit: 0\n", 2048, 1536),
        ("    mem_limit: 2g\n", 2048, 1536),
        ("    mem_limit: 1g\n", 2048, 1024),
        ("    deploy: {resources: {limits: {memory: 9g}}}\n", 2048, 1536),
        ("    deploy: {resources: {limits: {cpus: 1}}}\n", 2048, 1536),
    ] {
        let capacity = Capacity { cpus: 1, memory: crate::model::Size::mebibytes(machine_mebibytes) };
        let mut project = render(keys, json!({})).unwrap();
        project.clamp_limits(capacity);
        project.add_missing_memory_limits(capacity);
        assert_eq!(project.workspace().limits().memory, Some(expected_mebibytes << 20), "{keys}");
    }
}

proptest::proptest! {
    #![proptest_config(crate::model::seeded_config(200))]

    #[test]
    fn any_value_survives_rendering_and_writing(characters: Vec<char>) {
        let text: String = characters.into_iter().collect();
        let environment_line = "    environment: {A: {{ vars.v }}, B: '<{{ vars.v }}>'}\n";
        let template = format!("{TEMPLATE_START}{environment_line}");
        let mut files = FileSet::default();
        files.insert("stacks/s.yaml", FileSource::text("template: t.j2".into()));
        files.insert("templates/t.j2", FileSource::text(template));
        let mut stack = Stack::read(&files, "s").unwrap();
        stack.set("v", &text);
        let written = crate::yaml::parse(&stack.render(&WorkerIdentity::sample()).unwrap().to_masked_yaml()).unwrap();
        let environment = ComposeProject::new(written, Secrets::default()).workspace().environment();
        proptest::prop_assert_eq!(Vec::from_iter(environment.into_values()), [text.clone(), format!("<{text}>")]);
    }
}
