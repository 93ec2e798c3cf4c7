//! The address at which a worker's agent finds its documentation.

use crate::diagnostic::{Error, Result};
use percent_encoding::percent_decode_str;
use std::fmt;
use url::Url;

/// The address that the documentation always has, and the port in it.
const PLAIN_URL: &str = "http://docs:8081/";
const PLAIN_PORT: u16 = 8081;

/// An address whose path ends in a slash. The default is the plain one, and any other is that of a real site.
#[derive(Clone, Debug, PartialEq)]
pub struct DocsUrl(Url);

impl DocsUrl {
    /// Reads a real site's address. With no scheme it is `https`.
    pub fn parse(given: &str) -> Result<Self> {
        let refuse = |reason: &str| {
            Error::bad_input(format!("`{given}` cannot be the docs' address: {reason}"))
                .hint("write it like https://docs.example.com")
        };
        let text = if given.contains("://") { given.trim().to_owned() } else { format!("https://{}", given.trim()) };
        let mut url = Url::parse(&text).map_err(|cause| refuse(&cause.to_string()))?;
        let is_name = |host: &str| {
            host.contains('.')
                && host
                    .split('.')
                    .all(|part| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '-'))
        };
        if !["http", "https"].contains(&url.scheme()) {
            return Err(refuse("it must begin with https:// or http://"));
        } else if !url.domain().is_some_and(is_name) {
            return Err(refuse("its host must be a name with a dot in it"));
        } else if !url.username().is_empty() || url.password().is_some() || url.query().or(url.fragment()).is_some() {
            return Err(refuse("it must have only a host, a port and a path"));
        } else if url.port().is_some_and(|port| [0, PLAIN_PORT].contains(&port)) {
            return Err(refuse("labctl cannot use that port"));
        }
        url.set_path(&format!("{}/", url.path().trim_end_matches('/')));
        Ok(Self(url))
    }

    /// The real site's host. `None` for the plain address.
    pub fn real_host(&self) -> Option<&str> {
        self.0.domain().filter(|_| *self != Self::default())
    }

    /// Each scheme and port at which a real site is served. Some clients turn `http` into `https`, so it has both.
    pub fn real_ports(&self) -> Vec<(&str, u16)> {
        match self.0.port() {
            _ if self.real_host().is_none() => Vec::new(),
            Some(port) => vec![(self.0.scheme(), port)],
            None => vec![("https", 443), ("http", 80)],
        }
    }

    /// The path below which the files are, with a slash at both ends.
    pub fn base_path(&self) -> String {
        decoded(self.0.path())
    }

    /// The whole address of `path`, which begins with a slash and is not percent-encoded.
    pub fn with_path(&self, path: &str) -> Url {
        let mut url = self.0.clone();
        url.set_path(&path.replace('%', "%25"));
        url
    }

    /// The path that `link` leads to from the page at `path`. `None` if it leads to another site.
    pub fn follow(&self, path: &str, link: &str) -> Option<String> {
        let target = self.with_path(path).join(link).ok()?;
        let mut path = decoded(target.path());
        // The server takes several slashes in a row for one.
        while path.contains("//") {
            path = path.replace("//", "/");
        }
        (target.host() == self.0.host() && target.scheme().starts_with("http")).then_some(path)
    }
}

fn decoded(path: &str) -> String {
    percent_decode_str(path).decode_utf8_lossy().into_owned()
}

impl Default for DocsUrl {
    fn default() -> Self {
        Self(Url::parse(PLAIN_URL).expect("the address is valid"))
    }
}

impl fmt::Display for DocsUrl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_taken_as_people_type_it_or_refused_with_the_reason() {
        for (given, read) in
            [("Docs.Example.com", "https://docs.example.com/"), (" http://a.test/v1// ", "http://a.test/v1/")]
        {
            assert_eq!(DocsUrl::parse(given).unwrap().to_string(), read);
        }
        for (given, reason) in [
            ("https://docs", "a dot"),
            ("https://10.0.0.1", "a name"),
            ("https://*.a.test", "a name"),
            ("ftp://a.test", "https://"),
            ("https://me@a.test", "only a host"),
            ("https://a.test/#top", "only a host"),
            ("https://a.test:8081", "port"),
        ] {
            assert!(DocsUrl::parse(given).unwrap_err().message().contains(reason), "{given}");
        }
    }
}
