//! Runs a command in a Docker container, through a helper process that calls the engine's API.
//!
//! `docker exec` would do the same, but it is much slower to start, and can exit 0 when it has lost the engine.
//! The helper is labctl itself, started again with a hidden subcommand: `command` starts it, and `run` is what it does.

use super::client::docker;
use super::container::Container;
use super::http::{Body, Connection, RawStream, Request, Response};
use super::streams::split_streams;
use crate::diagnostic::{ErrorContext, Result};
use crate::process::{Command, copy_in_background};
use crate::runtime::helper::{DockerExec, HelperCommand};
use crate::runtime::places::this_program;
use crate::runtime::{Exec, LOST_CONNECTION_STATUS, helper_exit_status};
use hyper::Method;
use serde_json::{Value, json};
use std::fs::File;
use std::io::{self, Read, Write};
use std::net::Shutdown;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

/// How long to wait for a command's status. Its streams can close a moment before the engine has that.
const STATUS_TIMEOUT: Duration = Duration::from_secs(5);

/// What a shell reports for a process that SIGPIPE has ended.
const BROKEN_PIPE_STATUS: i32 = 141;

/// The command that starts the helper, which runs `arguments` in the container with the variables of `exec`.
pub fn command(container: &Container, exec: &Exec, arguments: Vec<String>) -> Result<Command> {
    let helper = HelperCommand::DockerExec(DockerExec {
        socket: container.engine.socket()?.map(str::to_owned),
        container: container.id.clone(),
        flags: exec.docker_flags(),
        variables: exec.variable_definitions(),
        command: arguments,
    });
    Ok(container
        .engine
        .add_address_to(Command::new(this_program()?))
        .args(helper.arguments())
        .treat_as_lost_connection(LOST_CONNECTION_STATUS))
}

/// The helper's main function. It returns the command's status, or the reserved status `LOST_CONNECTION_STATUS` if that is not known.
pub fn run(exec: &DockerExec) -> Result<i32> {
    match run_in_container(exec) {
        Ok(status) => Ok(status),
        Err(cause) => {
            writeln!(io::stderr(), "{cause}").doing("run the command")?;
            Ok(LOST_CONNECTION_STATUS)
        }
    }
}

/// Creates the command in the engine, starts it, relays its streams, and returns its exit status.
fn run_in_container(exec: &DockerExec) -> io::Result<i32> {
    let flag = |name: &str| exec.flags.iter().find_map(|flag| flag.strip_prefix(name)).unwrap_or_default();
    let settings = json!({
        "Cmd": exec.command, "Env": exec.variables, "User": flag("--user="), "WorkingDir": flag("--workdir="),
        "AttachStdin": true, "AttachStdout": true, "AttachStderr": true,
    });
    let path = format!("/containers/{}/exec", exec.container);
    let create = Request { body: Body::Json(&settings), ..Request::new(Method::POST, &path) };
    let (created, connection) = request_json(connect(exec)?, &create)?;
    let id = created["Id"].as_str().unwrap_or_default();

    let path = format!("/exec/{id}/start");
    let start = Request { body: Body::Upgrade(&json!({"Detach": false})), ..Request::new(Method::POST, &path) };
    let stream = require_success(connection.send(&start)?)?.into_raw_stream()?;
    match relay_streams(stream) {
        Ok(()) => {}
        Err(cause) if cause.kind() == io::ErrorKind::BrokenPipe => return Ok(BROKEN_PIPE_STATUS),
        // A command that leaves its input unread resets the connection when it ends.
        Err(cause) if cause.kind() == io::ErrorKind::ConnectionReset => {}
        Err(cause) => return Err(cause),
    }
    wait_for_status(connect(exec)?, id)
}

fn connect(exec: &DockerExec) -> io::Result<Connection> {
    if let Some(socket) = &exec.socket {
        return Connection::new(UnixStream::connect(socket)?);
    }
    // The `docker` program knows how to reach a remote engine, and relays a connection to it.
    let stderr = File::from(io::stderr().as_fd().try_clone_to_owned()?);
    let relay = docker(["system", "dial-stdio"]).start_with_socket(stderr);
    Connection::new(relay.map_err(|error| io::Error::other(error.summary()))?.socket)
}

/// Sends a request. Returns the JSON of the answer, and the connection for the next request.
fn request_json(connection: Connection, request: &Request) -> io::Result<(Value, Connection)> {
    let mut response = require_success(connection.send(request)?)?;
    let answer = serde_json::from_str(&io::read_to_string(&mut response)?)?;
    Ok((answer, response.into_connection().ok_or(io::ErrorKind::UnexpectedEof)?))
}

/// Turns a refusal into an error that holds the engine's message.
fn require_success(response: Response) -> io::Result<Response> {
    if response.status().is_success() || response.status().is_informational() {
        return Ok(response);
    }
    let text = io::read_to_string(response)?;
    let json: Value = serde_json::from_str(&text).unwrap_or_default();
    Err(io::Error::other(json["message"].as_str().unwrap_or(&text)))
}

/// Passes this process's stdin to the command, and the command's output back, until that output ends.
fn relay_streams(stream: RawStream) -> io::Result<()> {
    let end_input = |socket: UnixStream| drop(socket.shutdown(Shutdown::Write));
    copy_in_background(io::stdin(), stream.socket.try_clone()?, end_input);
    // Unbuffered, since a prompt or a protocol may end with no newline.
    let mut stdout = File::from(io::stdout().as_fd().try_clone_to_owned()?);
    let mut output = stream.already_read.as_ref().chain(&stream.socket);
    split_streams(&mut output, &mut stdout, Some(&mut io::stderr()))
}

/// Polls the engine until it has the exit status of the command that it knows as `id`.
fn wait_for_status(mut connection: Connection, id: &str) -> io::Result<i32> {
    let path = format!("/exec/{id}/json");
    let started = Instant::now();
    while started.elapsed() <= STATUS_TIMEOUT {
        let (state, next) = request_json(connection, &Request::new(Method::GET, &path))?;
        if let Some(status) = state["ExitCode"].as_i64()
            && state["Running"] == false
        {
            return Ok(helper_exit_status(status.try_into().unwrap_or(LOST_CONNECTION_STATUS)));
        }
        connection = next;
        std::thread::sleep(Duration::from_millis(5));
    }
    Err(io::Error::other("the engine hung up on the command"))
}
