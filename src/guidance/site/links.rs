//! Finds the links in a site's pages that would give an agent a 404.

use super::pages::is_markdown;
use super::{Arrival, Site};
use crate::guidance::front_matter;
use pulldown_cmark::{Event, LinkType, Options, Parser, Tag};
use regex::Regex;
use std::sync::LazyLock;

/// The target of an `<a href>` or of MDX's `<Link to>`, in quotes or bare. It also matches comments and scripts, with no
/// target, so that links in those are passed over.
static HTML_LINK: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"(?s)<!--.*?-->|<script\b.*?</script>|<(?:a|A|Link)\s(?:[^>]*?\s)?(?i:href|to)=(?:"([^"]*)"|'([^']*)'|([^\s>]+))"#)
        .expect("the pattern is valid")
});

pub struct BrokenLink {
    /// The file that has the link.
    pub file: String,
    /// Where the link is in that file's text.
    pub offset: usize,
    /// As it is written.
    pub link: String,
    /// The path that gives the 404. `None` if the link's redirects never end.
    pub missing: Option<String>,
}

/// Checks the links to the site's own pages. A page that is not text has none.
pub fn broken_links(site: &Site) -> Vec<BrokenLink> {
    let base = site.url.base_path();
    let mut broken = Vec::new();
    for file in site.pages.iter().flat_map(|(_, page)| page.markdown.iter().chain(&page.html)) {
        let text = site.files.text(file).ok().flatten().unwrap_or_default();
        let links = if is_markdown(file) { markdown_links(&text) } else { html_links(&text, 0) };
        // A link with a brace is filled in when the site is built.
        for (offset, link) in links.into_iter().filter(|(_, link)| !link.contains('{')) {
            let missing = match site.url.follow(&format!("{base}{file}"), &link).map(|path| site.arrival(&path)) {
                // The rest of the host is another site.
                Some(Arrival::Missing(path)) if path.starts_with(&base) => Some(path),
                Some(Arrival::Endless) => None,
                _ => continue,
            };
            broken.push(BrokenLink { file: file.clone(), offset, link, missing });
        }
    }
    broken
}

/// Each link with its offset. Those in code are none.
fn markdown_links(text: &str) -> Vec<(usize, String)> {
    let body = front_matter::split(text).1;
    let start = text.len() - body.len();
    let mut links = Vec::new();
    for (event, range) in Parser::new_ext(body, Options::ENABLE_TABLES | Options::ENABLE_FOOTNOTES).into_offset_iter() {
        match event {
            Event::Start(Tag::Link { dest_url, link_type, .. }) if link_type != LinkType::Email => {
                links.push((start + range.start, dest_url.into_string()));
            }
            Event::Start(Tag::HtmlBlock) | Event::InlineHtml(_) => {
                links.extend(html_links(&body[range.clone()], start + range.start));
            }
            _ => {}
        }
    }
    links
}

/// The same for HTML that begins at the offset `start` of its file.
fn html_links(html: &str, start: usize) -> Vec<(usize, String)> {
    let targets = HTML_LINK.captures_iter(html).filter_map(|found| found.get(1).or(found.get(2)).or(found.get(3)));
    targets.map(|target| (start + target.start(), target.as_str().replace("&amp;", "&"))).collect()
}
