//! Durable keys and values, private to the deployment. A call sees its own writes at once.
//!
//! The functions here keep JSON in the default bucket. A [`Bucket`] also keeps raw bytes.

use serde::{Serialize, de::DeserializeOwned};

pub use crate::host::store::Entry;
use crate::{Context as _, Result, host::store};

/// How many entries a scan asks for at once.
const PAGE: u32 = 256;

pub fn get<T: DeserializeOwned>(key: &str) -> Result<Option<T>> {
    Bucket::DEFAULT.get(key)
}

pub fn set(key: &str, value: &(impl Serialize + ?Sized)) -> Result<()> {
    Bucket::DEFAULT.set(key, value)
}

pub fn delete(key: &str) -> Result<()> {
    Bucket::DEFAULT.delete(key)
}

pub fn scan(prefix: &str) -> Scan<'static> {
    Bucket::DEFAULT.scan(prefix)
}

/// A space of keys. A name has at most 128 bytes, a key 1,024 and a value 1 MiB.
#[derive(Clone, Copy, Debug)]
pub struct Bucket<'a>(&'a str);

impl<'a> Bucket<'a> {
    pub const DEFAULT: Self = Self("");

    pub const fn new(name: &'a str) -> Self {
        Self(name)
    }

    pub fn get<T: DeserializeOwned>(self, key: &str) -> Result<Option<T>> {
        self.get_bytes(key)?
            .map(|value| decode(key, &value))
            .transpose()
    }

    pub fn set(self, key: &str, value: &(impl Serialize + ?Sized)) -> Result<()> {
        self.set_bytes(key, &serde_json::to_vec(value)?)
    }

    pub fn get_bytes(self, key: &str) -> Result<Option<Vec<u8>>> {
        Ok(store::get(self.0, key)?)
    }

    pub fn set_bytes(self, key: &str, value: &[u8]) -> Result<()> {
        Ok(store::set(self.0, key, value)?)
    }

    pub fn delete(self, key: &str) -> Result<()> {
        Ok(store::delete(self.0, key)?)
    }

    /// The entries whose keys start with `prefix`, in byte order, fetched a page at a time.
    pub fn scan(self, prefix: &str) -> Scan<'a> {
        Scan {
            bucket: self.0,
            prefix: prefix.into(),
            after: None,
            page: Vec::new().into_iter(),
            ended: false,
        }
    }
}

impl Entry {
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        decode(&self.key, &self.value)
    }
}

fn decode<T: DeserializeOwned>(key: &str, value: &[u8]) -> Result<T> {
    serde_json::from_slice(value).context(format_args!(
        "the value stored under {key:?} is not of the expected type"
    ))
}

/// An iterator over entries. It ends after an error.
#[must_use = "a scan reads nothing until it is iterated"]
pub struct Scan<'a> {
    bucket: &'a str,
    prefix: String,
    after: Option<String>,
    page: std::vec::IntoIter<Entry>,
    ended: bool,
}

impl Scan<'_> {
    /// Starts after this key, to resume an earlier scan.
    pub fn after(self, key: impl Into<String>) -> Self {
        Self {
            after: Some(key.into()),
            ..self
        }
    }
}

impl Iterator for Scan<'_> {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Self::Item> {
        if self.page.len() == 0 && !self.ended {
            let page = store::scan(self.bucket, &self.prefix, self.after.as_deref(), PAGE);
            self.after = page
                .as_ref()
                .ok()
                .and_then(|page| page.last())
                .map(|entry| entry.key.clone());
            self.ended = self.after.is_none();
            match page {
                Ok(page) => self.page = page.into_iter(),
                Err(error) => return Some(Err(error.into())),
            }
        }
        self.page.next().map(Ok)
    }
}
