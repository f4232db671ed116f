//! What a surveyed server finds around it: a folder, the mock and perhaps a real database.

use std::{fs, path::PathBuf};

use rcgen::{KeyPair, PKCS_RSA_SHA256};
use serde::Deserialize;
use serde_json::Value;
use vivarium_backends::{MongoDb, Postgres};

use super::{entry::Entry, mock::Mock};
use crate::harness::Folder;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Service {
    /// A new database, in which these statements have run.
    Postgres(String),
    MongoDb,
}

/// It fills in the placeholders `$DIR`, `$RSA_KEY`, `$DATABASE_URL` and `$DATABASE_PORT`.
pub struct Stage {
    pub mock: Mock,
    /// The one port besides the mock's that a native server may reach.
    pub database_port: Option<u16>,
    dir: PathBuf,
    placeholders: Vec<(&'static str, String)>,
    _folder: Folder,
    _mongodb: Option<MongoDb>,
}

impl Stage {
    pub async fn set(entry: &Entry) -> Self {
        let folder = Folder::empty();
        let dir = folder.path().canonicalize().unwrap().join("work");
        let key = KeyPair::generate_for(&PKCS_RSA_SHA256).unwrap();
        let mut placeholders = vec![
            ("$DIR", dir.to_str().unwrap().to_owned()),
            ("$RSA_KEY", key.serialize_pem()),
        ];
        let mut mongodb = None;
        let database = entry.service.as_ref().map(|service| match service {
            Service::Postgres(statements) => {
                let postgres = Postgres::shared();
                let url = postgres.database();
                postgres.psql(&url, &format!("SET search_path = public; {statements}"));
                (url, postgres.port())
            }
            Service::MongoDb => {
                let started = mongodb.insert(MongoDb::start());
                (started.url(), started.port())
            }
        });
        if let Some((url, port)) = &database {
            placeholders.push(("$DATABASE_URL", url.clone()));
            placeholders.push(("$DATABASE_PORT", port.to_string()));
        }
        Self {
            mock: Mock::start(entry).await,
            database_port: database.map(|(_, port)| port),
            dir,
            placeholders,
            _folder: folder,
            _mongodb: mongodb,
        }
    }

    /// Leaves the entry's files in the folder, and nothing else.
    pub fn reset(&self, entry: &Entry) {
        let _ = fs::remove_dir_all(&self.dir);
        fs::create_dir(&self.dir).unwrap();
        for (name, text) in &entry.files {
            let file = self.dir.join(name);
            fs::create_dir_all(file.parent().unwrap()).unwrap();
            fs::write(file, self.fill(text)).unwrap();
        }
    }

    pub fn fill(&self, text: &str) -> String {
        let placeholders = self.placeholders.iter();
        placeholders.fold(text.into(), |text, (name, value)| text.replace(name, value))
    }

    pub fn fill_json(&self, value: &Value) -> Value {
        serde_json::from_str(&self.fill(&value.to_string())).unwrap()
    }
}
