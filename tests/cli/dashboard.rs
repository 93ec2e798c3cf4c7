//! Tests the dashboard of `labctl serve`, over HTTP and in a real browser.

use crate::support::{AWAIT_RELEASE, Background, Lab, assert_contains, has, text};
use serde_json::Value;
use std::io::{Read, Write};

const TOKEN: &str = "a-made-up-token-for-tests";

/// An HTTP response.
struct Response {
    status: u16,
    /// All of it: the status line, the headers and the body.
    text: String,
}

/// A running `labctl serve`, which is killed when dropped.
struct Dashboard {
    /// Its host and port.
    address: String,
    _server: Background,
}

impl Dashboard {
    fn start(lab: &Lab) -> Self {
        let server = lab.spawn("serve --port 0 --json", &[]);
        let url = text(&server.await_json()["url"]);
        Self { address: url["http://".len()..url.len() - 1].into(), _server: server }
    }

    /// Sends `request`, a method and a path, exactly as written. An HTTP client would normalise the path.
    fn send(&self, request: &str, headers: &str) -> Response {
        let mut connection = std::net::TcpStream::connect(&self.address).unwrap();
        write!(connection, "{request} HTTP/1.0\r\n{headers}\r\n\r\n").unwrap();
        let mut text = String::new();
        connection.read_to_string(&mut text).unwrap();
        let status = text.split(' ').nth(1).unwrap().parse().unwrap();
        Response { status, text }
    }

    /// Asserts that `path` answers with `status`, and returns the whole response.
    #[track_caller]
    fn get(&self, path: &str, status: u16) -> String {
        let response = self.send(&format!("GET {path}"), &format!("Host: {}", self.address));
        assert_eq!(response.status, status, "{path}: {}", response.text);
        response.text
    }

    #[track_caller]
    fn json(&self, path: &str) -> Value {
        self.get(path, 200).split_once("\r\n\r\n").unwrap().1.parse().unwrap()
    }
}

#[test]
fn the_api_gives_what_the_commands_give_and_nothing_outside_an_attempt() {
    let lab = lab!(Process);
    let dashboard = Dashboard::start(&lab);
    assert_contains(&dashboard.get("/", 200), &["There are no batches here"]);
    let results = lab.run_sample_batch(1);
    let [good, bad] = [0, 1].map(|index| text(&results[index]["attempt"]));

    assert_eq!(dashboard.json("/api/batches/latest/results"), Value::from(lab.results()));
    assert_eq!(dashboard.json("/api/compare?a=good&b=bad"), lab.run("compare good bad --json").json());
    assert_eq!(dashboard.json("/api/tiers")["standings"], lab.run("tiers --json").json());
    assert_eq!(dashboard.json(&format!("/api/attempts/{bad}"))["detail"], lab.show(&results[1]["attempt"]));
    assert_eq!(dashboard.json("/api/batches")["batches"][0]["graded"], 2);
    assert_eq!(dashboard.json(&format!("/api/diff?a={good}&b={bad}"))["files"][1]["lines"][1], "-ok");
    let sample = format!(
        r#"labctl_verdicts{{batch="{}",assignment="fetch",variant="bad",verdict="fail"}} 1"#,
        text(&results[0]["batch"])
    );
    assert_contains(&dashboard.get("/metrics", 200), &[&sample, "# TYPE labctl_verdicts gauge"]);

    let files = format!("/attempts/{bad}/files");
    let download = dashboard.get(&format!("{files}/work/%3Cb%3Epage.html?download"), 200);
    assert_contains(&download, &["application/octet-stream", "attachment", "nosniff", "<script>"]);
    // Saving leaves out a link that leads outside the work, but an operator could add one.
    std::os::unix::fs::symlink(&lab.root, format!("{}/out", text(&results[1]["work"]))).unwrap();
    let absolute = lab.root.join("plans/night.yaml").display().to_string().replace('/', "%2f").replace(' ', "%20");
    for path in ["../../ledger.db", "..%2f..%2fledger.db", "work/out/plans/night.yaml", "work/link", "work", &absolute]
    {
        dashboard.get(&format!("{files}/{path}?download"), 404);
        dashboard.get(&format!("/api{files}/{path}"), 404);
    }
    for path in
        ["/attempts/../files/ledger.db", "/attempts/%2e%2e/files/ledger.db?download", "/batches/b'--", "/nothing"]
    {
        dashboard.get(path, 404);
    }
    assert!(!dashboard.get("/tiers?threshold=%3Cscript%3Ex", 400).contains("<script>x"));
    assert_eq!(dashboard.send("POST /api/batches", "Host: localhost").status, 405);
}

#[test]
fn only_loopback_names_or_the_token_get_an_answer() {
    let lab = lab!(Process);
    let open = Dashboard::start(&lab);
    for (host, status) in
        [("localhost:9", 200), ("[::1]:9", 200), ("127.0.0.1", 200), ("localhost.example:9", 403), ("", 403)]
    {
        assert_eq!(open.send("GET /metrics", &format!("Host: {host}")).status, status, "{host}");
    }
    lab.run("serve --bind 0.0.0.0").exits(2, &["needs a token", "LABCTL_SERVE_TOKEN"]);
    lab.run(&format!("serve --port {}", open.address.split_once(':').unwrap().1))
        .exits(2, &["could not listen", "--port"]);
    lab.set_env("LABCTL_SERVE_TOKEN", "short");
    lab.run("serve").exits(2, &["too short"]);

    lab.set_env("LABCTL_SERVE_TOKEN", TOKEN);
    let closed = Dashboard::start(&lab);
    let basic = base64::Engine::encode(&base64::engine::general_purpose::STANDARD, format!("me:{TOKEN}"));
    for (login, status) in [
        (String::new(), 401),
        (format!("Bearer {TOKEN}x"), 401),
        (format!("Bearer {TOKEN}"), 200),
        (format!("Basic {basic}"), 200),
    ] {
        assert_eq!(
            closed.send("GET /", &format!("Host: lab.example\r\nAuthorization: {login}")).status,
            status,
            "{login}"
        );
    }
}

#[test]
fn a_browser_follows_a_batch_and_opens_an_attempt() {
    let lab = lab!(Process);
    if !has("chromium") {
        return;
    }
    let finished_batch = text(&lab.run_sample_batch(2)[0]["batch"]);
    lab.run("report --out night.html").ok();
    let running =
        lab.spawn("run -a fetch --agent-command", &[&format!("echo thinking; {AWAIT_RELEASE}; echo ok >answer")]);
    lab.await_agents(1);
    let dashboard = Dashboard::start(&lab);

    // The script makes the assertions. It prints "watching" once it waits for the running batch to end.
    let mut script = std::process::Command::new("node");
    script.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/javascript/browse.mjs"));
    script.args([&format!("http://{}", dashboard.address), &finished_batch]).arg(lab.root.join("night.html"));
    let browser = Background::start(script);
    browser.await_text("watching");
    lab.release(1);
    running.finish().ok();
    browser.finish().ok();
}

#[test]
fn a_reader_follows_citations_and_keeps_their_place_while_a_batch_runs() {
    let lab = lab!(Process);
    if !has("chromium") {
        return;
    }
    lab.replace(
        "templates/neutral.yaml.j2",
        "sleep {{ vars.boot }}",
        "echo '[error] the pool is empty' && sleep {{ vars.boot }}",
    );
    lab.write_stepping_agent(
        r#"for n in $(seq 60); do step "echo word $n"; done; step "echo Error: no such table $own""#,
    );
    lab.run("run -a fetch --agent stepping --workers 2 --name night").ok();
    lab.run("review").ok();
    let words = r#"for n in $(seq 7); do step "echo word $n"; done"#;
    lab.write_stepping_agent(&format!("step 'seq 200'; {words}; {AWAIT_RELEASE}; step true; step true"));
    let running = lab.spawn("run -a fetch --agent stepping", &[]);
    lab.await_agents(1);
    let dashboard = Dashboard::start(&lab);

    let mut script = std::process::Command::new("node");
    script.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/javascript/read-live.mjs"));
    script.args([&format!("http://{}", dashboard.address), "night"]);
    let browser = Background::start(script);
    browser.await_text("reading");
    lab.release(1);
    running.finish().ok();
    browser.await_text("leaving");
    drop(dashboard);
    browser.finish().ok();
}

#[test]
fn every_step_of_a_long_transcript_is_on_some_page() {
    let lab = lab!(Process);
    lab.write_stepping_agent("for n in $(seq 45); do step 'head -c 60000 /dev/zero | tr -c x x'; done");
    lab.run("run -a fetch --agent stepping").ok();
    let dashboard = Dashboard::start(&lab);
    let attempt = format!("/api/attempts/{}", text(&lab.results()[0]["attempt"]));
    for (wanted, is_first) in [(1, true), (46, false)] {
        let page = dashboard.json(&format!("{attempt}/steps?step={wanted}"));
        let steps = page["steps"].as_array().unwrap();
        assert!(steps.len() < 46 && steps.iter().any(|step| step["number"] == wanted));
        assert_eq!((steps[0]["number"] == 1, &page["total"]), (is_first, &46.into()));
    }
    dashboard.get(&format!("{attempt}/steps?step=0"), 400);
    assert!(dashboard.json(&attempt)["transcript"]["skipped_bytes"].as_u64() > Some(0));
}
