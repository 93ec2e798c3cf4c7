//! Groups a site's files into pages. A built site may have one page both as HTML and as Markdown.

use crate::files::FileSet;
use std::collections::BTreeMap;

const MARKDOWN_ENDINGS: [&str; 3] = [".md", ".mdx", ".markdown"];
const HTML_ENDINGS: [&str; 2] = [".html", ".htm"];

/// The files of one page. It has at least one.
#[derive(Default)]
pub struct Page {
    pub markdown: Option<String>,
    pub html: Option<String>,
}

/// A site's pages, each by its stem: the name of its file without the ending.
pub struct Pages(BTreeMap<String, Page>);

impl Page {
    /// What reports call it: the name of the file that a writer would edit.
    pub fn name(&self) -> &str {
        self.markdown.as_deref().or(self.html.as_deref()).unwrap_or_default()
    }
}

impl Pages {
    pub fn among(files: &FileSet) -> Self {
        let mut pages = BTreeMap::<String, Page>::new();
        for (name, _) in
            files.iter().filter(|(name, _)| without_ending(name) != *name && super::folder::is_served(name))
        {
            let page = pages.entry(without_ending(name).into()).or_default();
            let file = if is_markdown(name) { &mut page.markdown } else { &mut page.html };
            file.get_or_insert_with(|| name.into());
        }
        // A site's builder writes `a/index.html`, and its plugin for Markdown writes `a.md`.
        let only_markdown = pages.iter().filter(|(_, page)| page.html.is_none());
        for stem in Vec::from_iter(only_markdown.map(|(stem, _)| stem.clone())) {
            let index = format!("{stem}/index");
            if pages.get(&index).is_some_and(|page| page.markdown.is_none()) {
                pages.entry(index).or_default().markdown = pages.remove(&stem).and_then(|page| page.markdown);
            }
        }
        Self(pages)
    }

    /// Each page with its stem.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Page)> {
        self.0.iter().map(|(stem, page)| (stem.as_str(), page))
    }

    /// The page whose HTML is `file`.
    pub(super) fn with_html(&self, file: &str) -> Option<&Page> {
        self.0.get(without_ending(file)).filter(|page| page.html.as_deref() == Some(file))
    }

    /// The name of the page that `file` belongs to, or else its own.
    pub fn name_of<'a>(&'a self, file: &'a str) -> &'a str {
        self.with_html(file).map_or(file, Page::name)
    }
}

pub fn is_markdown(name: &str) -> bool {
    MARKDOWN_ENDINGS.iter().any(|ending| name.ends_with(ending))
}

/// A file's name or a path without the ending of a page, if it has one.
pub fn without_ending(name: &str) -> &str {
    MARKDOWN_ENDINGS.iter().chain(&HTML_ENDINGS).find_map(|ending| name.strip_suffix(ending)).unwrap_or(name)
}
