//! Checks the links and the redirects of a lab's documentation, for `labctl lint`.

use crate::diagnostic::{Error, Result, SourceLocation};
use crate::guidance::site::{BrokenLink, Site, broken_links};
use crate::guidance::{Docs, DocsUrl};
use crate::lab::{Lab, guidance};
use std::path::Path;

/// The most broken links of one site that are listed.
const MAX_LISTED: usize = 200;

/// The warnings about the documentation that the operator calls `given`, when it is served at `url`.
pub fn check(lab: &Lab, given: &str, url: DocsUrl) -> Result<Vec<Error>> {
    let folder = guidance::docs_folder(lab, given)?;
    let folder = folder.strip_prefix(lab.root()).unwrap_or(&folder);
    let docs = Docs { files: guidance::docs_files(lab, given)?, url };
    let site = Site::of(&docs);
    let broken = broken_links(&site);

    let mut warnings: Vec<Error> =
        site.problems.iter().map(|problem| problem.clone().about(folder.display())).collect();
    for link in broken.iter().take(MAX_LISTED) {
        warnings.push(describe(link, &docs, folder)?);
    }
    if broken.len() > MAX_LISTED {
        let rest = broken.len() - MAX_LISTED;
        warnings
            .push(Error::bad_input(format!("{} has {rest} more broken links", folder.display())).hint(
                "if the real site has its pages at other paths than their files, map those in a file _redirects",
            ));
    }
    Ok(warnings)
}

fn describe(BrokenLink { file, offset, link, missing }: &BrokenLink, docs: &Docs, folder: &Path) -> Result<Error> {
    let problem = match missing {
        Some(path) if path == link => "gives 404".to_owned(),
        Some(path) => format!("leads to {path}, which gives 404"),
        None => "is redirected without end".to_owned(),
    };
    let text = docs.files.text(file)?.unwrap_or_default();
    let place = SourceLocation::at_offset(&folder.join(file).to_string_lossy(), &text, *offset);
    Ok(Error::bad_input(format!("the link to {link} {problem}")).at(place))
}
