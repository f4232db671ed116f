//! A client's configuration file, edited so that all but one entry stays as it was.

use std::{
    fs,
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context as _, Result, anyhow, bail, ensure};
use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstObject, CstObjectProp, CstRootNode},
};
use serde_json::Value;

use super::client::Client;

const MAX_BYTES: u64 = 64 << 20;
/// A file that starts with a byte order mark is written back with one.
const BOM: &str = "\u{feff}";
/// JSON with comments and trailing commas. No client reads anything looser.
const DIALECT: ParseOptions = ParseOptions {
    allow_comments: true,
    allow_trailing_commas: true,
    allow_loose_object_property_names: false,
    allow_missing_commas: false,
    allow_single_quoted_strings: false,
    allow_hexadecimal_numbers: false,
    allow_unary_plus_numbers: false,
    allow_bare_decimal_point_numbers: false,
    allow_non_finite_numbers: false,
    allow_extended_string_escapes: false,
};

/// One name's entry in one client's file.
pub struct Entry {
    client: Client,
    name: String,
    /// The file's path past any links, which must stay links.
    file: PathBuf,
    text: String,
    root: CstRootNode,
    found: Option<CstObjectProp>,
}

#[derive(PartialEq)]
pub enum EntryOwner {
    Nobody,
    /// `add` wrote the entry, which now has these arguments.
    Us(Value),
    Another,
}

impl Entry {
    pub fn open(client: Client, file: &Path, name: &str) -> Result<Self> {
        Self::read(client, file, name).map_err(|error| {
            anyhow!(
                "{}: {error:#}\n  {client}'s configuration was left as it is. Put that right, and try again.",
                file.display()
            )
        })
    }

    fn read(client: Client, file: &Path, name: &str) -> Result<Self> {
        let file = real(file)?;
        let text = match fs::metadata(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => String::new(),
            found => {
                let found = found?;
                ensure!(
                    found.is_file() && found.len() <= MAX_BYTES,
                    "it is not a regular file of at most 64 MiB"
                );
                ensure!(!found.permissions().readonly(), "it is read-only");
                let text = String::from_utf8(fs::read(&file)?)
                    .ok()
                    .filter(|text| !text.contains('\0'));
                text.context("it is not UTF-8 text")?
            }
        };
        let root = CstRootNode::parse(vivarium_protocol::text::without_bom(&text), &DIALECT)?;
        let top = root
            .value()
            .map(|top| top.as_object().context("it does not hold a JSON object"))
            .transpose()?;
        let member = client.member();
        let servers = only(top, member)?.map(|servers| {
            servers
                .object_value()
                .context(format!("\"{member}\" is not an object"))
        });
        let found = only(servers.transpose()?, name)?;
        Ok(Self {
            client,
            name: name.into(),
            file,
            text,
            root,
            found,
        })
    }

    /// An entry is ours if it runs a plugin in `folder`.
    pub fn owner(&self, folder: &Path) -> EntryOwner {
        let Some(found) = &self.found else {
            return EntryOwner::Nobody;
        };
        let entry = found
            .value()
            .and_then(|entry| entry.to_serde_value())
            .unwrap_or_default();
        let args = &entry["args"];
        let is_ours = args[0] == "run"
            && args[1]
                .as_str()
                .is_some_and(|file| Path::new(file).starts_with(folder));
        if is_ours {
            EntryOwner::Us(args.clone())
        } else {
            EntryOwner::Another
        }
    }

    /// What the user has added to an entry of ours stays. Another's is replaced whole.
    pub fn write(self, folder: &Path, command: &str, args: &[String]) -> Result<()> {
        let transport = self
            .client
            .names_transport()
            .then(|| ("type".to_owned(), "stdio".into()));
        let args = CstInputValue::Array(args.iter().map(|arg| arg.as_str().into()).collect());
        let members = transport
            .into_iter()
            .chain([("command".into(), command.into()), ("args".into(), args)]);
        let members: Vec<(String, CstInputValue)> = members.collect();
        match (&self.found, self.owner(folder)) {
            (Some(found), EntryOwner::Us(_)) => {
                let entry = found.object_value_or_set();
                for (key, value) in members {
                    match entry.get(&key) {
                        Some(member) => member.set_value(value),
                        None => {
                            entry.append(&key, value);
                        }
                    }
                }
            }
            (Some(found), _) => found.set_value(CstInputValue::Object(members)),
            (None, _) => {
                let servers = self
                    .root
                    .object_value_or_set()
                    .object_value_or_set(self.client.member());
                servers.append(&self.name, CstInputValue::Object(members));
            }
        }
        self.save()
    }

    pub fn remove(mut self) -> Result<()> {
        if let Some(found) = self.found.take() {
            found.remove();
        }
        self.save()
    }

    fn save(self) -> Result<()> {
        let text = format!(
            "{}{}",
            if self.text.starts_with(BOM) { BOM } else { "" },
            self.root
        );
        if text == self.text {
            return Ok(());
        }
        super::save(&self.file, text.as_bytes())
            .with_context(|| format!("cannot write {}", self.file.display()))
    }
}

/// The member with this name. It refuses two, since readers differ on which of them counts.
fn only(object: Option<CstObject>, name: &str) -> Result<Option<CstObjectProp>> {
    let members = object.into_iter().flat_map(|object| object.properties());
    let mut named = members.filter(|member| member.decoded_name().as_deref() == Some(name));
    let first = named.next();
    ensure!(named.next().is_none(), "\"{name}\" appears twice");
    Ok(first)
}

/// Follows links, even to a file that does not exist yet.
fn real(file: &Path) -> Result<PathBuf> {
    let mut file = file.to_owned();
    for _ in 0..40 {
        let Ok(target) = fs::read_link(&file) else {
            return Ok(file);
        };
        file.pop();
        file.push(target);
    }
    bail!("its links form a loop")
}
