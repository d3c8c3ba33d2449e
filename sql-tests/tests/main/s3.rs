//! File sources and sinks in an S3-compatible store: SeaweedFS, whose `weed` must be on the `PATH`.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use millrace_sql_tests::{Server, Sql, missing_peer, wait_until};
use tempfile::TempDir;

const IDENTITIES: &str = r#"{"identities": [{"name": "test", "actions": ["Admin", "Read", "Write", "List"],
    "credentials": [{"accessKey": "test-key", "secretKey": "test-secret"}]}]}"#;

/// A store with the bucket `test`, behind a relay that can refuse connections.
pub struct Store {
    weed: Child,
    filer_port: u16,
    relay_port: u16,
    is_down: Arc<AtomicBool>,
    _folder: TempDir,
}

impl Store {
    pub fn start() -> Option<Self> {
        let folder = TempDir::new().unwrap();
        fs::write(folder.path().join("s3.json"), IDENTITIES).unwrap();
        let relay = TcpListener::bind("127.0.0.1:0").unwrap();
        let ports =
            [(); 8].map(|()| TcpListener::bind("127.0.0.1:0").unwrap()).map(|it| it.local_addr().unwrap().port());
        let mut command = Command::new("weed");
        command.args(["server", "-dir=.", "-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false"]);
        command.args([
            "-master.peers=none",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=100",
            "-volume.minFreeSpace=0",
        ]);
        command.args([
            "-s3",
            "-s3.config=s3.json",
            "-s3.port.iceberg=0",
            "-s3.localSocket=s3",
            "-filer.localSocket=filer",
        ]);
        for (part, ports) in ["master", "volume", "filer", "s3"].iter().zip(ports.chunks(2)) {
            command.args([format!("-{part}.port={}", ports[0]), format!("-{part}.port.grpc={}", ports[1])]);
        }
        let log = File::create(folder.path().join("log")).unwrap();
        let weed = match command.current_dir(&folder).stdout(log.try_clone().unwrap()).stderr(log).spawn() {
            Err(error) if error.kind() == std::io::ErrorKind::NotFound => return missing_peer("SeaweedFS (weed)"),
            weed => weed.expect("weed starts"),
        };
        let (relay_port, is_down) = (relay.local_addr().unwrap().port(), Arc::<AtomicBool>::default());
        let store = Self { weed, filer_port: ports[4], relay_port, is_down: is_down.clone(), _folder: folder };
        wait_until("the store is up", || TcpStream::connect(("127.0.0.1", ports[6])).is_ok());
        thread::spawn(move || {
            for client in relay.incoming().flatten() {
                let Ok(server) = TcpStream::connect(("127.0.0.1", ports[6])) else { return };
                for (from, to) in [(&client, &server), (&server, &client)] {
                    let (from, to, is_down) = (from.try_clone().unwrap(), to.try_clone().unwrap(), is_down.clone());
                    thread::spawn(move || forward(from, to, &is_down));
                }
            }
        });
        store.put("_made", b"a bucket");
        Some(store)
    }

    fn put(&self, key: &str, bytes: &[u8]) {
        wait_until("the store takes an object", || {
            let (mut filer, mut answer) = (TcpStream::connect(("127.0.0.1", self.filer_port)).unwrap(), String::new());
            let head = format!("PUT /buckets/test/{key} HTTP/1.0\r\nContent-Length: {}\r\n\r\n", bytes.len());
            filer.write_all(&[head.as_bytes(), bytes].concat()).unwrap();
            filer.read_to_string(&mut answer).is_ok() && answer.starts_with("HTTP/1.0 201")
        });
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.relay_port)
    }

    fn options(&self, path: &str, format: &str) -> String {
        format!(
            "connector = 'file', path = 's3://test/{path}', format = '{format}', endpoint = 'http://127.0.0.1:{}',
             access_key_id = 'test-key', secret_access_key = 'test-secret'",
            self.relay_port
        )
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        self.weed.kill().and_then(|()| self.weed.wait()).unwrap();
    }
}

fn forward(mut from: TcpStream, mut to: TcpStream, is_down: &AtomicBool) -> io::Result<()> {
    let mut buffer = vec![0; 1 << 16];
    to.set_nodelay(true)?;
    while let Ok(len @ 1..) = from.read(&mut buffer)
        && !is_down.load(Ordering::Relaxed)
    {
        to.write_all(&buffer[..len])?;
    }
    to.shutdown(Shutdown::Both)
}

/// One store serves them all, as it is slow to start.
#[test]
fn sources_and_sinks_use_a_store() {
    let Some(store) = Store::start() else { return };
    mistakes_show_at_create(&store);
    every_format_reads_back_what_it_wrote(&store);
    each_row_arrives_once_across_a_crash_and_an_outage(&store);
    a_sink_outlasts_an_outage_that_spans_a_crash(&store);
}

fn mistakes_show_at_create(store: &Store) {
    let server = Server::start(1);
    let mut client = server.connect();
    client.run("CREATE TABLE t (n int)");
    let good = store.options("mistakes", "json");
    let closed = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    for (options, code) in [
        (good.replace("test-secret", "wrong"), "42501"),
        (good.replace(&format!(":{}'", store.relay_port), &format!(":{closed}'")), "08006"),
        (good.replace("secret_access_key", "session_token"), "22023"),
        (good.replace("s3://test", "s3://missing"), "58P01"),
    ] {
        assert_eq!(client.error_code(&format!("CREATE SOURCE s (n int) WITH ({options})")), code, "{options}");
        assert_eq!(client.error_code(&format!("CREATE SINK s FROM t WITH ({options})")), code, "{options}");
    }
    client.run(&format!("CREATE SINK s FROM t WITH ({good}); INSERT INTO t VALUES (1)"));
    client.run("WAIT FOR s");
    assert_eq!(client.error_code(&format!("CREATE SINK other FROM t WITH ({good})")), "55006");
}

fn every_format_reads_back_what_it_wrote(store: &Store) {
    let server = Server::start(2);
    let mut client = server.connect();
    client.run("CREATE TABLE t (n bigint, note text) WITH (append_only = true)");
    // As JSON or CSV, this takes several parts to write and several requests to read.
    client.run("INSERT INTO t SELECT n, repeat('é', 1000) || n FROM generate_series(1, 5000) AS n");
    let totals = |relation: &str| format!("SELECT count(*), sum(n), sum(length(note)) FROM {relation}");
    for format in ["json", "csv", "parquet"] {
        client.run(&format!("CREATE SINK to_{format} FROM t WITH ({})", store.options(format, format)));
        client.run(&format!("WAIT FOR to_{format}"));
        let options = store.options(&format!("{format}/*.{format}*"), format);
        client.run(&format!("CREATE SOURCE from_{format} WITH ({options}, follow = false)"));
        assert_eq!(client.lines(&totals(&format!("from_{format}"))), client.lines(&totals("t")), "{format}");
    }
}

fn each_row_arrives_once_across_a_crash_and_an_outage(store: &Store) {
    // The line {"n":2} in gzip, as a stored block.
    const GZIP: &[u8] = b"\x1f\x8b\x08\0\0\0\0\0\0\x03\x01\x08\0\xf7\xff{\"n\":2}\n\xca\xaf\xf8\x87\x08\0\0\0";
    let mut server = Server::start(2);
    let mut client = server.connect();
    store.put("in/a.json", b"{\"n\":1}");
    client.run(&format!("CREATE SOURCE s (n int) WITH ({}, poll_interval = '50 ms')", store.options("in", "json")));
    client.run(&format!("CREATE SINK out FROM s WITH ({})", store.options("out", "csv")));
    client.run("WAIT FOR out");
    store.put("in/day/b.json.gz", GZIP);
    store.put("in/_skipped.json", b"{\"n\":0}");
    wait_until("the source finds an object", || client.lines("SELECT rows_read FROM millrace.sources") == ["2"]);

    server.kill();
    store.put("in/c.json", b"{\"n\":3}");
    server.restart(1);
    client = server.connect();
    client.run("WAIT FOR out");

    store.is_down.store(true, Ordering::Relaxed);
    store.put("in/d.json", b"{\"n\":4}");
    wait_until("the outage shows", || client.lines("SELECT status FROM millrace.sources") == ["retrying"]);
    store.is_down.store(false, Ordering::Relaxed);
    client.run("WAIT FOR out");
    client.run(&format!("CREATE SOURCE written (n int) WITH ({})", store.options("out", "csv")));
    assert_eq!(client.lines("SELECT n FROM written ORDER BY n"), ["1", "2", "3", "4"]);

    store.put("in/a.json", b"{\"n\":9}");
    assert_eq!(client.error_code("WAIT FOR out"), "55000");
}

fn a_sink_outlasts_an_outage_that_spans_a_crash(store: &Store) {
    let mut server = Server::start(1);
    let mut client = server.connect();
    let options = store.options("outage", "json");
    client.run("CREATE TABLE t (n int) WITH (append_only = true); INSERT INTO t VALUES (1)");
    client.run(&format!("CREATE SINK out FROM t WITH ({options}, roll_interval = '50 ms'); WAIT FOR out"));

    let shows_the_outage = "SELECT status FROM millrace.sinks WHERE error IS NOT NULL";
    store.is_down.store(true, Ordering::Relaxed);
    client.run("INSERT INTO t VALUES (2)");
    wait_until("the outage shows", || !client.lines(shows_the_outage).is_empty());
    assert_eq!(client.lines(shows_the_outage), ["retrying"]);
    client.run("INSERT INTO t VALUES (3); CHECKPOINT");
    server.restart(2);
    client = server.connect();
    client.run("INSERT INTO t VALUES (4)");
    wait_until("the outage shows again", || client.lines(shows_the_outage) == ["retrying"]);

    store.is_down.store(false, Ordering::Relaxed);
    client.run(&format!("WAIT FOR out; CREATE SOURCE written (n int) WITH ({options})"));
    assert_eq!(client.lines("SELECT n FROM written ORDER BY n"), ["1", "2", "3", "4"]);
}
