//! The console's files, and the API behind its pages.

mod api;
mod dashboards;

use std::io::{BufRead, BufReader, Lines};

use millrace_sql_tests::{Server, Sql};
use reqwest::blocking::{Client, RequestBuilder, Response};
use serde_json::{Map, Value};

fn start(script: &str) -> (Server, postgres::Client) {
    let server = Server::start_with(2, &["--http", "127.0.0.1:0"]);
    let mut admin = server.connect();
    admin.run(script);
    (server, admin)
}

fn post(server: &Server, path: &str, body: &Value) -> RequestBuilder {
    let client = Client::builder().no_proxy().tls_built_in_root_certs(false).build().unwrap();
    client.post(format!("http://127.0.0.1:{}{path}", server.http_port())).json(body)
}

fn as_role(role: &str, request: RequestBuilder) -> RequestBuilder {
    request.basic_auth(role, Some(""))
}

fn answer(request: RequestBuilder) -> Value {
    request.send().unwrap().json().unwrap()
}

/// A stream, and what a page would show of it.
struct Page {
    lines: Lines<BufReader<Response>>,
    heading: Value,
    results: Map<String, Value>,
}

impl Page {
    fn open(server: &Server, role: &str, subject: Value) -> Self {
        let response = as_role(role, post(server, "/api/stream", &subject)).send().unwrap();
        assert_eq!(response.status(), 200, "{:?}", response.text());
        Self { lines: BufReader::new(response).lines(), heading: Value::Null, results: Map::new() }
    }

    /// Takes one event. Gives the error if that is a failure.
    fn advance(&mut self) -> Result<(), Value> {
        let mut lines = self.lines.by_ref().map(Result::unwrap);
        let name = lines.find_map(|line| line.strip_prefix("event: ").map(str::to_owned)).expect("another event");
        let data: Value = serde_json::from_str(&lines.next().unwrap()["data: ".len()..]).unwrap();
        match name.as_str() {
            "dashboard" => (self.heading, self.results) = (data, Map::new()),
            "update" => self.results.extend(data["widgets"].as_object().unwrap().clone()),
            _ => return Err(data),
        }
        Ok(())
    }

    /// Reads on until a part of a widget's result, such as `/rows`, has this value.
    #[track_caller]
    fn expect(&mut self, widget: &str, part: &str, expected: Value) {
        while self.results.get(widget).and_then(|result| result.pointer(part)) != Some(&expected) {
            eprintln!(
                "waiting for {widget}{part} to be {expected}; it has {:?}",
                self.results.get(widget).map(Value::to_string)
            );
            self.advance().unwrap();
        }
    }

    /// The SQLSTATE with which the stream ends.
    fn failure(&mut self) -> Value {
        std::iter::repeat_with(|| self.advance()).find_map(Result::err).unwrap()["sqlstate"].clone()
    }
}
