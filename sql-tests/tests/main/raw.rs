//! A client that sends any bytes, and reports each answer as a short word.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use millrace_sql_tests::Server;

pub struct Raw {
    stream: TcpStream,
    port: u16,
    cancel_key: Vec<u8>,
}

impl Raw {
    /// A socket on which nothing has been sent.
    pub fn open(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
        stream.set_nodelay(true).unwrap();
        Self { stream, port, cancel_key: Vec::new() }
    }

    pub fn connect(server: &Server) -> Self {
        let mut raw = Self::open(server.port());
        raw.send_untyped(b"\0\x03\0\0user\0millrace\0\0");
        assert!(raw.answers().ends_with("Z(I)"));
        raw
    }

    pub fn write(&mut self, bytes: &[u8]) -> &mut Self {
        self.stream.write_all(bytes).unwrap();
        self
    }

    pub fn send_untyped(&mut self, body: &[u8]) -> &mut Self {
        self.write(&[&(body.len() as u32 + 4).to_be_bytes(), body].concat())
    }

    pub fn send(&mut self, message_type: u8, body: &[u8]) -> &mut Self {
        self.write(&[message_type]).send_untyped(body)
    }

    pub fn query(&mut self, sql: &str) -> &mut Self {
        self.send(b'Q', format!("{sql}\0").as_bytes())
    }

    /// Gives the answers, also if the server has gone.
    pub fn try_query(&mut self, sql: &str) -> String {
        let message = [b"Q", &(sql.len() as u32 + 5).to_be_bytes()[..], sql.as_bytes(), b"\0"].concat();
        self.stream.write_all(&message).ok();
        self.answers()
    }

    pub fn parse(&mut self, name: &str, sql: &str) -> &mut Self {
        self.send(b'P', format!("{name}\0{sql}\0\0\0").as_bytes())
    }

    /// Binds the unnamed portal, with text parameters.
    pub fn bind(&mut self, statement: &str, parameters: &[&[u8]]) -> &mut Self {
        let mut body = format!("\0{statement}\0\0\0").into_bytes();
        body.extend((parameters.len() as u16).to_be_bytes());
        for parameter in parameters {
            body.extend((parameter.len() as u32).to_be_bytes());
            body.extend(*parameter);
        }
        body.extend([0, 0]);
        self.send(b'B', &body)
    }

    pub fn execute(&mut self, max_rows: u32) -> &mut Self {
        self.send(b'E', &[&[0], &max_rows.to_be_bytes()[..]].concat())
    }

    pub fn sync(&mut self) -> String {
        self.send(b'S', b"").answers()
    }

    /// Returns when the server has acted on the request.
    pub fn cancel(&mut self) -> &mut Self {
        let request = [&80877102u32.to_be_bytes()[..], &self.cancel_key].concat();
        assert_eq!(Self::open(self.port).send_untyped(&request).answers(), "closed");
        self
    }

    pub fn read_byte(&mut self) -> Option<u8> {
        let mut byte = [0];
        self.stream.read_exact(&mut byte).ok().map(|()| byte[0])
    }

    /// The next message's type, with the gist of its body.
    pub fn answer(&mut self) -> String {
        let Some(message_type) = self.read_byte() else { return "closed".to_owned() };
        let mut len = [0; 4];
        self.stream.read_exact(&mut len).unwrap();
        let mut body = vec![0; u32::from_be_bytes(len) as usize - 4];
        self.stream.read_exact(&mut body).unwrap();
        let text = String::from_utf8_lossy(&body);
        let gist = match message_type {
            b'E' | b'N' => text.split('\0').find_map(|field| field.strip_prefix('C')).unwrap().to_owned(),
            b'C' | b'Z' | b'S' | b'd' => text.trim_end_matches(['\0', '\n']).replace('\0', "="),
            b'D' => values(&body[2..]).join(","),
            b'K' => {
                self.cancel_key = body;
                return "K".to_owned();
            }
            _ => return char::from(message_type).to_string(),
        };
        format!("{}({gist})", char::from(message_type))
    }

    /// All up to ReadyForQuery or the end of the connection.
    pub fn answers(&mut self) -> String {
        let mut answers = vec![self.answer()];
        while answers.last().is_some_and(|last| !last.starts_with('Z') && last != "closed") {
            answers.push(self.answer());
        }
        answers.join(" ")
    }
}

fn values(mut row: &[u8]) -> Vec<String> {
    let mut values = Vec::new();
    while let Some((len, rest)) = row.split_first_chunk() {
        let (value, rest) = rest.split_at(i32::from_be_bytes(*len).max(0) as usize);
        values.push(String::from_utf8_lossy(value).into_owned());
        row = rest;
    }
    values
}
