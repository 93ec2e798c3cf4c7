//! Works out which hosts a Harbor task may reach, from what it asks for and what the operator has allowed.
//!
//! A task can narrow the operator's list, and never widen it.

use super::manifest::{Environment, NetworkMode, unsupported};
use crate::diagnostic::{Error, Result};
use crate::stack::AllowedHosts;

/// What a task says of the network in one phase.
#[derive(Clone, Debug, PartialEq)]
pub enum Access {
    /// Nothing, which Harbor takes as public.
    Unstated,
    Public,
    None,
    /// Names, which may begin with `*.`, and addresses.
    Hosts(Vec<String>),
}

impl Access {
    /// What an `[environment]` says. `section` is its name in the manifest.
    pub fn of_environment(section: &str, environment: &Environment) -> Result<Self> {
        let by_older_key = match environment.allow_internet {
            Some(true) => Self::Public,
            Some(false) => Self::None,
            None => Self::Unstated,
        };
        by_older_key.overridden_by(section, environment.network_mode, environment.allowed_hosts.as_deref())
    }

    /// What a section's `network_mode` and `allowed_hosts` say, or else `self`.
    pub fn overridden_by(&self, section: &str, mode: Option<NetworkMode>, hosts: Option<&[String]>) -> Result<Self> {
        let key = format!("{section}.allowed_hosts");
        let hosts: Vec<String> =
            hosts.unwrap_or_default().iter().map(|host| host.trim().trim_end_matches('.').to_lowercase()).collect();
        if let Some(range) = hosts.iter().find(|host| host.contains(['/', ':'])) {
            return Err(unsupported(
                &key,
                &format!("the gateway allows names and IPv4 addresses, and `{range}` is neither"),
            ));
        }
        match mode {
            Some(NetworkMode::Allowlist) if hosts.is_empty() => Ok(Self::None),
            Some(NetworkMode::Allowlist) => Ok(Self::Hosts(hosts)),
            _ if !hosts.is_empty() => Err(unsupported(&key, "it needs `network_mode = \"allowlist\"`")),
            Some(NetworkMode::Public) => Ok(Self::Public),
            Some(NetworkMode::NoNetwork) => Ok(Self::None),
            None => Ok(self.clone()),
        }
    }

    /// The hosts that may be reached. Fails if the task asks for some, and the operator has allowed no host at all.
    pub fn grant(&self, allowed: &AllowedHosts) -> Result<AllowedHosts> {
        match self {
            Self::None => Ok(AllowedHosts::default()),
            Self::Public if allowed.is_empty() => Err(Error::bad_input("it asks for the public network")
                .hint("run it with --allow '*', or with --allow for each host that it needs")),
            Self::Hosts(hosts) if allowed.is_empty() => {
                Err(Error::bad_input(format!("it asks to reach {}", hosts.join(", ")))
                    .hint("run it with --allow '*', which opens only those hosts to this task"))
            }
            Self::Public | Self::Unstated => Ok(allowed.clone()),
            Self::Hosts(hosts) => Ok(AllowedHosts {
                allow: in_both(hosts, &allowed.allow),
                allow_private: in_both(hosts, &allowed.allow_private),
            }),
        }
    }

    /// The hosts that the task asks for by name and that `allowed` has no part of.
    pub fn hosts_not_granted(&self, allowed: &AllowedHosts) -> Vec<String> {
        let Self::Hosts(hosts) = self else { return Vec::new() };
        let entries: Vec<String> = allowed.entries().cloned().collect();
        hosts.iter().filter(|host| in_both(std::slice::from_ref(host), &entries).is_empty()).cloned().collect()
    }
}

/// The entries that allow what both lists do. The operator's `entries` may have ports.
fn in_both(hosts: &[String], entries: &[String]) -> Vec<String> {
    let mut both = Vec::new();
    for entry in entries {
        let (allowed, port) = entry.split_at(entry.find(':').unwrap_or(entry.len()));
        let allowed = allowed.to_lowercase();
        for host in hosts {
            if covers(&allowed, host) {
                both.push(format!("{host}{port}"));
            } else if covers(host, &allowed) {
                both.push(entry.clone());
            }
        }
    }
    both
}

/// Whether every name that `inner` stands for is one that `outer` stands for.
fn covers(outer: &str, inner: &str) -> bool {
    outer == inner || outer.strip_prefix('*').is_some_and(|suffix| inner.ends_with(suffix))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn words(text: &str) -> Vec<String> {
        text.split_whitespace().map(str::to_owned).collect()
    }

    #[test]
    fn a_task_gets_only_what_both_it_and_the_operator_allow() {
        let listed = Access::Hosts(words("pypi.org *.npmjs.org"));
        for (access, allowed, granted) in [
            (&Access::Public, "a.org", "a.org"),
            (&Access::Unstated, "", ""),
            (&Access::None, "*", ""),
            (&listed, "*", "pypi.org *.npmjs.org"),
            (&listed, "registry.npmjs.org notpypi.org", "registry.npmjs.org"),
            (&listed, "*.org:8443", "pypi.org:8443 *.npmjs.org:8443"),
        ] {
            let allowed = AllowedHosts { allow: words(allowed), allow_private: Vec::new() };
            assert_eq!(access.grant(&allowed).unwrap().allow, words(granted), "{access:?}");
        }
        for access in [Access::Public, listed] {
            assert!(access.grant(&AllowedHosts::default()).unwrap_err().to_string().contains("--allow '*'"));
        }
    }
}
