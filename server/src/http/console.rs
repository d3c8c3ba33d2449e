//! The console's files, which are part of the binary. They hold no data, so they need no login.

use std::io::Write;
use std::sync::LazyLock;

use axum::Router;
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use tokio::sync::OnceCell;

/// Each file's path, and its contents.
static BUNDLE: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/bundle.rs"));

/// The paths that the page's own router knows.
const PAGES: [&str; 7] = ["/d", "/dashboards", "/design", "/graph", "/login", "/sql", "/status"];

/// An extension, its media type, and whether gzip makes it smaller.
const FORMATS: &[(&str, &str, bool)] = &[
    ("css", "text/css; charset=utf-8", true),
    ("html", "text/html; charset=utf-8", true),
    ("js", "text/javascript; charset=utf-8", true),
    ("json", "application/json", true),
    ("png", "image/png", false),
    ("svg", "image/svg+xml", true),
    ("txt", "text/plain; charset=utf-8", true),
    ("woff2", "font/woff2", false),
];

struct File {
    path: &'static str,
    contents: &'static [u8],
    tag: OnceCell<String>,
    gzipped: OnceCell<Bytes>,
}

static FILES: LazyLock<Vec<File>> = LazyLock::new(|| {
    BUNDLE
        .iter()
        .map(|&(path, contents)| File { path, contents, tag: OnceCell::new(), gzipped: OnceCell::new() })
        .collect()
});

pub(super) fn routes() -> Router {
    let mut router = Router::new();
    for file in &*FILES {
        let mut paths = vec![file.path.to_owned()];
        if file.path == "/index.html" {
            paths.push("/".to_owned());
            paths.extend(PAGES.iter().flat_map(|page| ["", "/", "/{*rest}"].map(|rest| format!("{page}{rest}"))));
        }
        for path in paths {
            router = router.route(&path, get(move |headers| file.respond(headers)));
        }
    }
    router
}

impl File {
    async fn respond(&'static self, request: HeaderMap) -> Response {
        let extension = self.path.rsplit('.').next();
        let format = FORMATS.iter().find(|(known, ..)| Some(*known) == extension);
        let &(_, media_type, shrinks) = format.unwrap_or(&("", "application/octet-stream", false));
        let tag = self
            .tag
            .get_or_init(async || format!("W/\"{:x}-{:x}\"", self.contents.len(), crc32fast::hash(self.contents)))
            .await;
        // The names stay the same from one version to the next, so a browser must always ask.
        let headers =
            [(header::ETAG, tag.as_str()), (header::CACHE_CONTROL, "no-cache"), (header::VARY, "Accept-Encoding")];
        let listed = |name| {
            let values = request.get_all(name).into_iter().filter_map(|value| value.to_str().ok());
            values.flat_map(|value| value.split(',')).map(str::trim).collect::<Vec<_>>()
        };
        if listed(header::IF_NONE_MATCH).contains(&tag.as_str()) {
            return (StatusCode::NOT_MODIFIED, headers).into_response();
        }
        let content_type = [(header::CONTENT_TYPE, media_type)];
        if shrinks
            && listed(header::ACCEPT_ENCODING).contains(&"gzip")
            && let Ok(gzipped) =
                self.gzipped.get_or_try_init(|| tokio::task::spawn_blocking(|| gzip(self.contents))).await
        {
            return (headers, content_type, [(header::CONTENT_ENCODING, "gzip")], gzipped.clone()).into_response();
        }
        (headers, content_type, self.contents).into_response()
    }
}

fn gzip(contents: &[u8]) -> Bytes {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(contents).and_then(|()| encoder.finish()).expect("a vector takes any bytes").into()
}
