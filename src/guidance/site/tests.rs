//! Tests where each path leads. `tests/cli/docs_site.rs` asks the real server for the same paths.

use super::*;

fn site_of(files: &[(&str, &str)], url: &str) -> Site {
    let mut set = FileSet::default();
    files.iter().for_each(|(name, text)| set.insert(*name, FileSource::text((*text).into())));
    Site::of(&Docs { files: set, url: DocsUrl::parse(url).unwrap() })
}

#[test]
fn each_path_leads_where_the_server_sends_it() {
    let bundle = include_str!("../../../fixtures/guidance/site.txt").split("\n=== ").skip(1);
    let files = bundle.map(|part| part.split_once('\n').unwrap()).filter(|(name, _)| !name.starts_with("drafts/"));
    let site = site_of(&Vec::from_iter(files), "docs.example.com");
    for line in include_str!("../../../fixtures/guidance/answers.txt").lines().filter(|line| line.starts_with('/')) {
        let words: Vec<&str> = line.split_whitespace().collect();
        let found = match site.arrival(&site.path_of(words[0].trim_start_matches('/')).unwrap()) {
            Arrival::Page(name) => name,
            Arrival::Missing(_) => "404".into(),
            Arrival::Elsewhere => "list".into(),
            Arrival::Endless => "301".into(),
        };
        assert_eq!(found, words[1], "{line}");
    }
}

#[test]
fn a_site_below_a_path_has_its_pages_and_its_own_llms_txt_there() {
    let files = [("index.html", "<a href='/pricing'>"), ("a 100%/é.md", "[up](../gone)"), ("llms.txt", "own")];
    let site = site_of(&files, "example.com/docs");
    let page = |address: &str| site.arrival(&site.path_of(address).unwrap());
    assert_eq!(page("/docs"), Arrival::Page("index.html".into()));
    assert_eq!(page("a%20100%25/%C3%A9/"), Arrival::Page("a 100%/é.md".into()));
    assert_eq!(page("/index.html"), Arrival::Missing("/index.html".into()));
    assert_eq!(page("/"), Arrival::Missing("/".into()));
    assert!(site.files.get(generated::LLMS_FILE).is_none());
    assert_eq!(Vec::from_iter(broken_links(&site).into_iter().flat_map(|link| link.missing)), ["/docs/gone"]);
}

proptest::proptest! {
    #![proptest_config(crate::model::seeded_config(128))]

    #[test]
    fn every_file_can_be_reached_and_no_path_is_redirected_without_end(
        names in proptest::collection::btree_set("((a|1-a|index|static)/){0,2}(a|1-a|index|README)\\.(md|mdx|html)", 1..8),
        slug in "/?(a|index|)(/a)?/?",
    ) {
        let text = format!("---\nslug: {slug}\n---\n");
        let site = site_of(&Vec::from_iter(names.iter().map(|name| (name.as_str(), text.as_str()))), "a.test");
        for name in &names {
            proptest::prop_assert_eq!(site.arrival(&format!("/{name}")), Arrival::Page(site.pages.name_of(name).into()));
        }
        for path in site.routes.keys() {
            proptest::prop_assert!(matches!(site.arrival(path), Arrival::Page(_)), "{path}");
        }
    }
}
