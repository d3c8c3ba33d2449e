//! The flags that say who can reach the server.

use std::env::{self, VarError};
use std::net::{SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;

use crate::login::Tls;
use crate::network::Limits;

/// It has no flag, which every user of the machine could read.
const PASSWORD_VARIABLE: &str = "MILLRACE_PASSWORD";
const DEFAULT_HTTP: &str = "127.0.0.1:6471";

#[derive(Args)]
pub(super) struct PortArgs {
    /// The address for PostgreSQL clients; port 0 takes a free one. Beyond loopback, set MILLRACE_PASSWORD
    #[arg(long, env = "MILLRACE_LISTEN", value_name = "HOST:PORT", default_value = "127.0.0.1:6470")]
    #[arg(value_parser = address)]
    pub listen: SocketAddr,
    /// The address for HTTP clients, or `off`
    #[arg(long, env = "MILLRACE_HTTP", value_name = "HOST:PORT", default_value = DEFAULT_HTTP)]
    #[arg(value_parser = address_or_off)]
    pub http: AddressOrOff,
    /// A PEM certificate chain, which turns on TLS on both ports
    #[arg(long, env = "MILLRACE_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, env = "MILLRACE_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The most connections on each port
    #[arg(long, env = "MILLRACE_MAX_CONNECTIONS", value_name = "N", default_value = "500")]
    #[arg(value_parser = clap::value_parser!(u16).range(1..))]
    max_connections: u16,
    /// How long a client has to log in, or to send the head of an HTTP request
    #[arg(long, env = "MILLRACE_LOGIN_TIMEOUT", value_name = "DURATION", default_value = "60s")]
    #[arg(value_parser = login_timeout)]
    login_timeout: Duration,
}

#[derive(Clone, Copy)]
pub(super) struct AddressOrOff(pub Option<SocketAddr>);

impl PortArgs {
    /// Fails if there is none and a port is open beyond loopback.
    pub fn password(&self) -> Result<Option<String>, String> {
        let exposed = [Some(self.listen), self.http.0].into_iter().flatten().find(|it| !it.ip().is_loopback());
        match (env::var(PASSWORD_VARIABLE), exposed) {
            (Ok(password), _) if !password.is_empty() => {
                if let Some(address) = exposed.filter(|_| self.tls_cert.is_none()) {
                    tracing::warn!(%address, "without --tls-cert, data and HTTP passwords cross the network unencrypted");
                }
                Ok(Some(password))
            }
            (Err(VarError::NotUnicode(_)), _) => Err(format!("error: {PASSWORD_VARIABLE} is not valid UTF-8")),
            (_, Some(address)) => Err(format!(
                "error: cannot listen on {address}: without a password, the server trusts every client\n\
                 hint: Set {PASSWORD_VARIABLE}, or use a loopback address such as 127.0.0.1."
            )),
            (_, None) => Ok(None),
        }
    }

    pub fn tls(&self) -> Result<Option<Tls>, String> {
        let files = self.tls_cert.as_ref().zip(self.tls_key.as_ref());
        files.map(|(cert, key)| Tls::load(cert, key).map_err(|problem| format!("error: {problem}"))).transpose()
    }

    /// A node that serves no client leaves the default port to node 0, which may be on the same machine.
    pub fn chosen_http(&self) -> Option<SocketAddr> {
        self.http.0.filter(|address| address.to_string() != DEFAULT_HTTP)
    }

    pub fn limits(&self) -> Limits {
        Limits { connections: self.max_connections.into(), login_timeout: self.login_timeout }
    }
}

fn address(text: &str) -> Result<SocketAddr, String> {
    let addresses = text.to_socket_addrs().map_err(|error| format!("{error}; expected HOST:PORT"))?;
    // Clients are told to use 127.0.0.1 more often than ::1.
    addresses.min_by_key(SocketAddr::is_ipv6).ok_or_else(|| "the host has no address".into())
}

fn address_or_off(text: &str) -> Result<AddressOrOff, String> {
    (text != "off").then(|| address(text)).transpose().map(AddressOrOff)
}

fn login_timeout(text: &str) -> Result<Duration, String> {
    let timeout = humantime::parse_duration(text).map_err(|error| error.to_string())?;
    let is_usable = !timeout.is_zero() && timeout <= Duration::from_secs(3600);
    if is_usable { Ok(timeout) } else { Err("it must be above 0, and at most an hour".into()) }
}
