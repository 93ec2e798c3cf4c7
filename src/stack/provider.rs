//! Describes the model API that an agent calls.
//!
//! The agent never holds the operator's key. It calls its worker's gateway, a proxy that adds the key and passes the
//! request on to the provider.

use crate::diagnostic::{Error, Result};
use crate::model::Span;
use serde::Deserialize;
use serde_json::{Map, Value};

/// The model API that an agent calls: the `provider` key of an agent's file.
#[derive(Clone, Debug, PartialEq, Deserialize, schemars::JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(rename = "Provider")]
pub struct ModelProvider {
    /// The base URL of the API.
    pub url: String,
    /// The environment variable that tells the agent where the model is. If it is set where labctl runs, its value
    /// replaces `url`.
    pub url_variable: String,
    /// The environment variables that may hold the key, each with the header that carries it, such as
    /// "authorization: Bearer KEY". The first one that is set is used.
    pub keys: Map<String, Value>,
    /// Those of `keys` that hold the key of some other host. They come first when a base URL names another host, and
    /// are never sent to the host of `url`.
    #[serde(default)]
    pub base_url_keys: Vec<String>,
    /// The requests for which the key may be used, such as "POST /v1/messages", with paths from the base URL. A `*`
    /// stands for any text without a `/`. With no list, every request is passed on.
    pub routes: Option<Vec<String>>,
    /// How long the provider may send nothing before labctl tests whether it has stalled.
    #[serde(default = "default_stall_timeout")]
    pub stall_timeout: Span,
    /// Whether a Chat Completions request is changed so that its stream gives usage. Turn it off for a server that
    /// refuses `stream_options`.
    #[serde(default = "default_ask_for_usage")]
    pub ask_for_usage: bool,
    /// Whether `url` has been replaced by one on another host.
    #[serde(skip)]
    is_on_other_host: bool,
}

/// The operator's key for a provider.
pub struct ProviderKey {
    /// The environment variable that it was found in.
    pub variable: String,
    pub value: String,
}

fn default_stall_timeout() -> Span {
    Span::seconds(60)
}

fn default_ask_for_usage() -> bool {
    true
}

impl ModelProvider {
    /// This provider with `url` in place of its own.
    pub fn at(self, url: &str) -> Self {
        Self { is_on_other_host: !is_same_host(url, &self.url), url: url.into(), ..self }
    }

    /// The base URL in `url_variable`, if that is set where labctl runs.
    pub fn url_in_environment(&self) -> Option<String> {
        std::env::var(&self.url_variable).ok().filter(|url| !url.is_empty())
    }

    /// The variables that may hold the key for `url`, in the order in which they are tried.
    pub fn key_variables(&self) -> Vec<&str> {
        let (other_hosts, own): (Vec<_>, Vec<_>) = self.keys.keys().partition(|name| self.base_url_keys.contains(name));
        let variables = if self.is_on_other_host { [other_hosts, own].concat() } else { own };
        variables.into_iter().map(String::as_str).collect()
    }

    /// Finds the operator's key: that in the first of [`Self::key_variables`] that is set and not blank.
    pub fn find_key(&self) -> Option<ProviderKey> {
        self.key_variables().into_iter().find_map(key_in)
    }

    /// Fails if the operator has set no key.
    pub fn require_key(&self) -> Result<()> {
        if self.find_key().is_some() {
            return Ok(());
        }
        let mut hint = format!("set {}", self.key_variables().join(" or "));
        if let Some(unused) = self.base_url_keys.iter().find(|variable| key_in(variable).is_some()) {
            hint += &format!("; {unused} goes only to a host that {} or --base-url names", self.url_variable);
        }
        Err(Error::bad_input(format!("there is no key for {}", self.url)).hint(hint))
    }

    /// Checks the characters of the operator's key, if there is one.
    pub fn check_key(&self) -> Result<()> {
        match self.find_key() {
            Some(key) if !is_safe_in_settings(&key.value) => {
                Err(Error::bad_input(format!("{} holds characters that no key has", key.variable))
                    .hint("set it to the key alone, with no quotes or spaces"))
            }
            _ => Ok(()),
        }
    }

    /// Checks the form of the URL, the headers and the routes. They go into the gateway's settings, where any other text
    /// could be read as a directive.
    pub fn check(&self) -> Result<()> {
        if !is_base_url(&self.url) {
            return Err(Error::bad_input("the base URL must be like https://host/path, with no login or query"));
        }
        if self.keys.is_empty() || !self.keys.values().all(|header| header.as_str().is_some_and(is_key_header)) {
            return Err(Error::bad_input(
                "each of `provider.keys` must be a header like \"authorization: Bearer KEY\"",
            ));
        }
        if let Some(name) = self.base_url_keys.iter().find(|name| !self.keys.contains_key(*name)) {
            return Err(Error::bad_input(format!(
                "`{name}` is in `provider.base_url_keys` and not in `provider.keys`"
            )));
        }
        if let Some(route) = self.routes.iter().flatten().find(|route| !is_route(route)) {
            return Err(Error::bad_input(format!("`{route}` in `provider.routes` is not a route"))
                .hint("write it like \"POST /v1/messages\" or /v1/models/*"));
        }
        if self.routes.as_ref().is_some_and(Vec::is_empty) {
            return Err(Error::bad_input("`provider.routes` is empty, so no request could pass")
                .hint("list the model's routes, or leave the key out to allow all"));
        }
        if !(Span::seconds(1)..=Span::seconds(3600)).contains(&self.stall_timeout) {
            return Err(Error::bad_input("`provider.stall_timeout` must be from 1s to 1h"));
        }
        Ok(())
    }
}

/// Whether two base URLs have the same host and port.
pub fn is_same_host(one: &str, other: &str) -> bool {
    let host_of = |url: &str| {
        let url = reqwest::Url::parse(url).ok()?;
        Some((url.host_str()?.to_owned(), url.port_or_known_default()))
    };
    host_of(one) == host_of(other)
}

fn key_in(variable: &str) -> Option<ProviderKey> {
    let value = std::env::var(variable).ok()?.trim().to_owned();
    (!value.is_empty()).then(|| ProviderKey { variable: variable.into(), value })
}

fn is_base_url(url: &str) -> bool {
    let after_scheme = url.strip_prefix("https://").or(url.strip_prefix("http://"));
    let is_safe = after_scheme.is_some_and(|rest| is_safe_in_settings(rest) && !rest.contains(['@', '?']));
    is_safe && reqwest::Url::parse(url).is_ok()
}

/// Whether `text` is a path, with or without a method before it.
fn is_route(text: &str) -> bool {
    let (method, path) = text.split_once(' ').unwrap_or(("GET", text));
    let is_method = !method.is_empty() && method.chars().all(|c| c.is_ascii_uppercase());
    is_method && path.starts_with('/') && is_safe_in_settings(path) && !path.contains('?')
}

/// Whether `text` is a header, `NAME: VALUE`, with `KEY` in its value to mark where the key goes.
fn is_key_header(text: &str) -> bool {
    let Some((name, value)) = text.split_once(": ") else { return false };
    let is_name = reqwest::header::HeaderName::from_bytes(name.as_bytes()).is_ok() && is_safe_in_settings(name);
    is_name && value.contains("KEY") && value.split(' ').all(is_safe_in_settings)
}

/// Whether `text` is one word without any character that has a meaning in the gateway's settings.
fn is_safe_in_settings(text: &str) -> bool {
    !text.is_empty() && text.chars().all(|c| c.is_ascii_graphic() && !"\"'\\$;{}#".contains(c))
}
