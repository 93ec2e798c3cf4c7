//! Writes a Compose project as the text of a template.
//!
//! In the project's strings, Jinja source stands between two marks, which [`jinja`] adds. All else is literal text.

use crate::lab::compose::for_each_string;
use crate::yaml;
use serde_json::Value;

/// Stands before and after Jinja source. It is from Unicode's private use area.
const JINJA_MARK: char = '\u{e000}';

/// Begins the value of an entry that is there only while a variable is set. The variable's name follows.
const OPTIONAL_MARK: &str = "labctl-optional-";

/// Marks `source` as Jinja. It must have no double quote or backslash, since it will stand in a YAML string.
pub fn jinja(source: &str) -> String {
    format!("{JINJA_MARK}{source}{JINJA_MARK}")
}

/// The value for an entry that has the value of the variable `name`, and is left out while that is empty.
pub fn optional_entry(name: &str) -> String {
    format!("{OPTIONAL_MARK}{name}")
}

/// Whether `text` depends on a variable.
pub fn has_variable(text: &str) -> bool {
    text.contains(JINJA_MARK) || text.starts_with(OPTIONAL_MARK)
}

pub fn write(mut document: Value) -> String {
    for_each_string(&mut document, &mut |text| {
        let parts = text.split(JINJA_MARK).enumerate();
        *text = parts
            .map(|(index, part)| if index % 2 == 0 { part.replace('{', "{{ '{' }}") } else { part.into() })
            .collect();
    });
    let mut template = String::new();
    for line in yaml::to_string(&document).lines() {
        template += &match line.split_once(&format!(": {OPTIONAL_MARK}")) {
            Some((key, name)) => {
                format!("{{% if vars.{name} != '' %}}\n{key}: \"{{{{ vars.{name} }}}}\"\n{{% endif %}}\n")
            }
            None => format!("{line}\n"),
        };
    }
    template
}
