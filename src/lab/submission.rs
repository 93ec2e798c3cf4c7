//! Makes a variant of each folder of existing work that `run --submission` is to grade.

use super::Selection;
use crate::diagnostic::{Error, Result};
use std::path::Path;

/// One copy of `base` for each folder. Each is named after its folder, or by its whole path if two would share a name.
pub fn variants(base: &Selection, folders: &[String]) -> Result<Vec<Selection>> {
    let mut paths = Vec::new();
    for given in folders {
        let path = Path::new(given).canonicalize().ok().filter(|path| path.is_dir());
        let path = path.ok_or_else(|| Error::bad_input(format!("the submission {given} is not a folder")))?;
        if paths.contains(&path) {
            return Err(
                Error::bad_input(format!("the submission {given} is given twice")).hint("use --repeat for more trials")
            );
        }
        paths.push(path);
    }
    let mut variants = Vec::new();
    for (given, path) in folders.iter().zip(&paths) {
        let is_unique = paths.iter().filter(|other| other.file_name() == path.file_name()).count() == 1;
        let name = path.file_name().filter(|_| is_unique).map(|name| name.to_string_lossy().into_owned());
        let variant = name.unwrap_or_else(|| given.trim_end_matches('/').to_owned());
        variants.push(Selection { variant, submission: Some(path.clone()), ..base.clone() });
    }
    Ok(variants)
}
