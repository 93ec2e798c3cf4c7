//! Maps each of the dashboard's addresses to a response.
//!
//! Most pair a function from `views`, which gathers the data, with a way to send it: a page, or JSON under `/api`.

use super::folder::AttemptFolder;
use super::metrics;
use super::views::{self, ViewRequest};
use crate::batch::open_ledger;
use crate::diagnostic::{Error, ErrorContext, ErrorKind, Result};
use crate::lab::Lab;
use crate::ledger::ResultFilter;
use crate::report::{escape, export, pages};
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

const JSON_TYPE: &str = "application/json";
const METRICS_TYPE: &str = "text/plain; version=0.0.4; charset=utf-8";
const STREAM_CHUNK_BYTES: usize = 64 << 10;

type Route = MethodRouter<Arc<Lab>>;

pub fn router() -> Router<Arc<Lab>> {
    Router::new()
        .route("/", blocking_route(home_page))
        .route("/batches", page_route("batches.html", views::batch_list))
        .route("/batches/{batch}", page_route("report.html", views::batch_report))
        .route("/findings", page_route("findings.html", views::findings))
        .route("/findings/{finding}", page_route("finding.html", views::finding))
        .route("/tiers", page_route("tiers.html", views::tiers))
        .route("/compare", page_route("compare.html", views::comparison_form))
        .route("/attempts/{attempt}", page_route("attempt.html", views::attempt))
        .route("/attempts/{attempt}/files/{*path}", blocking_route(show_or_download_file))
        .route("/diff", page_route("diff.html", views::diff))
        .route("/api/batches", json_route(views::batch_list))
        .route("/api/batches/{batch}", json_route(views::batch_report))
        .route("/api/batches/{batch}/results", blocking_route(batch_results))
        .route("/api/tiers", json_route(views::tiers))
        .route("/api/compare", json_route(views::comparison))
        .route("/api/attempts/{attempt}", json_route(views::attempt_with_tail))
        .route("/api/attempts/{attempt}/steps", json_route(views::steps))
        .route("/api/findings", json_route(views::findings))
        .route("/api/findings/{finding}", json_route(views::finding))
        .route("/api/attempts/{attempt}/files/{*path}", json_route(views::file))
        .route("/api/diff", json_route(views::diff))
        .route("/metrics", blocking_route(prometheus_metrics))
        .route("/refresh.js", get(async || typed_response("text/javascript", include_str!("refresh.js"))))
        .route("/morph.js", get(async || typed_response("text/javascript", include_str!("morph.js"))))
        .fallback(async |uri: Uri| error_response(&uri, &Error::not_found("there is no such page")))
}

/// A GET route that opens the ledger and calls `handler`, on a thread that may block.
fn blocking_route(handler: impl Fn(&ViewRequest) -> Result<Response> + Copy + Send + Sync + 'static) -> Route {
    get(
        move |State(lab): State<Arc<Lab>>,
              uri: Uri,
              path: std::result::Result<RawPathParams, RawPathParamsRejection>,
              Query(mut parameters): Query<HashMap<String, String>>| async move {
            let Ok(path) = path else { return error_response(&uri, &Error::bad_input("the address is not UTF-8")) };
            // A parameter in the path replaces one of the same name in the query.
            parameters.extend(path.iter().map(|(name, value)| (name.to_owned(), value.to_owned())));
            let task = tokio::task::spawn_blocking(move || {
                let ledger = open_ledger(&lab)?;
                handler(&ViewRequest { lab: &lab, ledger, parameters })
            });
            match task.await.doing("make the page").flatten() {
                Ok(response) => response,
                Err(error) => error_response(&uri, &error),
            }
        },
    )
}

/// A route that renders the data from `view` with `template`.
fn page_route<T: Serialize + 'static>(template: &'static str, view: fn(&ViewRequest) -> Result<T>) -> Route {
    blocking_route(move |request| html_response(template, &view(request)?))
}

/// A route that sends the data from `view` as JSON.
fn json_route<T: Serialize + 'static>(view: fn(&ViewRequest) -> Result<T>) -> Route {
    blocking_route(move |request| {
        let json = serde_json::to_string(&view(request)?).doing("write JSON")?;
        Ok(typed_response(JSON_TYPE, escape::terminal_safe_json(json)))
    })
}

fn html_response(template: &str, data: &impl Serialize) -> Result<Response> {
    Ok(Html(pages::render(template, data, pages::PageKind::Live)?).into_response())
}

fn typed_response(content_type: &'static str, body: impl Into<Body>) -> Response {
    ([(header::CONTENT_TYPE, content_type)], body.into()).into_response()
}

fn streamed_body(file: File) -> Body {
    let file = tokio::fs::File::from_std(file);
    Body::from_stream(tokio_util::io::ReaderStream::with_capacity(file, STREAM_CHUNK_BYTES))
}

/// Reports `error` as a page. It is JSON under `/api`, or if the page cannot be rendered.
fn error_response(uri: &Uri, error: &Error) -> Response {
    let status = match error.kind() {
        ErrorKind::BadInput if error.is_not_found() => StatusCode::NOT_FOUND,
        ErrorKind::BadInput => StatusCode::BAD_REQUEST,
        _ => StatusCode::INTERNAL_SERVER_ERROR,
    };
    if !uri.path().starts_with("/api/")
        && let Ok(page) = html_response("problem.html", &error.to_string())
    {
        return (status, page).into_response();
    }
    let json = serde_json::json!({"error": error.message(), "hint": error.hint_text()});
    (status, typed_response(JSON_TYPE, json.to_string())).into_response()
}

/// The report on the latest batch or, until there is one, the empty list of batches.
fn home_page(request: &ViewRequest) -> Result<Response> {
    match request.ledger.latest_batch()? {
        Some(_) => html_response("report.html", &views::batch_report(request)?),
        None => html_response("batches.html", &views::batch_list(request)?),
    }
}

/// Shows one of an attempt's files on a page or, with `?download`, sends all of it.
///
/// An agent may have written the file, so it never gets a content type that a browser would run.
fn show_or_download_file(request: &ViewRequest) -> Result<Response> {
    if !request.parameters.contains_key("download") {
        return html_response("file.html", &views::file(request)?);
    }
    let folder = AttemptFolder::find(&request.ledger, &request.attempt()?)?;
    let file = folder.open(request.required("path")?)?;
    let response = typed_response("application/octet-stream", streamed_body(file));
    Ok(([(header::CONTENT_DISPOSITION, "attachment")], response).into_response())
}

/// All of a batch's outcomes as a JSON array. It can be large, so it is sent by way of a temporary file.
fn batch_results(request: &ViewRequest) -> Result<Response> {
    let mut writer = BufWriter::new(tempfile::tempfile().doing("create a temporary file")?);
    export::write_json_array(&request.ledger, &ResultFilter::of_batch(&request.batch()?), &mut writer)?;
    let mut file = writer.into_inner().doing("write a temporary file")?;
    file.rewind().doing("read a temporary file")?;
    Ok(typed_response(JSON_TYPE, streamed_body(file)))
}

fn prometheus_metrics(request: &ViewRequest) -> Result<Response> {
    Ok(typed_response(METRICS_TYPE, metrics::render(&request.ledger)?))
}
