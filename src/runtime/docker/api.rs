//! Engine API calls, which cost a fraction of starting the `docker` program.

use super::engine::Engine;
use super::http::{Connection, Head, Request};
use crate::diagnostic::{Context, Error, Result};
use crate::model::Cancel;
use serde_json::Value;
use std::fmt::Display;
use std::io::{self, Read, Seek};
use std::os::unix::net::UnixStream;
use std::sync::PoisonError;
use std::time::Duration;

/// However many workers there are. An SSH server turns callers away when over ten arrive together.
const CALLS_AT_ONCE: usize = 16;
const REMOTE_CALLS_AT_ONCE: usize = 6;
const PING_PATIENCE: Duration = Duration::from_secs(15);

impl Engine {
    /// `None` when the engine has no such thing.
    pub fn get(&self, path: &str, action: impl Display) -> Result<Option<Value>> {
        let text = self.call(&Request::new("GET", path), &action, |body| io::read_to_string(body))?;
        text.map(|text| serde_json::from_str(&text.doing(&action)?).doing(&action)).transpose()
    }

    /// False when the engine has no such thing.
    pub fn order(&self, request: &Request, action: impl Display) -> Result<bool> {
        self.call(request, &action, |body| io::copy(body, &mut io::sink()))?
            .transpose()
            .map(|read| read.is_some())
            .doing(action)
    }

    pub fn require(&self, request: &Request, action: impl Display) -> Result<()> {
        self.order(request, &action)?.then_some(()).ok_or("it does not exist").doing(action)
    }

    /// The objects of a listing, which some engines wrap and some leave null when empty.
    pub fn list(&self, path: &str, action: impl Display) -> Result<Vec<Value>> {
        let listing = self.get(path, &action)?.ok_or("the engine does not know the request").doing(action)?;
        Ok(listing.get("Volumes").unwrap_or(&listing).as_array().cloned().unwrap_or_default())
    }

    /// Hands a successful answer's body to `reader`. `None` when the engine has no such thing.
    pub fn call<T>(
        &self,
        request: &Request,
        action: impl Display,
        reader: impl FnOnce(&mut dyn Read) -> T,
    ) -> Result<Option<T>> {
        let width = if self.socket()?.is_some() { CALLS_AT_ONCE } else { REMOTE_CALLS_AT_ONCE };
        let _pass = self.calls.enter(width, &Cancel::default())?;
        if self.is_silent() {
            return Err(self.unreachable(""));
        }
        self.exchange(request, action, reader)
    }

    /// Goes past the queue, so that a busy engine is not taken for a dead one.
    pub fn ping(&self) -> Result<()> {
        let request = Request { patience: PING_PATIENCE, ..Request::new("GET", "/_ping") };
        self.exchange(&request, "reach the engine", |body| io::copy(body, &mut io::sink())).map(drop)
    }

    /// Begins an answer that has no end, such as the events.
    pub fn subscribe(&self, path: &str) -> Option<(Connection, Head)> {
        let (connection, head) =
            self.send(&Request { patience: Duration::from_secs(5), ..Request::new("GET", path) }).ok()?;
        (head.status == 200).then_some((connection, head))
    }

    fn exchange<T>(
        &self,
        request: &Request,
        action: impl Display,
        reader: impl FnOnce(&mut dyn Read) -> T,
    ) -> Result<Option<T>> {
        let (connection, head) = self.send(request)?;
        let (answer, connection) = connection.read_body(&head, |body| {
            if (200..=304).contains(&head.status) {
                return Ok(Some(reader(body)));
            }
            let text = io::read_to_string(body).unwrap_or_default();
            let json = serde_json::from_str::<Value>(&text).unwrap_or_default();
            let error = Error::broken(format!("could not {action}")).output(json["message"].as_str().unwrap_or(&text));
            if head.status == 404 { Ok(None) } else { Err(error) }
        });
        self.idle.lock().unwrap_or_else(PoisonError::into_inner).extend(connection);
        answer
    }

    fn send(&self, request: &Request) -> Result<(Connection, Head)> {
        let idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner).pop();
        if let Some(mut connection) = idle {
            match connection.send(request) {
                Ok(head) => return Ok((connection, head)),
                Err(cause) if cause.kind() == io::ErrorKind::WouldBlock => {
                    return Err(self.unreachable("it did not answer in time"));
                }
                // The engine has restarted or hung up since, so the others are as dead.
                Err(_) => self.idle.lock().unwrap_or_else(PoisonError::into_inner).clear(),
            }
        }
        let begin = |stream| {
            let mut connection = Connection::new(stream);
            connection.send(request).map(|head| (connection, head))
        };
        if let Some(socket) = self.socket()? {
            return UnixStream::connect(socket)
                .and_then(begin)
                .map_err(|cause| self.unreachable(&format!("{socket}: {cause}")));
        }
        // The `docker` program speaks SSH and TLS.
        let mut complaint = tempfile::tempfile().doing("create a temporary file")?;
        let (stream, _) =
            self.docker(["system", "dial-stdio"]).converse(complaint.try_clone().doing("create a temporary file")?)?;
        begin(stream).map_err(|cause| {
            let said = complaint.rewind().and_then(|()| io::read_to_string(complaint)).unwrap_or_default();
            self.unreachable(&if said.trim().is_empty() { cause.to_string() } else { said })
        })
    }
}

pub fn encoded(text: &str) -> String {
    text.bytes()
        .map(|byte| if byte.is_ascii_alphanumeric() { char::from(byte).to_string() } else { format!("%{byte:02X}") })
        .collect()
}
