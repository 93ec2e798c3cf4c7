//! Finds a model that listens only on this machine's loopback address.
//!
//! On Linux, `host.docker.internal` is another of the machine's addresses. Such a model therefore refuses the gateway
//! just as one that is down would, but waiting for it is of no use.

use crate::model::{ConnectionFault, ConnectionFaultKind};
use crate::stack::ENGINE_HOST;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpStream};
use std::time::Duration;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(1);

/// Whether the gateway was refused at the engine's host, and something listens at that port on loopback.
pub fn explains(url: &str, fault: Option<&ConnectionFault>) -> bool {
    let Ok(url) = reqwest::Url::parse(url) else { return false };
    let Some(port) = url.port_or_known_default() else { return false };
    let is_listening =
        |address: IpAddr| TcpStream::connect_timeout(&SocketAddr::new(address, port), CONNECT_TIMEOUT).is_ok();
    fault.is_some_and(|fault| fault.kind == ConnectionFaultKind::Refused)
        && url.host_str() == Some(ENGINE_HOST)
        && (is_listening(Ipv4Addr::LOCALHOST.into()) || is_listening(Ipv6Addr::LOCALHOST.into()))
}

/// The fault to report, if a request that was sent after [`explains`] held was refused too.
pub fn confirmed(later_fault: Option<ConnectionFault>) -> Option<ConnectionFault> {
    let fault = later_fault.filter(|fault| fault.kind == ConnectionFaultKind::Refused)?;
    Some(ConnectionFault { kind: ConnectionFaultKind::Loopback, ..fault })
}
