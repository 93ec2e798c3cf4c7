//! Writes findings as Markdown, grouped by who must act on them, each fit to be pasted into a ticket.

use crate::diagnostic::Result;
use crate::report::pages::{self, PageKind};
use crate::review::Finding;
use crate::review::class::OWNERS;
use serde::Serialize;

#[derive(Serialize)]
struct OwnerGroup<'a> {
    owner: &'static str,
    findings: Vec<&'a Finding>,
}

pub fn findings_as_markdown(findings: &[&Finding]) -> Result<String> {
    let group_for = |owner| OwnerGroup {
        owner,
        findings: findings.iter().copied().filter(|finding| finding.owner == owner).collect(),
    };
    let groups: Vec<_> =
        OWNERS.iter().map(|(owner, _)| group_for(*owner)).filter(|group| !group.findings.is_empty()).collect();
    pages::render("findings.md", &groups, PageKind::Saved)
}
