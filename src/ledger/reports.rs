//! Stores the totals of each attempt's agent: its turns, tool calls, tokens and cost.

use super::cached::CachedStatements;
use super::{Claim, Ledger};
use crate::diagnostic::Result;
use crate::model::{AgentReport, AttemptId, BatchId, ReportedUsage, Tokens};
use rusqlite::{Row, params};

/// The columns that hold a report, in the order in which they are written.
pub(super) const REPORT_COLUMNS: &str = "format, turns, tool_calls, input_tokens, cached_tokens, output_tokens, cost,
    last_message, cache_write_tokens, tokens_metered, cost_metered, reported_input_tokens, reported_cached_tokens,
    reported_output_tokens, reported_cost, charged";

/// The reports that count towards the spending of the batch `?`. An inherited one is a copy of an earlier attempt's.
const REPORTS_OF_BATCH: &str = "trials JOIN attempts ON trial = trials.id JOIN reports ON attempt = attempts.id
    WHERE batch = ? AND NOT inherited";

impl Ledger {
    /// Stores the agent's figures so far, in place of any earlier ones.
    pub fn record_report(&self, claim: &Claim, report: &AgentReport) -> Result<()> {
        let [input, cached, output] = token_columns(report.tokens);
        let [reported_input, reported_cached, reported_output] = token_columns(report.reported.tokens);
        let sql = format!(
            "INSERT OR REPLACE INTO reports (attempt, inherited, {REPORT_COLUMNS})
             VALUES (?, 0, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"
        );
        self.write_claimed(claim, |transaction| {
            let values = params![
                claim.attempt,
                report.format,
                report.turns,
                report.tool_calls,
                input,
                cached,
                output,
                report.cost,
                report.last_message,
                report.cache_writes.map(u64::cast_signed),
                report.tokens_metered,
                report.cost_metered,
                reported_input,
                reported_cached,
                reported_output,
                report.reported.cost,
                report.charged,
            ];
            transaction.execute_cached(&sql, values)?;
            Ok(())
        })
    }

    /// The figures of the attempt's agent, if there are any.
    pub fn report(&self, attempt: &AttemptId) -> Result<Option<AgentReport>> {
        let is_format_1 = self.is_upgrade_postponed();
        let read = |row: &Row| {
            let report = report_of_format_1(row)?;
            // A row from format 1 has nothing in the later columns.
            let charged: Option<f64> = if is_format_1 { None } else { row.get("charged")? };
            let Some(charged) = charged else { return Ok(report) };
            Ok(AgentReport {
                cache_writes: row.get::<_, Option<i64>>("cache_write_tokens")?.map(i64::cast_unsigned),
                tokens_metered: row.get("tokens_metered")?,
                cost_metered: row.get("cost_metered")?,
                reported: ReportedUsage { tokens: tokens_in(row, "reported_")?, cost: row.get("reported_cost")? },
                charged,
                ..report
            })
        };
        Ok(self.query("SELECT * FROM reports WHERE attempt = ?", [attempt], read)?.pop())
    }

    /// The known cost in dollars of all the batch's attempts, whether or not their verdicts count. `None` if no
    /// attempt's cost is known.
    pub fn spent(&self, batch: &BatchId) -> Result<Option<f64>> {
        let sql = format!("SELECT sum(cost) FROM {REPORTS_OF_BATCH}");
        self.read(|connection| connection.query_row_cached(&sql, [batch], |row| row.get(0)))
    }

    /// Whether any of the batch's attempts has a report.
    pub fn has_reports(&self, batch: &BatchId) -> Result<bool> {
        let sql = format!("SELECT EXISTS (SELECT 1 FROM {REPORTS_OF_BATCH})");
        self.read(|connection| connection.query_row_cached(&sql, [batch], |row| row.get(0)))
    }

    /// The dollars that count towards the batch's budget.
    pub fn charged(&self, batch: &BatchId) -> Result<f64> {
        let sql = format!("SELECT total(coalesce(charged, cost)) FROM {REPORTS_OF_BATCH}");
        self.read(|connection| connection.query_row_cached(&sql, [batch], |row| row.get(0)))
    }
}

/// Reads the columns that format 1 has, in which the tokens are always the agent's own.
fn report_of_format_1(row: &Row) -> rusqlite::Result<AgentReport> {
    let tokens = tokens_in(row, "")?;
    let cost: Option<f64> = row.get("cost")?;
    Ok(AgentReport {
        format: row.get("format")?,
        turns: row.get("turns")?,
        tool_calls: row.get("tool_calls")?,
        tokens,
        cost,
        last_message: row.get("last_message")?,
        reported: ReportedUsage { tokens, cost: None },
        charged: cost.unwrap_or(0.0),
        ..AgentReport::default()
    })
}

/// The input, cached and output tokens as SQLite's integers, which are signed.
fn token_columns(tokens: Option<Tokens>) -> [Option<i64>; 3] {
    match tokens {
        Some(Tokens { input, cached, output }) => [input, cached, output].map(|count| Some(count.cast_signed())),
        None => [None; 3],
    }
}

/// Reads the three columns of tokens whose names begin with `prefix`. `None` unless all three are known.
fn tokens_in(row: &Row, prefix: &str) -> rusqlite::Result<Option<Tokens>> {
    let count = |kind: &str| row.get::<_, Option<i64>>(format!("{prefix}{kind}_tokens").as_str());
    let (Some(input), Some(cached), Some(output)) = (count("input")?, count("cached")?, count("output")?) else {
        return Ok(None);
    };
    Ok(Some(Tokens { input: input.cast_unsigned(), cached: cached.cast_unsigned(), output: output.cast_unsigned() }))
}
