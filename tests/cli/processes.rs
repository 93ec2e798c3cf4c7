//! What only the runtimes without images do.

use crate::support::{assert_contains, is_running, text, unique_sleep, wait_for};
use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

#[test]
fn a_command_never_runs_in_the_machines_root() {
    let lab = lab!(Process);
    lab.up("");
    lab.sh(1, r#"rmdir "$PWD""#).ok();
    assert_contains(&lab.sh(1, "pwd").ok().stdout, &[&text(&lab.workers()[0]["id"])]);
}

#[test]
fn an_orphan_with_no_marker_ends_though_its_init_and_supervisor_died_first() {
    for signal in [Signal::SIGTERM, Signal::SIGKILL] {
        let (lab, sleep) = (lab!(Process), unique_sleep());
        if signal == Signal::SIGKILL && !crate::support::has("cgroups") {
            return;
        }
        lab.up("");
        let script = format!("(env -i setsid {sleep} >/dev/null 2>&1 &); cut -d' ' -f4 /proc/$PPID/stat; echo $PPID");
        let ancestors = lab.sh(1, &script).ok().stdout;
        wait_for("the orphan", || is_running(&sleep));
        for pid in ancestors.lines() {
            kill(Pid::from_raw(pid.parse().unwrap()), signal).unwrap();
        }
        if signal == Signal::SIGTERM {
            wait_for("the init to take the orphan along", || !is_running(&sleep));
        }
        lab.run("down").ok();
        assert!(!is_running(&sleep));
        lab.assert_nothing_left();
    }
}

#[test]
fn a_program_from_the_lab_brings_none_of_its_neighbours_into_the_sandbox() {
    let lab = lab!(Bubblewrap);
    std::fs::create_dir(lab.root.join("bin")).unwrap();
    std::fs::copy("/bin/echo", lab.root.join("bin/tool")).unwrap();
    lab.write("lib/private", "secret");
    lab.set_env("PATH", &format!("{}/bin:{}", lab.root.display(), std::env::var("PATH").unwrap()));
    let template = lab.read("templates/neutral.yaml.j2").replace("{programs: [busybox]}", "{programs: [tool]}");
    lab.write("templates/neutral.yaml.j2", &template);
    lab.up("");
    assert_eq!(lab.sh(1, "tool works; find /opt/labctl -name private").ok().stdout, "works\n");
}

#[test]
fn soft_limits_hold_and_what_does_not_is_said() {
    let lab = lab!(Bubblewrap);
    lab.extend("workspace", "    ulimits: {nofile: {soft: 100, hard: 200}}\n    tmpfs: ['/run:mode=700']");
    lab.run("up --stack neutral").exits(0, &["does not enforce", "mode on tmpfs"]);
    assert_eq!(lab.sh(1, "ulimit -Sn; ulimit -Hn").ok().stdout, "100\n200\n");
}
