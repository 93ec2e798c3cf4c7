//! Runs coding agents on assignments in isolated workers, and grades their work. A lab is the folder that has the
//! assignments and the results.
//!
//! The command line is the interface; `docs/architecture.md` describes the inside.

mod agent;
mod attempt;
mod batch;
mod cli;
mod diagnostic;
mod editing;
mod files;
mod guidance;
mod http;
mod improve;
mod lab;
mod ledger;
mod model;
mod outcome;
mod process;
mod report;
mod review;
mod runtime;
mod serve;
mod stack;
mod statistics;
mod ui;
mod yaml;

/// Runs the `labctl` command with this process's arguments.
pub fn main() -> std::process::ExitCode {
    cli::main()
}
