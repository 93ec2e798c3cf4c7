//! Fills in the page templates, in which every value is escaped for its format.

use super::words;
use super::{Bounds, Estimate, Tally};
use crate::diagnostic::{Context, Result};
use crate::model::{Dollars, Size, seconds_since};
use include_dir::{Dir, include_dir};
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, Error, UndefinedBehavior, Value};
use serde::Serialize;
use std::sync::LazyLock;

static PAGES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/report/pages");
static HTML: LazyLock<Environment> = LazyLock::new(|| environment(html_text));
static MARKDOWN: LazyLock<Environment> = LazyLock::new(|| environment(markdown_text));

/// With `is_live` the page has the dashboard's links.
pub fn render(name: &str, data: &impl Serialize, is_live: bool) -> Result<String> {
    let environment = if name.ends_with(".md") { &MARKDOWN } else { &HTML };
    let context = minijinja::context! { page => Value::from(Serde(data)), live => is_live };
    environment.get_template(name).and_then(|template| template.render(context)).doing(format!("fill in {name}"))
}

fn environment(escape: fn(&str) -> String) -> Environment<'static> {
    let mut environment = Environment::new();
    let syntax = minijinja::syntax::SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .keep_trailing_newline(true)
        .build();
    environment.set_syntax(syntax.expect("the default delimiters are valid"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment.set_loader(|name| Ok(PAGES.get_file(name).and_then(|file| file.contents_utf8()).map(str::to_owned)));
    // Any kind of escaping makes minijinja mark what a macro prints as safe; the formatter does the work.
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    environment.set_formatter(move |output, _, value| match value.as_str() {
        Some(text) if !value.is_safe() => Ok(output.write_str(&escape(text))?),
        _ if value.is_none() => Ok(()),
        _ if value.is_safe() || value.is_number() => Ok(write!(output, "{value}")?),
        _ => Ok(output.write_str(&escape(&value.to_string()))?),
    });
    environment.add_filter("percent", words::percent);
    environment.add_filter("points", words::points);
    environment.add_filter("duration", words::duration);
    environment.add_filter("amount", words::amount);
    environment.add_filter("p_value", words::p_value);
    environment.add_filter("short", |text: &str| words::short_digests(text));
    environment.add_filter("time", |time: &str| words::local_time(time));
    environment.add_filter("clock", clock);
    environment.add_filter("age", |time: &str| words::duration(seconds_since(time)));
    environment.add_filter("dollars", |amount: f64| Dollars(amount).to_string());
    environment.add_filter("size", |bytes: u64| Size(bytes).to_string());
    environment.add_filter("interval", |value: Value| estimate(&value).map(words::interval));
    environment.add_filter("difference", |value: Value| estimate(&value).map(words::difference));
    environment.add_filter("rate", |value: Value| tally(&value).map(words::rate));
    environment.add_filter("bounds", |value: Value| bounds(&value).map(words::bounds));
    environment.add_filter("estimate", |value: Value| tally(&value).map(|tally| Value::from(Serde(tally.estimate()))));
    environment.add_filter("share", |share: f64| format!("{:.3}%", share.clamp(0.0, 1.0) * 100.0));
    environment
}

fn estimate(value: &Value) -> Result<Estimate, Error> {
    let field = |name: &str| f64::try_from(value.get_attr(name)?);
    Ok(Estimate { value: field("value")?, low: field("low")?, high: field("high")? })
}

fn bounds(value: &Value) -> Result<Bounds, Error> {
    let field = |name: &str| f64::try_from(value.get_attr(name)?);
    Ok(Bounds { no_verdict: value.get_attr("no_verdict")?.try_into()?, low: field("low")?, high: field("high")? })
}

fn tally(value: &Value) -> Result<Tally, Error> {
    Ok(Tally { pass: value.get_attr("pass")?.try_into()?, graded: value.get_attr("graded")?.try_into()? })
}

fn clock(seconds: f64) -> String {
    let time = jiff::Timestamp::from_second(seconds as i64).unwrap_or_default();
    time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%T").to_string()
}

/// Also right for XML, in text and in quoted attributes.
pub fn html_text(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in words::inert(text).chars() {
        match c {
            '<' | '>' | '&' | '"' | '\'' => escaped += &format!("&#{};", u32::from(c)),
            '\u{fffe}' | '\u{ffff}' => escaped.push('\u{fffd}'),
            _ => escaped.push(c),
        }
    }
    escaped
}

/// For the inside of a line. Addresses are broken up too, since many viewers would make links of them.
fn markdown_text(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in words::inert(text).chars() {
        match c {
            '\n' | '\t' => escaped.push(' '),
            '@' => escaped += "@\u{200b}",
            _ if "\\`*_[]<>#|~&$!".contains(c) => escaped.extend(['\\', c]),
            _ => escaped.push(c),
        }
    }
    escaped.replace("://", ":\u{200b}//").replace("www.", "www\u{200b}.")
}
