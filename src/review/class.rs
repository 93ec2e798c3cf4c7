//! The classes of finding that labctl knows, and who must act on each. An operator may use any other class too.

pub const DOC_GAP: &str = "doc-gap";
pub const DEVELOPER_EXPERIENCE: &str = "developer-experience";
pub const PLATFORM_LIMIT: &str = "platform-limit";
pub const PACKAGING: &str = "packaging";
pub const AGENT_ERROR: &str = "agent-error";
pub const LAB_FAULT: &str = "lab-fault";
/// A reviewer's flag on an attempt that seems to have passed its checks without doing its task.
pub const GAMED_CHECKS: &str = "gamed-checks";

/// Each group that can act, with its classes, in the order in which an export lists them.
pub const OWNERS: [(&str, &[&str]); 7] = [
    ("Writers of the documentation", &[DOC_GAP, "doc-bug"]),
    ("Developers of the product", &[DEVELOPER_EXPERIENCE, "api-behaviour", PLATFORM_LIMIT]),
    ("Packagers of the product", &[PACKAGING]),
    ("Authors of the assignments", &["unclear-assignment", GAMED_CHECKS]),
    ("Operator of the lab", &[LAB_FAULT]),
    ("Makers of the agent", &[AGENT_ERROR]),
    (NO_OWNER, &[]),
];

const NO_OWNER: &str = "Not assigned";

pub fn owner_of(class: &str) -> &'static str {
    OWNERS.iter().find(|(_, classes)| classes.contains(&class)).map_or(NO_OWNER, |(owner, _)| owner)
}
