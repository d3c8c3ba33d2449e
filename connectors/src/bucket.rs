//! A place in an S3-compatible store, reached from threads that may block.

use std::sync::{Arc, LazyLock};
use std::time::Duration;

use millrace_scalar::{SqlError, SqlResult, SqlState};
use object_store::aws::AmazonS3Builder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{ClientOptions, ObjectStore, RetryConfig};
use tokio::runtime::{Builder, Runtime};

use crate::options::{Options, invalid, invalid_value};

const SCHEME: &str = "s3://";

/// Drives the connections of all buckets.
static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let mut builder = Builder::new_multi_thread();
    builder.worker_threads(2).thread_name("s3").enable_all().build().expect("threads can be started")
});

#[derive(Clone, Debug)]
pub(crate) struct Bucket {
    pub store: Arc<dyn ObjectStore>,
    /// As in `s3://logs/`.
    root: String,
}

impl Bucket {
    pub const OPTIONS: [&str; 6] =
        ["endpoint", "region", "access_key_id", "secret_access_key", "session_token", "credentials"];

    /// The bucket of `s3://bucket/key`, and the key; `None` for a path on disk. It makes no request.
    pub fn of_path<'a>(path: &'a str, options: Options) -> SqlResult<Option<(Self, &'a str)>> {
        let rest = match path.strip_prefix(SCHEME) {
            Some(rest) => rest,
            None if path.contains("://") => return Err(SqlError::unsupported("a path can be no URL other than s3://")),
            None => return Ok(None),
        };
        let (name, key) = rest.split_once('/').unwrap_or((rest, ""));
        if name.is_empty() || !name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte)) {
            return Err(invalid("the path does not name a bucket").hint("Write it as s3://bucket/folder."));
        }
        let variable = |name: &str| std::env::var(name).ok().filter(|value| !value.is_empty());
        let store = configure(options, &variable)?.with_bucket_name(name).build();
        let store = store.map_err(|error| invalid(format!("cannot use bucket \"{name}\": {error}")))?;
        Ok(Some((Self { store: Arc::new(store), root: format!("{SCHEME}{name}/") }, key)))
    }

    /// A folder on disk that stands in for a bucket. Its `url` ends with a slash.
    pub fn of_folder(path: &std::path::Path, url: &str) -> SqlResult<Self> {
        let store = LocalFileSystem::new_with_prefix(path);
        let store = store.map_err(|error| invalid(format!("cannot use \"{url}\": {error}")))?;
        Ok(Self { store: Arc::new(store), root: url.to_owned() })
    }

    pub fn url(&self, key: &str) -> String {
        format!("{}{key}", self.root)
    }

    /// The opposite of [`Self::url`].
    pub fn key(&self, url: &str) -> SqlResult<Path> {
        let key = url.strip_prefix(&self.root).unwrap_or(url);
        Path::parse(key).map_err(|error| invalid_value("path", url).detail(format!("{error}.")))
    }

    /// Waits for requests about a URL.
    pub fn wait<T>(&self, url: &str, requests: impl Future<Output = object_store::Result<T>>) -> SqlResult<T> {
        use object_store::Error::{AlreadyExists, NotFound, PermissionDenied, Precondition, Unauthenticated};
        RUNTIME.block_on(requests).map_err(|error| {
            // The rest is the store's own answer, which may quote the request's credentials.
            let cause = error.to_string();
            let answer = |tag| cause.split_once(&format!("<{tag}>"))?.1.split_once('<').map(|(text, _)| text);
            let cause = answer("Code").unwrap_or(cause.split('<').next().unwrap_or_default());
            let state = match error {
                NotFound { .. } => SqlState::UndefinedFile,
                PermissionDenied { .. } | Unauthenticated { .. } => SqlState::InsufficientPrivilege,
                Precondition { .. } | AlreadyExists { .. } => SqlState::ObjectInUse,
                _ if cause == "NoSuchBucket" => SqlState::UndefinedFile,
                _ if REFUSALS.contains(&cause) => SqlState::InsufficientPrivilege,
                _ => SqlState::ConnectionFailure,
            };
            SqlError::new(state, format!("a request for \"{url}\" failed: {cause}"))
        })
    }
}

const REFUSALS: [&str; 4] = ["AccessDenied", "InvalidAccessKeyId", "SignatureDoesNotMatch", "ExpiredToken"];

/// Left without keys, the library would ask the machine's metadata service, so that case must be asked for.
fn configure(options: Options, variable: &dyn Fn(&str) -> Option<String>) -> SqlResult<AmazonS3Builder> {
    let own_endpoint = variable("AWS_ENDPOINT_URL_S3").or_else(|| variable("AWS_ENDPOINT_URL"));
    let endpoint = options.get("endpoint").map(str::to_owned).or_else(|| own_endpoint.clone());
    let region = options.get("region").map(str::to_owned);
    let region = region.or_else(|| variable("AWS_REGION")).or_else(|| variable("AWS_DEFAULT_REGION"));
    let region = region.unwrap_or_else(|| "us-east-1".to_owned());
    if !region.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_".contains(&byte)) {
        return Err(invalid_value("region", &region));
    }
    let mut builder = AmazonS3Builder::new()
        .with_region(region)
        .with_client_options(ClientOptions::new().with_allow_http(true).with_timeout(Duration::from_secs(120)))
        .with_retry(RetryConfig { max_retries: 3, retry_timeout: Duration::from_secs(20), ..RetryConfig::default() });
    if let Some(endpoint) = &endpoint {
        let is_plain = |url: &url::Url| matches!(url.scheme(), "http" | "https") && url.username().is_empty();
        let url = url::Url::parse(endpoint).ok().filter(is_plain).ok_or_else(|| {
            invalid("the endpoint is not a valid URL").hint("Write it as https://host:port, without credentials.")
        })?;
        builder = builder.with_endpoint(url.as_str().trim_end_matches('/'));
    }

    const KEYS: [&str; 3] = ["access_key_id", "secret_access_key", "session_token"];
    let given = KEYS.map(|name| options.get(name).map(str::to_owned));
    let has_keys = given.iter().any(Option::is_some);
    // A statement must not be able to send the server's own credentials to a host of its choice.
    let is_trusted = endpoint == own_endpoint;
    let keys = match options.get("credentials") {
        Some(_) if has_keys => return Err(invalid("option \"credentials\" cannot be combined with keys")),
        Some("anonymous") => return Ok(builder.with_skip_signature(true)),
        Some("instance") if is_trusted => return Ok(builder),
        Some("instance") => return Err(invalid("the machine's credentials cannot be combined with an endpoint")),
        Some(other) => return Err(invalid_value("credentials", other).hint("It takes 'anonymous' or 'instance'.")),
        None if has_keys || !is_trusted => given,
        None => KEYS.map(|name| variable(&format!("AWS_{}", name.to_uppercase()))),
    };
    if keys.iter().flatten().any(|key| !key.bytes().all(|byte| byte.is_ascii_graphic())) {
        return Err(invalid("a key or a session token holds a space or a character that is not ASCII"));
    }
    let [Some(id), Some(secret), token] = keys else {
        return Err(invalid("there are no keys for the S3 store").hint(
            "Set the options access_key_id and secret_access_key, or credentials = 'anonymous' or 'instance'. \
             The variables AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY count only without the option endpoint.",
        ));
    };
    Ok(token
        .into_iter()
        .fold(builder.with_access_key_id(id).with_secret_access_key(secret), AmazonS3Builder::with_token))
}

#[cfg(test)]
mod tests {
    use object_store::aws::AmazonS3ConfigKey::AccessKeyId;

    use super::*;

    /// Only the configuration is looked at: no client is built.
    fn key_id(options: &[(&str, &str)], variables: &[(&str, &str)]) -> Result<Option<String>, String> {
        let options = options.iter().map(|&(name, value)| (name.to_owned(), value.to_owned())).collect();
        let variable = |name: &str| variables.iter().find(|set| set.0 == name).map(|set| set.1.to_owned());
        let builder = configure(Options(&options), &variable).map_err(|error| error.message.clone())?;
        Ok(builder.get_config_value(&AccessKeyId))
    }

    #[test]
    fn keys_are_given_or_come_from_the_environment_with_its_endpoint() {
        let variables = [("AWS_ACCESS_KEY_ID", "own"), ("AWS_SECRET_ACCESS_KEY", "secret")];
        let no_keys = Err("there are no keys for the S3 store".to_owned());
        assert_eq!(key_id(&[], &[]), no_keys);
        assert_eq!(key_id(&[], &variables), Ok(Some("own".to_owned())));
        assert_eq!(key_id(&[("endpoint", "http://127.0.0.1:1")], &variables), no_keys);
        assert_eq!(key_id(&[("access_key_id", "half")], &variables), no_keys);
        let given = [("access_key_id", "given"), ("secret_access_key", "secret")];
        assert_eq!(key_id(&given, &variables), Ok(Some("given".to_owned())));
        assert_eq!(key_id(&[("credentials", "anonymous")], &variables), Ok(None));
    }
}
