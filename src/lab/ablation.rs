//! Makes the variants that a plan's `ablate` asks for: each is its first variant without one piece of the guidance.

use super::Selection;
use crate::diagnostic::{Error, Result};
use crate::files::FileSet;
use crate::guidance::site::{Pages, without_ending};
use crate::guidance::{INSTRUCTIONS_FILE, SKILLS_FOLDER};
use std::collections::BTreeMap;

/// Adds a variant for each of `pieces`.
pub fn add_variants(variants: &mut Vec<Selection>, pieces: &[String]) -> Result<()> {
    for piece in pieces.iter().map(|piece| piece.trim().trim_start_matches("./").trim_matches('/')) {
        let variant = format!("without-{piece}");
        // Two variants must not share a folder among the batch's inputs.
        if variants.iter().any(|other| Selection::docs_name(&other.variant) == Selection::docs_name(&variant)) {
            return Err(Error::bad_input(format!("`ablate` makes a second variant called `{variant}`")));
        }
        variants.push(Selection { variant, without: Some(piece.into()), ..variants[0].clone() });
    }
    Ok(())
}

impl Selection {
    /// Takes the piece that this variant is to go without from `files`, which it has just gathered.
    pub fn remove_ablated_piece(&mut self, files: &mut FileSet) -> Result<()> {
        let Some(given) = &self.without else { return Ok(()) };
        let pieces = self.pieces_of_guidance(files);
        let piece = find_piece(&pieces, given)?;
        files.retain(|name| !pieces[piece].iter().any(|file| file == name));
        // Variants share a folder of hints by its name, so this one needs its own.
        if let Some(name) = self.hints.take_if(|_| piece.starts_with("hints/")) {
            let left = files.folder(&format!("hints/{name}"));
            let own_name = format!("{name}-{}", Self::docs_name(&self.variant));
            files.retain(|file| !file.starts_with("hints/"));
            files.insert_all(&format!("hints/{own_name}"), &left);
            self.hints = (!left.is_empty()).then_some(own_name);
        }
        Ok(())
    }

    /// Each piece by the name that `results --pages` gives it, with its files among the batch's inputs.
    fn pieces_of_guidance(&self, files: &FileSet) -> BTreeMap<String, Vec<String>> {
        let mut pieces = BTreeMap::<String, Vec<String>>::new();
        let docs = files.folder(&self.docs_folder());
        let pages = Pages::among(&docs);
        for (name, _) in docs.iter() {
            pieces.entry(pages.name_of(name).into()).or_default().push(format!("{}/{name}", self.docs_folder()));
        }
        if let Some(hints) = &self.hints {
            for (name, _) in files.folder(&format!("hints/{hints}")).iter() {
                pieces.entry(format!("hints/{name}")).or_default().push(format!("hints/{hints}/{name}"));
            }
        }
        for (name, _) in files.folder(&self.guidance_folder()).iter() {
            if name == INSTRUCTIONS_FILE || name.starts_with(SKILLS_FOLDER) {
                let piece = name.split('/').take(2).collect::<Vec<_>>().join("/");
                pieces.entry(piece).or_default().push(format!("{}/{name}", self.guidance_folder()));
            }
        }
        pieces
    }
}

/// The name that `given` means. It may lack a page's ending, or the `hints/` or `skills/` in front.
fn find_piece<'a>(pieces: &'a BTreeMap<String, Vec<String>>, given: &str) -> Result<&'a String> {
    if let Some((name, _)) = pieces.get_key_value(given) {
        return Ok(name);
    }
    let is_meant = |name: &&String| {
        let short = name.strip_prefix("hints/").or(name.strip_prefix("skills/")).unwrap_or(name);
        [name.as_str(), short].iter().any(|name| without_ending(name) == without_ending(given))
    };
    match Vec::from_iter(pieces.keys().filter(is_meant))[..] {
        [name] => Ok(name),
        [] => Err(Error::bad_input(format!("the guidance has no page, hint or skill `{given}` to go without"))
            .hint("name a page by its path in the docs, a hint as hints/FILE, and a skill as skills/NAME")
            .suggesting(given, pieces.keys())),
        [first, second, ..] => {
            Err(Error::bad_input(format!("`{given}` in `ablate` could mean `{first}` or `{second}`")))
        }
    }
}
