//! Runs SQL statements that are compiled only once. Compiling one takes longer than running it.

use rusqlite::{Connection, Params, Result, Row};

/// The like-named methods of [`Connection`], for statements that every attempt runs.
pub trait CachedStatements {
    fn execute_cached(&self, sql: &str, parameters: impl Params) -> Result<usize>;

    fn query_row_cached<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        convert: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<T>;
}

impl CachedStatements for Connection {
    fn execute_cached(&self, sql: &str, parameters: impl Params) -> Result<usize> {
        self.prepare_cached(sql)?.execute(parameters)
    }

    fn query_row_cached<T>(
        &self,
        sql: &str,
        parameters: impl Params,
        convert: impl FnOnce(&Row) -> Result<T>,
    ) -> Result<T> {
        self.prepare_cached(sql)?.query_row(parameters, convert)
    }
}
