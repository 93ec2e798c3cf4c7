//! Which address gives which view, as a page or as JSON.

use super::views::{self, Asked};
use super::{attempt, metrics};
use crate::diagnostic::{Context, Error, Kind, Result};
use crate::lab::Lab;
use crate::ledger::{Filter, Ledger};
use crate::report::{export, pages, words};
use axum::Router;
use axum::body::Body;
use axum::extract::rejection::RawPathParamsRejection;
use axum::extract::{Query, RawPathParams, State};
use axum::http::{StatusCode, Uri, header};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use serde::Serialize;
use std::collections::HashMap;
use std::fs::File;
use std::io::{BufWriter, Seek};
use std::sync::Arc;

const JSON: &str = "application/json";

pub fn all() -> Router<Arc<Lab>> {
    Router::new()
        .route("/", answer(latest))
        .route("/batches", page("batches.html", views::batches))
        .route("/batches/{batch}", page("report.html", views::batch))
        .route("/tiers", page("tiers.html", views::tiers))
        .route("/compare", page("compare.html", views::comparison_form))
        .route("/attempts/{attempt}", page("attempt.html", views::attempt))
        .route("/attempts/{attempt}/files/{*path}", answer(file))
        .route("/diff", page("diff.html", views::diff))
        .route("/api/batches", api(views::batches))
        .route("/api/batches/{batch}", api(views::batch))
        .route("/api/batches/{batch}/results", answer(results))
        .route("/api/tiers", api(views::tiers))
        .route("/api/compare", api(views::comparison))
        .route("/api/attempts/{attempt}", api(views::attempt))
        .route("/api/attempts/{attempt}/files/{*path}", api(views::file))
        .route("/api/diff", api(views::diff))
        .route(
            "/metrics",
            answer(|asked| Ok(typed("text/plain; version=0.0.4; charset=utf-8", metrics::text(&asked.ledger)?))),
        )
        .route("/refresh.js", get(async || typed("text/javascript", include_str!("refresh.js"))))
        .fallback(async |uri: Uri| problem(&uri, &Error::bad_input("there is no such page")))
}

fn answer(respond: impl Fn(&Asked) -> Result<Response> + Copy + Send + Sync + 'static) -> MethodRouter<Arc<Lab>> {
    get(
        move |State(lab): State<Arc<Lab>>,
              uri: Uri,
              path: std::result::Result<RawPathParams, RawPathParamsRejection>,
              Query(mut values): Query<HashMap<String, String>>| async move {
            let Ok(path) = path else { return problem(&uri, &Error::bad_input("the address is not UTF-8")) };
            values.extend(path.iter().map(|(name, value)| (name.to_owned(), value.to_owned())));
            let work =
                move || respond(&Asked { lab: &lab, ledger: Ledger::open_or_empty(&lab.ledger_path())?, values });
            tokio::task::spawn_blocking(work)
                .await
                .doing("make the page")
                .flatten()
                .unwrap_or_else(|error| problem(&uri, &error))
        },
    )
}

fn page<T: Serialize + 'static>(template: &'static str, view: fn(&Asked) -> Result<T>) -> MethodRouter<Arc<Lab>> {
    answer(move |asked| html(template, &view(asked)?))
}

fn api<T: Serialize + 'static>(view: fn(&Asked) -> Result<T>) -> MethodRouter<Arc<Lab>> {
    answer(move |asked| Ok(typed(JSON, words::inert_json(serde_json::to_string(&view(asked)?).doing("write JSON")?))))
}

fn html(template: &str, data: &impl Serialize) -> Result<Response> {
    Ok(Html(pages::render(template, data, true)?).into_response())
}

fn typed(kind: &'static str, body: impl Into<Body>) -> Response {
    ([(header::CONTENT_TYPE, kind)], body.into()).into_response()
}

fn streamed(file: File) -> Body {
    Body::from_stream(tokio_util::io::ReaderStream::with_capacity(tokio::fs::File::from_std(file), 64 << 10))
}

fn problem(uri: &Uri, error: &Error) -> Response {
    let is_missing = ["there is no ", "the attempt has no "].iter().any(|start| error.message().starts_with(start));
    let status = match error.kind() {
        Kind::BadInput if is_missing => StatusCode::NOT_FOUND,
        Kind::BadInput => StatusCode::BAD_REQUEST,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    let page = (!uri.path().starts_with("/api/")).then(|| html("problem.html", &error.to_string()).ok()).flatten();
    let json = || typed(JSON, serde_json::json!({"error": error.message(), "hint": error.next_step()}).to_string());
    (status, page.unwrap_or_else(json)).into_response()
}

fn latest(asked: &Asked) -> Result<Response> {
    match asked.ledger.latest_batch()? {
        Some(_) => html("report.html", &views::batch(asked)?),
        None => html("batches.html", &views::batches(asked)?),
    }
}

/// What an agent wrote is never given a type that a browser would run.
fn file(asked: &Asked) -> Result<Response> {
    if !asked.values.contains_key("download") {
        return html("file.html", &views::file(asked)?);
    }
    let file = attempt::folder(&asked.ledger, &asked.attempt()?)?.open(asked.need("path")?)?;
    Ok(([(header::CONTENT_DISPOSITION, "attachment")], typed("application/octet-stream", streamed(file)))
        .into_response())
}

fn results(asked: &Asked) -> Result<Response> {
    let mut spool = BufWriter::new(tempfile::tempfile().doing("create a temporary file")?);
    export::write_array(&asked.ledger, &Filter::of_batch(&asked.batch()?), &mut spool)?;
    let mut file = spool.into_inner().doing("write a temporary file")?;
    file.rewind().doing("read a temporary file")?;
    Ok(typed(JSON, streamed(file)))
}
