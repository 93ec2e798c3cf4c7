//! Tests that `init --from` gives a stack whose services see what they saw under Compose.

use crate::support::{Lab, Target, assert_contains, docker, fixture};
use std::fs;
use std::os::unix::fs::PermissionsExt;

/// Prints what a service of `fixtures/compose/projects.txt` sees: its variables, its files and the names that it reaches.
const LOOK: &str = r#"env | grep ^SEEN_ | sort
for path in $(find /seen /run/secrets 2>/dev/null | sort); do
  if [ -f "$path" ]; then echo "$path: $(cat "$path")"; else echo "$path"; fi
done
for folder in /seen/init /seen/site; do [ ! -d $folder ] || [ "$(id -u)" != 0 ] || { rmdir $folder/x 2>&1 | sed "s,.*: ,$folder: ,"; }; done
for name in $0; do timeout 2 nc $name 1 2>&1 | grep -q refused && echo "reaches $name"; done; true"#;

const NAMES: &str = "db shop-db store linked legacy";

fn lab_with_projects(target: Target) -> Option<Lab> {
    let lab = Lab::empty(target)?;
    lab.write_bundle("old", &fs::read_to_string(fixture("compose/projects.txt")).unwrap());
    Some(lab)
}

/// Imports a file as the stack `s`, with a small workspace, and returns the list of changes.
fn import(lab: &Lab, file: &str) -> String {
    let changes = lab.run(&format!("init --from old/{file} --stack s --json")).ok().json()["changes"].to_string();
    lab.replace("templates/s.yaml.j2", "build: workspace", "image: bench/busybox:local");
    changes
}

fn seen_in_worker(lab: &Lab, worker: u32, service: &str, names: &str) -> String {
    lab.run_with(&format!("exec {worker} --service {service} -- sh -c"), &[LOOK, names]).ok().stdout
}

#[test]
fn a_compose_file_becomes_a_stack_that_runs() {
    let lab = lab!(Docker);
    lab.copy_fixture("compose", "old");
    let imported = lab.run("init --from old/docker-compose.yml --stack shop --json").ok().json();
    let changes = imported["changes"].to_string();
    assert_contains(
        &changes,
        &[
            "web.container_name",
            "web.ports",
            "./data",
            "docker.sock",
            "`front` internal",
            "volumes.cache.name",
            "`TOKEN` is now a variable",
        ],
    );
    lab.run("init --from old/docker-compose.yml --stack shop").exits(2, &["already"]);
    lab.run("up --stack shop").exits(2, &["TOKEN must be set: ask the shop"]);
    lab.run("up --stack shop --set 'TOKEN=a$b'").exits(0, &["policy warnings"]);
    assert_eq!(
        lab.sh(1, "wget -q -O- web:8080/page; echo \"$SETTINGS\"").ok().stdout,
        "built\na$b 1.10 [] $kept {{.Go}}\n"
    );
}

#[test]
fn files_names_and_one_shot_services_are_carried_over() {
    let Some(lab) = lab_with_projects(Target::Docker) else { return };
    let changes = import(&lab, "files/compose.yaml");
    assert_contains(
        &changes,
        &["merged compose.override.yaml", "10.99.7.5", "left out `wipe`", "`DB_PASSWORD` of `db`", "`SITE_DIR`"],
    );
    assert!(!changes.contains("hunter2"));
    fs::remove_dir_all(lab.root.join("old")).unwrap();
    lab.run("up --stack s --workers 2").ok();

    let expected = "SEEN_FILE=a \"quoted\" $word\nSEEN_ROLE=overridden\n/run/secrets\n/run/secrets/other-name: word\n\
        /run/secrets/word: word\n/seen\n/seen/empty\n/seen/init\n/seen/init/01.sql: create\n/seen/init/deep\n\
        /seen/init/deep/02.sql: insert\n/seen/site\n/seen/site.conf: conf\n/seen/site/index.html: index\n/seen/users: users\n\
        /seen/init: Read-only file system\n/seen/site: No such file or directory\n";
    assert_eq!(seen_in_worker(&lab, 1, "db", ""), expected);
    assert_eq!(seen_in_worker(&lab, 1, "web", NAMES).matches("reaches").count(), 5);
    assert_contains(&seen_in_worker(&lab, 1, "built", ""), &["/seen/made: made"]);

    // Services share a folder within one worker, and with no other worker.
    lab.run("exec 1 --service web -- touch /seen/site/new").ok();
    lab.run("exec 1 --service db -- ls /seen/site/new").ok();
    lab.run("exec 2 --service db -- ls /seen/site/new").exits(1, &[]);
    assert!(!lab.run("down").ok().stderr.contains("seed"));
    lab.assert_nothing_left();
}

#[test]
fn a_mount_inside_another_is_a_separate_copy_that_no_link_can_redirect() {
    let lab = lab!(Docker);
    let service = "{image: 'bench/busybox:local', command: sleep 600, init: true, volumes: ['./data:/outer', './data/inner:/inner']}";
    lab.write("old/compose.yaml", &format!("services: {{workspace: {service}}}\n"));
    lab.write("old/data/inner/key", "own\n");
    fs::set_permissions(lab.root.join("old/data/inner/key"), fs::Permissions::from_mode(0o600)).unwrap();
    let imported = lab.run("init --from old/compose.yaml --stack s").ok();
    assert_contains(&imported.stdout, &["separate copies of s/_mounts/data/inner", "permissions of ./data/inner/key"]);
    lab.write("templates/s/_mounts/data/inner.labctl-link", ".");
    lab.run("up --stack s").ok();
    assert_eq!(lab.sh(1, "cat /inner/key").ok().stdout, "own\n");
}

#[test]
fn variables_in_every_form_keep_their_values_and_can_be_set() {
    let Some(lab) = lab_with_projects(Target::Docker) else { return };
    lab.set_env("SEEN_BARE", "from the shell");
    assert_contains(
        &import(&lab, "variables/docker-compose.yml"),
        &["`LOCKED` keeps its present value", "`API_TOKEN`"],
    );
    lab.run("up --stack s").ok();
    let expected = "SEEN_FLAG=\nSEEN_FROM_FILE=a $b\nSEEN_NESTED=innermost\nSEEN_ONE=one\nSEEN_TWO=two\n\
        SEEN_URL=http://shop:18080/$path {{.Go}}\n/run/secrets\n/run/secrets/token: made-up\n/seen\n/seen/inline: host=shop cost=$5\n";
    assert_eq!([seen_in_worker(&lab, 1, "app", ""), seen_in_worker(&lab, 1, "quiet", "")], [expected, ""]);

    let values = "--set SEEN_BARE=b --set LEVEL=l --set DEBUG=1 --set INNER=i --set PORT=1 --set MEMORY=1g --set TAG=t";
    let rendered = lab.run(&format!("render --stack s {values}")).ok().stdout;
    let lines =
        ["SEEN_BARE: b", "SEEN_ONE: l", "SEEN_TWO: l", "--debug", "SEEN_NESTED: i", "shop:1/", "\"1g\"", "busybox:t"];
    assert_contains(&rendered, &lines);
}

#[test]
fn what_cannot_be_carried_over_is_an_error_that_names_it_and_writes_nothing() {
    let service = "services:\n  db:\n    image: x\n";
    for (more, message) in [
        ("    secrets: [key]\nsecrets: {key: {external: true}}\n", "`secrets.key`"),
        ("    env_file: absent.env\n", "absent.env"),
        ("    build: https://example.invalid/repository.git\n", "is not a folder"),
        ("    volumes: ['./${DATA:?}:/data']\n", "`DATA` must be set"),
        ("    profiles: [tools]\n", "COMPOSE_PROFILES"),
        ("    user:\u{a0}me\n", "no-break space"),
    ] {
        let lab = lab!(Docker);
        lab.write("old/compose.yaml", &format!("{service}{more}"));
        lab.run("init --from old/compose.yaml --stack s").exits(2, &[message]);
        assert!(!lab.root.join("stacks/s.yaml").exists());
    }
}

#[test]
fn a_plain_file_is_imported_without_compose_and_any_other_asks_for_it() {
    let lab = lab!(Auto);
    lab.copy_fixture("compose", "old");
    lab.shadow("docker", "exit 1");
    lab.run("init --from old/docker-compose.yml --stack s").ok();
    let rendered = lab.run("render --stack s --set TOKEN=t --set PORT=81").ok().stdout;
    assert_contains(&rendered, &["t 1.10 [] $$kept {{.Go}}", "\"81\"", "./s/_mounts/data", "shop-web"]);
    lab.append("old/docker-compose.yml", "include: [other.yaml]\n");
    lab.run("init --from old/docker-compose.yml --stack t").exits(2, &["`include` needs Docker Compose"]);
}

#[test]
#[ignore = "run by scripts/matrix"]
fn each_service_sees_the_same_as_under_compose() {
    for (file, services) in [("files/compose.yaml", "db web built"), ("variables/docker-compose.yml", "app quiet")] {
        let Some(lab) = lab_with_projects(Target::Docker) else { return };
        import(&lab, file);
        lab.run("up --stack s").ok();

        let folder = lab.root.join("old").join(file).with_file_name("");
        let compose = |line: &str| {
            let name = lab.outer.file_name().unwrap().to_string_lossy().to_lowercase();
            docker(&format!("compose --project-name {name} --project-directory '{}' {line}", folder.display()))
        };
        // A name from one service's `extra_hosts` comes to work in the others too.
        let own_names = |service| if service == "web" { NAMES } else { "db shop-db store" };
        let started = compose("up --detach");
        let look = |service| {
            compose(&format!("exec -T {service} sh -c {} '{}'", shlex::try_quote(LOOK).unwrap(), own_names(service)))
                .stdout
        };
        let under_compose: Vec<String> = services.split(' ').map(look).collect();
        compose("down --timeout 0 --volumes --rmi local");
        started.ok();

        for (service, expected) in services.split(' ').zip(under_compose) {
            assert_eq!(seen_in_worker(&lab, 1, service, own_names(service)), expected, "{service}");
        }
    }
}
