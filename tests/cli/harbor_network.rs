//! Tests what a Harbor task can reach, and that agents can work on its image.

use crate::harbor::write_task;
use crate::support::{KEY, Lab, Outside, column, docker, text};

/// Gives a task an image that is built from `dockerfile`.
fn build_task_from(lab: &Lab, dockerfile: &str) {
    lab.replace("task/task.toml", "docker_image = 'bench/busybox:local'\n", "");
    lab.write("task/environment/Dockerfile", dockerfile);
}

#[test]
fn each_phase_has_its_own_hosts_and_the_model_is_closed_after_the_agent() {
    let lab = lab!(Docker);
    let outside = Outside::start(&[]);
    let fetch =
        format!("http_proxy=$HTTP_PROXY wget -q -O /dev/null http://{}:{}/", outside.public_address, outside.port);
    let ask = r#"wget -q -O /dev/null --header 'content-type: application/json' --header "authorization: Bearer $KEY" \
        --post-data '{"model": "m", "messages": []}' "$MODEL/chat/completions""#;
    let manifest = "network_mode = 'no-network'\n[verifier]\nnetwork_mode = 'public'";
    write_task(
        &lab,
        "task",
        manifest,
        &format!("[[ -e /tmp/asked && ! -e /tmp/reached ]] && {fetch} && ! {{ {ask}; }}"),
    );
    let command = serde_json::json!(format!("{ask} && touch /tmp/asked; {fetch} && touch /tmp/reached; true"));
    let provider = "{url: 'http://unused.invalid', url_variable: MODEL, keys: {KEY: 'authorization: Bearer KEY'}}";
    lab.write("agents/asks.yaml", &format!("command: {command}\nprovider: {provider}\n"));
    lab.set_env("KEY", KEY);
    // The control has no model to ask.
    lab.write("task/solution/solve.sh", "touch /tmp/asked\n");

    let ran = lab.run(&format!("run -a ./task --agent asks --allow '*:{}' {}", outside.port, outside.model("work")));
    let detail = lab.show(&lab.results()[0]["attempt"]);
    assert_eq!(detail["verdict"], "pass", "{ran:?} {detail}");
}

#[test]
#[ignore = "run by scripts/matrix"]
fn apt_pip_uv_and_npm_work_through_the_gateway() {
    let lab = lab!(Docker);
    let outside = Outside::start(&[]);
    let address = &outside.public_address;
    let packages = std::env::var("LABCTL_TEST_PYTHON_PACKAGES").unwrap();
    // The image's own archive of Debian packages, and the wheels, are served from outside the worker.
    let serve = "require('http').createServer((q, r) => require('fs').readFile('/srv' + decodeURIComponent(q.url), \
                 (e, data) => r.writeHead(e ? 404 : 200).end(data))).listen(process.env.PORT)";
    let port = outside.tls_port();
    let flags = format!("--detach --init --network host -e PORT={port} --volume {packages}:/srv/wheels:ro");
    let server = docker(&format!("run {flags} node:22-slim node -e \"{serve}\"")).ok().stdout;
    let wheel = |name: &str| {
        let mut files =
            std::fs::read_dir(&packages).unwrap().map(|file| file.unwrap().file_name().into_string().unwrap());
        format!("http://{address}:{port}/wheels/{}", files.find(|file| file.starts_with(name)).unwrap())
    };
    let install = [
        format!("echo 'deb [trusted=yes] http://{address}:{port}/packages ./' >/etc/apt/sources.list"),
        "apt-get update && apt-get install -y --no-install-recommends python3-venv && python3 -m venv /tmp/python"
            .into(),
        format!("/tmp/python/bin/pip install {}", wheel("uv-")),
        format!("/tmp/python/bin/uv pip install --python /tmp/python {}", wheel("six-")),
        format!(
            "npm install --no-offline --no-audit --no-update-notifier --registry http://{address}:{} tiny",
            outside.port
        ),
    ];
    write_task(&lab, "task", "allow_internet = true", &format!("{{ {}; }} >&2", install.join(" && ")));
    build_task_from(&lab, "FROM node:22-slim\nRUN rm -r /srv/packages\nWORKDIR /app\n");
    let ran = lab.run(&format!("run -a ./task --allow '*:{port}' --allow '*:{}'", outside.port));
    docker(&format!("rm --force {server}"));
    assert_eq!(column(&lab.results(), "verdict"), ["pass"], "{ran:?} {:?}", lab.results());
}

#[test]
#[ignore = "run by scripts/matrix"]
fn the_shipped_agents_work_on_an_image_with_no_node() {
    for agent in ["claude-code", "codex", "gemini-cli", "opencode", "copilot-cli", "mini-swe-agent"] {
        let lab = lab!(Docker);
        let outside = Outside::start(&["touch /tmp/answer"]);
        write_task(&lab, "task", "", "[[ -e /tmp/answer ]] && ! command -v node");
        // The packages of the agents stay, since the engine can reach no registry.
        build_task_from(
            &lab,
            "FROM node:22-slim\nRUN apt-get purge -y 'libnode*' && rm -r /usr/local/bin/np? /usr/local/lib/node_modules\nWORKDIR /app\n",
        );
        for variable in ["ANTHROPIC_API_KEY", "OPENAI_API_KEY", "GEMINI_API_KEY"] {
            lab.set_env(variable, KEY);
        }
        lab.set_env("LABCTL_NODE_IMAGE", "bench/node:portable");
        let model = if agent == "gemini-cli" { "gemini-2.5-pro" } else { "gpt-4.1" };
        let ran = lab.run(&format!(
            "run -a ./task --retries 0 --timeout 5m --agent {agent} --model {model} {}",
            outside.model("work")
        ));
        let result = lab.results().pop().unwrap_or_else(|| panic!("{agent}: {ran:?}"));
        assert_eq!([text(&result["verdict"]), text(&result["cause"])], ["pass", "completed"], "{agent}: {result}");
    }
}
