//! One HTTP/1.1 connection to an engine.

use serde_json::Value;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

const LONGEST_HEAD: u64 = 64 << 10;

pub struct Request<'a> {
    pub method: &'a str,
    pub path: &'a str,
    pub body: Body<'a>,
    /// How long the engine may be silent.
    pub patience: Duration,
}

#[derive(Clone, Copy)]
pub enum Body<'a> {
    None,
    Archive(&'a File),
    Json(&'a Value),
    /// JSON, after which the connection carries a command's streams.
    Upgrade(&'a Value),
}

pub struct Head {
    pub status: u16,
    length: Option<u64>,
    is_chunked: bool,
}

pub struct Connection(BufReader<UnixStream>);

impl<'a> Request<'a> {
    pub fn new(method: &'a str, path: &'a str) -> Self {
        Self { method, path, body: Body::None, patience: Duration::from_secs(120) }
    }
}

impl Connection {
    pub fn new(stream: UnixStream) -> Self {
        Self(BufReader::new(stream))
    }

    pub fn send(&mut self, request: &Request) -> io::Result<Head> {
        let Request { method, path, body, patience } = *request;
        let mut stream = self.0.get_ref();
        stream.set_read_timeout(Some(patience)).and_then(|()| stream.set_write_timeout(Some(patience)))?;
        let (headers, text) = match body {
            Body::None => ("", String::new()),
            Body::Archive(_) => ("Content-Type: application/x-tar\r\n", String::new()),
            Body::Json(json) => ("Content-Type: application/json\r\n", json.to_string()),
            Body::Upgrade(json) => {
                ("Content-Type: application/json\r\nConnection: Upgrade\r\nUpgrade: tcp\r\n", json.to_string())
            }
        };
        let file = if let Body::Archive(file) = body { Some(file) } else { None };
        let length = file.map_or(Ok(text.len() as u64), |file| file.metadata().map(|file| file.len()))?;
        let head = format!("{method} {path} HTTP/1.1\r\nHost: docker\r\n{headers}Content-Length: {length}\r\n\r\n");
        stream.write_all((head + &text).as_bytes())?;
        let sent = file.map_or(Ok(0), |mut file| file.rewind().and_then(|()| io::copy(&mut file, &mut stream)));
        // An engine that refuses a body hangs up on it, and its answer says why.
        self.read_head(method).map_err(|error| sent.err().unwrap_or(error))
    }

    fn read_head(&mut self, method: &str) -> io::Result<Head> {
        let (mut text, mut limited) = (Vec::new(), (&mut self.0).take(LONGEST_HEAD));
        while !text.ends_with(b"\r\n\r\n") {
            if limited.read_until(b'\n', &mut text)? == 0 {
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, "it hung up"));
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 64];
        let mut response = httparse::Response::new(&mut headers);
        response.parse(&text).map_err(io::Error::other)?;
        let header = |name: &str| {
            let found = response.headers.iter().find(|header| header.name.eq_ignore_ascii_case(name))?;
            std::str::from_utf8(found.value).ok()
        };
        let status = response.code.unwrap_or_default();
        Ok(if method == "HEAD" || [204, 304].contains(&status) {
            Head { status, length: Some(0), is_chunked: false }
        } else {
            let length = header("content-length").and_then(|length| length.parse().ok());
            Head { status, length, is_chunked: header("transfer-encoding") == Some("chunked") }
        })
    }

    /// Hands the body to `reader`, and gives the connection back if it is fit for another request.
    pub fn read_body<T>(mut self, head: &Head, reader: impl FnOnce(&mut dyn Read) -> T) -> (T, Option<Self>) {
        let mut body = match head.length {
            _ if head.is_chunked => Payload {
                inner: Box::new(chunked_transfer::Decoder::new(Unending(&mut self.0))),
                left: None,
                is_over: false,
            },
            left => Payload { inner: Box::new((&mut self.0).take(left.unwrap_or(u64::MAX))), left, is_over: false },
        };
        let value = reader(&mut body);
        let is_fit = body.left == Some(0) || (body.is_over && head.is_chunked);
        drop(body);
        (value, is_fit.then_some(self))
    }

    /// For a body that may be silent for any length of time.
    pub fn wait_without_limit(&self) -> io::Result<()> {
        self.0.get_ref().set_read_timeout(None)
    }

    /// For a body without end: waits for more of it and drops that. False if it has ended.
    pub fn skip_some(&mut self, patience: Duration) -> bool {
        match self.0.get_ref().set_read_timeout(Some(patience)).and_then(|()| self.0.read(&mut [0; 16 << 10])) {
            Ok(count) => count > 0,
            Err(error) => error.kind() == io::ErrorKind::WouldBlock,
        }
    }
}

/// Makes a body that is cut short an error.
struct Payload<'a> {
    inner: Box<dyn Read + 'a>,
    left: Option<u64>,
    is_over: bool,
}

impl Read for Payload<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.is_over || buffer.is_empty() {
            return Ok(0);
        }
        let count = self.inner.read(buffer)?;
        self.left = self.left.map(|left| left - count as u64);
        if count == 0 && self.left > Some(0) {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
        self.is_over = count == 0;
        Ok(count)
    }
}

/// The decoder takes a connection that ends within a chunk for the end of the body.
struct Unending<R>(R);

impl<R: Read> Read for Unending<R> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer)? {
            0 if !buffer.is_empty() => Err(io::ErrorKind::UnexpectedEof.into()),
            count => Ok(count),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The body, and whether the connection can be used again.
    fn answered(rest: &str) -> (Option<String>, bool) {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        write!(theirs, "HTTP/1.1 200 OK\r\n{rest}").and_then(|()| theirs.shutdown(std::net::Shutdown::Write)).unwrap();
        let mut connection = Connection::new(ours);
        let head = connection.send(&Request::new("GET", "/")).unwrap();
        let (body, kept) = connection.read_body(&head, |body| io::read_to_string(body).ok());
        (body, kept.is_some())
    }

    #[test]
    fn a_body_that_is_cut_short_is_an_error() {
        let chunked = "Transfer-Encoding: chunked\r\n\r\n";
        assert_eq!(answered(&format!("{chunked}2\r\nab\r\n0\r\n\r\n")), (Some("ab".into()), true));
        assert_eq!(answered(&format!("{chunked}4\r\nab")), (None, false));
        assert_eq!(answered("Content-Length: 2\r\n\r\nab"), (Some("ab".into()), true));
        assert_eq!(answered("Content-Length: 4\r\n\r\nab"), (None, false));
    }
}
