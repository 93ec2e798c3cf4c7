//! Checks the name that an operator gives a batch, which commands then take in place of its id.

use crate::diagnostic::{Error, Result};

const MAX_NAME_CHARS: usize = 60;

/// Returns `name` without the space around it, if a batch may have it.
pub fn checked_batch_name(name: &str) -> Result<String> {
    let name = name.trim();
    let has_plain_characters = name.chars().all(|c| c.is_alphanumeric() || "-_.".contains(c));
    if !name.starts_with(char::is_alphanumeric)
        || !has_plain_characters
        || name.chars().count() > MAX_NAME_CHARS
        || name == "latest"
    {
        return Err(Error::bad_input(format!("`{name}` cannot be the name of a batch"))
            .hint(format!("use up to {MAX_NAME_CHARS} letters, digits, dots, - and _, and not `latest`")));
    }
    Ok(name.into())
}
