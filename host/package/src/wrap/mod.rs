//! Turns an MCP server that was written for Node or for Python into a plugin file.

mod foreseen;
mod node;
mod python;
mod runtime;
mod server;

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use vivarium_policy::{Manifest, Name, SecretNeed, Surface};

pub use foreseen::{Foreseen, Unavailable};
pub use server::Server;

use crate::{Build, Error, Problem, embed};

/// What to wrap, and what its manifest says that the package does not.
pub struct Order {
    pub server: Server,
    /// The program to wrap, if the package has several.
    pub bin: Option<String>,
    /// More dependencies of a Python server, which outrank those that it asks for.
    pub with: Vec<String>,
    pub needs: Declared,
}

#[derive(Default, Serialize)]
pub struct Declared {
    pub net: Vec<String>,
    pub secrets: BTreeMap<Name, SecretNeed>,
}

pub struct Wrapped {
    pub plugin: Vec<u8>,
    pub name: Name,
    /// What the user should know, such as a file that was left out.
    pub notes: Vec<String>,
    /// What its code shows that it may want later, and cannot have.
    pub foreseen: Vec<Foreseen>,
}

/// What a builder learnt of the package that it wrapped.
#[derive(Deserialize)]
struct Package {
    name: String,
    version: String,
    description: String,
    notes: Vec<String>,
    foreseen: Vec<Foreseen>,
}

#[derive(Serialize)]
struct OpenManifest<'a> {
    name: &'a Name,
    version: &'a str,
    description: &'a str,
    open: bool,
    home: bool,
    needs: &'a Declared,
}

/// Works in `build.dir`, which must be empty.
pub fn wrap(order: &Order, build: &Build) -> Result<Wrapped, Error> {
    let (package, component) = match &order.server {
        Server::Npm(spec) => node::component("npm", spec.as_ref(), order, build),
        Server::NodeFolder(dir) => node::component("folder", dir.as_ref(), order, build),
        Server::Pypi(spec) => python::component("pypi", spec.as_ref(), order, build),
        Server::PythonFolder(dir) => python::component("folder", dir.as_ref(), order, build),
    }?;
    let Package {
        name,
        version,
        description,
        notes,
        foreseen,
    } = package;
    let name = Manifest::stand_in(short_name(&name)).name;
    let version = if version.is_empty() { "0" } else { &version };
    let description = &format!("{description:.1000}");
    let manifest = toml::to_string(&OpenManifest {
        name: &name,
        version,
        description,
        open: true,
        home: true,
        needs: &order.needs,
    })
    .map_err(|error| Problem::Build(format!("cannot write the manifest: {error}")))?;
    Ok(Wrapped {
        plugin: embed(&component, &manifest, &Surface::default())?,
        name,
        notes,
        foreseen,
    })
}

/// Returns a package's name without its scope, unless the rest would say nothing.
fn short_name(package: &str) -> &str {
    let says_something = |name: &&str| {
        name.split('-')
            .any(|word| !matches!(word, "mcp" | "server"))
    };
    package
        .rsplit('/')
        .next()
        .filter(says_something)
        .unwrap_or(package)
}
