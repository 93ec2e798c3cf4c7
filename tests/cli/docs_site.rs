//! Tests that documentation is served as a static host serves it, also under the real site's address.

use crate::support::{Lab, Outside, assert_contains, column, fixture};
use std::fs;

fn write_site(lab: &Lab) {
    lab.write_bundle("docs/site", &fs::read_to_string(fixture("guidance/site.txt")).unwrap());
}

/// The table in `fixtures/guidance/answers.txt`, which labctl's own copy of the server's steps is tested with too.
fn expected_answers() -> Vec<Vec<String>> {
    let table = fs::read_to_string(fixture("guidance/answers.txt")).unwrap();
    let rows = table.lines().filter(|line| line.starts_with('/'));
    rows.map(|line| line.split_whitespace().map(str::to_owned).collect()).collect()
}

on_each!([docker: Docker, #[ignore = "run by scripts/matrix"] kubernetes: Kubernetes], [a_site_answers_at_its_real_address_as_on_a_static_host]);

fn a_site_answers_at_its_real_address_as_on_a_static_host(lab: &Lab) {
    lab.use_node_workspace();
    write_site(lab);
    lab.run("up -a fetch --docs site --docs-url docs.example.com").ok();
    let site = "https://docs.example.com";
    let expected = expected_answers();
    let paths: Vec<&str> = expected.iter().map(|row| row[0].as_str()).collect();
    let ask = format!(
        r#"for path; do curl -sL --path-as-is -o /tmp/page -w '%{{http_code}} ' "{site}$path"; grep -o 'is:[^ <]*' /tmp/page || echo; done"#
    );
    let answers = lab.run_with("exec 1 -- sh -c", &[&[ask.as_str(), "sh"], &paths[..]].concat()).ok().stdout;
    for (row, answer) in expected.iter().zip(answers.lines()) {
        let right = match row[1].as_str() {
            "404" | "301" => row[1].clone(),
            "list" => "200".into(),
            _ => format!("200 is:{}", row.last().unwrap()),
        };
        assert_eq!(answer.trim(), right, "{}", row[0]);
    }
    assert_eq!(answers.lines().count(), expected.len());

    let type_of = |flags: &str| lab.sh(1, &format!("curl -sS -o /dev/null -w '%{{content_type}}' {flags}")).ok().stdout;
    let accept = "-H 'accept: text/markdown, text/html;q=0.9'";
    let asked =
        [format!("{site}/built/"), format!("{accept} {site}/built/"), "http://docs.example.com/img/logo.svg".into()];
    assert_eq!(
        asked.map(|flags| type_of(&flags)),
        ["text/html; charset=utf-8", "text/markdown; charset=utf-8", "image/svg+xml"]
    );
    let by_node =
        lab.sh(1, &format!(r#"node -e "fetch('{site}/llms.txt').then(r => r.text()).then(console.log)""#)).ok().stdout;
    assert_contains(&by_node, &["# docs.example.com", &format!("- [The guide]({site}/guide.md): How: to begin")]);
    assert_contains(
        &lab.sh(1, "curl -s http://docs:8081/guide; cat /labctl/prompt.md").ok().stdout,
        &["is:guide.md", site],
    );

    lab.run("down").ok();
    let rows = lab.run("results --pages --json").ok().array();
    let read = rows.iter().filter(|row| row["attempts"] == 1 && row["missing"] == false).cloned().collect::<Vec<_>>();
    let mut pages: Vec<_> = expected.iter().map(|row| row[1].clone()).filter(|page| page.contains('.')).collect();
    pages.push("llms.txt".into());
    pages.sort();
    pages.dedup();
    assert_eq!(column(&read, "page"), pages);
}

#[test]
fn the_live_site_is_out_of_reach_and_no_other_worker_is_trusted() {
    let lab = lab!(Docker);
    lab.use_node_workspace();
    write_site(&lab);
    let outside = Outside::start(&[]);
    let [docs, other] = ["docs", "other"].map(|name| format!("{name}.example.com"));
    lab.append("stacks/neutral.yaml", &format!("hosts: {{{docs}: {0}, {other}: {0}}}\n", outside.public_address));
    lab.run(&format!("up --stack neutral --workers 2 --docs site --docs-url {docs}/v2 --allow '*:{}'", outside.port))
        .ok();
    let status = |url: &str| lab.sh(1, &format!("curl -s -o /dev/null -w '%{{http_code}}' {url}")).stdout;
    let by_proxy = |host| status(&format!("--noproxy '' http://{host}:{}/", outside.port));
    assert_eq!([status("${LABCTL_DOCS}guide"), by_proxy(&docs), by_proxy(&other)], ["200", "403", "200"]);

    let authority = lab.sh(2, "cat $SSL_CERT_FILE").ok().stdout;
    assert!(authority.matches("BEGIN CERTIFICATE").count() > 10, "the usual authorities are gone");
    let own = authority.split_inclusive("END CERTIFICATE-----\n").next().unwrap();
    lab.sh(1, &format!("echo '{own}' >/tmp/other.pem; curl -s --cacert /tmp/other.pem $LABCTL_DOCS")).exits(60, &[]);
}

#[test]
#[ignore = "run by scripts/matrix"]
fn python_trusts_the_real_address() {
    let lab = lab!(Docker);
    lab.use_node_workspace();
    lab.write("templates/workspace/Dockerfile", "FROM node:22-slim\nRUN apt-get update && apt-get install -y --no-install-recommends python3-venv && python3 -m venv /python && /python/bin/pip install requests httpx\n");
    write_site(&lab);
    lab.run("up --stack neutral --docs site --docs-url docs.example.com").ok();
    let script = "import httpx, requests, ssl, urllib.request as u; url = 'https://docs.example.com/guide'; \
        strict = ssl.create_default_context(); strict.verify_flags |= ssl.VERIFY_X509_STRICT; \
        print(u.urlopen(url, context=strict).status, requests.get(url).status_code, httpx.get(url).status_code)";
    assert_eq!(lab.run_with("exec 1 -- /python/bin/python -c", &[script]).ok().stdout, "200 200 200\n");
}

#[test]
fn lint_names_each_broken_link_and_rule_with_its_line() {
    let lab = lab!(Process);
    write_site(&lab);
    let linted = lab.run("lint --docs site --docs-url https://docs.example.com --json").ok().json();
    let about_docs = linted["warnings"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|warning| !warning["place"]["file"].to_string().contains("templates"));
    let found = about_docs
        .map(|warning| format!("{}:{} {}", warning["place"]["file"], warning["place"]["line"], warning["message"]));
    let expected = [
        "_redirects:10 docs/site: this rule is left out: labctl matches no query parameter, country, language, role or cookie",
        "docs/site/built/index.html:2 the link to /built/gone gives 404",
        "docs/site/guide.md:8 the link to learn/gone.md#top leads to /learn/gone.md, which gives 404",
        "docs/site/guide.md:9 the link to https://docs.example.com/lost leads to /lost, which gives 404",
        "docs/site/guide.md:9 the link to /circle is redirected without end",
    ];
    assert_eq!(Vec::from_iter(found.map(|line| line.replace('"', ""))), expected);
    assert_contains(&lab.run("lint").ok().stdout, &["learn/gone.md"]);
}
