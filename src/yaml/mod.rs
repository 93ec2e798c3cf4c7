//! Reads and writes YAML without changing the type or the spelling of any value.
//!
//! YAML tools tend to turn `1.10` into `1.1`, `no` into `false`, and `2026-02-11` into a date. Here such values stay
//! text. A parsed document is a `serde_json::Value`.

mod as_written;
mod budget;
mod file;
mod parser;
mod pasted;
mod search;
mod write;

pub use file::{read_accepted_file, read_file};
pub use parser::{SyntaxError, parse};
pub use pasted::{find_fence, find_look_alike_on_line, find_paste_mistake};
pub use search::{find_key, find_key_from};
pub use write::to_string;

/// A scalar as text, without the quotes that JSON would give a string.
pub fn text_of(value: &serde_json::Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}
