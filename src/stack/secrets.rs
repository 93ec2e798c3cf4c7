//! The secrets of one worker: the passwords that its template asks for, and the operator's key and proxy.
//!
//! A Compose file on disk holds a variable such as `${LABCTL_SECRET_DB}` in place of each of them.

use super::upstream_proxy::UpstreamProxy;
use crate::diagnostic::{ErrorContext, Result};
use crate::model::random_hex;
use crate::process::Redacting;
use std::collections::BTreeMap;
use std::fs;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

/// The file that holds the passwords. Compose reads it from the project's folder without being told to.
const ENV_FILE: &str = ".env";

/// The variable that stands for the operator's key.
const KEY_VARIABLE: &str = "LABCTL_SECRET_PROVIDER__KEY";

/// The variable that stands for the URL of the operator's proxy.
const PROXY_VARIABLE: &str = "LABCTL_SECRET_UPSTREAM__PROXY";

/// The length of the shortest key that is redacted. Redacting a shorter one, such as a local model's `x`, would only
/// garble the logs.
const MIN_REDACTED_KEY_LENGTH: usize = 8;

#[derive(Clone, Default)]
pub struct Secrets {
    /// The generated passwords, by the name of the variable that stands for each.
    passwords: BTreeMap<String, String>,
    /// The operator's key. It reaches Compose through its environment and is never written to disk.
    provider_key: Option<String>,
    /// The operator's proxy, whose URL may have a password. It is passed on as the key is.
    upstream_proxy: Option<UpstreamProxy>,
}

impl Secrets {
    /// Returns the password called `name`, generating it on first use. Templates call this as `secret("name")`.
    pub(super) fn password(&mut self, name: &str) -> Result<String, String> {
        if name.is_empty() || !name.chars().all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '_') {
            return Err(format!("the secret's name `{name}` must be made of a-z, 0-9 and _"));
        }
        let variable = format!("LABCTL_SECRET_{}", name.to_uppercase());
        Ok(self.passwords.entry(variable).or_insert_with(|| random_hex(16)).clone())
    }

    /// Keeps the operator's key, and returns the reference that stands for it in a Compose file.
    pub(super) fn set_provider_key(&mut self, key: Option<String>) -> String {
        self.provider_key = key;
        format!("${{{KEY_VARIABLE}:-}}")
    }

    /// Keeps the operator's proxy, and returns the reference that stands for its URL in a Compose file.
    pub(super) fn set_upstream_proxy(&mut self, proxy: UpstreamProxy) -> String {
        self.upstream_proxy = Some(proxy);
        format!("${{{PROXY_VARIABLE}:-}}")
    }

    /// The `(name, value)` of the environment variables that pass the operator's key and proxy to Compose. A value is
    /// empty if there is no such thing.
    pub fn operator_variables(&self) -> [(&'static str, &str); 2] {
        let proxy_url = self.upstream_proxy.as_ref().map_or("", |proxy| &proxy.url);
        [(KEY_VARIABLE, self.provider_key.as_deref().unwrap_or_default()), (PROXY_VARIABLE, proxy_url)]
    }

    /// The `(name, value)` of each secret's variable, the operator's included.
    pub fn variables(&self) -> impl Iterator<Item = (&str, &str)> {
        self.passwords.iter().map(|(name, value)| (name.as_str(), value.as_str())).chain(self.operator_variables())
    }

    /// Whether `text` contains any of the passwords.
    pub fn occur_in(&self, text: &str) -> bool {
        self.passwords.values().any(|password| text.contains(password))
    }

    /// Replaces each password in `text` by a reference to its variable.
    pub fn replace_with_variables(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for (variable, password) in &self.passwords {
            text = text.replace(password, &format!("${{{variable}}}"));
        }
        text
    }

    /// Replaces each secret in `text` by `[secret]`.
    pub fn redact(&self, text: &str) -> String {
        let mut text = text.to_owned();
        for secret in self.values_to_redact() {
            text = text.replace(secret, "[secret]");
        }
        text
    }

    /// Wraps `sink` in a writer that redacts each secret.
    pub fn redacting<W: Write>(&self, sink: W) -> Redacting<W> {
        Redacting::new(sink, self.values_to_redact().cloned().collect())
    }

    /// Each secret that is long enough to be told from ordinary text.
    pub fn values_to_redact(&self) -> impl Iterator<Item = &String> {
        let proxy_password = self.upstream_proxy.as_ref().map(|proxy| &proxy.password);
        let operators = self.provider_key.iter().chain(proxy_password);
        self.passwords.values().chain(operators.filter(|secret| secret.len() >= MIN_REDACTED_KEY_LENGTH))
    }

    /// Writes the passwords to a file in `folder` that only its owner can read.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let lines: String =
            self.passwords.iter().map(|(variable, password)| format!("{variable}={password}\n")).collect();
        let file = fs::File::options().write(true).create(true).truncate(true).mode(0o600).open(folder.join(ENV_FILE));
        file.and_then(|mut file| file.write_all(lines.as_bytes())).doing(format!("write to {}", folder.display()))
    }

    /// Reads the passwords that were written to `folder`. A missing file is no error: a worker that never got as far as
    /// having secrets has none to redact.
    pub fn read(folder: &Path) -> Self {
        let text = fs::read_to_string(folder.join(ENV_FILE)).unwrap_or_default();
        let passwords = text
            .lines()
            .filter_map(|line| line.split_once('='))
            .filter(|(_, password)| !password.is_empty())
            .map(|(variable, password)| (variable.into(), password.into()))
            .collect();
        Self { passwords, ..Self::default() }
    }
}
