use std::{
    io,
    path::{Path, PathBuf},
};

use vivarium_policy::{ManifestError, SurfaceError};

/// Why a plugin could not be read or built. The message holds the whole cause, so there is no
/// `source`.
#[derive(Debug, thiserror::Error)]
#[error("{}{problem}", path.as_ref().map(|path| format!("{}: ", path.display())).unwrap_or_default())]
pub struct Error {
    /// The file or folder at fault, when there is one.
    pub path: Option<PathBuf>,
    pub problem: Box<Problem>,
}

#[derive(Debug, thiserror::Error)]
pub enum Problem {
    #[error(
        "no such file\n  Check the path. To make a plugin file from its source:  vivarium build DIR"
    )]
    Missing,
    #[error("no such file\n  Did you mean {}?", .0.display())]
    Misnamed(PathBuf),
    #[error("a package has to be made a plugin first\n  To do that:  vivarium wrap {0}")]
    Unwrapped(String),
    #[error(
        "this is an address, and no file\n  A server's address starts with https://, http://, wss://, ws:// or mcpl://, and a registry's with oci://."
    )]
    Address,
    #[error("that is not the address of a server: {0}")]
    BadAddress(String),
    #[error(
        "this address names a plugin file, and no server\n  Download the file first, or push it to a registry and name its oci:// reference."
    )]
    FileAtAddress,
    #[error(
        "this is a folder, not a plugin file\n  If it holds a plugin's source, run `vivarium build` in it and name the .wasm file that it makes."
    )]
    Folder,
    #[error("this is not a regular file\n  Save its contents to a file, and name that.")]
    Special,
    #[error("the file is larger than the limit of {} MiB", .limit >> 20)]
    TooLarge { limit: u64 },
    #[error("cannot read it: {0}")]
    Unreadable(io::Error),
    #[error("the file is empty\n  Build or download it again.")]
    Empty,
    #[error(
        "this is a text file, not a WebAssembly component\n  A plugin is the .wasm file that `vivarium build` makes."
    )]
    Text,
    #[error(
        "this is not a WebAssembly component\n  A plugin is the .wasm file that `vivarium build` makes."
    )]
    NotWasm,
    #[error(
        "this is a core WebAssembly module, not a component\n  Build it with `vivarium build`, which targets wasm32-wasip2."
    )]
    CoreModule,
    #[error(
        "this WASI preview-1 module cannot be made a component: {0}\n  Build it for wasm32-wasip2."
    )]
    Unadaptable(String),
    #[error(
        "the component's exports cannot be read as WIT: {0}\n  Name a component that was built from a WIT world."
    )]
    NoWit(String),
    #[error(
        "the component is truncated: it ends in the middle of a section\n  Build or download it again."
    )]
    Truncated,
    #[error("the component is damaged: {0}\n  Build or download it again.")]
    Damaged(String),
    #[error("the file changed while it was being read\n  Try again.")]
    Changed,
    #[error(
        "this component has no manifest\n  Run `vivarium build` in the plugin's folder to embed its plugin.toml, and name the file that it makes."
    )]
    NoManifest,
    #[error("the plugin's `{section}` section {fault}\n  Build it again with `vivarium build`.")]
    BadSection {
        section: &'static str,
        fault: String,
    },
    #[error("{0}")]
    Manifest(ManifestError),
    #[error(
        "its embedded manifest is invalid: {0}\n  If a later version of Vivarium built it, it may need that version."
    )]
    EmbeddedManifest(ManifestError),
    #[error("the plugin's code and its manifest disagree: {0}")]
    Surface(SurfaceError),
    #[error("the plugin's code and its manifest disagree:\n  {}", .0.join("\n  "))]
    Disagreement(Vec<String>),
    #[error("there is already something here\n  Name a folder that is empty or does not exist.")]
    Occupied,
    #[error(
        "a plugin cannot be named after this folder\n  Start with a letter, and use up to 48 ASCII letters, digits, spaces, `-` and `_`."
    )]
    Unnameable,
    #[error("no such folder\n  Name the folder that holds the plugin's plugin.toml.")]
    NoFolder,
    #[error(
        "there is no plugin.toml here\n  Name the folder that holds the plugin's source and its plugin.toml. To make one:  vivarium new NAME --lang LANG"
    )]
    NoProject,
    #[error("the file is not UTF-8 text\n  Save it as UTF-8.")]
    NotUtf8,
    #[error(
        "there is no source that Vivarium can build\n  It looks for one of these beside plugin.toml: {markers}\n  For another language, put `command` and `output` under [build] in plugin.toml."
    )]
    NoToolchain { markers: String },
    #[error(
        "building this plugin needs {what}, which is not installed\n  To install it:  {install}"
    )]
    NotInstalled {
        what: &'static str,
        install: &'static str,
    },
    #[error("cannot write {}: {error}", .path.display())]
    Unwritable { path: PathBuf, error: io::Error },
    #[error("there is no home folder for a cache\n  Name one with VIVARIUM_CACHE.")]
    NoCache,
    #[error("{0}")]
    Build(String),
}

impl Problem {
    pub fn unwritable(path: &Path, error: io::Error) -> Self {
        Self::Unwritable {
            path: path.to_owned(),
            error,
        }
    }

    /// What somebody meant who named a plugin file that does not exist.
    pub(crate) fn no_plugin(path: &Path) -> Self {
        let (text, with_ending) = (path.to_string_lossy(), path.with_added_extension("wasm"));
        let scheme = text.split_once(':').unwrap_or_default().0;
        if scheme.eq_ignore_ascii_case("npm") || scheme.eq_ignore_ascii_case("pypi") {
            Self::Unwrapped(text.into())
        } else if text.contains("://") {
            Self::Address
        } else if with_ending.is_file() {
            Self::Misnamed(with_ending)
        } else {
            Self::Missing
        }
    }

    pub(crate) fn at(self, path: &Path) -> Error {
        Error {
            path: Some(path.to_owned()),
            problem: Box::new(self),
        }
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self {
            path: None,
            problem: Box::new(problem),
        }
    }
}
