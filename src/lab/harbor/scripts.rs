//! Writes the two small scripts that start a Harbor task's own solution and tests as Harbor does.
//!
//! Harbor runs them through bash, so that one with no `#!` line is read by bash. An image without bash gets `sh`.

use crate::diagnostic::{Error, Result};
use std::collections::BTreeMap;

/// Keeps BusyBox's wget from the gateway. It ignores `no_proxy`, and so could reach no server of the task's own.
pub const UNSET_PROXY_FOR_BUSYBOX: &str =
    r#"[ -z "$http_proxy" ] || case $(wget --help 2>&1) in *BusyBox*) unset http_proxy ;; esac"#;

const FIND_SHELL: &str = "shell=$(command -v bash) || shell=sh";

/// The script that runs `/tests/test.sh` with the variables `environment`. Harbor ignores its exit status.
pub fn run_tests(environment: &BTreeMap<String, String>) -> Result<String> {
    let exports = export_lines(environment)?;
    Ok(format!(
        "#!/bin/sh\n{FIND_SHELL}\n{UNSET_PROXY_FOR_BUSYBOX}\n{exports}\
         exec \"$shell\" -c '(/tests/test.sh) >/logs/verifier/test-stdout.txt 2>&1'\n"
    ))
}

/// The script that runs `/solution/solve.sh` with the variables `environment` and an empty stdin, and shows its output.
pub fn run_solution(environment: &BTreeMap<String, String>) -> Result<String> {
    let exports = export_lines(environment)?;
    Ok(format!(
        "#!/bin/sh\n{FIND_SHELL}\nexport DEBIAN_FRONTEND=noninteractive\n{exports}\
         : | \"$shell\" -c '(/solution/solve.sh) >/logs/agent/oracle.txt 2>&1'\n\
         status=$?\ncat /logs/agent/oracle.txt\nexit $status\n"
    ))
}

fn export_lines(environment: &BTreeMap<String, String>) -> Result<String> {
    let mut lines = String::new();
    for (name, value) in environment {
        let is_name = name.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
            && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
        let quoted = shlex::try_quote(value).ok().filter(|_| is_name);
        let quoted = quoted.ok_or_else(|| Error::bad_input(format!("a shell cannot set its variable `{name}`")))?;
        lines += &format!("export {name}={quoted}\n");
    }
    Ok(lines)
}
