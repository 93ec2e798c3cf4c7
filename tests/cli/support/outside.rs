//! A server that stands in for the internet: a scripted model, an npm registry and a plain page.
//!
//! It is `fixtures/outside/server.js`, run in a container on the network of the Docker engine's host.

use super::{Certificate, docker, fixture, wait_for};

/// The API key that the scripted model accepts. It is made up; no test ever sees a real one.
pub const KEY: &str = "made-up-key-4c1f9e27";

/// The running server. It is removed when dropped.
pub struct Outside {
    container: String,
    network: String,
    pub port: u32,
    /// An address of the server that the gateway takes for public, from a range that is reserved for examples.
    pub public_address: String,
}

impl Outside {
    /// Starts the server. In each round of an attempt, its model tells the agent to run the next of `commands`.
    pub fn start(commands: &[&str]) -> Self {
        Self::start_with(commands, "")
    }

    /// Starts a server that also speaks TLS 1.3, at [`Self::tls_port`].
    pub fn start_with_tls(certificate: &Certificate) -> Self {
        Self::start_with(&[], &certificate.docker_flags())
    }

    fn start_with(commands: &[&str], flags: &str) -> Self {
        // The server takes this port and the next two.
        let port = 20_000 + getrandom::u32().unwrap() % 3000 * 3;
        let network = format!("outside-{port}");
        let public_address = create_public_network(&network);
        let commands = shlex::try_quote(&commands.join("\n")).unwrap().into_owned();
        let container = run_server(&format!("--network host -e PORT={port} -e COMMANDS={commands} {flags}"));
        Self { container, network, port, public_address }
    }

    pub fn proxy_port(&self) -> u32 {
        self.port + 1
    }

    pub fn tls_port(&self) -> u32 {
        self.port + 2
    }

    /// The model's own count of the tokens that it has given to agents, and the requests that it has had.
    pub fn record(&self) -> serde_json::Value {
        let script = format!("fetch('http://127.0.0.1:{}/record').then(r => r.text()).then(console.log)", self.port);
        docker(&format!("exec {} node -e \"{script}\"", self.container)).ok().json()
    }

    /// The `--base-url` flag for a model that answers as `script` says.
    ///
    /// A script lists what the requests get in turn, as in `529,work`. `model.js` describes the steps.
    pub fn model(&self, script: &str) -> String {
        format!("--base-url http://host.docker.internal:{}/{script}", self.port)
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        docker(&format!("rm --force {}", self.container));
        docker(&format!("network rm {}", self.network));
    }
}

/// Runs the server in a container with these flags for `docker run`, and returns the container once it listens.
pub fn run_server(flags: &str) -> String {
    let mount = shlex::try_quote(&format!("{}:/outside:ro", fixture("outside").display())).unwrap().into_owned();
    let run = format!("run --detach --init -e KEY={KEY} --volume {mount} {flags} node:22-slim node /outside/server.js");
    let container = docker(&run).ok().stdout.trim().to_owned();
    wait_for("the outside server", || docker(&format!("logs {container}")).stdout.contains("listening"));
    container
}

/// Creates a network on the first free /30 of 203.0.113.0/24, and returns the host's address in it.
fn create_public_network(name: &str) -> String {
    for first in (0..256).step_by(4) {
        if docker(&format!("network create --subnet 203.0.113.{first}/30 {name}")).status == 0 {
            return format!("203.0.113.{}", first + 1);
        }
    }
    panic!("no subnet of 203.0.113.0/24 is free");
}
