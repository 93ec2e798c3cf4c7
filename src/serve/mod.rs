//! The dashboard: an HTTP server that shows a lab's results as pages, JSON and Prometheus metrics. It only reads.

mod attempt;
mod diff;
mod folder;
mod guard;
mod metrics;
mod routes;
mod steps;
mod views;

pub use guard::DashboardAccess;

use crate::diagnostic::{ErrorContext, Result};
use crate::lab::Lab;
use std::net::TcpListener;
use std::sync::Arc;

/// How many pages are made at once. Each is made on a blocking thread, with its own connection to the ledger.
const MAX_PAGE_THREADS: usize = 8;

/// Answers the requests that `access` allows, until the process ends.
pub fn serve(lab: Lab, listener: TcpListener, access: DashboardAccess) -> Result<()> {
    let access_check = axum::middleware::from_fn_with_state(Arc::new(access), guard::check_request);
    let router = routes::router().layer(access_check).with_state(Arc::new(lab));
    run_server(listener, router).doing("serve the dashboard")
}

fn run_server(listener: TcpListener, router: axum::Router) -> std::io::Result<()> {
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(MAX_PAGE_THREADS).build()?;
    listener.set_nonblocking(true)?;
    runtime.block_on(async { axum::serve(tokio::net::TcpListener::from_std(listener)?, router).await })
}
