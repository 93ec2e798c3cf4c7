//! Reads the operator's own proxy, through which every gateway then reaches the model and the allowed hosts.
//!
//! It belongs to the machine and may hold a password, so it comes from the environment and is not frozen with a batch.

use crate::diagnostic::{Error, Result};
use reqwest::Url;

const PROXY_VARIABLE: &str = "LABCTL_UPSTREAM_PROXY";
const DIRECT_VARIABLE: &str = "LABCTL_NO_PROXY";

#[derive(Clone, Debug, PartialEq)]
pub struct UpstreamProxy {
    /// Always `http://[USER:PASSWORD@]HOST:PORT`.
    pub url: String,
    /// As it is in `url`. Empty if there is none.
    pub password: String,
    /// The hosts that are reached without it, each a name or `*.DOMAIN`.
    pub direct_hosts: Vec<String>,
}

impl UpstreamProxy {
    /// `None` if the operator has set none.
    pub fn from_environment() -> Result<Option<Self>> {
        let variable = |name| std::env::var(name).unwrap_or_default();
        let url = variable(PROXY_VARIABLE);
        if url.trim().is_empty() {
            return Ok(None);
        }
        Self::parse(url.trim(), &variable(DIRECT_VARIABLE)).map(Some)
    }

    fn parse(url: &str, direct: &str) -> Result<Self> {
        let with_scheme = if url.contains("://") { url.to_owned() } else { format!("http://{url}") };
        // The message leaves the value out, since it may hold a password.
        let malformed = || {
            Error::bad_input(format!(
                "{PROXY_VARIABLE} must be like http://HOST:PORT or http://USER:PASSWORD@HOST:PORT"
            ))
            .hint("percent-encode any character of the login that is not a letter or a digit")
        };
        let url = Url::parse(&with_scheme).map_err(|_| malformed())?;
        let is_plain = url.scheme() == "http" && url.path() == "/" && url.query().is_none() && url.fragment().is_none();
        let (true, Some(host)) = (is_plain, url.host_str().filter(|host| is_host_name(host))) else {
            return Err(malformed());
        };
        if host == "localhost" || host.starts_with("127.") {
            return Err(Error::bad_input(format!(
                "{PROXY_VARIABLE} names {host}, which in a container is the container"
            ))
            .hint("make the proxy listen on Docker's bridge too, and name it as host.docker.internal"));
        }
        let password = url.password().unwrap_or_default().to_owned();
        let login = if url.username().is_empty() { String::new() } else { format!("{}:{password}@", url.username()) };
        let url = format!("http://{login}{host}:{}", url.port().unwrap_or(80));
        Ok(Self { url, password, direct_hosts: direct_hosts(direct)? })
    }
}

/// Reads a list as `NO_PROXY` has it, in which a domain stands for the hosts below it too.
fn direct_hosts(list: &str) -> Result<Vec<String>> {
    let mut hosts = Vec::new();
    for entry in list.split([',', ' ']).filter(|entry| !entry.is_empty()) {
        let domain = entry.trim_start_matches(['*', '.']).to_lowercase();
        if !is_host_name(&domain) {
            return Err(Error::bad_input(format!("`{entry}` in {DIRECT_VARIABLE} is not a host or a domain"))
                .hint("give names or addresses, with no port and no range"));
        }
        hosts.extend([format!("*.{domain}"), domain]);
    }
    Ok(hosts)
}

pub(super) fn is_host_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_proxy_is_taken_as_people_write_it_and_a_bad_one_is_refused_without_its_password() {
        for (given, expected) in [
            ("proxy.test:3128", "http://proxy.test:3128"),
            ("http://Proxy.test/", "http://proxy.test:80"),
            ("http://me:p@ss word@proxy.test:8080", "http://me:p%40ss%20word@proxy.test:8080"),
        ] {
            assert_eq!(UpstreamProxy::parse(given, "").unwrap().url, expected);
        }
        for given in
            ["socks5://me:hunter2@proxy.test", "http://me:hunter2@localhost:1", "http://me:hunter2/@proxy.test"]
        {
            assert!(!UpstreamProxy::parse(given, "").unwrap_err().to_string().contains("hunter2"), "{given}");
        }
        assert_eq!(direct_hosts(".Corp.test, a").unwrap(), ["*.corp.test", "corp.test", "*.a", "a"]);
        assert!(direct_hosts("10.0.0.0/8").is_err());
    }
}
