//! Tests what only the Kubernetes runtime does, on the cluster that `scripts/cluster` starts.

use crate::guidance_agents;
use crate::support::{
    AWAIT_RELEASE, FETCH, KEY, Lab, Namespace, Tally, Target, assert_contains, column, fetch_when_released, fixture,
    kubectl, text, wait_for,
};
use serde_json::{Value, json};

/// The object in a JSON array that has this `name`.
fn named<'a>(list: &'a Value, name: &str) -> &'a Value {
    list.as_array().unwrap().iter().find(|item| item["name"] == name).unwrap()
}

/// The IP address of the Pod `labctl-{pod}`.
fn address_of(pod: &str) -> String {
    kubectl(&format!("get pod labctl-{pod} --output jsonpath={{.status.podIP}}")).ok().stdout
}

#[test]
fn the_shipped_stack_renders_to_a_hardened_pod() {
    let lab = Lab::empty(Target::Auto).unwrap();
    let objects = &lab.run("render --runtime kubernetes --json").ok().json()["items"];
    assert_eq!(column(objects.as_array().unwrap(), "kind"), ["NetworkPolicy", "Secret", "Pod"]);
    assert_eq!(objects[0]["spec"]["egress"], json!([]));
    assert_eq!(objects[1]["stringData"]["LABCTL_SECRET_HARPER"], "[secret]");
    let pod = &objects[2]["spec"];
    assert_eq!([&pod["automountServiceAccountToken"], &pod["activeDeadlineSeconds"]], [&json!(false), &json!(86400)]);
    assert_eq!(pod["hostAliases"], json!([{"ip": "127.0.0.1", "hostnames": ["harper", "workspace"]}]));
    for (name, memory, password) in
        [("harper", "1048576Ki", "HDB_ADMIN_PASSWORD"), ("workspace", "4194304Ki", "HARPER_PASSWORD")]
    {
        let container = named(&pod["initContainers"], name);
        assert_eq!(container["resources"]["limits"], json!({"cpu": "2000m", "memory": memory}));
        let rights = json!({"readOnlyRootFilesystem": true, "allowPrivilegeEscalation": false, "capabilities": {"drop": ["ALL"]},
            "runAsUser": 1000, "runAsGroup": 1000, "runAsNonRoot": true});
        assert_eq!(container["securityContext"], rights);
        assert_eq!(named(&container["env"], password)["valueFrom"]["secretKeyRef"]["key"], "LABCTL_SECRET_HARPER");
    }
    assert_eq!(named(&pod["initContainers"], "harper")["startupProbe"]["periodSeconds"], 1);
}

#[test]
fn what_a_pod_cannot_honour_is_refused_by_name() {
    for (keys, message) in [
        ("    sysctls: {a: 1}", "`services.db.sysctls`"),
        ("    user: postgres", "`services.db.user`"),
        ("    volumes: ['/srv:/srv:ro']", "`services.db.volumes`"),
        ("    security_opt: ['seccomp=unconfined']", "`services.db.security_opt`"),
        ("    hostname: ${NAME}", "`services.db.hostname`"),
    ] {
        let lab = lab!(Auto);
        lab.extend("db", keys);
        lab.run("render --stack neutral --runtime kubernetes").exits(2, &["the kubernetes runtime", message]);
    }
}

#[test]
fn the_documented_role_is_enough_and_the_probe_finds_that_policies_are_not_enforced() {
    let lab = lab!(Kubernetes);
    lab.write("kubernetes.yaml", "");
    let namespace = Namespace::new(&lab);
    namespace.kubectl("create rolebinding labctl --role labctl --user operator").ok();
    let mut settings = kubectl("config view --flatten --output json").ok().json();
    settings["users"][0]["user"]["as"] = "operator".into();
    lab.write("../kubeconfig", &settings.to_string());
    lab.set_env("KUBECONFIG", lab.outer.join("kubeconfig").to_str().unwrap());
    assert_contains(
        &lab.run("doctor --stack neutral").exits(1, &[]).stdout,
        &["missing: create pods", "create pods/exec"],
    );

    namespace.kubectl(&format!("create --filename '{}'", fixture("role.yaml").display())).ok();
    assert_contains(include_str!("../../docs/kubernetes.md"), &[include_str!("../../fixtures/role.yaml")]);
    assert_contains(
        &lab.run("doctor --stack neutral").ok().stdout,
        &["all that labctl needs", "the oldest that works is 1.29"],
    );
    let detail = lab.attempt("", &format!("{FETCH}; [ ! -e /var/run/secrets ]"));
    assert_eq!(
        [&detail["verdict"], &detail["cause"], &detail["host"], &detail["pins"]["isolation"]],
        ["pass", "completed", "node", "firewall"]
    );
    lab.run("gc").ok();
    lab.assert_nothing_left();
}

#[test]
#[ignore = "run by scripts/matrix"]
fn a_cluster_that_cannot_isolate_workers_is_refused() {
    let lab = lab!(Kubernetes);
    lab.write("kubernetes.yaml", "");
    let namespace = Namespace::new(&lab);
    kubectl(&format!("label namespace {} pod-security.kubernetes.io/enforce=baseline", namespace.0)).ok();
    lab.run("up --stack neutral")
        .exits(2, &["cannot be cut off", "with a policy: a probe got through to", "with a firewall", "NET_ADMIN"]);
    let open = json!({"apiVersion": "networking.k8s.io/v1", "kind": "NetworkPolicy", "metadata": {"name": "dns"}, "spec": {"podSelector": {}, "egress": [{"ports": [{"port": 53}]}]}});
    lab.write("../policy", &open.to_string());
    namespace.kubectl(&format!("create --filename {}/policy", lab.outer.display())).ok();
    lab.run("up --stack neutral").exits(2, &["own policy `dns` would let traffic through"]);
    assert_eq!(lab.sql("SELECT count(*) FROM workers"), ["0"]);
}

#[test]
#[ignore = "run by scripts/matrix"]
fn a_pod_waits_for_quota_and_an_evicted_one_is_retried() {
    let lab = lab!(Kubernetes);
    let namespace = Namespace::new(&lab);
    namespace.kubectl("create quota one --hard secrets=1").ok();
    let running = lab.spawn("run -a fetch --workers 2 --agent-command", &[&fetch_when_released()]);
    running.await_text("waits for quota");
    let await_working_worker = || {
        lab.await_agents(1);
        lab.workers().into_iter().find(|worker| worker["state"] == "working").unwrap()
    };
    let pod = format!("labctl-{}", text(&await_working_worker()["id"]));
    lab.write(
        "../eviction",
        &json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}).to_string(),
    );
    kubectl(&format!(
        "create --raw /api/v1/namespaces/{}/pods/{pod}/eviction --filename {}/eviction",
        namespace.0,
        lab.outer.display()
    ))
    .ok();
    for ended in 1..=2 {
        wait_for("an attempt to end", || lab.results().len() == ended);
        lab.release(text(&await_working_worker()["number"]).parse().unwrap());
    }
    running.finish().ok();
    assert_eq!(
        lab.sql("SELECT cause || ' ' || verdict FROM results ORDER BY ended_at"),
        ["infrastructure none", "completed pass", "completed pass"]
    );
    lab.assert_nothing_left();
}

#[test]
#[ignore = "run by scripts/matrix"]
fn a_pod_whose_deletion_is_never_confirmed_is_deleted_by_force() {
    let lab = lab!(Kubernetes);
    lab.up("");
    lab.shadow(
        "kubectl",
        r#"case "$*" in *delete*pods*--timeout=*) touch "$OUTER/unconfirmed"; exit 1 ;; esac; exec "$REAL" "$@""#,
    );
    lab.run("down").ok();
    assert!(lab.outer.join("unconfirmed").exists());
    lab.assert_nothing_left();
}

#[test]
#[ignore = "run by scripts/matrix"]
fn harper_passes_a_trial() {
    let Some(lab) = Lab::empty(Target::Kubernetes) else { return };
    lab.run("run").exits(0, &["does not enforce: noexec on tmpfs, pids_limit, ulimits"]);
    assert_eq!(lab.tally(), Tally::all_passed(1));
    lab.assert_nothing_left();
}

#[test]
#[ignore = "run by scripts/matrix"]
fn workers_reach_neither_each_other_nor_the_node_and_end_by_their_deadline() {
    let lab = lab!(Kubernetes);
    lab.append("kubernetes.yaml", "deadline: 60s\n");
    let second = text(&lab.up("--workers 2")[1]["id"]);
    let reaches = |worker, target: &str| {
        lab.sh(worker, &format!("nc -w 2 {target} </dev/null 2>&1 | grep -c \"can't connect\"")).stdout == "0\n"
    };
    let node = kubectl("get node node --output jsonpath={.status.addresses[0].address}").ok().stdout;
    let own = format!("{} 9925", address_of(&second));
    assert_eq!([reaches(2, &own), reaches(1, &own), reaches(1, &format!("{node} 6443"))], [true, false, false]);
    wait_for("the deadline", || lab.workers().iter().all(|worker| worker["services"] == json!([])));
    lab.run("down").exits(1, &["gone before its work could be saved"]);
    lab.assert_nothing_left();
}

#[test]
#[ignore = "run by scripts/matrix"]
fn running_out_of_memory_is_recorded() {
    let lab = lab!(Kubernetes);
    let detail = lab.attempt("--set memory=64m", &format!("{FETCH}; head -c 400000000 /dev/zero | busybox tail; true"));
    assert_eq!([&detail["cause"], &detail["verdict"]], ["out-of-memory", "pass"]);
}

/// Runs the scripted model in the Pod `labctl-NAME`, on port 8000, and returns NAME.
fn start_outside_pod(commands: &str) -> String {
    let outside = format!("outside-{}", getrandom::u32().unwrap());
    let mut script = "cd /tmp\n".to_owned();
    for name in ["answers.js", "model.js", "proxy.js", "server.js"] {
        let source = std::fs::read_to_string(crate::support::fixture(&format!("outside/{name}"))).unwrap();
        script += &format!("cat >{name} <<'SOURCE'\n{source}SOURCE\n");
    }
    let server = shlex::try_quote(&(script + "exec node server.js")).unwrap().into_owned();
    let commands = format!("COMMANDS={commands}");
    let solve = shlex::try_quote(&commands).unwrap();
    kubectl(&format!("run labctl-{outside} --image harperdb/harperdb:4.7.19 --env PORT=8000 --env KEY={KEY} --env {solve} --command -- sh -c {server}")).ok();
    kubectl(&format!("wait --for condition=Ready pod/labctl-{outside}")).ok();
    outside
}

#[test]
#[ignore = "run by scripts/matrix"]
fn claude_code_and_codex_get_their_guidance() {
    for agent in ["claude-code --model claude-sonnet-4-5", "codex --model gpt-5"] {
        let lab = lab!(Kubernetes);
        let guidance = guidance_agents::add_guidance(&lab);
        let outside = start_outside_pod(&guidance_agents::calls(agent));
        let model = format!("--base-url http://{}:8000/calls", address_of(&outside));
        lab.run(&format!("run -a fetch --retries 0 --agent {agent} {guidance} {model}")).ok();
        let print = "fetch('http://127.0.0.1:8000/record').then(r => r.text()).then(console.log)";
        let record = kubectl(&format!("exec labctl-{outside} -- node -e \"{print}\"")).ok().json();
        kubectl(&format!("delete pod --now labctl-{outside}")).ok();
        guidance_agents::assert_all_was_used(&lab, &record);
    }
}

#[test]
#[ignore = "run by scripts/matrix"]
fn a_gateway_adds_the_key_for_its_own_worker_only() {
    let lab = lab!(Kubernetes);
    lab.use_node_workspace();
    let outside = start_outside_pod(&format!(r#"{AWAIT_RELEASE}; curl -s "$DB/health" >answer; env >environment"#));
    let model = address_of(&outside);
    lab.write("docs/site/guide.md", "the guide\n");
    lab.set_env("ANTHROPIC_API_KEY", KEY);
    let flags = format!("--base-url http://{model}:8000/work --allow-private {model}:8000 --docs site");
    let running = lab.spawn(&format!("run -a fetch --agent claude-code --model claude-sonnet-4-5 {flags}"), &[]);
    running.await_text_while_images_are_sent(": working");

    let status = |flags: &str| lab.sh(1, &format!("curl -s -m 5 -o /dev/null -w '%{{http_code}}' {flags}")).stdout;
    let urls = [
        format!("http://{model}:8000/"),
        format!("http://{model}:8001/"),
        format!("--noproxy '*' http://{model}:8000/"),
        "${LABCTL_DOCS}guide.md".into(),
    ];
    assert_eq!(urls.map(|url| status(&url)), ["200", "403", "000", "200"]);
    // Another Pod is refused on both of the gateway's ports.
    let gateway = address_of(&format!("{}-gateway", text(&lab.workers()[0]["id"])));
    for port in [8080, 3128] {
        let call = format!(
            r#"require("http").get({{host: "{gateway}", port: {port}, path: "http://{model}:8000/"}}, (answer) => {{ console.log(answer.statusCode + ""); answer.resume() }})"#
        );
        assert_eq!(kubectl(&format!("exec labctl-{outside} -- node -e '{call}'")).ok().stdout, "403\n");
    }
    assert!(!kubectl("get pods --selector labctl.lab --output json").ok().stdout.contains(KEY));
    lab.release(1);
    running.finish().ok();
    kubectl(&format!("delete pod --now labctl-{outside}")).ok();

    let detail = lab.show(&lab.results()[0]["attempt"]);
    assert_eq!([&detail["verdict"], &detail["report"]["last_message"]], ["pass", "All done."]);
    assert_contains(&detail["requests"].to_string(), &[r#""via":"model""#, r#""allowed":false"#, "/guide.md"]);
    assert!(!lab.read(&format!("{}/environment", text(&detail["work"]))).contains(KEY));
    lab.assert_nothing_left();
}
