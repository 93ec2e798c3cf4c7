//! Tests labctl on machines that are set up in ways that get in a worker's way.
//!
//! Proxies and images of another architecture are real here. A snap, AppArmor, containerd's store and a network plugin that enforces
//! policies cannot be installed for a test, so stand-ins say what those would say.

use crate::support::{
    Background, FETCH, Lab, Namespace, Outside, assert_contains, column, docker, files_below, files_containing,
    fixture, has, kubectl, text, use_fake_engine,
};
use serde_json::{Value, json};
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

const PROXY_PASSWORD: &str = "proxy-password-of-the-operator";

/// The row of `doctor --json` for `check`.
#[track_caller]
fn diagnosis(doctor_output: &Value, check: &str) -> Value {
    let row = doctor_output.as_array().unwrap().iter().find(|row| row["check"] == check);
    row.unwrap_or_else(|| panic!("no `{check}` in {doctor_output:#}")).clone()
}

fn proxy_url() -> String {
    format!("http://ann:{PROXY_PASSWORD}@proxy.invalid:3128")
}

/// Gives the lab a Docker configuration that has every kind of proxy under `entry`, and returns its folder.
fn set_proxies(lab: &Lab, entry: &str) -> PathBuf {
    let url = proxy_url();
    let proxies =
        json!({"httpProxy": url, "httpsProxy": url, "ftpProxy": url, "allProxy": url, "noProxy": "intranet.invalid"});
    lab.write("../docker/config.json", &json!({"proxies": {entry: proxies}}).to_string());
    let folder = lab.outer.join("docker");
    symlink(Path::new(&std::env::var("DOCKER_CONFIG").unwrap()).join("cli-plugins"), folder.join("cli-plugins"))
        .unwrap();
    lab.set_env("DOCKER_CONFIG", folder.to_str().unwrap());
    folder
}

/// The variables about proxies in one of a worker's containers, as `docker inspect` shows them. They are sorted.
fn proxy_variables(worker: &Value, service: &str) -> Vec<String> {
    let details = docker(&format!("inspect labctl-{}-{service}-1", text(&worker["id"]))).ok();
    assert!(!details.stdout.contains(PROXY_PASSWORD), "{}", details.stdout);
    let mut variables: Vec<String> = serde_json::from_value(details.json()[0]["Config"]["Env"].clone()).unwrap();
    variables.retain(|variable| variable.to_lowercase().contains("_proxy"));
    variables.sort();
    variables
}

/// Makes the neutral stack build its `db` with `instruction` added, into an image that no engine or cluster has yet.
fn build_db_with(lab: &Lab, instruction: &str) {
    let label = getrandom::u32().unwrap();
    lab.write("templates/db/Dockerfile", &format!("FROM bench/busybox:local\nLABEL test={label}\n{instruction}\n"));
    lab.replace("templates/neutral.yaml.j2", "  db:\n    image: {{ vars.image }}", "  db:\n    build: db");
}

#[test]
fn dockers_proxies_reach_builds_and_no_worker() {
    let lab = lab!(Docker);
    set_proxies(&lab, "default");
    lab.write("../tmp/other", "");
    lab.set_env("TMPDIR", lab.outer.join("tmp").to_str().unwrap());
    build_db_with(&lab, r#"RUN echo "${http_proxy##*@}" >/proxy-of-build"#);
    let worker = &lab.up("")[0];

    assert_eq!(lab.sh(1, r#"busybox wget -q -O- "$DB/health""#).ok().stdout, "ok\n");
    assert_eq!(lab.sh(1, "env | grep -ci _proxy").stdout, "0\n");
    for service in ["db", "workspace"] {
        assert_eq!(proxy_variables(worker, service), [""; 0]);
    }
    let proxy_of_build = docker(&format!("exec labctl-{}-db-1 cat /proxy-of-build", text(&worker["id"]))).ok().stdout;
    assert_eq!(proxy_of_build, "proxy.invalid:3128\n");
    let proxies = diagnosis(&lab.run("doctor --stack neutral --json").json(), "proxies");
    assert_contains(&text(&proxies["detail"]), &["docker/config.json", "kept out of workers"]);
    assert_eq!(files_below(&lab.outer.join("tmp")).len(), 1);
}

#[test]
fn the_proxies_of_one_engine_reach_neither_agent_nor_grader_through_a_context() {
    let lab = lab!(Docker);
    let engine = std::env::var("DOCKER_HOST").unwrap();
    let folder = set_proxies(&lab, &engine);
    for line in [&format!("create lab --docker host={engine}"), "use lab"] {
        docker(&format!("--config {} context {line}", folder.display())).ok();
    }
    lab.set_env("DOCKER_HOST", "");
    lab.grade_fresh();
    lab.set_checks(r#"env; ! env | grep -qi _proxy && busybox wget -q -O- "$DB/health" && grep -qx ok answer"#);

    assert_eq!(lab.attempt("", &format!("env >environment; {FETCH}"))["verdict"], "pass");
    assert_eq!(lab.sql("SELECT count(*) FROM workers WHERE role = 'grader'"), ["1"]);
    assert_eq!(files_containing(&lab.root, PROXY_PASSWORD), Vec::<PathBuf>::new());
}

#[test]
fn proxy_variables_that_the_template_or_the_gateway_sets_are_kept() {
    let lab = lab!(Docker);
    let outside = Outside::start(&[]);
    let host = format!("host.docker.internal:{}", outside.port);
    let flags = format!("--allow-private {host}");
    lab.replace("templates/neutral.yaml.j2", "{PORT: 9925,", r#"{FTP_PROXY: "http://own:21", PORT: 9925,"#);
    // The gateway's image needs packages, so it is built before there is a proxy that does not answer.
    lab.up(&flags);
    lab.run("down").ok();
    set_proxies(&lab, "default");
    let worker = &lab.up(&flags)[0];

    assert_eq!(proxy_variables(worker, "db"), ["FTP_PROXY=http://own:21"]);
    assert_eq!(proxy_variables(worker, "gateway"), [""; 0]);
    let expected = [
        "HTTPS_PROXY=http://gateway:3128",
        "HTTP_PROXY=http://gateway:3128",
        "NO_PROXY=db,workspace,gateway,localhost,127.0.0.1,0.0.0.0",
        "http_proxy=http://gateway:3128",
        "https_proxy=http://gateway:3128",
        "no_proxy=db,workspace,gateway,localhost,127.0.0.1,0.0.0.0",
    ];
    assert_eq!(proxy_variables(worker, "workspace"), expected);
    let number = text(&worker["number"]).parse().unwrap();
    lab.sh(number, &format!("busybox wget -q -O- http://{host}/")).ok();
}

#[test]
fn a_snaps_engine_is_named_and_refused_for_no_new_privileges() {
    let lab = lab!(Docker);
    let snap = json!({"DockerRootDir": "/var/snap/docker/common/var-lib-docker", "SecurityOptions": ["name=apparmor"]});
    use_fake_engine(&lab, &snap);
    let warning = diagnosis(&lab.run("doctor --stack neutral --json").json(), "snap");
    assert_eq!(warning["status"], "warning");

    lab.extend("db", "    security_opt: ['no-new-privileges:true']");
    let expected = ["installed as a snap, which cannot start `db`, which has no-new-privileges", "snap remove docker"];
    assert_contains(&lab.run("doctor --stack neutral").exits(1, &[]).stdout, &expected);
    lab.run("run -a fetch").exits(2, &expected);
}

#[test]
fn a_snaps_client_is_named_and_the_template_is_not_blamed() {
    let lab = lab!(Docker);
    lab.shadow(
        "snap",
        r#"[ "$2" = version ] && echo 2.33.1 && exit; echo "open $5: no such file or directory" >&2; exit 1"#,
    );
    symlink("snap", lab.outer.join("bin/docker")).unwrap();
    lab.set_env("HOME", lab.outer.to_str().unwrap());
    lab.set_env("TMPDIR", "/tmp");

    let expected = ["installed as a snap, which cannot read /tmp", "snap remove docker"];
    assert_contains(&lab.run("doctor --stack neutral").exits(1, &[]).stdout, &expected);
    lab.run("run -a fetch").exits(2, &expected);
    assert_contains(&lab.run("lint").exits(2, &[]).stdout, &expected);
}

#[test]
fn apparmors_restriction_of_bubblewrap_is_named_with_the_profile_that_lifts_it() {
    let lab = lab!(RootlessBubblewrap);
    lab.shadow("bwrap", "echo 'bwrap: loopback: Failed RTM_NEWADDR: Operation not permitted' >&2; exit 1");
    // The real bubblewrap shows labctl the kernel setting of Ubuntu 24.04.
    let setting = lab.outer.join("setting");
    let view = "/usr/bin/bwrap --dev-bind / / --tmpfs /proc/sys/kernel --ro-bind";
    let mut wrapper: Vec<&str> = view.split(' ').collect();
    wrapper.extend([setting.to_str().unwrap(), "/proc/sys/kernel/apparmor_restrict_unprivileged_userns"]);
    let run = |line: &str| Background::start(lab.wrapped(&wrapper, line, &[])).finish();

    lab.write("../setting", "1\n");
    let profile = format!("profile bwrap {}/bin/bwrap flags=(unconfined) {{ userns, }}", lab.outer.display());
    let expected = ["AppArmor does not let bubblewrap use user namespaces", &profile];
    assert_contains(&run("doctor --stack neutral").exits(1, &[]).stdout, &expected);
    run("run -a fetch").exits(1, &expected);
    run("run -a fetch --runtime auto --agent-command true").exits(2, &expected);

    lab.write("../setting", "0\n");
    run("run -a fetch").exits(1, &["could not make a bubblewrap sandbox"]);
}

#[test]
fn a_full_containerd_store_on_another_disk_is_named_and_stops_new_workers() {
    let lab = lab!(Docker);
    if !has("mount") {
        return;
    }
    let store = json!({
        "DriverStatus": [["driver-type", "io.containerd.snapshotter.v1"]],
        "Containerd": {"Address": "/run/containerd/containerd.sock"},
    });
    use_fake_engine(&lab, &store);
    // Only labctl sees these mounts: a disk of 1 MiB for containerd, and no settings that would move its folder.
    let mounts = "mount -t tmpfs -o size=1m tmpfs /var/lib && mkdir /var/lib/containerd && \
        { [ ! -d /etc/containerd ] || mount -t tmpfs tmpfs /etc/containerd; } && exec \"$@\"";
    let start =
        |line: &str| Background::start(lab.wrapped(&["unshare", "--mount", "sh", "-c", mounts, "sh"], line, &[]));

    let disk = diagnosis(&start("doctor --stack neutral --json").finish().exits(1, &[]).json(), "image disk");
    assert_eq!(disk["status"], "problem");
    assert_contains(&disk.to_string(), &["free under /var/lib/containerd", "`root` in /etc/containerd/config.toml"]);

    let running = start("run -a fetch");
    running.await_text("of disk is free under /var/lib/containerd");
    lab.run("cancel").ok();
    running.finish();
    assert_eq!(lab.sql("SELECT count(*) FROM attempts"), ["0"]);

    lab.shadow(
        "docker",
        r#"[ "$1" = pull ] && echo 'write blob: no space left on device' >&2 && exit 1; exec "$REAL" "$@""#,
    );
    start("up --stack neutral --set image=absent").finish().exits(2, &["free some space under /var/lib/containerd"]);
}

/// The architecture of the test cluster's node.
fn node_architecture() -> String {
    kubectl("get node node --output jsonpath={.status.nodeInfo.architecture}").ok().stdout
}

/// An instruction of a Dockerfile that makes `true` a program for s390x. Byte 18 of a program names its processor.
const MAKE_TRUE_FOREIGN: &str = r#"RUN path=$(busybox which true) && rm "$path" && cp "$(busybox which busybox)" "$path" && printf '\026' | busybox dd of="$path" bs=1 seek=18 conv=notrunc"#;

#[test]
fn an_image_that_the_nodes_cannot_run_is_named_and_not_sent() {
    let lab = lab!(Kubernetes);
    assert_eq!(diagnosis(&lab.run("doctor --stack neutral --json").json(), "architecture")["status"], "ok");

    // The engine now builds as a laptop of another architecture would. An image with no base needs no emulator.
    lab.set_env("DOCKER_DEFAULT_PLATFORM", "linux/s390x");
    build_db_with(&lab, "");
    lab.replace("templates/db/Dockerfile", "bench/busybox:local", "scratch");
    let nodes = node_architecture();
    let mismatch = format!("is built for s390x, and the cluster's nodes are {nodes}");
    let remedy = format!("node_selector: {{kubernetes.io/arch: {nodes}}}");
    assert_contains(&lab.run("doctor --stack neutral").exits(1, &[]).stdout, &[&mismatch, &remedy]);
    let refused = lab.run("up --stack neutral").exits(2, &[&mismatch, &remedy]);
    assert!(!refused.stderr.contains("sending"), "{refused:?}");

    lab.append("kubernetes.yaml", &remedy);
    assert_eq!(diagnosis(&lab.run("doctor --stack neutral --json").json(), "architecture")["status"], "ok");
    lab.replace("kubernetes.yaml", &nodes, "s390x");
    assert_contains(&lab.run("doctor --stack neutral").ok().stdout, &["none of the cluster's nodes takes workers"]);
}

#[test]
fn an_image_whose_programs_the_node_cannot_execute_is_refused_before_any_worker() {
    let lab = lab!(Kubernetes);
    build_db_with(&lab, MAKE_TRUE_FOREIGN);
    let expected = ["for `db` is not for the architecture of the cluster's node", "exec format error", "node_selector"];
    lab.run("up --stack neutral").exits(2, &expected);
    assert_eq!(lab.sql("SELECT count(*) FROM workers"), ["0"]);
}

#[test]
fn a_build_that_needs_an_emulator_does_not_blame_the_dockerfile() {
    let lab = lab!(Docker);
    build_db_with(&lab, &format!("{MAKE_TRUE_FOREIGN}\nRUN [\"true\"]"));
    lab.run("up --stack neutral").exits(2, &["exec format error", "QEMU's binfmt handlers"]);
}

#[test]
fn an_agent_that_cannot_be_installed_on_an_image_of_another_architecture_names_the_image() {
    let lab = lab!(Docker);
    lab.extend("workspace", "    platform: linux/s390x");
    lab.write("agents/own.yaml", "command: 'true'\ninstall: 'true'\n");
    // The real build would fail too, after asking Docker Hub for the image.
    lab.shadow(
        "docker",
        r#"[ "$1" = build ] && echo 'failed to resolve source metadata' >&2 && exit 1; exec "$REAL" "$@""#,
    );
    lab.run("run -a fetch --agent own").exits(2, &["docker pull --platform linux/s390x bench/busybox:local"]);
}

/// Adds a NetworkPolicy that lets anything into the Pods that meet `expression`.
fn add_open_policy(lab: &Lab, namespace: &Namespace, name: &str, expression: &Value) {
    let policy = json!({
        "apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": name},
        "spec": {"podSelector": {"matchExpressions": [expression]}, "ingress": [{}]},
    });
    lab.write("../policy", &policy.to_string());
    namespace.kubectl(&format!("create --filename {}/policy", lab.outer.display())).ok();
}

/// Makes probes find what they would under a plugin that enforces policies, for an account with only the documented rights.
///
/// The port of another Pod is changed to a closed one. The API server's name is changed to its address on the node, as
/// kube-proxy would do; the test cluster has none.
fn imitate_enforced_policies(lab: &Lab, namespace: &Namespace) {
    namespace.kubectl(&format!("create --filename '{}'", fixture("role.yaml").display())).ok();
    namespace.kubectl("create rolebinding labctl --role labctl --user operator").ok();
    let server = kubectl("config view --output jsonpath={.clusters[0].cluster.server}").ok().stdout;
    let server = server.trim_start_matches("https://");
    let change = format!("case $word in *:8080) word=${{word%:*}}:1 ;; api) word={server} ;; esac");
    let script = format!(r#"for word; do shift; {change}; set -- "$@" "$word"; done; exec "$REAL" --as operator "$@""#);
    lab.shadow("kubectl", &script);
}

#[test]
fn a_policy_that_leaves_only_the_pods_own_node_open_is_accepted_unless_another_selects_workers() {
    let lab = lab!(Kubernetes);
    lab.write("kubernetes.yaml", "isolation: policy\n");
    let namespace = Namespace::new(&lab);
    imitate_enforced_policies(&lab, &namespace);
    add_open_policy(&lab, &namespace, "web", &json!({"key": "app", "operator": "In", "values": ["web"]}));

    let ran = lab.run("run -a fetch").exits(0, &["that workers cannot reach ports on their own node"]);
    assert_eq!(column(&lab.results(), "verdict"), ["pass"], "{ran:?}");
    assert_eq!(lab.show(&lab.results()[0]["attempt"])["pins"]["isolation"], "policy");

    add_open_policy(&lab, &namespace, "all-but-web", &json!({"key": "app", "operator": "NotIn", "values": ["web"]}));
    lab.run("run -a fetch").exits(2, &["own policy `all-but-web` would let traffic through"]);
}

mod kubernetes {
    use super::{build_db_with, node_architecture};

    #[test]
    #[ignore = "run by scripts/matrix"]
    fn images_are_built_for_the_architecture_that_the_node_selector_names() {
        let lab = lab!(Kubernetes);
        let architecture = node_architecture();
        lab.append("kubernetes.yaml", &format!("node_selector: {{kubernetes.io/arch: {architecture}}}\n"));
        lab.shadow("docker", r#"[ "$1" = build ] && echo "$*" >>"$OUTER/builds"; exec "$REAL" "$@""#);
        build_db_with(&lab, "");
        lab.up("");
        let builds = lab.read("../builds");
        assert!(builds.lines().all(|build| build.contains(&format!("--platform=linux/{architecture}"))), "{builds}");
    }
}
