//! The flags that put the store somewhere other than the data folder.

use std::{path::Path, str::FromStr};

use anyhow::Result;
use vivarium_store::{Location, Store};

/// They stay text until they are used, since clap would quote a bad value, password and all.
#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Storage")]
pub struct StorageFlags {
    /// Keep state in PostgreSQL: postgres://USER:PASSWORD@HOST/NAME [default: SQLite in the data
    /// folder]
    #[arg(
        long,
        value_name = "URL",
        env = "VIVARIUM_DATABASE",
        hide_env_values = true
    )]
    pub database: Option<String>,
    /// Keep blobs in s3://BUCKET/PREFIX or file:///PATH [default: the data folder]
    #[arg(
        long,
        value_name = "URL",
        env = "VIVARIUM_BLOBS",
        hide_env_values = true
    )]
    pub blobs: Option<String>,
}

impl StorageFlags {
    pub fn is_empty(&self) -> bool {
        given(&self.database).is_none() && given(&self.blobs).is_none()
    }

    pub fn location(&self, data: &Path) -> Result<Location> {
        Ok(Location {
            dir: data.into(),
            database: parse(&self.database)?,
            blobs: parse(&self.blobs)?,
        })
    }

    pub async fn open(&self, data: &Path) -> Result<Store> {
        Ok(Store::connect(&self.location(data)?).await?)
    }
}

/// A variable that is set to nothing is not set.
fn given(url: &Option<String>) -> Option<&str> {
    url.as_deref().filter(|url| !url.is_empty())
}

fn parse<T: FromStr>(url: &Option<String>) -> Result<Option<T>, T::Err> {
    given(url).map(str::parse).transpose()
}
