//! Finds what a YAML file has picked up from the web page, chat or document that it was copied from.
//!
//! That is a Markdown fence, or a character that looks like YAML's punctuation and is not. Such a character is common
//! in ordinary text too, so it is a mistake only where the file would have another structure with the plain one.

use super::parser::{SyntaxError, parse};
use serde_json::Value;

/// The most lines that are tried, one at a time, to find the one with the mistake.
const MAX_LINES_TRIED: usize = 50;

/// Characters that are easily taken for a plain one.
struct LookAlike {
    characters: &'static [char],
    name: &'static str,
    /// What was meant.
    plain: &'static str,
    /// Completes "the line has NAME; ...".
    remedy: &'static str,
}

const LOOK_ALIKES: [LookAlike; 8] = [
    LookAlike {
        characters: &['\u{a0}', '\u{2007}', '\u{202f}'],
        name: "a no-break space",
        plain: " ",
        remedy: "type an ordinary space there",
    },
    LookAlike {
        characters: &['\u{2002}', '\u{2003}', '\u{2009}', '\u{200a}', '\u{3000}'],
        name: "a typographic space",
        plain: " ",
        remedy: "type an ordinary space there",
    },
    LookAlike {
        characters: &['\u{200b}', '\u{2060}', '\u{feff}'],
        name: "a zero-width space",
        plain: "",
        remedy: "delete it, or type the line again",
    },
    LookAlike {
        characters: &['“', '”', '„'], name: "a curly quote", plain: "\"", remedy: "type a straight one, \""
    },
    LookAlike { characters: &['‘', '’'], name: "a curly quote", plain: "'", remedy: "type a straight one, '" },
    LookAlike {
        characters: &['–', '—', '−', '‑', '•'],
        name: "a typographic dash or bullet",
        plain: "-",
        remedy: "type a plain hyphen, -",
    },
    LookAlike {
        characters: &['：'],
        name: "a full-width colon",
        plain: ": ",
        remedy: "type a plain colon and a space",
    },
    LookAlike { characters: &['，'], name: "a full-width comma", plain: ",", remedy: "type a plain comma" },
];

/// The first fence or look-alike character that changes how `text` is read, if there is one.
pub fn find_paste_mistake(text: &str) -> Option<SyntaxError> {
    let as_written = parse(text).ok();
    if !as_written.as_ref().is_some_and(Value::is_object)
        && let Some(fence) = find_fence(text)
    {
        return Some(fence);
    }
    let mut present = LOOK_ALIKES.iter().filter(|kind| text.contains(kind.characters));
    if let Some(mistake) = present.find_map(|kind| kind.find_mistake(text)) {
        return Some(mistake);
    }
    // A file with several kinds may not parse until all of them are mended.
    let all_plain = LOOK_ALIKES.iter().fold(text.to_owned(), |text, kind| kind.made_plain(&text));
    if as_written.is_none() && parse(&all_plain).is_ok() {
        return find_look_alike(text, 0);
    }
    None
}

/// The first line of `text` that opens or closes a Markdown code block.
pub fn find_fence(text: &str) -> Option<SyntaxError> {
    let indent = text.lines().find(|line| !line.trim().is_empty()).map_or(0, indent_of);
    let is_fence = |line: &str| {
        indent_of(line) <= indent && ["```", "~~~"].iter().any(|fence| line.trim_start().starts_with(fence))
    };
    let (start, _) = lines_with_offsets(text).find(|(_, line)| is_fence(line))?;
    let message = "this line is a Markdown fence; delete it, and whatever else was copied from around the code".into();
    Some(SyntaxError { message, offset: Some(start) })
}

/// The first look-alike character on the line that holds the byte at `offset`, for explaining another error there.
pub fn find_look_alike_on_line(text: &str, offset: usize) -> Option<SyntaxError> {
    let (start, line) = lines_with_offsets(text).take_while(|(start, _)| *start <= offset).last()?;
    find_look_alike(line, start)
}

/// The first look-alike character in `part`, which begins at the byte `start` of the whole text.
fn find_look_alike(part: &str, start: usize) -> Option<SyntaxError> {
    LOOK_ALIKES.iter().filter_map(|kind| kind.first_in(part, start)).min_by_key(|error| error.offset)
}

impl LookAlike {
    fn find_mistake(&self, text: &str) -> Option<SyntaxError> {
        let mut meant = parse(&self.made_plain(text)).ok()?;
        self.normalise_strings(&mut meant);
        let reads_as_meant = |text: &str| {
            parse(text).is_ok_and(|mut value| {
                self.normalise_strings(&mut value);
                value == meant
            })
        };
        if reads_as_meant(text) {
            return None;
        }
        // The mistake is on the first line that still makes a difference when all later ones are mended.
        let suspects = lines_with_offsets(text).filter(|(_, line)| line.contains(self.characters));
        for (start, line) in suspects.take(MAX_LINES_TRIED) {
            let (kept, mended) = text.split_at(start + line.len());
            if !reads_as_meant(&format!("{kept}{}", self.made_plain(mended))) {
                return self.first_in(line, start);
            }
        }
        self.first_in(text, 0)
    }

    fn made_plain(&self, text: &str) -> String {
        text.replace(self.characters, self.plain)
    }

    /// Replaces these characters in every key and string, so that two documents differ only in their structure.
    fn normalise_strings(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.normalised(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.normalise_strings(item)),
            Value::Object(entries) => {
                for (key, mut item) in std::mem::take(entries) {
                    self.normalise_strings(&mut item);
                    entries.insert(self.normalised(&key), item);
                }
            }
            _ => {}
        }
    }

    fn normalised(&self, text: &str) -> String {
        let plain = self.made_plain(text);
        if text.contains('\n') {
            // A space that has become a plain one can change the indent or the folding of several lines.
            return plain.split_whitespace().collect();
        }
        // An invisible character is never meant as part of a name, so there it stays, and makes a difference.
        let is_name = plain.chars().all(|character| character.is_ascii_graphic());
        if self.plain.is_empty() && is_name { text.to_owned() } else { plain }
    }

    fn first_in(&self, part: &str, start: usize) -> Option<SyntaxError> {
        let (offset, character) = part.char_indices().find(|(_, character)| self.characters.contains(character))?;
        let message = format!("this line has {} (U+{:04X}); {}", self.name, u32::from(character), self.remedy);
        Some(SyntaxError { message, offset: Some(start + offset) })
    }
}

/// Each line, with its line end, and the byte offset at which it begins.
fn lines_with_offsets(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_inclusive('\n').scan(0, |next, line| {
        let start = std::mem::replace(next, *next + line.len());
        Some((start, line))
    })
}

fn indent_of(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mark_that_changes_the_structure_is_named_at_its_line() {
        for (text, name, line) in [
            ("```yaml\na: 1\n```\n", "Markdown fence", 1),
            ("Here is the plan:\n\n~~~\na: 1\n~~~\n", "Markdown fence", 3),
            ("a: 1\n```\n", "Markdown fence", 2),
            ("# a\u{a0}b\na: 1\nb:\u{a0}2\nc: 3\n", "no-break space", 3),
            ("a:\n\u{a0}\u{a0}b: 1\n", "no-break space", 2),
            ("a: one\u{a0}two\nb: name\u{a0}\n", "no-break space", 2),
            ("a: [x,\u{a0}y]\n", "no-break space", 1),
            ("a:\n\u{3000}b: 1\n", "typographic space", 2),
            ("a: 1\n\u{200b}b: 2\n", "zero-width space", 2),
            ("a: 1\nmodel: “big”\n", "curly quote", 2),
            ("model: ‘big’\n", "curly quote", 1),
            ("a:\n  – x\n  – y\n", "dash", 2),
            ("a: 1\nb：2\n", "full-width colon", 2),
            ("a: [x，y]\n", "full-width comma", 1),
            ("a: 1\nb:\u{a0}2\nc：3\nd: 4\n", "no-break space", 2),
        ] {
            let error = find_paste_mistake(text).unwrap_or_else(|| panic!("{text:?} is accepted"));
            assert!(error.message.contains(name), "{text:?}: {}", error.message);
            assert_eq!(text[..error.offset.unwrap()].matches('\n').count() + 1, line, "{text:?}");
        }
    }

    #[test]
    fn the_same_marks_are_ordinary_in_text_and_comments() {
        for text in [
            "a: it’s 10\u{a0}km – or “so”\n",
            "a: \"say “hi”\u{a0}\"\n# “note”\u{a0}：\n",
            "a: |\n  ```sh\n  \u{a0}ls – “x”\n  ```\n",
            "a: >\n  one\n  \u{a0}two\n",
            "a: 注意：这是，文本\n",
        ] {
            assert!(find_paste_mistake(text).is_none(), "{text:?}");
        }
    }
}
