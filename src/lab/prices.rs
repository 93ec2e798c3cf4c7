//! Reads a lab's `prices.yaml`, which gives the prices of models by their names.

use crate::diagnostic::{Error, Result};
use crate::files::FileSet;
use crate::model::PriceTable;
use crate::stack::read_settings;

pub const PRICES_FILE: &str = "prices.yaml";

/// The table in `files`. It is empty if they have no such file.
pub fn read_prices(files: &FileSet) -> Result<PriceTable> {
    let Some(text) = files.text(PRICES_FILE)? else { return Ok(PriceTable::new()) };
    let table: PriceTable = read_settings(files, PRICES_FILE)?;
    if let Some(name) = table.keys().find(|name| name.strip_suffix('*').unwrap_or(name).contains('*')) {
        return Err(Error::bad_input(format!("`{name}` has a * that is not at its end")).within(PRICES_FILE, &text));
    }
    Ok(table)
}
