//! The operator's keys, which never enter the store.

use std::{
    fs, io,
    io::Write as _,
    path::{Path, PathBuf},
};

use aws_lc_rs::aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey};
use base64::{Engine as _, prelude::BASE64_STANDARD};
use parking_lot::RwLock;

use crate::{Error, Result};

const VARIABLE: &str = "VIVARIUM_KEY";

#[derive(Clone)]
pub(crate) struct Key(pub [u8; 32]);

impl Key {
    pub fn fresh() -> Self {
        let mut bytes = [0; 32];
        aws_lc_rs::rand::fill(&mut bytes).expect("the operating system provides random bytes");
        Self(bytes)
    }

    fn cipher(&self) -> RandomizedNonceKey {
        RandomizedNonceKey::new(&AES_256_GCM, &self.0).expect("AES-256 takes 32 bytes")
    }

    /// Encrypts a value. The result opens only in the same `context`, so it cannot be moved to
    /// another record.
    pub fn seal(&self, context: &str, plain: &[u8]) -> String {
        let mut sealed = plain.to_vec();
        let nonce = self
            .cipher()
            .seal_in_place_append_tag(Aad::from(context), &mut sealed)
            .expect("a short message");
        BASE64_STANDARD.encode([&nonce.as_ref()[..], &sealed].concat())
    }

    pub fn open(&self, context: &str, sealed: &str) -> Option<Vec<u8>> {
        let mut bytes = BASE64_STANDARD.decode(sealed).ok()?;
        let (nonce, rest) = bytes.split_first_chunk_mut::<NONCE_LEN>()?;
        Some(
            self.cipher()
                .open_in_place(Nonce::from(&*nonce), Aad::from(context), rest)
                .ok()?
                .to_vec(),
        )
    }
}

/// The operator's keys. The first one seals. The others only open, which lets hosts and backups lag
/// behind a rotation.
pub struct Keyring {
    /// The key file, or None if the keys came from the environment.
    file: Option<PathBuf>,
    keys: RwLock<Vec<Key>>,
}

impl Keyring {
    /// Reads the keys from `VIVARIUM_KEY` if it is set, or else from the file, which need not exist
    /// yet.
    pub fn find(file: &Path) -> Result<Self> {
        match std::env::var_os(VARIABLE).filter(|text| !text.is_empty()) {
            Some(text) => Ok(Self {
                file: None,
                keys: parse(&text.to_string_lossy(), VARIABLE)?.into(),
            }),
            None => Ok(Self {
                file: Some(file.into()),
                keys: read(file)?.into(),
            }),
        }
    }

    pub(crate) fn source(&self) -> String {
        self.file
            .as_ref()
            .map_or(VARIABLE.into(), |file| file.display().to_string())
    }

    /// The key that seals. This makes the key file if there is no key yet.
    pub(crate) fn current(&self) -> Result<Key> {
        let mut keys = self.keys.write();
        if let Some(file) = self.file.as_ref().filter(|_| keys.is_empty()) {
            // Another host may get there first, and then its key is the one.
            match write(file, &[Key::fresh()], false) {
                Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => {
                    return Err(failed(file, cause));
                }
                _ => *keys = read(file)?,
            }
        }
        keys.first()
            .cloned()
            .ok_or_else(|| Error::Host(format!("{} holds no key", self.source())))
    }

    /// Opens a value with any of the keys, and says whether that was the current one.
    pub(crate) fn open(&self, context: &str, sealed: &str) -> Result<Option<(Vec<u8>, bool)>> {
        let attempt = || {
            self.keys
                .read()
                .iter()
                .enumerate()
                .find_map(|(at, key)| Some((key.open(context, sealed)?, at == 0)))
        };
        match (attempt(), &self.file) {
            // Another host may have rotated it.
            (None, Some(file)) => *self.keys.write() = read(file)?,
            (opened, _) => return Ok(opened),
        }
        Ok(attempt())
    }

    /// Puts a new key at the head of the file.
    pub(crate) fn rotate(&self) -> Result<()> {
        let Some(file) = &self.file else {
            let how = format!(
                "the key comes from {VARIABLE}. To rotate it, start the host with {VARIABLE}=NEW,OLD"
            );
            return Err(Error::Refused(how));
        };
        let mut keys = self.keys.write();
        // Two hosts that rotated at once would each drop the other's key.
        let _alone = lock_folder_of(file).map_err(|cause| failed(file, cause))?;
        let rotated = [vec![Key::fresh()], read(file)?].concat();
        write(file, &rotated, true).map_err(|cause| failed(file, cause))?;
        *keys = rotated;
        Ok(())
    }
}

fn parse(text: &str, source: &str) -> Result<Vec<Key>> {
    // A file that was joined from several may have a byte order mark before each key.
    let words = text
        .split(|c: char| c.is_whitespace() || matches!(c, ',' | '\u{feff}'))
        .filter(|word| !word.is_empty());
    let keys = words.map(|word| Some(Key(BASE64_STANDARD.decode(word).ok()?.try_into().ok()?)));
    match keys.collect::<Option<Vec<_>>>() {
        Some(keys) if !keys.is_empty() => Ok(keys),
        _ => Err(Error::Host(format!(
            "{source} must hold keys of 32 bytes in base64. To make one: openssl rand -base64 32"
        ))),
    }
}

fn read(file: &Path) -> Result<Vec<Key>> {
    match fs::read(file) {
        Ok(bytes) => {
            let text = vivarium_protocol::text::decode(&bytes)
                .map_err(|cause| failed(file, cause.into()))?;
            parse(&text, &file.display().to_string())
        }
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(Vec::new()),
        Err(cause) => Err(failed(file, cause)),
    }
}

fn lock_folder_of(file: &Path) -> io::Result<fs::File> {
    let file = fs::canonicalize(file)?;
    let folder = fs::File::open(file.parent().unwrap_or(&file))?;
    folder
        .try_lock()
        .map_err(|_| io::Error::other("another host is rotating it; try again"))?;
    Ok(folder)
}

/// Writes the key file, and syncs it and its folder before anything is sealed under it.
fn write(file: &Path, keys: &[Key], replaces: bool) -> io::Result<()> {
    let file = fs::canonicalize(file).or_else(|_| std::path::absolute(file))?;
    let folder = file.parent().unwrap_or(&file);
    let mut new = tempfile::NamedTempFile::new_in(folder)?;
    for key in keys {
        writeln!(new, "{}", BASE64_STANDARD.encode(key.0))?;
    }
    new.as_file().sync_all()?;
    if replaces {
        new.persist(&file)?;
    } else {
        new.persist_noclobber(&file)?;
    }
    fs::File::open(folder)?.sync_all()
}

fn failed(file: &Path, cause: io::Error) -> Error {
    Error::Host(format!(
        "cannot use the key file {}: {cause}",
        file.display()
    ))
}
