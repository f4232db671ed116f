use base64::{Engine as _, engine::general_purpose::STANDARD};
use vivarium_policy::Name;
use vivarium_protocol::{json::Object, object, wellformed};
use wasmtime::Store;

use super::{Entered, Entry, Exports, value};
use crate::{
    ErrorKind, Failure,
    bindings::resources::{Body, Contents},
    content::malformed,
    guest::Guest,
    imports::offering::listing,
    members::assemble_checked,
};

/// Reads a resource. The output is the result of `resources/read`.
pub struct ReadResource {
    pub name: Name,
    pub uri: String,
    pub variables: Vec<(String, String)>,
    pub mime_type: Option<String>,
}

impl Entry for ReadResource {
    type Output = Object;

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<Object> {
        let read = value!(
            exports
                .resources()?
                .call_read(store, &self.name, &self.uri, &self.variables)
                .await?
        );
        let contents = |contents: Contents| {
            let Contents {
                uri,
                mime_type,
                body,
                extra,
            } = contents;
            let (text, blob) = match body {
                Body::Text(text) => (Some(text), None),
                Body::Binary(bytes) => (None, Some(STANDARD.encode(bytes))),
            };
            if let Some(uri) = &uri {
                wellformed::uri(uri).map_err(malformed)?;
            }
            let uri = uri.unwrap_or_else(|| self.uri.clone());
            let mime_type = mime_type.or_else(|| self.mime_type.clone());
            assemble_checked(
                object! { "uri": uri, "mimeType": mime_type, "text": text, "blob": blob },
                extra,
            )
        };
        if read.contents.is_empty() {
            return Ok(Err(Failure::new(ErrorKind::NotFound, "Resource not found")));
        }
        let contents: Vec<_> = value!(
            read.contents
                .into_iter()
                .map(contents)
                .collect::<Result<_, _>>()
        );
        let result = value!(assemble_checked(
            object! { "contents": contents, "resultType": null },
            read.extra
        ));
        value!(wellformed::caching(&result).map_err(malformed));
        Ok(Ok(result))
    }
}

/// Lists a page of resources. The output is MCP's `Resource`s, and the cursor that follows them.
pub struct ListResources {
    pub handler: Name,
    pub cursor: Option<String>,
}

impl Entry for ListResources {
    type Output = (Vec<Object>, Option<String>);

    async fn enter(&self, exports: &Exports, store: &mut Store<Guest>) -> Entered<Self::Output> {
        let page = value!(
            exports
                .resources()?
                .call_list(&mut *store, &self.handler, self.cursor.as_deref())
                .await?
        );
        let permit = &store.data_mut().call().permit;
        let entries = page
            .entries
            .into_iter()
            .filter(|entry| permit.enables(entry.feature_set.as_deref()));
        Ok(Ok((
            value!(entries.map(listing).collect::<Result<_, _>>()),
            page.next_cursor,
        )))
    }
}
