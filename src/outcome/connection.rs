//! Says what it means for an attempt that its gateway had no connection to the model's provider.

use super::no_verdict::NoVerdict;
use super::{DecidingRule, Trouble};
use crate::model::{ConnectionFault, ConnectionFaultKind};

/// What to do about a provider that is out of reach for no reason that the gateway can name.
pub const REACH_REMEDY: &str = "check the base URL, that the model runs and listens on more than 127.0.0.1, and whether \
                                this network needs LABCTL_UPSTREAM_PROXY";

/// The ruling on an agent that ended on `fault`, which nothing in a worker can bring about. The reason has the remedy.
pub(super) fn no_verdict(url: &str, fault: &ConnectionFault) -> NoVerdict {
    let detail = &fault.detail;
    let lasting = |reason: String| NoVerdict::provider(DecidingRule::ProviderMisconfigured, reason, Trouble::Refused);
    match fault.kind {
        ConnectionFaultKind::UntrustedCertificate => lasting(format!(
            "the certificate of {url} is not trusted ({detail}); if your company signed it, put its CA's certificate \
             in the lab's templates/gateway/certificates/ and start a new batch"
        )),
        ConnectionFaultKind::WrongCertificate => lasting(format!(
            "the certificate of {url} is not valid ({detail}); check the host's name in the base URL, the \
             certificate's dates and the engine's clock"
        )),
        ConnectionFaultKind::NotTls => lasting(format!("{url} does not speak TLS; begin the base URL with http://")),
        ConnectionFaultKind::Loopback => lasting(format!(
            "the model at {url} is on a loopback address, which no container can reach; make it listen on 0.0.0.0 or \
             on Docker's bridge, and give host.docker.internal as the base URL's host"
        )),
        ConnectionFaultKind::ProxyRefused => lasting(format!(
            "{detail} to a request for {url}; check the login in LABCTL_UPSTREAM_PROXY, or list the host in \
             LABCTL_NO_PROXY"
        )),
        ConnectionFaultKind::Refused | ConnectionFaultKind::Unreachable => {
            let reason = format!("there is no connection to {url} ({detail}), so the gateway answered 502");
            NoVerdict::provider(DecidingRule::ProviderUnavailable, reason, Trouble::NoConnection)
        }
    }
}
