//! Putting the store somewhere other than the data folder.

use std::{path::Path, str::FromStr};

use anyhow::Result;
use vivarium_store::{Location, Store};

/// The URLs of the database and of the blobs. What has no URL is in the data folder.
#[derive(Clone, Default)]
pub struct Storage {
    database: Option<String>,
    blobs: Option<String>,
}

impl Storage {
    /// An empty URL counts as none, since that is how a variable is often unset.
    pub fn new(database: Option<String>, blobs: Option<String>) -> Self {
        Self {
            database: database.filter(|url| !url.is_empty()),
            blobs: blobs.filter(|url| !url.is_empty()),
        }
    }

    pub fn is_in_data_folder(&self) -> bool {
        self.database.is_none() && self.blobs.is_none()
    }

    pub fn location(&self, data: &Path) -> Result<Location> {
        Ok(Location {
            dir: data.into(),
            database: parse(self.database.as_deref())?,
            blobs: parse(self.blobs.as_deref())?,
        })
    }

    pub async fn open(&self, data: &Path) -> Result<Store> {
        Ok(Store::connect(&self.location(data)?).await?)
    }
}

fn parse<T: FromStr>(url: Option<&str>) -> Result<Option<T>, T::Err> {
    url.map(str::parse).transpose()
}
