//! Works out every path at which a site's files answer.
//!
//! A page is served only at paths in its own folder, and any other path of it redirects there. Otherwise its relative
//! links would lead astray, and an agent would meet 404s that the real site does not give.

use super::pages::{Page, Pages, is_markdown};
use crate::files::FileSet;
use crate::guidance::{DocsUrl, front_matter};
use regex::Regex;
use serde::Serialize;
use std::collections::BTreeMap;
use std::sync::LazyLock;

/// The folders whose files a site's builder puts at the top of the site.
pub const STATIC_FOLDERS: [&str; 2] = ["static/", "public/"];

/// The number that orders a file or folder, as in `02-setup`, and that Docusaurus leaves out of its path.
static ORDER_PREFIX: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(^|/)\d+[-_]([^\d/])").expect("the pattern is valid"));

/// By path.
pub type Routes = BTreeMap<String, Route>;

#[derive(Clone, Serialize)]
#[serde(untagged)]
pub enum Route {
    File {
        file: String,
        content_type: String,
        /// The file to send instead to a client that asks for Markdown.
        markdown: Option<String>,
    },
    /// A redirect to the path of a `File`.
    Moved { to: String },
}

/// Adds routes, each only if its path is still free. Paths are given without the site's base.
struct RouteBuilder<'a> {
    routes: Routes,
    base: String,
    pages: &'a Pages,
}

pub fn for_files(files: &FileSet, pages: &Pages, url: &DocsUrl) -> Routes {
    let mut builder = RouteBuilder { routes: Routes::new(), base: url.base_path(), pages };
    for (name, _) in files.iter() {
        builder.add(name, builder.serving(name));
    }
    for (stem, page) in pages.iter() {
        builder.add_page_at(stem, stem, page);
    }
    let mut indexes = Vec::from_iter(pages.iter().filter_map(|(stem, page)| Some((index_rank(stem)?, stem, page))));
    indexes.sort_by_key(|(rank, ..)| *rank);
    for (_, stem, page) in indexes {
        builder.add_index(stem, page);
    }
    for (stem, page) in pages.iter() {
        let text = page.markdown.as_ref().and_then(|file| files.text(file).ok().flatten()).unwrap_or_default();
        for path in other_paths(stem, &text) {
            builder.add_page_at(&path, stem, page);
            builder.add_slash_redirect(&path, stem);
        }
    }
    for (stem, _) in pages.iter() {
        builder.add_slash_redirect(stem, stem);
    }
    for (name, _) in files.iter() {
        if let Some(path) = STATIC_FOLDERS.iter().find_map(|folder| name.strip_prefix(folder)) {
            builder.add(path, builder.serving(name));
            let Some(stem) = path.strip_suffix(".html") else { continue };
            builder.add(stem, builder.serving(name));
            if let Some(folder) = stem.strip_suffix("/index") {
                builder.add(&format!("{folder}/"), builder.serving(name));
                builder.add(folder, builder.moved_to(&format!("{folder}/")));
            }
        }
    }
    builder.routes
}

impl Route {
    pub fn to_file(file: &str) -> Self {
        Self::File { file: file.into(), content_type: content_type(file), markdown: None }
    }
}

impl RouteBuilder<'_> {
    fn add(&mut self, path: &str, route: Route) {
        self.routes.entry(format!("{}{path}", self.base)).or_insert(route);
    }

    fn serving(&self, file: &str) -> Route {
        let markdown = self.pages.with_html(file).and_then(|page| page.markdown.clone());
        Route::File { file: file.into(), content_type: content_type(file), markdown }
    }

    fn moved_to(&self, path: &str) -> Route {
        Route::Moved { to: format!("{}{path}", self.base) }
    }

    /// Lets the page `stem` answer at `path`, with no ending and with each of a page's.
    fn add_page_at(&mut self, path: &str, stem: &str, page: &Page) {
        for ending in ["", ".md", ".mdx", ".html"] {
            let file = if is_markdown(ending) { page.name() } else { page.html.as_deref().unwrap_or(page.name()) };
            let is_in_own_folder = folder_of(path) == folder_of(stem);
            let route = if is_in_own_folder { self.serving(file) } else { self.moved_to(&format!("{stem}{ending}")) };
            // A folder's path takes no ending.
            if ending.is_empty() || path != folder_of(path) {
                self.add(&format!("{path}{ending}"), route);
            }
        }
    }

    /// Lets a page answer for its folder, with and without the slash.
    fn add_index(&mut self, stem: &str, page: &Page) {
        let folder = folder_of(stem);
        self.add_page_at(folder, stem, page);
        let moved = self.moved_to(folder);
        match folder.strip_suffix('/') {
            Some(path) => {
                self.add(path, moved);
                self.add_page_at(path, stem, page);
            }
            None if self.base != "/" => drop(self.routes.insert(self.base.trim_end_matches('/').into(), moved)),
            None => {}
        }
    }

    fn add_slash_redirect(&mut self, path: &str, stem: &str) {
        if path != folder_of(path) {
            self.add(&format!("{path}/"), self.moved_to(stem));
        }
    }
}

/// The start of a path up to and with its last slash.
pub fn folder_of(path: &str) -> &str {
    &path[..path.rfind('/').map_or(0, |slash| slash + 1)]
}

/// For a page that can stand for its folder: its place among those that can, of which the lowest does.
fn index_rank(stem: &str) -> Option<usize> {
    let mut parts = stem.rsplit('/');
    let name = parts.next()?;
    ["index", "_index", "readme", parts.next().unwrap_or_default()]
        .iter()
        .position(|index| index.eq_ignore_ascii_case(name))
}

/// The paths that a site's builder would give the source page `stem`, where those are not its file's.
fn other_paths(stem: &str, text: &str) -> Vec<String> {
    let mut paths = vec![stem.to_owned()];
    if index_rank(stem).is_some() {
        paths.push(folder_of(stem).trim_end_matches('/').into());
    }
    for name in ["slug", "id"].into_iter().filter_map(|key| front_matter::value(text, key)) {
        match name.strip_prefix('/') {
            // It begins at the top of its section, which is either the whole folder or the page's top folder.
            Some(path) => {
                paths.push(path.into());
                paths.extend(stem.split_once('/').map(|(section, _)| format!("{section}/{path}")));
            }
            None => paths.push(format!("{}{name}", folder_of(stem))),
        }
    }
    paths.iter().map(|path| ORDER_PREFIX.replace_all(path.trim_end_matches('/'), "$1$2").into_owned()).collect()
}

fn content_type(file: &str) -> String {
    let guessed = mime_guess::from_path(file).first_raw();
    let kind = match guessed {
        _ if is_markdown(file) => "text/markdown",
        // In documentation this is TypeScript, and no video.
        Some(_) if file.ends_with(".ts") => "text/plain",
        _ => guessed.unwrap_or("text/plain"),
    };
    if kind.starts_with("text/") { format!("{kind}; charset=utf-8") } else { kind.into() }
}
