//! Turns a Node MCP server into a plugin file: one JavaScript runtime for all, with the server
//! attached.
//!
//! The crate's `wrap/` folder has the three parts that are not Rust for the host. `bundler` runs
//! here, under Node, and makes the attachment. `runtime` is the component. `launcher` is the start
//! of the attachment, and runs in the sandbox.

mod foreseen;
mod runtime;
mod server;

use std::{collections::BTreeMap, path::Path, process::Command};

use include_dir::{Dir, include_dir};
use serde::{Deserialize, Serialize};
use vivarium_policy::{Manifest, Name, SecretNeed, Surface};

pub use foreseen::{Foreseen, Unavailable};
pub use server::Server;

use crate::{
    Build, Error, Problem, embed, file, installed,
    toolchain::js::{NODE, require_node},
};

static BUNDLER: Dir = include_dir!("$CARGO_MANIFEST_DIR/wrap/bundler");
static LAUNCHER: Dir = include_dir!("$CARGO_MANIFEST_DIR/wrap/launcher");
/// The packages that the bundler uses, and those of them that it puts beside the launcher.
const TOOLS: [&str; 3] = ["esbuild@0.28.2", "acorn@8.19.2", "resolve.exports@2.0.4"];

/// What to wrap, and what its manifest says that the package does not.
pub struct Order {
    pub server: Server,
    /// The program to wrap, if the package has several.
    pub bin: Option<String>,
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

/// What the bundler prints.
#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
enum Report {
    Wrapped(Package),
    Refused(String),
}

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
    let label = order.server.to_string();
    let at_server = |problem: Problem| problem.at(Path::new(&label));
    let Package {
        name,
        version,
        description,
        notes,
        foreseen,
    } = bundle(order, build).map_err(at_server)?;
    let component = runtime::with_server(build, &build.dir.join("attachment"))?;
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

fn bundle(order: &Order, build: &Build) -> Result<Package, Problem> {
    require_node(build)?;
    let esbuild = installed(&TOOLS.join("-"), |dir| {
        build.step("Installing esbuild");
        let mut npm = Command::new("npm");
        npm.args([
            "install",
            "--ignore-scripts",
            "--no-audit",
            "--no-fund",
            "--loglevel=error",
            "--prefix",
        ])
        .arg(dir);
        build.run(npm.args(TOOLS), NODE)
    })?;
    let tools = build.dir.join("tools");
    file::write(&tools.join("package.json"), r#"{"type": "module"}"#)?;
    for (name, dir) in [("bundler", &BUNDLER), ("launcher", &LAUNCHER)] {
        for source in dir.files() {
            file::write(&tools.join(name).join(source.path()), source.contents())?;
        }
    }
    build.step(&format!("Installing and bundling {}", order.server));
    let mut node = Command::new("node");
    node.arg(tools.join("bundler/main.mjs")).arg(esbuild);
    match &order.server {
        Server::Npm(spec) => node.arg("npm").arg(spec),
        Server::Folder(dir) => node.arg("folder").arg(dir),
    };
    match serde_json::from_slice(&build.output(node.args(&order.bin), NODE)?) {
        Ok(Report::Wrapped(package)) => Ok(package),
        Ok(Report::Refused(why)) => Err(Problem::Build(why)),
        Err(error) => Err(Problem::Build(format!(
            "the bundler's report cannot be read: {error}"
        ))),
    }
}
