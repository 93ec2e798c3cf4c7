//! A folder of documentation as a static host would serve it, whether it holds a site's sources or a built site.
//!
//! Everything about the site is worked out here, and written to a table. The server in `templates/gateway/docs` only
//! looks requests up in that, in the way that [`Site::answer`] does. All paths here are without percent-encoding.

mod certificate;
mod folder;
mod generated;
mod links;
mod pages;
mod redirects;
mod routes;

pub use certificate::SiteCertificate;
pub use folder::{is_served, list_folder};
pub use links::{BrokenLink, broken_links};
pub use pages::{Pages, without_ending};

use super::{Docs, DocsUrl};
use crate::diagnostic::Error;
use crate::files::{FileSet, FileSource};
use redirects::Rule;
use regex::Regex;
use routes::{Route, Routes};
use serde_json::json;
use std::sync::LazyLock;

/// The folder, among those that the server has, of what labctl adds. Like every hidden one, it has no address.
const OWN_FOLDER: &str = ".labctl";

/// The most redirects that are followed in a row.
const MAX_REDIRECTS: usize = 10;

/// The start of a whole address, or the variable that holds that of the documentation, and then a path.
static ADDRESS: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?:(https?://[\w.:-]+)|\$\{?LABCTL_DOCS\}?"?)([^\s"'`\\<>|;)]*)"#).expect("the pattern is valid")
});

pub struct Site {
    url: DocsUrl,
    /// The operator's files, and those that labctl has made for the site.
    files: FileSet,
    pages: Pages,
    routes: Routes,
    /// The routes to lists of the files in folders that have no index page. Unlike a file, a rule comes before them.
    listings: Routes,
    rules: Vec<Rule>,
    /// What is wrong with the rules that have been left out.
    pub problems: Vec<Error>,
}

/// Where a request ends, once its redirects have been followed.
#[derive(Debug, PartialEq)]
pub enum Arrival {
    /// At the page or other file of this name.
    Page(String),
    /// At a 404 for this path.
    Missing(String),
    /// On another site, or at the list of a folder's files.
    Elsewhere,
    /// Nowhere, since its redirects go round in a circle.
    Endless,
}

/// The answer to one request.
enum Answer<'a> {
    File(&'a str),
    /// A redirect to this address, which is as in a link.
    Moved(String),
    Missing,
}

impl Site {
    pub fn of(docs: &Docs) -> Self {
        let mut files = FileSet::default();
        for (name, source) in docs.files.iter().filter(|(name, _)| folder::is_served(name)) {
            files.insert(name, source.clone());
        }
        let pages = Pages::among(&files);
        let mut routes = routes::for_files(&files, &pages, &docs.url);
        let listings = generated::add_listings(&mut files, &routes, &docs.url);
        generated::add_llms_txt(&mut files, &mut routes, &pages, &docs.url);
        let (rules, problems) = redirects::read(&docs.files, &docs.url);
        Self { url: docs.url.clone(), files, pages, routes, listings, rules, problems }
    }

    /// All that the server needs: the files, the table, and the key and certificate for a real site's address.
    pub fn server_files(&self, certificate: Option<&SiteCertificate>) -> FileSet {
        let not_found = self.routes.get(&format!("{}404", self.url.base_path()));
        let tls = certificate.map(|certificate| json!({"key": certificate.key, "cert": certificate.certificate}));
        let table = json!({
            "routes": self.routes, "listings": self.listings, "rules": self.rules, "not_found": not_found, "tls": tls,
        });
        let mut files = self.files.clone();
        files.insert(format!("{OWN_FOLDER}/site.json"), FileSource::text(table.to_string()));
        files
    }

    /// The path that `address` has on this site, if it is whole or is relative to the site's top.
    pub fn path_of(&self, address: &str) -> Option<String> {
        self.url.follow(&self.url.base_path(), address)
    }

    /// Where each address on this site leads that `text`, such as a command, holds. Each comes with its offset there.
    pub fn arrivals_in(&self, text: &str) -> impl Iterator<Item = (usize, Arrival)> {
        ADDRESS.captures_iter(text).filter_map(|found| {
            let address = if found.get(1).is_some() { &found[0] } else { found[2].trim_start_matches('/') };
            Some((found.get(0)?.start(), self.arrival(&self.path_of(address)?)))
        })
    }

    /// Where a client that follows redirects gets to from `path`.
    pub fn arrival(&self, path: &str) -> Arrival {
        let mut path = path.to_owned();
        for _ in 0..MAX_REDIRECTS {
            match self.answer(&path) {
                Answer::File(generated::LLMS_FILE) => return Arrival::Page("llms.txt".into()),
                Answer::File(file) if file.starts_with(OWN_FOLDER) => return Arrival::Elsewhere,
                Answer::File(file) => return Arrival::Page(self.pages.name_of(file).into()),
                Answer::Missing => return Arrival::Missing(path),
                Answer::Moved(to) => match self.url.follow(&path, &to) {
                    Some(next) => path = next,
                    None => return Arrival::Elsewhere,
                },
            }
        }
        Arrival::Endless
    }

    fn answer(&self, path: &str) -> Answer<'_> {
        let route = self.routes.get(path);
        let mut rules = self.rules.iter().filter(|rule| rule.is_forced || route.is_none());
        let Some((rule, to)) = rules.find_map(|rule| Some((rule, rule.target_for(path)?))) else {
            return match route.or(self.listings.get(path)) {
                Some(Route::File { file, .. }) => Answer::File(file),
                Some(Route::Moved { to }) => Answer::Moved(self.url.with_path(to).into()),
                None => Answer::Missing,
            };
        };
        match rule.status {
            300..400 => Answer::Moved(to),
            200..300 => {
                self.url.follow(path, &to).and_then(|to| self.file_at(&to)).map_or(Answer::Missing, Answer::File)
            }
            _ => Answer::Missing,
        }
    }

    /// The file that a rule's rewrite to `path` gives. No further rule applies to it.
    fn file_at(&self, path: &str) -> Option<&str> {
        match self.routes.get(path).or(self.listings.get(path))? {
            Route::File { file, .. } => Some(file),
            Route::Moved { to } => self.file_at(to),
        }
    }
}

#[cfg(test)]
mod tests;
