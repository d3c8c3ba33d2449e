//! HTTP connections: how many, how slow, and TLS.

use std::sync::{Arc, Weak};
use std::time::Duration;

use axum::Router;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::{Semaphore, mpsc};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use super::visit::Peer;
use crate::login::Tls;
use crate::network::{self, Limits};

/// How long the client of a terminated request has to take its error.
const FAREWELL: Duration = Duration::from_secs(2);

/// A connection beyond the limit waits until another has ended.
pub(super) async fn accept(listener: TcpListener, router: Router, tls: Option<Tls>, limits: Limits) {
    let places = Arc::new(Semaphore::new(limits.connections));
    let acceptor = tls.map(|tls| TlsAcceptor::from(tls.http));
    while let Ok(place) = places.clone().acquire_owned().await {
        let (stream, router, acceptor) = (network::accept(&listener).await, router.clone(), acceptor.clone());
        tokio::spawn(async move {
            let _place = place;
            let (terminations, terminated) = mpsc::unbounded_channel();
            let peer = Peer {
                client: stream.peer_addr().ok(),
                server: stream.local_addr().ok(),
                is_encrypted: acceptor.is_some(),
                terminations,
            };
            let conversation = async move {
                match acceptor {
                    None => converse(stream, peer, router, limits.login_timeout).await,
                    Some(acceptor) => match timeout(limits.login_timeout, acceptor.accept(stream)).await {
                        Ok(Ok(stream)) => converse(stream, peer, router, limits.login_timeout).await,
                        Ok(Err(error)) => tracing::debug!("a TLS handshake failed: {error}"),
                        Err(_) => tracing::debug!("a TLS handshake took too long"),
                    },
                }
            };
            tokio::select! {
                () = conversation => {}
                () = overstay(terminated) => {}
            }
        });
    }
}

/// Waits until a terminated request has failed to end. A response moves on only while its client reads.
async fn overstay(mut terminated: mpsc::UnboundedReceiver<Weak<()>>) {
    while let Some(visit) = terminated.recv().await {
        sleep(FAREWELL).await;
        if visit.strong_count() > 0 {
            return;
        }
    }
    std::future::pending().await
}

/// `patience` is for each request's head, so it also ends an idle connection.
async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, peer: Peer, router: Router, patience: Duration) {
    let routes = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(peer.clone());
        routes.call(request)
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(patience);
    if let Err(error) = builder.serve_connection(TokioIo::new(stream), service).await {
        tracing::debug!("an HTTP connection ended: {error}");
    }
}
