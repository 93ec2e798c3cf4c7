//! Compares the gateway's meter with the counts of a real server: llama.cpp, with a small model.
//!
//! `scripts/matrix real-model` installs both in the folder `LABCTL_TEST_LLAMA`.

use crate::providers::provider_lab;
use crate::support::{Lab, docker, text, wait_for};
use serde_json::Value;

/// The running server. It is removed when dropped.
struct Llama {
    container: String,
    port: u32,
}

impl Llama {
    fn start() -> Self {
        let home = std::env::var("LABCTL_TEST_LLAMA").expect("run this with `scripts/matrix real-model`");
        let port = 29_100 + getrandom::u32().unwrap() % 800;
        let server = format!(
            "{home}/bin/llama-server -m {home}/model.gguf --host 0.0.0.0 --port {port} --metrics --n-predict 24 --parallel 1"
        );
        let run = format!("run --detach --init --network host --volume {home}:{home}:ro node:22-slim {server}");
        let llama = Self { container: docker(&run).ok().stdout.trim().into(), port };
        wait_for("the model to load", || llama.get("health").contains("ok"));
        llama
    }

    fn get(&self, path: &str) -> String {
        let script = format!("fetch('http://127.0.0.1:{}/{path}').then(r => r.text()).then(console.log)", self.port);
        docker(&format!("exec {} node -e \"{script}\"", self.container)).stdout
    }

    /// How many tokens the server has read, without those from its cache, and how many it has written.
    fn counts(&self) -> [u64; 2] {
        let metrics = self.get("metrics");
        let read =
            |name: &str| metrics.lines().find_map(|line| line.strip_prefix(name)?.trim().parse().ok()).expect(&metrics);
        ["llamacpp:prompt_tokens_total", "llamacpp:tokens_predicted_total"].map(read)
    }

    /// Runs one attempt, asserts that its meter agrees with the server, and returns what `show` says of it.
    fn run(&self, lab: &Lab, flags: &str, model: &str) -> Value {
        let before = self.counts();
        let line =
            format!("run -a fetch --retries 0 --base-url http://host.docker.internal:{}/v1 {flags} --model", self.port);
        lab.run_with(&line, &[model]).ok();
        let detail = lab.show(&lab.results()[0]["attempt"]);
        let after = self.counts();
        let tokens = &detail["report"]["tokens"];
        assert_eq!([&tokens["input"], &tokens["output"]], [after[0] - before[0], after[1] - before[1]], "{detail:#}");
        assert!(tokens["cached"].as_u64() > Some(0) && tokens["output"].as_u64() > Some(0), "{tokens}");
        println!("{}: {} requests, {tokens}", text(&detail["agent"]), detail["report"]["turns"]);
        detail
    }
}

impl Drop for Llama {
    fn drop(&mut self) {
        docker(&format!("rm --force {}", self.container));
    }
}

#[test]
#[ignore = "run by scripts/matrix"]
fn the_meter_agrees_with_a_real_server() {
    let Some((lab, _)) = provider_lab() else { return };
    lab.replace("agents/asks.yaml", r#""claude-code""#, r#""text""#);
    let llama = Llama::start();
    let asks = r#"for stream in true false; do
        messages='[{"role": "user", "content": "Name a colour that is '$stream' to nature."}]'
        for route in messages chat/completions; do
            curl -sf -d '{"stream": '$stream', "max_tokens": 20, "messages": '"$messages"'}' "$MODEL/$route"
        done
        curl -sf -d '{"stream": '$stream', "input": '"$messages"'}' "$MODEL/responses"
    done"#;
    assert_eq!(llama.run(&lab, "--agent asks", asks)["report"]["turns"], 6);

    // The model is too small to call a tool, so the agent goes on until it gives up or the gateway refuses it.
    llama.run(&lab, "--agent mini-swe-agent --prices 0,0,10000 --budget 0.7", "small");
}
