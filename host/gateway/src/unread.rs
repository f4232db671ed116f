//! Bodies other than MCP's messages, which count for as long as their client has not read them.

use axum::{
    body::{Body, Bytes},
    http::StatusCode,
    response::{IntoResponse as _, Response},
};
use vivarium_quota::Account;

/// A body that keeps its `count` until the last of its bytes has been written or dropped.
pub(crate) fn counted_body(bytes: impl Into<Bytes>, count: impl Send + 'static) -> Body {
    struct Owner<C> {
        bytes: Bytes,
        _count: C,
    }
    impl<C> AsRef<[u8]> for Owner<C> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }
    Bytes::from_owner(Owner {
        bytes: bytes.into(),
        _count: count,
    })
    .into()
}

/// Counts an answer of the admin API or the console, which must be in memory as a whole.
pub(crate) async fn count_admin_answer(response: Response, account: &Account) -> Response {
    let (head, body) = response.into_parts();
    let Ok(bytes) = axum::body::to_bytes(body, usize::MAX).await else {
        return StatusCode::INTERNAL_SERVER_ERROR.into_response();
    };
    let count = account.admin.count_answer(bytes.len());
    Response::from_parts(head, counted_body(bytes, count))
}
