//! The addresses of the installation itself: its hosts, its database and its bucket.

use url::Url;

use crate::blobs::BlobStore;
use crate::database::Backend;
use crate::{Result, Scope, Store};

/// Where a host takes connections.
#[derive(Clone, PartialEq)]
pub struct Listener {
    pub port: u16,
    /// The origin that agents dial, if a proxy stands before the host.
    pub origin: Option<String>,
}

/// A server of the installation.
pub struct Endpoint {
    /// A name or an IP address. It is `None` for a host of a cluster, whose machine may have
    /// addresses that not even it knows.
    pub host: Option<String>,
    pub port: u16,
}

impl Endpoint {
    fn of_url(text: &str) -> Option<Self> {
        let url = Url::parse(text).ok()?;
        Some(Self {
            host: Some(url.host_str()?.into()),
            port: url.port_or_known_default()?,
        })
    }
}

impl Store {
    /// Tells the other hosts of a listener of this one, for as long as this one has the store open.
    pub async fn add_listener(&self, listener: Listener) {
        {
            let mut own = self.0.listeners.lock();
            if own.contains(&listener) {
                return;
            }
            own.push(listener.clone());
        }
        let database = &self.0.database;
        // A host must be able to start on a full disk, where it is needed to free space.
        if let Err(error) = database
            .write(move |batch| batch.add_listener(&listener))
            .await
        {
            tracing::warn!("Cannot tell the other hosts where this one listens: {error}");
        }
    }
}

impl Scope {
    /// Every server of the installation that this host knows of.
    pub async fn endpoints(&self) -> Result<Vec<Endpoint>> {
        let store = &self.0.store;
        let mut listeners = store.database.read(|db| db.other_listeners()).await?;
        listeners.extend(store.listeners.lock().iter().cloned());
        let mut endpoints = Vec::new();
        for Listener { port, origin } in listeners {
            let host = (!store.database.is_shared()).then(|| "127.0.0.1".into());
            endpoints.push(Endpoint { host, port });
            endpoints.extend(origin.as_deref().and_then(Endpoint::of_url));
        }
        if let Backend::Postgres(server) = &store.database.host.backend {
            endpoints.extend(server.endpoints());
        }
        if let BlobStore::Bucket(bucket) = &store.blobs {
            endpoints.extend(Endpoint::of_url(bucket.endpoint()));
        }
        Ok(endpoints)
    }
}
