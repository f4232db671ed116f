//! The bytes behind a reference (MCPL §19), whole or as one range (RFC 9110 §14).

use std::ops::Range;

use axum::{
    Extension,
    body::Body,
    extract::Path,
    http::{HeaderMap, HeaderValue, Method, StatusCode, header},
    response::{IntoResponse as _, Response},
};
use futures_util::StreamExt as _;
use http_range::{HttpRange, HttpRangeParseError};

use crate::{blob_access::BlobAccess, refusal::Refusal, sendfile::MappedRanges};

enum Wanted {
    Whole,
    Part(Range<u64>),
    Beyond,
}

/// Answers HEAD too; the router drops the body.
#[utoipa::path(get, path = "/t/{tenant}/{name}/blobs/{id}")]
pub(crate) async fn get(
    BlobAccess(deployment): BlobAccess,
    Path((_, _, id)): Path<(String, String, String)>,
    ranges: Option<Extension<MappedRanges>>,
    method: Method,
    request: HeaderMap,
) -> Result<Response, Refusal> {
    let blob = deployment.blob(&id).await.map_err(unavailable)?;
    let mut blob = blob.ok_or_else(|| {
        Refusal::new(
            StatusCode::NOT_FOUND,
            "There is no such blob; it may have expired",
        )
    })?;
    let size = blob.info().size;
    let etag = format!("\"{}\"", blob.info().digest);
    let validators = [
        (header::ETAG, etag.clone()),
        (header::ACCEPT_RANGES, "bytes".into()),
    ];
    if is_cached(&request, &etag) {
        return Ok((StatusCode::NOT_MODIFIED, validators).into_response());
    }
    let (status, range) = match wanted(&method, &request, &etag, size) {
        Wanted::Whole => (StatusCode::OK, 0..size),
        Wanted::Part(range) => (StatusCode::PARTIAL_CONTENT, range),
        Wanted::Beyond => {
            let refusal = Refusal::new(
                StatusCode::RANGE_NOT_SATISFIABLE,
                format!("The blob has {size} bytes"),
            );
            return Ok((
                validators,
                [(header::CONTENT_RANGE, format!("bytes */{size}"))],
                refusal,
            )
                .into_response());
        }
    };
    let extent = (status == StatusCode::PARTIAL_CONTENT).then(|| {
        [(
            header::CONTENT_RANGE,
            format!("bytes {}-{}/{size}", range.start, range.end - 1),
        )]
    });
    let mime_type = HeaderValue::try_from(&blob.info().mime_type)
        .unwrap_or(HeaderValue::from_static("application/octet-stream"));
    let headers = [
        (header::CONTENT_TYPE, mime_type),
        (header::CONTENT_LENGTH, (range.end - range.start).into()),
        (
            header::CACHE_CONTROL,
            HeaderValue::from_static("private, no-transform"),
        ),
        // A plugin chose these bytes and their type, so a browser must never run them on our
        // origin.
        (
            header::CONTENT_DISPOSITION,
            HeaderValue::from_static("attachment"),
        ),
        (
            header::CONTENT_SECURITY_POLICY,
            HeaderValue::from_static("sandbox; default-src 'none'"),
        ),
        (
            header::X_CONTENT_TYPE_OPTIONS,
            HeaderValue::from_static("nosniff"),
        ),
    ];
    if let Some(Extension(ranges)) = ranges {
        blob.map_cached_ranges(move |range| ranges.register(range));
    }
    let held = deployment.account().hold_message(blob.stream_buffer())?;
    let chunks = blob.stream(range).await.map_err(unavailable)?;
    // The closure owns `held`, so the buffer counts for as long as the body streams.
    let body = Body::from_stream(chunks.inspect(move |_| {
        let _ = &held;
    }));
    Ok((status, validators, extent, headers, body).into_response())
}

fn is_cached(request: &HeaderMap, etag: &str) -> bool {
    let lists = request
        .get_all(header::IF_NONE_MATCH)
        .into_iter()
        .filter_map(|list| list.to_str().ok());
    lists
        .flat_map(|list| list.split(','))
        .map(str::trim)
        .any(|tag| tag == "*" || tag.trim_start_matches("W/") == etag)
}

/// A server may ignore a `Range`, and we do for one that is malformed or has several parts.
fn wanted(method: &Method, request: &HeaderMap, etag: &str, size: u64) -> Wanted {
    let applies =
        method == Method::GET && request.get(header::IF_RANGE).is_none_or(|tag| tag == etag);
    let Some(range) = request.get(header::RANGE).filter(|_| applies) else {
        return Wanted::Whole;
    };
    match HttpRange::parse_bytes(range.as_bytes(), size).as_deref() {
        Ok(&[HttpRange { start, length }]) if length > 0 => Wanted::Part(start..start + length),
        Err(HttpRangeParseError::NoOverlap) => Wanted::Beyond,
        _ => Wanted::Whole,
    }
}

fn unavailable(error: impl std::fmt::Display) -> Refusal {
    tracing::error!("Cannot read a blob: {error}");
    Refusal::new(
        StatusCode::SERVICE_UNAVAILABLE,
        "The store failed; the host's log says why",
    )
}
