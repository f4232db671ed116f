//! The ports on which the hosts of a store listen.

use crate::database::{Batch, Db};
use crate::{Listener, Result};

impl Db {
    fn listeners_by_host(&self) -> Result<Vec<(String, i64, String)>> {
        self.all("SELECT host, port, origin FROM listeners", (), |row| {
            row.try_into()
        })
    }

    /// The listeners of the other hosts that have the store open.
    pub fn other_listeners(&self) -> Result<Vec<Listener>> {
        let mut listeners = Vec::new();
        for (host, port, origin) in self.listeners_by_host()? {
            if host != self.host.id
                && let Ok(port) = port.try_into()
                && self.is_present(&host)?
            {
                let origin = Some(origin).filter(|origin| !origin.is_empty());
                listeners.push(Listener { port, origin });
            }
        }
        Ok(listeners)
    }
}

impl Batch {
    /// Also forgets the listeners of the hosts that have gone.
    pub fn add_listener(&self, listener: &Listener) -> Result<()> {
        for (host, ..) in self.listeners_by_host()? {
            if host != self.host.id && !self.is_present(&host)? {
                self.send("DELETE FROM listeners WHERE host = ?", [&host])?;
            }
        }
        let sql = "INSERT INTO listeners (host, port, origin) VALUES (?, ?, ?)
                   ON CONFLICT (host, port) DO NOTHING";
        let origin = listener.origin.as_deref().unwrap_or_default();
        self.send(sql, (&self.host.id, i64::from(listener.port), origin))
    }
}
