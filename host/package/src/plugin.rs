use std::{
    borrow::Cow,
    fmt,
    path::{Path, PathBuf},
};

use vivarium_policy::{Manifest, Surface};
use vivarium_protocol::Digest;
use wasm_encoder::{ComponentSection as _, CustomSection};

use crate::{
    Error, Kind, Problem, RemoteAddress, cache_dir, file, kind,
    outline::{Outline, Slot},
    remote, sections,
};

/// The size of the largest plugin file.
pub const MAX_PLUGIN_BYTES: u64 = 256 << 20;
/// Parsed, a surface takes many times this in the host's memory.
const MAX_SURFACE_BYTES: usize = 8 << 20;

const MANIFEST: &str = "vivarium:manifest";
const SURFACE: &str = "vivarium:surface";
const ATTACHMENT: &str = "vivarium:attachment";

/// A component whose manifest and surface agree. Its code has not been validated: compiling does
/// that.
pub struct Plugin {
    /// The whole file, or its outline if it is `unread`.
    component: Vec<u8>,
    unread: Option<Unread>,
    /// The digest of the whole file, so it covers the manifest too.
    pub digest: Digest,
    /// The digest of [`code_of`] the bytes.
    pub code_digest: Digest,
    pub kind: Kind,
    /// A [stand-in](Manifest::stand_in) if the file has none.
    pub manifest: Manifest,
    /// Empty unless the file [has an offering](Self::has_offering).
    pub surface: Surface,
    /// Whether the file says what the plugin offers. Otherwise only the running plugin can, and its
    /// answer may depend on its flags.
    pub has_offering: bool,
    /// The address of a plugin of [`Kind::Remote`].
    pub remote: Option<RemoteAddress>,
}

/// A file that is known from its outline.
struct Unread {
    path: PathBuf,
    size: usize,
    attachment_size: usize,
}

impl Plugin {
    /// Like [`read`](Self::read), but a large file that has been seen before is read only if its
    /// [bytes](Self::bytes) are asked for.
    pub fn open(path: &Path) -> Result<Self, Error> {
        let Some(slot) = cache_dir().ok().and_then(|cache| Slot::of(path, &cache)) else {
            return Self::read(path);
        };
        if let Some(outline) = slot.read() {
            let unread = Some(Unread {
                path: path.into(),
                size: slot.size,
                attachment_size: outline.attachment_size,
            });
            let outlined = Self::parse(outline.component, &label_of(path));
            return Ok(Self {
                unread,
                digest: outline.digest,
                code_digest: outline.code_digest,
                ..outlined.map_err(|problem| problem.at(path))?
            });
        }
        let plugin = Self::read(path)?;
        // A library's tools come from its types, and an adapted module is no longer its file.
        if plugin.kind != Kind::Library && plugin.size() == slot.size {
            let outline = Outline {
                digest: plugin.digest,
                code_digest: plugin.code_digest,
                attachment_size: attachment_of(&plugin.component).len(),
                component: sections::outline(&plugin.component, &[MANIFEST, SURFACE])?,
            };
            if let Err(cause) = slot.write(path, &outline) {
                tracing::debug!("Cannot write a plugin's outline to the cache: {cause}");
            }
        }
        Ok(plugin)
    }

    /// Reads a regular file of at most [`MAX_PLUGIN_BYTES`].
    pub fn read(path: &Path) -> Result<Self, Error> {
        let label = label_of(path);
        let plugin =
            file::read(path, MAX_PLUGIN_BYTES).and_then(|bytes| Self::parse(bytes, &label));
        plugin.map_err(|problem| match problem {
            Problem::Missing => Problem::no_plugin(path).at(path),
            other => other.at(path),
        })
    }

    pub fn at(address: &RemoteAddress) -> Self {
        Self::remote(address.clone(), "")
    }

    fn remote(address: RemoteAddress, label: &str) -> Self {
        let component = address.file();
        let digest = Digest::of(&component);
        Self {
            component,
            unread: None,
            digest,
            code_digest: digest,
            kind: Kind::Remote,
            manifest: address.manifest(label),
            surface: Surface::default(),
            has_offering: false,
            remote: Some(address),
        }
    }

    pub fn from_bytes(bytes: Vec<u8>) -> Result<Self, Error> {
        Self::labelled(bytes, "")
    }

    /// If the component has no manifest, it is named after `label`.
    pub fn labelled(bytes: Vec<u8>, label: &str) -> Result<Self, Error> {
        Ok(Self::parse(bytes, label)?)
    }

    /// The whole file. This fails only for a plugin from [`open`](Self::open).
    pub fn bytes(&self) -> Result<Cow<'_, [u8]>, Error> {
        let Some(Unread { path, .. }) = &self.unread else {
            return Ok(Cow::Borrowed(&self.component));
        };
        let whole = Self::read(path)?;
        if whole.digest != self.digest {
            return Err(Problem::Changed.at(path));
        }
        Ok(whole.component.into())
    }

    pub fn size(&self) -> usize {
        let unread = self.unread.as_ref();
        unread.map_or(self.component.len(), |unread| unread.size)
    }

    /// The size of its attachment, if the file has not been read.
    pub fn unread_attachment_size(&self) -> Option<usize> {
        Some(self.unread.as_ref()?.attachment_size)
    }

    /// Whether the running plugin may list tools or prompts that its file does not.
    pub fn may_list_more(&self) -> bool {
        !self.has_offering || self.manifest.dynamic
    }

    /// The names of what the component imports.
    pub fn imports(&self) -> Vec<String> {
        let mut names = Vec::new();
        // A damaged component is reported when it is compiled.
        let _ = sections::each_import(&self.component, |name| names.push(name.into()));
        names
    }

    fn parse(bytes: Vec<u8>, label: &str) -> Result<Self, Problem> {
        check_size(&bytes)?;
        let bytes = kind::adapt(bytes)?;
        let kind = Kind::of(&bytes)?;
        let (mut manifest, mut surface, mut attachment, mut address) = (None, None, None, None);
        sections::each_custom(&bytes, |custom| {
            let (section, slot) = match custom.name {
                MANIFEST => (MANIFEST, &mut manifest),
                SURFACE => (SURFACE, &mut surface),
                ATTACHMENT => (ATTACHMENT, &mut attachment),
                remote::SECTION => (remote::SECTION, &mut address),
                _ => return Ok(()),
            };
            // With two such sections, the operator and the host might each believe a different one.
            if slot.replace(custom.data).is_some() {
                return Err(bad(section, "appears twice"));
            }
            Ok(())
        })?;
        if let Some(address) = address {
            let address = RemoteAddress::in_file(address, &bytes);
            let address = address.ok_or_else(|| bad(remote::SECTION, "is invalid"))?;
            return Ok(Self::remote(address, label));
        }
        let manifest = match manifest {
            Some(text) => {
                Manifest::parse(str::from_utf8(text).map_err(|_| bad(MANIFEST, "is not UTF-8"))?)
                    .map_err(Problem::EmbeddedManifest)?
            }
            // With no exports at all, it is more likely a plugin that was cut short than a library.
            None if kind == Kind::Native || !has_exports(&bytes) => {
                return Err(Problem::NoManifest);
            }
            None => Manifest::stand_in(label),
        };
        if manifest.home && kind != Kind::Command {
            let fault = "asks for a home, which only a server on standard input can have";
            return Err(bad(MANIFEST, fault));
        }
        if surface.is_some_and(|surface| surface.len() > MAX_SURFACE_BYTES) {
            return Err(bad(
                SURFACE,
                format!("is larger than {} MiB", MAX_SURFACE_BYTES >> 20),
            ));
        }
        let has_offering = !kind.is_server();
        let surface = match surface {
            _ if !has_offering => Surface::default(),
            Some(json) => serde_json::from_slice(json)
                .map_err(|error| bad(SURFACE, format!("is invalid: {error}")))?,
            None if kind == Kind::Native || !has_exports(&bytes) => {
                return Err(bad(SURFACE, "is missing"));
            }
            None => Surface::default(),
        };
        let is_library =
            kind == Kind::Library && surface == Surface::default() && has_exports(&bytes);
        let surface = if is_library {
            crate::library::surface(&bytes)?
        } else {
            surface
        };
        surface.check(&manifest).map_err(Problem::Surface)?;
        let (code, rest) = bytes.split_at(code_of(&bytes).len());
        let (code_digest, digest) = Digest::of_start_and_whole(code, rest);
        Ok(Self {
            digest,
            code_digest,
            component: bytes,
            unread: None,
            kind,
            manifest,
            surface,
            has_offering,
            remote: None,
        })
    }
}

impl fmt::Debug for Plugin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Plugin({} {})", self.manifest.name, self.digest)
    }
}

/// Makes a plugin file from a component, replacing any manifest and surface that it already has.
pub fn embed(component: &[u8], manifest_text: &str, surface: &Surface) -> Result<Vec<u8>, Error> {
    let manifest = Manifest::parse(manifest_text).map_err(Problem::Manifest)?;
    surface.check(&manifest).map_err(Problem::Surface)?;
    let surface = serde_json::to_vec(surface)
        .map_err(|error| bad(SURFACE, format!("cannot be written: {error}")))?;

    let mut plugin = Vec::with_capacity(component.len() + manifest_text.len() + surface.len() + 64);
    let mut copied = 0;
    sections::each_custom(component, |custom| {
        if matches!(custom.name, MANIFEST | SURFACE) {
            plugin.extend_from_slice(&component[copied..custom.span.start]);
            copied = custom.span.end;
        }
        Ok(())
    })?;
    plugin.extend_from_slice(&component[copied..]);
    for (name, data) in [(MANIFEST, manifest_text.as_bytes()), (SURFACE, &surface)] {
        CustomSection {
            name: name.into(),
            data: data.into(),
        }
        .append_to_component(&mut plugin);
    }
    check_size(&plugin)?;
    Ok(plugin)
}

fn label_of(path: &Path) -> Cow<'_, str> {
    path.file_stem().unwrap_or_default().to_string_lossy()
}

fn has_exports(component: &[u8]) -> bool {
    let mut count = 0;
    sections::each_export(component, |_| count += 1).is_ok() && count > 0
}

/// A plugin file without the sections that [`embed`] put at its end. This is what is compiled, so
/// that code is compiled once for building and running, and not again for another manifest.
pub fn code_of(plugin: &[u8]) -> &[u8] {
    let mut ours = Vec::new();
    let listed = sections::each_custom(plugin, |custom| {
        ours.extend(matches!(custom.name, MANIFEST | SURFACE | ATTACHMENT).then_some(custom.span));
        Ok(())
    });
    let peel = |end, span: &std::ops::Range<usize>| if span.end == end { span.start } else { end };
    listed.map_or(plugin, |()| {
        &plugin[..ours.iter().rev().fold(plugin.len(), peel)]
    })
}

/// Adds data for the guest to read, which [`code_of`] leaves out: wrapped servers share one
/// compiled runtime.
pub(crate) fn attach(component: &mut Vec<u8>, data: &[u8]) {
    CustomSection {
        name: ATTACHMENT.into(),
        data: data.into(),
    }
    .append_to_component(component);
}

/// Returns a plugin file's attachment, which is empty if it has none.
pub fn attachment_of(plugin: &[u8]) -> &[u8] {
    let mut found = None;
    let listed = sections::each_custom(plugin, |custom| {
        found = found.or((custom.name == ATTACHMENT).then_some(custom.data));
        Ok(())
    });
    listed.ok().and(found).unwrap_or_default()
}

fn check_size(bytes: &[u8]) -> Result<(), Problem> {
    if bytes.len() as u64 > MAX_PLUGIN_BYTES {
        Err(Problem::TooLarge {
            limit: MAX_PLUGIN_BYTES,
        })
    } else {
        Ok(())
    }
}

fn bad(section: &'static str, fault: impl Into<String>) -> Problem {
    Problem::BadSection {
        section,
        fault: fault.into(),
    }
}
