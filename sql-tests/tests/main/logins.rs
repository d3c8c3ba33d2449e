//! Passwords, TLS and the limits on clients, on both ports.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, Shutdown, SocketAddr, TcpStream};
use std::process::Command;
use std::sync::Barrier;
use std::{fs, thread};

use millrace_sql_tests::{Server, Sql, wait_until};
use postgres::config::{ChannelBinding, SslMode};
use postgres::error::SqlState;
use postgres::{Client, NoTls};
use socket2::{Domain, Socket, Type};
use tempfile::TempDir;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::http::{get, status};
use crate::raw::Raw;

const ADMIN_PASSWORD: &str = "sésame ouvre-toi";

fn guarded(flags: &[&str]) -> (Server, Client) {
    let server = Server::start_in(1, flags, &[("MILLRACE_PASSWORD", ADMIN_PASSWORD), ("MILLRACE_LOG", "debug")]);
    let admin = log_in(&server, "millrace", ADMIN_PASSWORD).unwrap();
    (server, admin)
}

/// The error is a SQLSTATE.
fn log_in(server: &Server, user: &str, password: &str) -> Result<Client, String> {
    let connected = server.config().user(user).password(password).connect(NoTls);
    connected.map_err(|error| error.code().expect("an error from the server").code().to_owned())
}

fn refusal(server: &Server, user: &str, password: &str) -> String {
    log_in(server, user, password).err().expect("a refusal")
}

#[test]
fn only_the_right_password_of_a_role_that_may_log_in_is_let_in() {
    let (server, mut admin) = guarded(&[]);
    admin.run(
        "CREATE USER ann PASSWORD 'first-secret'; CREATE USER blank; CREATE ROLE team PASSWORD 'team-secret';
         CREATE USER past PASSWORD 'past-secret' VALID UNTIL '2001-01-01'",
    );
    for (user, password) in [("millrace", "x"), ("ann", "x"), ("nobody", "x"), ("blank", "x"), ("past", "past-secret")]
    {
        assert_eq!(refusal(&server, user, password), "28P01", "{user}");
    }
    assert_eq!(refusal(&server, "team", "team-secret"), "28000");

    let mut ann = log_in(&server, "ann", "first-secret").unwrap();
    assert_eq!(ann.error_code("SET ROLE millrace"), "42501");
    assert_eq!(ann.error_code("ALTER ROLE ann PASSWORD \"second-secret\""), "42601");
    ann.run("ALTER ROLE ann PASSWORD 'second-secret'");
    assert_eq!(refusal(&server, "ann", "first-secret"), "28P01");
    let config = server.config().user("ann").password("second-secret").options("-c role=millrace").clone();
    assert_eq!(config.connect(NoTls).err().unwrap().code(), Some(&SqlState::INSUFFICIENT_PRIVILEGE));
    admin.run("REVOKE CONNECT ON DATABASE millrace FROM PUBLIC");
    assert_eq!(refusal(&server, "ann", "second-secret"), "42501");

    let shown = admin.lines("SELECT query FROM pg_stat_activity").concat() + &server.log();
    assert!(!shown.contains("-secret") && !shown.contains(ADMIN_PASSWORD), "{shown}");
}

#[test]
fn the_verifier_of_an_empty_password_lets_nobody_in() {
    const EMPTY: &str = "SCRAM-SHA-256$4096:MDEyMzQ1Njc4OWFiY2RlZg==$mmkwNZ9eys8fShBg9Gi0cHaAWDhEYEQs4PGPNGcYlXQ=:\
        qj1hXa9eECTbbMf9gtR7DG8VdCLM+e8doWyKh7MSojY=";
    let (server, mut admin) = guarded(&[]);
    admin.run(&format!("CREATE USER ann PASSWORD '{EMPTY}'"));
    assert_eq!(refusal(&server, "ann", ""), "28P01");
}

/// All that the server says to a client that sends these bytes and no more.
fn reply_to(mut stream: TcpStream, bytes: &[u8]) -> String {
    let mut reply = Vec::new();
    stream.write_all(bytes).unwrap();
    stream.shutdown(Shutdown::Write).unwrap();
    stream.read_to_end(&mut reply).unwrap();
    String::from_utf8_lossy(&reply).into_owned()
}

#[test]
fn a_name_that_is_no_roles_keeps_its_salt_over_a_restart() {
    let salt = |server: &Server| {
        let login = b"\0\0\0\x10\0\x03\0\0user\0a\0\0p\0\0\0\x1fSCRAM-SHA-256\0\0\0\0\x09n,,n=,r=a";
        let reply = reply_to(TcpStream::connect(("127.0.0.1", server.port())).unwrap(), login);
        reply.split(',').find(|attribute| attribute.starts_with("s=")).expect("a challenge").to_owned()
    };
    let (mut server, _) = guarded(&[]);
    let before = salt(&server);
    server.restart(1);
    assert_eq!(salt(&server), before);
}

#[test]
fn roles_and_grants_last_through_the_log_a_checkpoint_and_a_savepoint() {
    let (mut server, mut admin) = guarded(&[]);
    admin.run(
        "CREATE TABLE open (a int); CREATE TABLE closed (a int); CREATE ROLE team; GRANT SELECT ON open, closed TO team;
         CHECKPOINT; REVOKE ALL ON closed FROM team; CREATE USER ann PASSWORD 'pw' IN ROLE team;
         ALTER ROLE ann SET statement_timeout = '5min'",
    );
    let check = |server: &Server| {
        let mut ann = log_in(server, "ann", "pw").unwrap();
        assert_eq!(ann.lines("SELECT count(*) FROM open; SHOW statement_timeout"), ["0", "5min"]);
        assert_eq!(ann.error_code("SELECT * FROM closed"), "42501");
    };
    server.restart(1);
    log_in(&server, "millrace", ADMIN_PASSWORD).unwrap().run("CREATE ROLE later; CREATE SAVEPOINT TO 'saved'");
    check(&server);
    check(&guarded(&["--restore", server.file_root().join("saved").to_str().unwrap()]).0);
}

#[test]
fn a_revoke_ends_a_subscription_and_reaches_into_a_transaction() {
    let (server, mut admin) = guarded(&[]);
    admin.run(
        "CREATE TABLE t (a int); CREATE USER ann PASSWORD 'pw'; GRANT SELECT ON t TO ann; INSERT INTO t VALUES (1)",
    );
    let [mut follower, mut reader] = [(); 2].map(|()| log_in(&server, "ann", "pw").unwrap());
    assert_eq!(follower.lines("BEGIN; DECLARE c CURSOR FOR SUBSCRIBE t; FETCH ALL c").len(), 1);
    reader.run("BEGIN ISOLATION LEVEL SERIALIZABLE");
    let select = reader.prepare("SELECT * FROM t").unwrap();
    assert_eq!(reader.query(&select, &[]).unwrap().len(), 1);
    admin.run("REVOKE SELECT ON t FROM ann; INSERT INTO t VALUES (2)");
    assert_eq!(follower.error_code("FETCH ALL c"), "42501");
    assert_eq!(reader.query(&select, &[]).unwrap_err().code(), Some(&SqlState::INSUFFICIENT_PRIVILEGE));
}

/// One of this machine's own addresses that is not loopback, if it has any and `hostname` lists them.
fn outer_address() -> Option<Ipv4Addr> {
    let listed = Command::new("hostname").arg("-I").output().ok()?.stdout;
    String::from_utf8(listed).ok()?.split_whitespace().find_map(|address| address.parse().ok())
}

#[test]
fn both_ports_speak_tls_and_a_login_is_bound_to_the_certificate() {
    let (folder, made) = (TempDir::new().unwrap(), rcgen::generate_simple_self_signed(["127.0.0.1".into()]).unwrap());
    let [cert, key] = ["cert.pem", "key.pem"].map(|name| folder.path().join(name).to_str().unwrap().to_owned());
    fs::write(&cert, made.cert.pem()).and(fs::write(&key, made.signing_key.serialize_pem())).unwrap();
    let (server, _) = guarded(&["--tls-cert", &cert, "--tls-key", &key, "--http", "127.0.0.1:0"]);

    let mut roots = rustls::RootCertStore::empty();
    roots.add(made.cert.der().clone()).unwrap();
    #[expect(deprecated, reason = "only because `ring` has no post-quantum key exchange")]
    let tls = rustls::ClientConfig::builder_with_provider(rustls::crypto::ring::default_provider().into());
    let tls = tls.with_safe_default_protocol_versions().unwrap().with_root_certificates(roots).with_no_client_auth();
    let mut config = server.config();
    config.password(ADMIN_PASSWORD).ssl_mode(SslMode::Require).channel_binding(ChannelBinding::Require);
    let mut client = config.connect(MakeRustlsConnect::new(tls)).unwrap();
    let large = "x".repeat(3 << 20);
    assert!(client.query_one("SELECT $1::text", &[&large]).unwrap().get::<_, &str>(0) == large);

    // A start-up message that comes before the handshake is not taken for part of the session.
    let mut raw = Raw::open(server.port());
    assert_eq!(raw.write(b"\0\0\0\x08\x04\xd2\x16\x2f\0\0\0\x10\0\x03\0\0user\0a\0\0").read_byte(), Some(b'S'));
    assert!(std::iter::from_fn(|| raw.read_byte()).all(|byte| byte != b'R'));

    // The server stays on loopback. A client that binds another of this machine's addresses is remote to it.
    if let Some(address) = outer_address() {
        let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
        socket.bind(&SocketAddr::from((address, 0)).into()).unwrap();
        socket.connect(&SocketAddr::from((Ipv4Addr::LOCALHOST, server.port())).into()).unwrap();
        let reply = reply_to(socket.into(), b"\0\0\0\x17\0\x03\0\0user\0millrace\0\0");
        assert!(reply.starts_with('E') && reply.contains("C28000") && reply.contains("must use TLS"), "{reply}");
    }

    let trusted = reqwest::Certificate::from_der(made.cert.der()).unwrap();
    let https = reqwest::blocking::Client::builder().no_proxy().add_root_certificate(trusted).build().unwrap();
    assert_eq!(status(https.get(format!("https://127.0.0.1:{}/health", server.http_port()))), 200);
    assert!(get(&server, "/health").send().is_err());
}

#[test]
fn a_login_that_is_malformed_or_slow_ends_only_its_connection() {
    let (server, mut admin) = guarded(&[]);
    let after_start = |message_type, body: &[u8]| {
        let mut raw = Raw::open(server.port());
        raw.send_untyped(b"\0\x03\0\0user\0millrace\0\0").send(message_type, body).answers()
    };
    assert_eq!(after_start(b'Q', b"SELECT 1\0"), "R E(08P01) closed");
    for body in [&b""[..], b"SCRAM-SHA-256\0", b"SCRAM-SHA-256\0\0\0\0\x03n,,", b"PLAIN\0\0\0\0\x09n,,n=,r=a"] {
        assert_eq!(after_start(b'p', body), "R E(08P01) closed");
    }
    let mut oversized = Raw::open(server.port());
    assert_eq!(oversized.send_untyped(b"\0\x03\0\0user\0a\0\0").write(b"p\0\x10\0\0").answers(), "R E(54000) closed");
    admin.run("SELECT 1");

    let impatient = Server::start_with(1, &["--login-timeout", "50ms", "--http", "127.0.0.1:0"]);
    assert_eq!(Raw::open(impatient.port()).answers(), "E(57014) closed");
    let mut request = TcpStream::connect(("127.0.0.1", impatient.http_port())).unwrap();
    request.write_all(b"GET /health HT").unwrap();
    assert_eq!(request.read(&mut [0]).unwrap_or(0), 0);
}

#[test]
fn a_connection_limit_refuses_until_a_client_leaves() {
    let (server, mut admin) = guarded(&["--max-connections", "3"]);
    admin.run("CREATE USER ann PASSWORD 'pw' CONNECTION LIMIT 1");
    let ann = log_in(&server, "ann", "pw").unwrap();
    assert_eq!(refusal(&server, "ann", "pw"), "53300");
    let _third = log_in(&server, "millrace", ADMIN_PASSWORD).unwrap();
    assert_eq!(refusal(&server, "millrace", ADMIN_PASSWORD), "53300");
    drop(ann);
    wait_until("the place is free", || log_in(&server, "ann", "pw").is_ok());
}

#[test]
fn two_hundred_clients_are_served_at_once() {
    const CLIENTS: usize = 200;
    let server = Server::start(2);
    server.connect().run("CREATE TABLE t (n int); CREATE MATERIALIZED VIEW total AS SELECT count(*), sum(n) FROM t");
    let (clients, all_written) = ([(); CLIENTS].map(|()| Raw::connect(&server)), &Barrier::new(CLIENTS));
    thread::scope(|scope| {
        for (n, mut client) in clients.into_iter().enumerate() {
            scope.spawn(move || {
                let written = client.query(&format!("INSERT INTO t VALUES ({n})")).answers();
                all_written.wait();
                assert_eq!(written, "C(INSERT 0 1) Z(I)");
                assert_eq!(client.query("SELECT * FROM total").answers(), "T D(200,19900) C(SELECT 1) Z(I)");
            });
        }
    });
}

#[test]
fn http_has_the_same_logins() {
    let (server, mut admin) = guarded(&["--http", "127.0.0.1:0"]);
    admin.run("CREATE USER ann PASSWORD 'a:b'; CREATE TABLE t (a int)");
    let as_ann = |password: &str| status(get(&server, "/subscribe/t").basic_auth("ann", Some(password)));
    assert_eq!(status(get(&server, "/health").header("Host", "db.elsewhere.invalid")), 200);
    assert_eq!([status(get(&server, "/subscribe/t")), as_ann("wrong"), as_ann("a:b")], [401, 401, 403]);
    admin.run("GRANT SELECT ON t TO ann");
    assert_eq!(as_ann("a:b"), 200);
    admin.run("ALTER USER ann PASSWORD 'new'");
    assert_eq!([as_ann("a:b"), as_ann("new")], [401, 200]);
    admin.run("ALTER USER ann NOLOGIN");
    assert_eq!(as_ann("new"), 401);
}
