//! As much of a schema registry as a source and a sink use.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

use serde_json::{Value, json};

#[derive(Default)]
pub struct State {
    /// Each subject and version, whose id is its position plus one.
    pub versions: Vec<(String, Value)>,
    pub is_down: bool,
    /// The `Authorization` header that requests must have.
    pub login: Option<&'static str>,
}

pub struct Registry {
    pub address: String,
    pub state: Arc<Mutex<State>>,
}

impl Registry {
    pub fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let registry = Self { address: listener.local_addr().unwrap().to_string(), state: Arc::default() };
        let state = registry.state.clone();
        std::thread::spawn(move || listener.incoming().flatten().for_each(|stream| drop(serve(&stream, &state))));
        registry
    }

    pub fn option(&self) -> String {
        format!("schema_registry = 'http://{}'", self.address)
    }

    /// Gives the bytes that start a record with this schema.
    pub fn add(&self, subject: &str, version: Value) -> Vec<u8> {
        let id = self.state.lock().unwrap().register(subject, version);
        [&[0], &id.to_be_bytes()[..]].concat()
    }

    pub fn schema_of(&self, subject: &str) -> String {
        let state = self.state.lock().unwrap();
        let (_, version) = state.versions.iter().find(|(known, _)| known == subject).expect(subject);
        version["schema"].as_str().unwrap().to_owned()
    }
}

impl State {
    fn register(&mut self, subject: &str, version: Value) -> u32 {
        let entry = (subject.to_owned(), version);
        if !self.versions.contains(&entry) {
            self.versions.push(entry.clone());
        }
        self.versions.iter().position(|known| *known == entry).unwrap() as u32 + 1
    }

    fn answer(&mut self, path: &str, body: &[u8]) -> (u16, Value) {
        let found = match path.split('/').skip(1).collect::<Vec<_>>()[..] {
            _ if self.is_down => return (503, Value::Null),
            ["subjects"] => return (200, json!([])),
            ["subjects", subject, "versions"] if subject.starts_with("frozen") => {
                return (409, json!({ "error_code": 409, "message": "incompatible with an earlier schema" }));
            }
            ["subjects", subject, "versions"] => {
                return (200, json!({ "id": self.register(subject, serde_json::from_slice(body).unwrap()) }));
            }
            ["subjects", subject, "versions", _] => self.versions.iter().find(|(known, _)| known == subject),
            ["schemas", "ids", id] => self.versions.get(id.parse::<usize>().unwrap().wrapping_sub(1)),
            _ => None,
        };
        found.map_or((404, json!({ "error_code": 40403, "message": "not found" })), |(_, version)| {
            (200, version.clone())
        })
    }
}

fn serve(mut stream: &TcpStream, state: &Mutex<State>) -> std::io::Result<()> {
    let mut reader = BufReader::new(stream);
    let head: Vec<String> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let header = |name: &str| head.iter().find_map(|line| line.strip_prefix(name));
    let mut body = vec![0; header("content-length: ").map_or(0, |len| len.parse().unwrap())];
    reader.read_exact(&mut body)?;
    let mut state = state.lock().unwrap();
    let (status, answer) = match head.first().and_then(|line| line.split(' ').nth(1)) {
        Some(path) if state.login == header("authorization: ") => state.answer(path, &body),
        _ => (401, Value::Null),
    };
    let answer = answer.to_string();
    write!(stream, "HTTP/1.1 {status} \r\nconnection: close\r\ncontent-length: {}\r\n\r\n{answer}", answer.len())
}
