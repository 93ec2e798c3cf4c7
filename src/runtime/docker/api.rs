//! Calls a Docker engine's HTTP API, which costs a fraction of starting the `docker` program.
//!
//! Wherever a function here takes an `action`, that completes the error message "could not ...".

use super::engine::Engine;
use super::http::{Connection, Request, Response};
use crate::diagnostic::{Error, ErrorContext, Result};
use crate::model::Cancel;
use hyper::{Method, StatusCode};
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::Value;
use std::fmt::Display;
use std::io::{self, Read, Seek};
use std::os::unix::net::UnixStream;
use std::time::Duration;

/// How many calls one engine gets at a time, however many workers there are.
const MAX_LOCAL_CALLS: usize = 16;
/// The same for an engine on another machine. An SSH server refuses callers when over ten arrive together.
const MAX_REMOTE_CALLS: usize = 6;
const PING_TIMEOUT: Duration = Duration::from_secs(15);
/// How long the engine may take to begin an endless answer.
const SUBSCRIBE_TIMEOUT: Duration = Duration::from_secs(5);

impl Engine {
    /// Fetches JSON. `None` when the engine has no such thing.
    pub fn get(&self, path: &str, action: impl Display) -> Result<Option<Value>> {
        let request = Request::new(Method::GET, path);
        let Some(text) = self.call(&request, &action, |body| io::read_to_string(body))? else { return Ok(None) };
        serde_json::from_str(&text.doing(&action)?).map(Some).doing(&action)
    }

    /// Makes a call whose answer has nothing worth reading. False when the engine has no such thing.
    pub fn perform(&self, request: &Request, action: impl Display) -> Result<bool> {
        let Some(discarded) = self.call(request, &action, discard)? else { return Ok(false) };
        discarded.doing(action)?;
        Ok(true)
    }

    /// Like `perform`, but a thing that the engine does not have is an error.
    pub fn require(&self, request: &Request, action: impl Display) -> Result<()> {
        if self.perform(request, &action)? { Ok(()) } else { Err("it does not exist").doing(action) }
    }

    /// Fetches a list of objects. The list of volumes comes wrapped in an object, and an empty list may come as null.
    pub fn list(&self, path: &str, action: impl Display) -> Result<Vec<Value>> {
        let listing = self.get(path, &action)?.ok_or("the engine does not know the request").doing(action)?;
        Ok(listing.get("Volumes").unwrap_or(&listing).as_array().cloned().unwrap_or_default())
    }

    /// Makes a call when its turn comes, and hands the body of a successful answer to `reader`.
    /// `None` when the engine has no such thing.
    pub fn call<T>(
        &self,
        request: &Request,
        action: impl Display,
        reader: impl FnOnce(&mut dyn Read) -> T,
    ) -> Result<Option<T>> {
        let limit = if self.socket()?.is_some() { MAX_LOCAL_CALLS } else { MAX_REMOTE_CALLS };
        let _permit = self.api_calls.acquire(limit, &Cancel::default())?;
        if self.is_marked_unreachable() {
            return Err(self.unreachable_error(""));
        }
        self.call_immediately(request, action, reader)
    }

    /// Checks that the engine answers. It skips the queue of calls, so that a busy engine is not taken for a dead one.
    pub fn ping(&self) -> Result<()> {
        let request = Request { timeout: PING_TIMEOUT, ..Request::new(Method::GET, "/_ping") };
        self.call_immediately(&request, "reach the engine", discard)?;
        Ok(())
    }

    /// Begins an answer that has no end, such as the stream of events. `None` if that fails for any reason.
    pub fn subscribe(&self, path: &str) -> Option<Response> {
        let response = self.send(&Request { timeout: SUBSCRIBE_TIMEOUT, ..Request::new(Method::GET, path) }).ok()?;
        (response.status() == StatusCode::OK).then_some(response)
    }

    /// Like `call`, but it neither waits for a turn nor spares an engine that is marked as unreachable.
    fn call_immediately<T>(
        &self,
        request: &Request,
        action: impl Display,
        reader: impl FnOnce(&mut dyn Read) -> T,
    ) -> Result<Option<T>> {
        let mut response = self.send(request)?;
        let status = response.status();
        // "Not modified" is the answer to starting a container that is running, or stopping one that is not.
        let answer = if status.is_success() || status == StatusCode::NOT_MODIFIED {
            Ok(Some(reader(&mut response)))
        } else {
            let text = io::read_to_string(&mut response).unwrap_or_default();
            let json = serde_json::from_str::<Value>(&text).unwrap_or_default();
            let error = Error::broken(format!("could not {action}")).output(json["message"].as_str().unwrap_or(&text));
            if status == StatusCode::NOT_FOUND { Ok(None) } else { Err(error.into_refusal()) }
        };
        if let Some(connection) = response.into_connection() {
            self.idle_connections.lock().push(connection);
        }
        answer
    }

    /// Sends a request on an idle connection if there is one that still works, and otherwise on a new one.
    fn send(&self, request: &Request) -> Result<Response> {
        let idle = self.idle_connections.lock().pop();
        if let Some(connection) = idle {
            match connection.send(request) {
                Ok(response) => return Ok(response),
                Err(cause) if cause.kind() == io::ErrorKind::TimedOut => {
                    return Err(self.unreachable_error("it did not answer in time"));
                }
                // The engine has restarted or hung up since, so the other idle connections are dead too.
                Err(_) => self.idle_connections.lock().clear(),
            }
        }
        let send_on = |stream| Connection::new(stream)?.send(request);
        if let Some(socket) = self.socket()? {
            let sent = UnixStream::connect(socket).and_then(send_on);
            return sent.map_err(|cause| self.unreachable_error(&format!("{socket}: {cause}")));
        }

        // The `docker` program knows how to reach a remote engine over SSH or TLS, and relays a connection to it.
        let mut stderr = tempfile::tempfile().doing("create a temporary file")?;
        let relay = self.docker(["system", "dial-stdio"]);
        let stream = relay.start_with_socket(stderr.try_clone().doing("create a temporary file")?)?.socket;
        send_on(stream).map_err(|cause| {
            let printed = stderr.rewind().and_then(|()| io::read_to_string(stderr)).unwrap_or_default();
            self.unreachable_error(&if printed.trim().is_empty() { cause.to_string() } else { printed })
        })
    }
}

/// Reads a body to its end, so that its connection can be used again.
fn discard(body: &mut dyn Read) -> io::Result<u64> {
    io::copy(body, &mut io::sink())
}

/// Escapes text so that it can stand in a path or a query.
pub fn percent_encode(text: &str) -> String {
    utf8_percent_encode(text, NON_ALPHANUMERIC).to_string()
}
