//! Makes untrusted text safe to show on a terminal, in HTML or in Markdown.
//!
//! What agents, checks and services print may hold escape sequences or markup, which must never take effect.

/// Returns `text` with nothing in it that a terminal would act on.
///
/// ANSI sequences and carriage returns are removed. Other control characters become U+FFFD, but newlines and tabs stay.
pub fn terminal_safe(text: &str) -> String {
    console::strip_ansi_codes(text)
        .chars()
        .filter(|c| *c != '\r')
        .map(|c| if controls_terminal(c) { char::REPLACEMENT_CHARACTER } else { c })
        .collect()
}

/// Returns JSON of the same meaning, with the characters that a terminal would act on written as `\u` escapes.
pub fn terminal_safe_json(json: String) -> String {
    if json.is_ascii() {
        return json;
    }
    let mut escaped = String::with_capacity(json.len());
    for c in json.chars() {
        if controls_terminal(c) {
            escaped += &format!("\\u{:04x}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}

/// Whether `c` is a control character other than newline and tab, or one that changes the direction of text.
fn controls_terminal(c: char) -> bool {
    (c.is_control() && !matches!(c, '\n' | '\t')) || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Escapes `text` for HTML or XML, whether it goes between tags or in a quoted attribute.
pub fn html_text(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in terminal_safe(text).chars() {
        match c {
            '<' | '>' | '&' | '"' | '\'' => escaped += &format!("&#{};", u32::from(c)),
            // XML does not allow these two at all.
            '\u{fffe}' | '\u{ffff}' => escaped.push(char::REPLACEMENT_CHARACTER),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// Escapes `text` for use within one line of Markdown.
///
/// Web and mail addresses get a zero-width space (U+200B), since many viewers would otherwise make links of them.
pub fn markdown_text(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in terminal_safe(text).chars() {
        match c {
            '\n' | '\t' => escaped.push(' '),
            '@' => escaped += "@\u{200b}",
            '\\' | '`' | '*' | '_' | '[' | ']' | '<' | '>' | '#' | '|' | '~' | '&' | '$' | '!' => {
                escaped.push('\\');
                escaped.push(c);
            }
            _ => escaped.push(c),
        }
    }
    escaped.replace("://", ":\u{200b}//").replace("www.", "www\u{200b}.")
}

/// Returns `text` as a fenced block of Markdown, whose fence is longer than any that the text holds.
pub fn markdown_code_block(text: &str) -> String {
    let text = terminal_safe(text);
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("{fence}text\n{text}\n{fence}")
}

/// Returns `text` in a form that is safe as a link, if it is an HTTP or HTTPS address.
pub fn web_address(text: &str) -> Option<String> {
    url::Url::parse(text).ok().filter(|url| ["http", "https"].contains(&url.scheme())).map(String::from)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_quote_cannot_leave_its_block_and_only_a_web_address_becomes_a_link() {
        assert_eq!(markdown_code_block("a\n```\n# b"), "````text\na\n```\n# b\n````");
        assert_eq!(web_address("https://a.test/<b> c").as_deref(), Some("https://a.test/%3Cb%3E%20c"));
        assert_eq!([web_address("javascript:alert(1)"), web_address("DOC-12")], [None, None]);
    }

    #[test]
    fn terminal_controls_are_removed_from_text() {
        let text = terminal_safe("a\x1b[2Jb\x1b]0;title\x07c\r\u{9b}d\u{202e}\n");
        assert!(text.starts_with("ab") && text.ends_with('\n'), "{text:?}");
        assert!(!text.contains(['\x1b', '\x07', '\r', '\u{9b}', '\u{202e}']), "{text:?}");
    }

    #[test]
    fn terminal_controls_in_json_are_escaped_without_changing_its_meaning() {
        let text = "é\u{9b}31m\u{202e}\n";
        let json = terminal_safe_json(serde_json::to_string(text).unwrap());
        assert_eq!(json, r#""é\u009b31m\u202e\n""#);
        assert_eq!(serde_json::from_str::<String>(&json).unwrap(), text);
    }
}
