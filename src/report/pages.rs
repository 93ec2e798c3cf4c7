//! Renders the minijinja templates in `pages/`, for the report and the dashboard.
//!
//! The templates are built into the program. Every value that they print is escaped for HTML or Markdown, since much of
//! it was written by agents.

use super::guidance::ReadCount;
use super::{escape, words};
use crate::diagnostic::{ErrorContext, Result};
use crate::model::{Dollars, GuidanceKind, Size, Time};
use crate::statistics::{Bounds, Estimate, Tally};
use include_dir::{Dir, include_dir};
use minijinja::value::Serde;
use minijinja::{AutoEscape, Environment, Error, UndefinedBehavior, Value};
use serde::Serialize;
use std::sync::LazyLock;

static TEMPLATES: Dir = include_dir!("$CARGO_MANIFEST_DIR/src/report/pages");
static HTML: LazyLock<Environment> = LazyLock::new(|| new_environment(escape::html_text));
static MARKDOWN: LazyLock<Environment> = LazyLock::new(|| new_environment(escape::markdown_text));

/// Where a page is going to be read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum PageKind {
    /// The dashboard serves it, so it has links to other pages, and may refresh itself.
    Live,
    /// It is written to a file, which must stand alone.
    Saved,
}

/// Renders the template `name`, which sees `data` as `page`, and has `live` set if the page is.
pub fn render(name: &str, data: &impl Serialize, kind: PageKind) -> Result<String> {
    let environment = if name.ends_with(".md") { &MARKDOWN } else { &HTML };
    let context = minijinja::context! { page => Value::from(Serde(data)), live => kind == PageKind::Live };
    environment.get_template(name).and_then(|template| template.render(context)).doing(format!("fill in {name}"))
}

/// An environment that passes the values that it prints through `escape`.
fn new_environment(escape: fn(&str) -> String) -> Environment<'static> {
    let mut environment = Environment::new();
    let syntax = minijinja::syntax::SyntaxConfig::builder()
        .trim_blocks(true)
        .lstrip_blocks(true)
        .keep_trailing_newline(true)
        .build();
    environment.set_syntax(syntax.expect("the default delimiters are valid"));
    environment.set_undefined_behavior(UndefinedBehavior::Strict);
    environment
        .set_loader(|name| Ok(TEMPLATES.get_file(name).and_then(|file| file.contents_utf8()).map(str::to_owned)));
    // With any kind of auto-escaping on, minijinja marks what a macro prints as safe, so that it is not escaped twice.
    // The kind does not matter, since the formatter does the escaping.
    environment.set_auto_escape_callback(|_| AutoEscape::Html);
    environment.set_formatter(move |output, _, value| {
        if value.is_none() {
            return Ok(());
        }
        if value.is_safe() || value.is_number() {
            write!(output, "{value}")?;
        } else {
            output.write_str(&escape(&value.to_string()))?;
        }
        Ok(())
    });
    add_filters(&mut environment);
    environment
}

/// Gives the templates the same formatting as the terminal has.
fn add_filters(environment: &mut Environment) {
    environment.add_filter("percent", words::percent);
    environment.add_filter("score", words::score);
    environment.add_filter("points", words::points);
    environment.add_filter("duration", words::duration);
    environment.add_filter("amount", words::amount);
    environment.add_filter("p_value", words::p_value);
    environment.add_filter("short_digests", |text: &str| words::short_digests(text));
    environment.add_filter("time", |time: &str| time.parse().map(words::local_time).unwrap_or_default());
    environment.add_filter("time_of_day", words::time_of_day);
    environment.add_filter("age", |time: &str| {
        time.parse().map(|time: Time| words::duration(time.seconds_ago())).unwrap_or_default()
    });
    environment.add_filter("dollars", |amount: f64| Dollars(amount).to_string());
    environment.add_filter("size", |bytes: u64| Size(bytes).to_string());
    environment.add_filter("interval", |value: Value| to_estimate(&value).map(words::interval));
    environment.add_filter("difference", |value: Value| to_estimate(&value).map(words::difference));
    environment.add_filter("rate", |value: Value| to_tally(&value).map(words::rate));
    environment.add_filter("bounds", |value: Value| to_bounds(&value).map(words::bounds));
    environment
        .add_filter("estimate", |value: Value| to_tally(&value).map(|tally| Value::from(Serde(tally.estimate()))));
    environment.add_filter("read_by", |read: Value| to_read_count(&read).map(words::read_by));
    environment.add_filter("met_by", |kind: &str, read: Value| {
        to_read_count(&read).map(|read| words::met_by(kind.parse().unwrap_or(GuidanceKind::Page), read))
    });
    environment.add_filter("web_address", escape::web_address);
    environment.add_filter("code_block", |text: &str| Value::from_safe_string(escape::markdown_code_block(text)));
    environment.add_global("association_note", words::ASSOCIATION_NOTE);
    environment.add_filter("css_percent", |share: f64| format!("{:.3}%", share.clamp(0.0, 1.0) * 100.0));
}

fn to_estimate(value: &Value) -> Result<Estimate, Error> {
    let field = |name: &str| f64::try_from(value.get_attr(name)?);
    Ok(Estimate { value: field("value")?, low: field("low")?, high: field("high")? })
}

fn to_read_count(value: &Value) -> Result<Option<ReadCount>, Error> {
    if value.is_none() {
        return Ok(None);
    }
    Ok(Some(ReadCount {
        attempts: value.get_attr("attempts")?.try_into()?,
        out_of: value.get_attr("out_of")?.try_into()?,
    }))
}

fn to_bounds(value: &Value) -> Result<Bounds, Error> {
    let field = |name: &str| f64::try_from(value.get_attr(name)?);
    Ok(Bounds { no_verdict: value.get_attr("no_verdict")?.try_into()?, low: field("low")?, high: field("high")? })
}

/// Accepts any value that has the fields `pass` and `graded`.
fn to_tally(value: &Value) -> Result<Tally, Error> {
    Ok(Tally { pass: value.get_attr("pass")?.try_into()?, graded: value.get_attr("graded")?.try_into()? })
}
