//! A schema registry with Confluent's HTTP interface.

use std::error::Error;
use std::io::Read;
use std::sync::OnceLock;

use millrace_scalar::{SqlError, SqlResult, SqlState};
use reqwest::blocking::Client;
use reqwest::{Method, Url, header, redirect};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};

use crate::kafka::client::TIMEOUT;
use crate::options::{Options, invalid};

pub(in crate::kafka) const OPTIONS: [&str; 4] =
    ["schema_registry", "schema_registry.username", "schema_registry.password", "schema_registry.ca.pem"];

const MAX_ANSWER_BYTES: u64 = 16 << 20;
const MAX_REFERENCES: usize = 256;
const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const SCHEMA_NOT_FOUND: u32 = 40403;

pub(in crate::kafka) struct Registry {
    /// Without a login, so that errors can show it.
    url: Url,
    login: Option<(String, String)>,
    authority: Option<reqwest::Certificate>,
    /// It has a thread, so it is made only when needed.
    client: OnceLock<reqwest::Result<Client>>,
}

pub(super) struct Registered {
    /// `AVRO`, `PROTOBUF` or `JSON`.
    pub kind: String,
    pub text: String,
    /// The name and text of each schema that it needs, directly or not. Each comes after those that it needs.
    pub references: Vec<(String, String)>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

#[derive(Deserialize)]
struct Reference {
    name: String,
    subject: String,
    version: i64,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Refusal {
    error_code: u32,
    message: String,
}

impl Registry {
    pub(super) fn new(options: Options) -> SqlResult<Self> {
        let url = Url::parse(options.require("schema_registry", "http://localhost:8081")?).ok();
        let mut url = url
            .filter(|url| matches!(url.scheme(), "http" | "https") && url.query().is_none())
            .ok_or_else(|| invalid("option \"schema_registry\" takes an http or https URL without a query"))?;
        let decode = |text: &str| percent_encoding::percent_decode_str(text).decode_utf8_lossy().into_owned();
        let given = |name, part: &str| options.get(name).map_or_else(|| decode(part), str::to_owned);
        let user = given("schema_registry.username", url.username());
        let password = given("schema_registry.password", url.password().unwrap_or_default());
        url.set_password(None).and(url.set_username("")).expect("an HTTP URL has a host");
        let authority = options.get("schema_registry.ca.pem").map(|pem| reqwest::Certificate::from_pem(pem.as_bytes()));
        let authority = authority.transpose().map_err(|_| invalid("option \"schema_registry.ca.pem\" is not PEM"))?;
        Ok(Self { url, login: (!user.is_empty()).then_some((user, password)), authority, client: OnceLock::new() })
    }

    pub(super) fn check(&self) -> SqlResult<()> {
        self.get::<Vec<IgnoredAny>>(&["subjects"]).map(drop)
    }

    /// `None` if the registry says that there is no such schema.
    pub(super) fn schema(&self, id: u32) -> SqlResult<Option<Registered>> {
        if i32::try_from(id).is_err() {
            return Ok(None);
        }
        let version: Version = match self.call(Method::GET, &["schemas", "ids", &id.to_string()], None)? {
            Ok(version) => version,
            Err(refusal) if refusal.error_code == SCHEMA_NOT_FOUND => return Ok(None),
            Err(refusal) => return Err(self.unreachable(refusal.message)),
        };
        let mut references = Vec::new();
        self.gather(version.references, &mut Vec::new(), &mut references)?;
        let kind = version.schema_type.unwrap_or_else(|| "AVRO".to_owned());
        Ok(Some(Registered { kind, text: version.schema, references }))
    }

    /// Adds to `found` those of `wanted` whose names have not been `seen`, each after its own references.
    fn gather(
        &self,
        wanted: Option<Vec<Reference>>,
        seen: &mut Vec<String>,
        found: &mut Vec<(String, String)>,
    ) -> SqlResult<()> {
        for Reference { name, subject, version } in wanted.into_iter().flatten() {
            if seen.len() < MAX_REFERENCES && !seen.contains(&name) {
                seen.push(name.clone());
                let needed: Version = self.get(&["subjects", &subject, "versions", &version.to_string()])?;
                self.gather(needed.references, seen, found)?;
                found.push((name, needed.schema));
            }
        }
        Ok(())
    }

    /// Gives the schema's id, which is its old one if it is there already.
    pub(super) fn register(&self, subject: &str, kind: &str, text: &str) -> SqlResult<u32> {
        #[derive(Deserialize)]
        struct Answer {
            id: u32,
        }
        let body = serde_json::json!({ "schema": text, "schemaType": kind }).to_string();
        let answer = self.call::<Answer>(Method::POST, &["subjects", subject, "versions"], Some(body))?;
        answer.map(|answer| answer.id).map_err(|refusal| {
            invalid(format!("the schema registry refuses the schema for subject \"{subject}\"")).detail(refusal.message)
        })
    }

    fn get<T: DeserializeOwned>(&self, path: &[&str]) -> SqlResult<T> {
        self.call(Method::GET, path, None)?.map_err(|refusal| self.unreachable(refusal.message))
    }

    /// The inner error is the registry's verdict on the request itself, which asking again will not change.
    fn call<T: DeserializeOwned>(
        &self,
        method: Method,
        path: &[&str],
        body: Option<String>,
    ) -> SqlResult<Result<T, Refusal>> {
        let client = self.client.get_or_init(|| {
            let builder = Client::builder().timeout(TIMEOUT).redirect(redirect::Policy::none()).no_proxy();
            let builder = builder.tls_built_in_root_certs(self.url.scheme() == "https");
            self.authority.iter().cloned().fold(builder, |builder, it| builder.add_root_certificate(it)).build()
        });
        let mut url = self.url.clone();
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(path);
        let mut request = client.as_ref().map_err(|error| self.unreachable(root_cause(error)))?.request(method, url);
        request = request.header(header::ACCEPT, format!("{MEDIA_TYPE}, application/json"));
        if let Some((user, password)) = &self.login {
            request = request.basic_auth(user, Some(password));
        }
        if let Some(body) = body {
            request = request.header(header::CONTENT_TYPE, MEDIA_TYPE).body(body);
        }
        let response = request.send().map_err(|error| self.unreachable(root_cause(&error)))?;
        let (status, mut answer) = (response.status(), Vec::new());
        response
            .take(MAX_ANSWER_BYTES)
            .read_to_end(&mut answer)
            .map_err(|error| self.unreachable(root_cause(&error)))?;
        let foreign = |_| self.unreachable(format!("its answer ({status}) is not that of a schema registry"));
        match status.as_u16() {
            200..300 => serde_json::from_slice(&answer).map(Ok).map_err(foreign),
            404 | 409 | 422 => serde_json::from_slice(&answer).map(Err).map_err(foreign),
            _ => Err(self.unreachable(status)),
        }
    }

    fn unreachable(&self, cause: impl std::fmt::Display) -> SqlError {
        SqlError::new(
            SqlState::ConnectionFailure,
            format!("could not use the schema registry at {}: {cause}", self.url),
        )
    }
}

fn root_cause(error: &(dyn Error + 'static)) -> String {
    std::iter::successors(Some(error), |&error| error.source()).last().unwrap_or(error).to_string()
}
