//! Reads the settings between two lines of `---` at the top of a Markdown file.
//!
//! They are read line by line, and not as YAML, since people often leave a colon in a title unquoted.

/// The settings and the text after them. The settings are empty if there are none.
pub fn split(text: &str) -> (&str, &str) {
    let Some((first, rest)) = text.split_once('\n').filter(|(first, _)| first.trim_end() == "---") else {
        return ("", text);
    };
    let mut length = 0;
    for line in rest.split_inclusive('\n') {
        if line.trim_end() == "---" {
            return (&rest[..length], &text[first.len() + 1 + length + line.len()..]);
        }
        length += line.len();
    }
    ("", text)
}

/// What follows `key` on its line, without quotes. It is empty or a mark such as `>` if the value is on the next lines.
pub fn value<'a>(text: &'a str, key: &str) -> Option<&'a str> {
    let value = split(text).0.lines().find_map(|line| line.strip_prefix(key)?.strip_prefix(':'))?;
    Some(value.trim().trim_matches(['"', '\'']))
}
