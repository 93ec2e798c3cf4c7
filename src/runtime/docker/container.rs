//! The calls to a Docker engine's API that concern one container.

use super::api::percent_encode;
use super::engine::Engine;
use super::http::{Body, Request};
use super::inspect;
use super::streams::split_streams;
use crate::diagnostic::{ErrorContext, Result};
use crate::files::Archive;
use crate::outcome::KillScope;
use crate::runtime::{COPY_TIMEOUT, LogRequest};
use hyper::Method;
use serde_json::Value;
use std::io::{Read, Write};
use std::path::Path;
use std::sync::Arc;

const BAD_PATH_MESSAGES: [&str; 3] = ["not a directory", "too many links", "too many levels of symbolic links"];

/// A container on an engine. It may have been removed since its id was learnt.
pub struct Container {
    pub engine: Arc<Engine>,
    pub id: String,
}

impl Container {
    /// What `docker inspect` would show. Null if the container has been removed.
    pub fn inspect(&self) -> Result<Value> {
        self.get_or_null("json", "inspect a container")
    }

    /// Like `inspect`, with `SizeRw`: the bytes that the container has added to its root file system.
    pub fn inspect_with_size(&self) -> Result<Value> {
        self.get_or_null("json?size=1", "inspect a container")
    }

    /// One sample of what `docker stats` would show. Null if the container has been removed.
    pub fn stats(&self) -> Result<Value> {
        self.get_or_null("stats?stream=false&one-shot=true", "measure a container")
    }

    /// When it last started, by the engine's clock.
    pub fn started_at(&self) -> Result<jiff::Timestamp> {
        let details = self.inspect()?;
        let time = details["State"]["StartedAt"].as_str().unwrap_or_default();
        time.parse().doing("read when a container started")
    }

    /// Posts to one of the container's endpoints, such as `start`. `action` completes the error "could not ...".
    pub fn post(&self, endpoint: &str, action: &str) -> Result<()> {
        self.engine.require(&Request::new(Method::POST, &self.api_path(endpoint)), action)
    }

    /// Unpacks `archive` into `folder`. The files then belong to root.
    pub fn upload(&self, folder: &str, archive: &Archive) -> Result<()> {
        let path = self.archive_api_path(folder);
        let request =
            Request { body: Body::Archive(&archive.0), timeout: COPY_TIMEOUT.0, ..Request::new(Method::PUT, &path) };
        self.engine.require(&request, "copy files into the workspace")
    }

    /// Hands the file or folder at `path` to `reader` as a tar stream. `None` if there is none. For a path that ends in
    /// `/.`, the stream has only the contents of the folder.
    pub fn download<T>(&self, path: &str, reader: impl FnOnce(&mut dyn Read) -> T) -> Result<Option<T>> {
        const ACTION: &str = "copy the work out of the workspace";
        let path = self.archive_api_path(path);
        match self.engine.call(&Request::new(Method::GET, &path), ACTION, reader) {
            // Only the engine's message tells that the path leads through a file, or round a circle of links.
            Err(error) if BAD_PATH_MESSAGES.iter().any(|message| error.to_string().contains(message)) => Ok(None),
            // The engine says "not found" both for a missing folder and for a missing container.
            Ok(None) if self.inspect()?.is_null() => Err("it has been removed").doing(ACTION),
            result => result,
        }
    }

    /// False only if the container's temporary folder is known to have no file called `name`.
    pub fn may_have_temporary_file(&self, name: &str) -> Result<bool> {
        let details = self.inspect()?;
        let mut variables = details["Config"]["Env"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let folder = variables.find_map(|variable| variable.strip_prefix("TMPDIR=")).unwrap_or("/tmp");
        // A TMPDIR with an unusual name may lead somewhere that the engine cannot look, so it proves nothing.
        if !inspect::engine_sees_all_inside(&details) || !folder.ends_with("/tmp") {
            return Ok(true);
        }
        let path = self.archive_api_path(&Path::new(folder).join(name).to_string_lossy());
        let exists = self.engine.perform(&Request::new(Method::HEAD, &path), "look for a file")?;
        Ok(exists)
    }

    /// Whether it runs nothing but a main program that only waits. Stopping such a container would end no work and
    /// clear nothing, such as a tmpfs or the record of an out-of-memory kill, so it can be left running.
    pub fn is_idle(&self) -> Result<bool> {
        let details = self.inspect()?;
        let program = details["Path"].as_str().unwrap_or_default();
        let only_waits = ["sleep", "tail"].iter().any(|name| Path::new(program).ends_with(name));
        let processes_when_idle = if details["HostConfig"]["Init"] == true { 2 } else { 1 };
        Ok(only_waits
            && inspect::engine_sees_all_inside(&details)
            && details["State"]["OOMKilled"] == false
            && self.stats()?["pids_stats"]["current"] == processes_when_idle)
    }

    /// What ran out of memory, given that the engine has reported a kill in the container.
    pub fn memory_kill_scope(&self) -> Result<KillScope> {
        let facts = self.engine.facts()?;
        if !facts.has_cgroup_v2 {
            // Under v1 the engine does not hear of a kill when the machine runs out.
            return Ok(KillScope::OwnLimit);
        }
        if facts.is_podman {
            // Its statistics lack the kernel's counter.
            return Ok(KillScope::Unknown);
        }
        // In this order, so that a restart between the two calls shows in the second.
        let stats = self.stats()?;
        Ok(inspect::memory_kill_scope(&self.inspect()?, &stats))
    }

    /// Writes the log so far, both stdout and stderr, to `sink`. `action` completes the error "could not ...".
    pub fn copy_log(&self, request: &LogRequest, sink: &mut dyn Write, action: &str) -> Result<()> {
        let tail = request.last_lines.map_or_else(|| "all".into(), |count| count.to_string());
        let mut path = self.api_path(&format!("logs?stdout=1&stderr=1&tail={tail}"));
        if let Some(since) = request.timed_since {
            path += &format!("&timestamps=1&since={}.{:09}", since.as_second(), since.subsec_nanosecond());
        }
        match self.engine.call(&Request::new(Method::GET, &path), action, |body| split_streams(body, sink, None)) {
            Ok(Some(copied)) => {
                copied.doing(action)?;
                sink.flush().doing(action)
            }
            Ok(None) => Err("its container is gone").doing(action),
            Err(error) => {
                // The engine refuses the call for a container whose logging is off. That counts as an empty log.
                let logging_is_off = self.inspect()?["HostConfig"]["LogConfig"]["Type"] == "none";
                if logging_is_off { Ok(()) } else { Err(error) }
            }
        }
    }

    fn get_or_null(&self, endpoint: &str, action: &str) -> Result<Value> {
        Ok(self.engine.get(&self.api_path(endpoint), action)?.unwrap_or_default())
    }

    fn api_path(&self, endpoint: &str) -> String {
        format!("/containers/{}/{endpoint}", self.id)
    }

    /// The API's path for reading or writing `path` in the container.
    fn archive_api_path(&self, path: &str) -> String {
        self.api_path(&format!("archive?path={}", percent_encode(path)))
    }
}

/// Sends SIGKILL to a container, to speed up a stop that follows. A failure is ignored, since that stop reports it.
pub fn try_kill(engine: &Engine, id: &str) {
    let _ = engine.perform(&Request::new(Method::POST, &format!("/containers/{id}/kill")), "kill a container");
}
