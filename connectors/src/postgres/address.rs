//! Where a PostgreSQL server is, and how to log in. No message here quotes the URL, which may hold a password.

use std::path::PathBuf;
use std::time::Duration;

use millrace_scalar::{SqlError, SqlResult};
use percent_encoding::percent_decode_str;
use url::{Host, Url};
use xxhash_rust::xxh3::xxh3_64;

use crate::FileAccess;
use crate::options::{Options, invalid};

const EXAMPLE: &str = "postgres://user:password@host:5432/database";
const DEFAULT_PORT: u16 = 5432;
const DEFAULT_CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum SslMode {
    Disable,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, PartialEq, Eq)]
pub(super) struct Address {
    pub host: String,
    pub port: u16,
    pub user: String,
    pub password: Option<String>,
    pub database: String,
    pub ssl_mode: SslMode,
    /// The certificates to trust, in place of the system's.
    pub ssl_root: Option<PathBuf>,
    pub connect_timeout: Duration,
}

impl Address {
    pub const OPTIONS: [&str; 2] = ["url", "password"];

    pub fn new(options: Options) -> SqlResult<Self> {
        let url = Url::parse(options.require("url", EXAMPLE)?).map_err(|error| wrong(&error.to_string()))?;
        if !matches!(url.scheme(), "postgres" | "postgresql") || url.fragment().is_some() {
            return Err(wrong("it is not a PostgreSQL URL"));
        }
        let host = match url.host() {
            Some(Host::Ipv6(address)) => address.to_string(),
            host => decode(&host.map(|host| host.to_string()).unwrap_or_default())?,
        };
        let mut address = Self {
            host,
            port: url.port().unwrap_or(DEFAULT_PORT),
            user: decode(url.username())?,
            password: url.password().map(decode).transpose()?,
            database: decode(url.path().trim_start_matches('/'))?,
            ssl_mode: SslMode::Prefer,
            ssl_root: None,
            connect_timeout: DEFAULT_CONNECT_TIMEOUT,
        };
        let (mut has_mode, mut trusts_system) = (false, false);
        for parameter in url.query().into_iter().flat_map(|query| query.split('&')).filter(|it| !it.is_empty()) {
            let (name, value) = parameter.split_once('=').ok_or_else(|| wrong("a parameter has no value"))?;
            let value = decode(value)?;
            has_mode |= name == "sslmode";
            trusts_system |= name == "sslrootcert" && value == "system";
            address.set(name, value)?;
        }
        // Anybody can get a certificate that the system trusts, so it proves nothing without its name.
        if trusts_system && has_mode && address.ssl_mode != SslMode::VerifyFull {
            return Err(wrong("sslrootcert=system needs sslmode=verify-full"));
        } else if trusts_system {
            address.ssl_mode = SslMode::VerifyFull;
        }
        address.password = options.get("password").map(str::to_owned).or(address.password);
        if address.host.is_empty() || address.host.starts_with('/') {
            return Err(wrong("it names no host to reach over TCP"));
        } else if address.user.is_empty() {
            return Err(wrong("it names no user"));
        } else if address.database.is_empty() {
            address.database.clone_from(&address.user);
        }
        Ok(address)
    }

    /// Confines the file of certificates to the file roots.
    pub fn resolved(&self, files: &FileAccess) -> SqlResult<Self> {
        let ssl_root = self.ssl_root.as_ref().map(|path| files.resolve(path)).transpose()?;
        Ok(Self { ssl_root, ..self.clone() })
    }

    /// Equal for addresses that reach one database, and that fail or succeed together.
    pub fn login(&self) -> String {
        let password = xxh3_64(self.password.as_deref().unwrap_or_default().as_bytes());
        format!("{self}/{:?}/{:?}/{password}", self.database, self.user)
    }

    fn set(&mut self, name: &str, value: String) -> SqlResult<()> {
        match name {
            "host" => self.host = value,
            "port" => self.port = value.parse().map_err(|_| wrong("its port is not a number"))?,
            "user" => self.user = value,
            "password" => self.password = Some(value),
            "dbname" => self.database = value,
            "sslrootcert" => self.ssl_root = (value != "system").then(|| value.into()),
            "connect_timeout" => {
                let seconds = value.parse::<u16>().ok().filter(|seconds| *seconds > 0);
                let seconds = seconds.ok_or_else(|| wrong("connect_timeout is not a number of seconds"))?;
                self.connect_timeout = Duration::from_secs(seconds.into());
            }
            "sslmode" => {
                self.ssl_mode = match value.as_str() {
                    "disable" => SslMode::Disable,
                    "allow" | "prefer" => SslMode::Prefer,
                    "require" => SslMode::Require,
                    "verify-ca" => SslMode::VerifyCa,
                    "verify-full" => SslMode::VerifyFull,
                    _ => return Err(wrong("sslmode is none of disable, prefer, require, verify-ca and verify-full")),
                };
            }
            _ => {
                return Err(wrong("it has an unknown parameter").detail(
                    "The parameters are host, port, user, password, dbname, sslmode, sslrootcert and connect_timeout.",
                ));
            }
        }
        Ok(())
    }
}

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "PostgreSQL at {}:{}", self.host, self.port)
    }
}

impl std::fmt::Debug for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        std::fmt::Display::fmt(self, f)
    }
}

fn decode(text: &str) -> SqlResult<String> {
    let decoded = percent_decode_str(text).decode_utf8().ok().filter(|text| !text.contains('\0'));
    decoded.map(String::from).ok_or_else(|| wrong("it has an escape that is not text"))
}

fn wrong(problem: &str) -> SqlError {
    invalid(format!("invalid value for option \"url\": {problem}"))
        .hint(format!("Write it as {EXAMPLE}, with %-escapes for special characters."))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(url: &str) -> SqlResult<Address> {
        Address::new(Options(&[("url".to_owned(), url.to_owned())].into()))
    }

    #[test]
    fn escapes_parameters_and_defaults_are_read() {
        let address = parse("postgresql://a%40b:p%2Fq+r@[::1]?sslmode=verify-full&port=7").unwrap();
        assert_eq!((&*address.host, address.port, &*address.database), ("::1", 7, "a@b"));
        assert_eq!(address.password.as_deref(), Some("p/q+r"));
        assert!(address.ssl_mode == SslMode::VerifyFull);
    }

    #[test]
    fn the_systems_certificates_are_trusted_only_with_a_check_of_the_name() {
        assert!(parse("postgres://u@h?sslrootcert=system").unwrap().ssl_mode == SslMode::VerifyFull);
        assert!(parse("postgres://u@h?sslrootcert=system&sslmode=verify-full").is_ok());
        assert!(parse("postgres://u@h?sslmode=require&sslrootcert=system").is_err());
    }

    #[test]
    fn a_wrong_url_is_not_quoted() {
        for url in
            ["host=h password=hunter2", "mysql://u:hunter2@h/d", "postgres://u:1?hunter2=@h", "postgres://:hunter2@h"]
        {
            assert!(!format!("{:?}", parse(url).unwrap_err()).contains("hunter2"), "{url}");
        }
    }
}
