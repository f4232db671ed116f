//! The addresses of the installation itself: its hosts, its database and its bucket.

use url::Url;

use crate::blobs::BlobStore;
use crate::database::{Backend, Batch};
use crate::{Error, Result, Scope, Store};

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
    /// Notes a listener of this host. The future tells the other hosts, for as long as this one has
    /// the store open.
    pub fn add_listener(&self, listener: Listener) -> impl Future<Output = ()> + use<> {
        let mut own = self.0.listeners.lock();
        let is_new = !own.contains(&listener);
        if is_new {
            own.push(listener.clone());
        }
        let store = self.0.clone();
        async move {
            if !is_new {
                return;
            }
            let write = move |batch: &Batch| batch.add_listener(&listener);
            match store.database.write(write).await {
                Ok(()) | Err(Error::Closed) => {}
                // A host must be able to start on a full disk, where it is needed to free space.
                Err(error) => {
                    tracing::warn!("Cannot tell other hosts where this one listens: {error}")
                }
            }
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
