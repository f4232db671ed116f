use std::{convert::Infallible, sync::Arc};

use axum::{
    Router,
    body::Body,
    extract::Request,
    http::StatusCode,
    response::{IntoResponse as _, Redirect},
};
use base64::{Engine as _, engine::general_purpose::STANDARD};
use parking_lot::Mutex;
use serde_json::{Value, json};
use vivarium_agent::{
    Piece, References,
    reference::{FetchError, MAX_RECORDS, MAX_STUB_CHARS, MAX_TEXT_CHARS, Saved, Source},
};
use vivarium_protocol::{Digest, Printable};

use crate::script::{serve, soon};

const SOUND: &[u8] = b"RIFF\x10\0\0\0WAVEfmt tone";
/// A thousand times the letter z.
const GZIPPED: &str = "H4sIAAAAAAACA6uqGgWjYBQMdwAAbmaWDOgDAAA=";

struct Origin {
    base: String,
    requests: Arc<Mutex<Vec<String>>>,
    references: References,
    folder: tempfile::TempDir,
}

impl Origin {
    async fn start() -> Self {
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let log = requests.clone();
        let authority = serve(Router::new().fallback(async move |request: Request| {
            log.lock().push(request.uri().path().into());
            assert_eq!(request.headers()["authorization"], "Bearer s3cret");
            match request.uri().path() {
                "/sound" => ([("content-type", "image/png")], SOUND).into_response(),
                "/gzip" => (
                    [("content-encoding", "gzip")],
                    STANDARD.decode(GZIPPED).unwrap(),
                )
                    .into_response(),
                "/brotli" => ([("content-encoding", "br")], SOUND).into_response(),
                "/endless" => {
                    Body::from_stream(futures_util::stream::repeat(Ok::<_, Infallible>(SOUND)))
                        .into_response()
                }
                "/moved" => Redirect::temporary("/sound").into_response(),
                _ => StatusCode::GONE.into_response(),
            }
        }))
        .await;
        let references = References::new(
            &format!("ws://{authority}/?token=s3cret").parse().unwrap(),
            None,
        )
        .unwrap();
        Self {
            base: format!("http://{authority}"),
            requests,
            references,
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// The id and the stub. `fields` may replace the address.
    fn register(&self, path: &str, fields: Value) -> (String, String) {
        let mut block = json!({"type": "resource", "uri": format!("{}{path}", self.base)});
        block
            .as_object_mut()
            .unwrap()
            .extend(fields.as_object().unwrap().clone());
        match self
            .references
            .view(&[block], Source::Tool(&"t".repeat(999)))
            .pieces
            .remove(0)
        {
            Piece::Stub { id, text } => (id, text),
            other => panic!("{other:?}"),
        }
    }

    async fn fetch(&self, path: &str, fields: Value, max_bytes: u64) -> Result<Saved, FetchError> {
        soon(self.references.fetch(
            &self.register(path, fields).0,
            self.folder.path(),
            max_bytes,
        ))
        .await
    }

    fn files(&self) -> usize {
        self.folder.path().read_dir().unwrap().count()
    }
}

#[tokio::test]
async fn a_fetched_file_is_verified_sniffed_and_named_from_its_id() {
    let origin = Origin::start().await;
    let claims = json!({"name": "../x.png", "mimeType": "image/png", "digest": Digest::of(SOUND).to_string(), "expiresAt": "2999-01-01"});
    let (id, _) = origin.register("/sound", claims.clone());
    let saved = origin
        .fetch("/sound", claims, SOUND.len() as u64)
        .await
        .unwrap();
    assert_eq!(saved.path, origin.folder.path().join(format!("{id}.wav")));
    assert_eq!(
        (
            std::fs::read(&saved.path).unwrap(),
            saved.verified,
            saved.mime_type
        ),
        (SOUND.into(), true, "audio/wav")
    );
    assert_eq!(origin.references.record(&id).unwrap().saved, Some(saved));
    assert_eq!((origin.requests.lock().len(), origin.files()), (1, 1));
}

#[tokio::test]
async fn the_digest_and_the_ceiling_apply_to_decoded_bytes() {
    let origin = Origin::start().await;
    let claims = json!({"sizeBytes": 1, "digest": Digest::of(&[b'z'; 1000]).to_string()});
    assert!(matches!(
        origin.fetch("/gzip", claims.clone(), 999).await,
        Err(FetchError::TooLarge { .. })
    ));
    assert_eq!(
        origin.fetch("/gzip", claims, 1000).await.unwrap().size,
        1000
    );
}

#[tokio::test]
async fn a_failed_fetch_leaves_no_file_and_follows_no_redirect() {
    let origin = Origin::start().await;
    for (path, fields, why) in [
        (
            "/sound",
            json!({"digest": Digest::of(b"other").to_string()}),
            "does not match",
        ),
        (
            "/sound",
            json!({"digest": format!("sha256:{}", "_".repeat(43))}),
            "does not match",
        ),
        ("/endless", json!({"sizeBytes": 1}), "ceiling"),
        ("/moved", json!({}), "redirected"),
        ("/brotli", json!({}), "encoding"),
        ("/gone", json!({}), "410"),
    ] {
        let error = origin
            .fetch(path, fields, 4096)
            .await
            .unwrap_err()
            .to_string();
        assert!(
            error.contains(why) && !error.contains("127.0.0.1"),
            "{error}"
        );
        assert_eq!(
            (std::mem::take(&mut *origin.requests.lock()), origin.files()),
            (vec![path.to_owned()], 0)
        );
    }
}

#[tokio::test]
async fn what_is_foreign_expired_or_claimed_too_large_is_never_requested() {
    let (origin, other) = (Origin::start().await, Origin::start().await);
    for (fields, why) in [
        (json!({"uri": format!("{}/sound", other.base)}), "origin"),
        (
            json!({"uri": origin.base.replace("//", "//user@")}),
            "origin",
        ),
        (
            json!({"uri": format!("file://{}", other.folder.path().display())}),
            "origin",
        ),
        (json!({"expiresAt": "2001-01-01T00:00:00+02:00"}), "expired"),
        (json!({"expiresAt": "soon"}), "expired"),
        (json!({"expiresAt": "9".repeat(65)}), "expired"),
        (json!({"sizeBytes": 101}), "ceiling"),
    ] {
        let error = origin
            .fetch("/sound", fields, 100)
            .await
            .unwrap_err()
            .to_string();
        assert!(error.contains(why), "{error}");
    }
    assert_eq!(
        origin.requests.lock().len() + other.requests.lock().len(),
        0
    );
}

#[tokio::test]
async fn what_a_model_sees_is_bounded_clean_and_without_the_address() {
    let origin = Origin::start().await;
    let long = format!("a\n\u{202e}\u{85}{}", "é".repeat(250));
    let (id, stub) = origin.register(
        "/sound",
        json!({"name": long, "mimeType": long, "sizeBytes": (1u64 << 53) - 1}),
    );
    assert!(
        stub.contains(&id)
            && stub.contains("é…")
            && stub.contains("claimed")
            && !stub.contains("/sound"),
        "{stub}"
    );
    assert!(
        stub.chars().count() <= MAX_STUB_CHARS && !stub.chars().any(Printable::is_unsafe),
        "{stub}"
    );
    let view = origin.references.view(
        &[json!({"type": "text", "text": "é".repeat(MAX_TEXT_CHARS)})],
        Source::Event("e"),
    );
    assert_eq!(view.text("Heading").chars().count(), MAX_TEXT_CHARS);
}

#[tokio::test]
async fn an_id_is_stable_until_evicted_and_never_reused() {
    let origin = Origin::start().await;
    let register = |path: &str| origin.register(path, json!({})).0;
    let first = register("/first");
    assert_eq!(register("/first"), first);
    let mut ids: std::collections::HashSet<_> = (0..MAX_RECORDS)
        .map(|n| register(&format!("/{n}")))
        .collect();
    ids.extend([first.clone(), register("/first")]);
    assert_eq!(ids.len(), MAX_RECORDS + 2);
    assert!(matches!(
        origin.references.record(&first),
        Err(FetchError::Unknown)
    ));
}
