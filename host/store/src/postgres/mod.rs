//! The driver for PostgreSQL: a server that the hosts of many machines share.

mod dialect;
mod hints;
mod passfile;
mod schema;
mod session;
mod settings;
mod tls;
mod url;
mod verifier;

use std::sync::Arc;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio_postgres_rustls::MakeRustlsConnect;

pub(crate) use dialect::{first_of, page_of, with_column};
use hints::Hints;
pub(crate) use session::Session;
pub use url::DatabaseUrl;

use crate::database::{Db, Host};
use crate::{Error, Result};

/// PostgreSQL slows every session down once a transaction has more savepoints than this.
pub(crate) const MAX_BATCH: usize = 64;
pub(crate) const NOW: &str =
    "SELECT CAST(floor(extract(epoch FROM clock_timestamp()) * 1000) AS BIGINT)";
/// For this long after a failure to connect, work fails at once. Otherwise each waiting task would
/// sit out a timeout.
const RESPITE: Duration = Duration::from_millis(100);

/// What one host's connections to the server share.
pub(crate) struct Server {
    url: DatabaseUrl,
    tls: MakeRustlsConnect,
    refused: Mutex<Option<(Instant, Error)>>,
    pub hints: Hints,
}

impl Server {
    pub fn new(url: DatabaseUrl) -> Result<Self> {
        Ok(Self {
            tls: url.tls.connector()?,
            url,
            refused: Mutex::default(),
            hints: Hints::default(),
        })
    }

    pub fn pool_size(&self) -> usize {
        self.url.pool_size
    }

    pub fn endpoints(&self) -> Vec<crate::Endpoint> {
        self.url.endpoints()
    }

    pub fn connect(&self, host: &Host) -> Result<Session> {
        if let Some((_, error)) = self
            .refused
            .lock()
            .as_ref()
            .filter(|(at, _)| at.elapsed() < RESPITE)
        {
            return Err(error.clone());
        }
        Session::open(self, host)
            .inspect_err(|error| *self.refused.lock() = Some((Instant::now(), error.clone())))
    }
}

/// Migrates the database, sets the host's clock by it and starts to listen for other hosts'
/// changes.
pub(crate) fn start(host: &Arc<Host>) -> Result<()> {
    let db = Db::connect(host)?;
    schema::migrate(&db)?;
    hints::start(db)
}
