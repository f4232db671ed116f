//! What a [`tool`](crate::tool) may return.

use std::{any::TypeId, cell::RefCell, collections::BTreeMap};

use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Map, Value, json};

use crate::{Content, Error, Result, blobs::Blob, export::schema, exports::tools::ToolResult};

/// A tool's whole result.
#[derive(Clone, Debug)]
pub struct Reply(pub(crate) ToolResult);

impl Reply {
    pub fn new(content: impl IntoIterator<Item = Content>) -> Self {
        Self(ToolResult {
            content: content.into_iter().map(|block| block.0).collect(),
            structured: None,
            extra: None,
        })
    }

    /// Sets `structuredContent` from an object.
    pub fn structured(mut self, value: &impl Serialize) -> Result<Self> {
        self.0.structured = Some(serde_json::to_string(value)?);
        Ok(self)
    }

    /// Adds further members of the result, such as `_meta`, from an object.
    pub fn extra(mut self, members: &impl Serialize) -> Result<Self> {
        let mut extra: Map<String, Value> =
            serde_json::from_str(self.0.extra.as_deref().unwrap_or("{}"))?;
        extra.extend(serde_json::from_value::<Map<String, Value>>(
            serde_json::to_value(members)?,
        )?);
        self.0.extra = Some(serde_json::to_string(&extra)?);
        Ok(self)
    }

    /// Asks the agent to keep `data`, and to hand it back as [`call::state`](crate::call::state) (MCPL §8.3).
    /// A feature set with `rollback = true` has the host keep its state instead.
    pub fn state(
        self,
        checkpoint: &str,
        parent: Option<&str>,
        data: &impl Serialize,
    ) -> Result<Self> {
        self.extra(&json!({"state": {"checkpoint": checkpoint, "parent": parent, "data": serde_json::to_value(data)?}}))
    }
}

/// A type that a tool may return.
#[diagnostic::on_unimplemented(
    message = "a tool cannot return `{Self}`",
    note = "return `String`, `()`, `Content`, `Vec<Content>`, `Blob`, `Json<T>` or `Reply`, or a `Result` of one"
)]
pub trait Output {
    /// The tool's `outputSchema`, as JSON text.
    fn schema() -> Option<String> {
        None
    }

    fn into_reply(self) -> Result<Reply>;
}

impl Output for Reply {
    fn into_reply(self) -> Result<Reply> {
        Ok(self)
    }
}

impl Output for () {
    fn into_reply(self) -> Result<Reply> {
        Ok(Reply::new([]))
    }
}

impl Output for Vec<Content> {
    fn into_reply(self) -> Result<Reply> {
        Ok(Reply::new(self))
    }
}

macro_rules! one_block {
    ($($block:ty),*) => {$(
        impl Output for $block {
            fn into_reply(self) -> Result<Reply> {
                Ok(Reply::new([self.into()]))
            }
        }
    )*};
}

one_block!(Content, String, &str, Blob);

impl<T: Output, E: Into<Error>> Output for Result<T, E> {
    fn schema() -> Option<String> {
        T::schema()
    }

    fn into_reply(self) -> Result<Reply> {
        self.map_err(Into::into)?.into_reply()
    }
}

/// A typed result. The tool gets an `outputSchema`, and the value goes out as `structuredContent` and as text.
///
/// Most MCP revisions want an object there, so any other type goes out as `{"result": VALUE}`.
#[derive(Clone, Debug, PartialEq)]
pub struct Json<T>(pub T);

#[derive(Serialize, JsonSchema)]
struct Wrapped<T> {
    result: T,
}

impl<T: Serialize + JsonSchema + 'static> Output for Json<T> {
    fn schema() -> Option<String> {
        let schema = if is_object::<T>() {
            schema::of_output::<T>()
        } else {
            schema::of_output::<Wrapped<T>>()
        };
        Some(schema.to_value().to_string())
    }

    fn into_reply(self) -> Result<Reply> {
        let json = if is_object::<T>() {
            serde_json::to_string(&self.0)?
        } else {
            serde_json::to_string(&Wrapped { result: self.0 })?
        };
        let mut reply = Reply::new([Content::text(&json)]);
        reply.0.structured = Some(json);
        Ok(reply)
    }
}

/// The type decides, never the value, so that every result fits the one schema.
fn is_object<T: JsonSchema + 'static>() -> bool {
    thread_local! {
        static KNOWN: RefCell<BTreeMap<TypeId, bool>> = const { RefCell::new(BTreeMap::new()) };
    }
    let ask = || {
        schema::of_output::<T>()
            .get("type")
            .is_some_and(|kind| kind == "object")
    };
    KNOWN.with_borrow_mut(|known| *known.entry(TypeId::of::<T>()).or_insert_with(ask))
}
