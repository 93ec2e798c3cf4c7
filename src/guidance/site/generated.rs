//! Makes the pages that help an agent to find its way: `llms.txt`, and a list for each folder with no index page.

use super::OWN_FOLDER;
use super::pages::{Page, Pages};
use super::routes::{Route, Routes, folder_of};
use crate::files::{FileSet, FileSource};
use crate::guidance::{DocsUrl, front_matter};
use regex::Regex;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

pub const LLMS_FILE: &str = ".labctl/llms.txt";

static HTML_TITLE: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?i)<(?:title|h1)\b[^>]*>([^<]+)").expect("the pattern is valid"));

/// Adds a list of all pages in the form of llmstxt.org, unless the site has its own.
pub fn add_llms_txt(files: &mut FileSet, routes: &mut Routes, pages: &Pages, url: &DocsUrl) {
    let base = url.base_path();
    let path = format!("{base}llms.txt");
    if routes.contains_key(&path) {
        return;
    }
    let mut sections = BTreeMap::<&str, String>::new();
    for (stem, page) in pages.iter().filter(|(stem, _)| *stem != "404") {
        let text = files.text(page.name()).ok().flatten().unwrap_or_default();
        let title = title_of(page, &text).unwrap_or(stem).replace(['[', ']', '\n'], " ");
        let description = front_matter::value(&text, "description").filter(|text| text.len() > 2);
        let description = description.map(|text| format!(": {text}")).unwrap_or_default();
        let address = url.with_path(&format!("{base}{}", page.name()));
        let section = stem.split_once('/').map_or("", |(section, _)| section);
        *sections.entry(section).or_default() += &format!("- [{}]({address}){description}\n", title.trim());
    }
    let mut text = format!("# {}\n", url.real_host().unwrap_or("Documentation"));
    for (section, lines) in sections {
        text += &format!("\n## {}\n\n{lines}", if section.is_empty() { "Pages" } else { section });
    }
    files.insert(LLMS_FILE, FileSource::text(text));
    routes.insert(path, Route::to_file(LLMS_FILE));
}

fn title_of<'a>(page: &Page, text: &'a str) -> Option<&'a str> {
    if page.markdown.is_none() {
        return Some(HTML_TITLE.captures(text)?.get(1)?.as_str());
    }
    let heading = || front_matter::split(text).1.lines().find_map(|line| line.strip_prefix("# "));
    front_matter::value(text, "title").filter(|title| !title.is_empty()).or_else(heading)
}

/// Adds a list of its contents for each folder that has no route, and returns the routes to those.
pub fn add_listings(files: &mut FileSet, routes: &Routes, url: &DocsUrl) -> Routes {
    let mut contents = BTreeMap::<String, BTreeSet<String>>::new();
    for (name, _) in files.iter() {
        let mut path = format!("{}{name}", url.base_path());
        while path != url.base_path() {
            let folder = folder_of(path.trim_end_matches('/')).to_owned();
            contents.entry(folder.clone()).or_default().insert(path);
            path = folder;
        }
    }
    let mut listings = Routes::new();
    for (number, (folder, paths)) in contents.iter().filter(|(folder, _)| !routes.contains_key(*folder)).enumerate() {
        let mut html = String::from("<!doctype html>\n<ul>\n");
        for path in paths {
            let [link, name] = [url.with_path(path).path(), &path[folder.len()..]]
                .map(|text| quick_xml::escape::escape(text).into_owned());
            html += &format!("<li><a href=\"{link}\">{name}</a></li>\n");
        }
        let file = format!("{OWN_FOLDER}/listing-{number}.html");
        listings.insert(folder.clone(), Route::to_file(&file));
        listings.insert(folder.trim_end_matches('/').into(), Route::Moved { to: folder.clone() });
        files.insert(file, FileSource::text(html + "</ul>\n"));
    }
    listings
}
