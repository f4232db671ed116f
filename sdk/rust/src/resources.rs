//! What [`resource`](crate::resource) and [`resource_list`](crate::resource_list) functions return.

use serde::Serialize;

use crate::{
    Result,
    export::handler::Outcome,
    exports::resources::{self, Body},
    host::offering::ResourceEntry,
};

/// A resource returns a `Vec` of these, a `String`, or a `Vec<u8>`. An `Option` that is `None` means not found.
#[derive(Clone, Debug)]
#[must_use]
pub struct Contents(pub(crate) resources::Contents);

impl Contents {
    pub fn text(text: impl Into<String>) -> Self {
        Self::new(Body::Text(text.into()))
    }

    pub fn binary(bytes: impl Into<Vec<u8>>) -> Self {
        Self::new(Body::Binary(bytes.into()))
    }

    fn new(body: Body) -> Self {
        Self(resources::Contents {
            uri: None,
            mime_type: None,
            body,
            extra: None,
        })
    }

    /// For a part of what was asked for, such as a file in a folder.
    pub fn uri(self, uri: impl Into<String>) -> Self {
        Self(resources::Contents {
            uri: Some(uri.into()),
            ..self.0
        })
    }

    pub fn mime_type(self, mime_type: impl Into<String>) -> Self {
        Self(resources::Contents {
            mime_type: Some(mime_type.into()),
            ..self.0
        })
    }
}

/// A resource's whole result.
#[derive(Clone, Debug)]
#[must_use]
pub struct Reading(pub(crate) resources::Reading);

impl Reading {
    pub fn new(parts: impl IntoIterator<Item = Contents>) -> Self {
        Self(resources::Reading {
            contents: parts.into_iter().map(|part| part.0).collect(),
            extra: None,
        })
    }

    /// Sets further members of the result, such as `_meta` or `ttlMs`, from an object.
    pub fn extra(self, members: &impl Serialize) -> Result<Self> {
        Ok(Self(resources::Reading {
            extra: Some(serde_json::to_string(members)?),
            ..self.0
        }))
    }
}

/// A resource that exists now. Its URI must fit one of the plugin's templates.
#[derive(Clone, Debug)]
#[must_use]
pub struct Entry(pub(crate) ResourceEntry);

impl Entry {
    pub fn new(uri: impl Into<String>, name: impl Into<String>) -> Self {
        Self(ResourceEntry {
            uri: uri.into(),
            name: name.into(),
            description: None,
            feature_set: None,
            mime_type: None,
            extra: None,
        })
    }

    pub fn description(self, description: impl Into<String>) -> Self {
        Self(ResourceEntry {
            description: Some(description.into()),
            ..self.0
        })
    }

    pub fn mime_type(self, mime_type: impl Into<String>) -> Self {
        Self(ResourceEntry {
            mime_type: Some(mime_type.into()),
            ..self.0
        })
    }
}

/// Some entries, and the cursor that the function gets to list the rest. A `Vec<Entry>` is a last page.
#[derive(Clone, Debug)]
pub struct Page {
    pub entries: Vec<Entry>,
    pub next_cursor: Option<String>,
}

macro_rules! outcomes {
    ($($from:ty => $to:ty: $convert:expr,)*) => {$(
        impl Outcome<$to> for $from {
            fn into_result(self) -> Result<$to> {
                Ok($convert(self))
            }
        }
    )*};
}

outcomes! {
    Reading => Reading: std::convert::identity,
    Vec<Contents> => Reading: Reading::new,
    Contents => Reading: |contents| Reading::new([contents]),
    String => Reading: |text| Reading::new([Contents::text(text)]),
    Vec<u8> => Reading: |bytes| Reading::new([Contents::binary(bytes)]),
    Page => Page: std::convert::identity,
    Vec<Entry> => Page: |entries| Page { entries, next_cursor: None },
}

impl<T: Outcome<Reading>> Outcome<Reading> for Option<T> {
    fn into_result(self) -> Result<Reading> {
        self.map_or(Ok(Reading::new([])), T::into_result)
    }
}
