//! The argument of `vivarium wrap`.

use std::{
    fmt,
    path::{Path, PathBuf},
    str::FromStr,
};

use crate::{Error, Problem};

const NODE_PROJECT: &str = "package.json";
const PYTHON_PROJECT: &str = "pyproject.toml";

/// Where a server is found.
#[derive(Clone, Debug, PartialEq)]
pub enum Server {
    /// A name in npm's registry, perhaps with `@` and a version, range or tag.
    Npm(String),
    /// A name in the package index, perhaps with extras and versions as PEP 508 writes them.
    Pypi(String),
    NodeFolder(PathBuf),
    PythonFolder(PathBuf),
}

impl FromStr for Server {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        match text.split_once(':') {
            Some((scheme, spec)) if scheme.eq_ignore_ascii_case("npm") => Self::npm(spec),
            Some((scheme, spec)) if scheme.eq_ignore_ascii_case("pypi") => Self::pypi(spec),
            _ => Self::folder(Path::new(text)).ok_or_else(|| {
                let packages = [Self::npm(text), Self::pypi(text)];
                let packages: Vec<_> = packages.iter().flatten().map(Self::to_string).collect();
                let way_out = if packages.is_empty() {
                    "A package is written npm:NAME or pypi:NAME.".into()
                } else {
                    format!("For a package in a registry:  {}", packages.join("  or  "))
                };
                Problem::Build(format!(
                    "this is not a folder with a {NODE_PROJECT} or a {PYTHON_PROJECT}\n  {way_out}"
                ))
            }),
        }
    }
}

impl Server {
    /// Makes an error that names this server.
    pub(super) fn blame(&self, problem: Problem) -> Error {
        problem.at(Path::new(&self.to_string()))
    }

    /// The path may be that of the project's file, which chooses in a folder that has both.
    fn folder(path: &Path) -> Option<Self> {
        let with_file = |name: &str| {
            let dir = if path.ends_with(name) {
                path.with_file_name(".")
            } else {
                path.into()
            };
            let dir = dir.canonicalize().ok()?;
            dir.join(name).is_file().then_some(dir)
        };
        let node = with_file(NODE_PROJECT).map(Self::NodeFolder);
        node.or_else(|| with_file(PYTHON_PROJECT).map(Self::PythonFolder))
    }

    /// `uvx` takes `NAME@VERSION`, so that is what many READMEs have.
    fn pypi(spec: &str) -> Result<Self, Problem> {
        let spec = match spec.split_once('@') {
            Some((name, "latest")) => name.into(),
            Some((name, version)) => format!("{name}=={version}"),
            None => spec.to_owned(),
        };
        let is_allowed = |c: char| c.is_ascii_alphanumeric() || "-_.[],=<>!~*+ ".contains(c);
        if spec.starts_with(|c: char| c.is_ascii_alphanumeric()) && spec.chars().all(is_allowed) {
            Ok(Self::Pypi(spec))
        } else {
            Err(Problem::Build(
                "write pypi:NAME or pypi:NAME==VERSION, for a package in the index".into(),
            ))
        }
    }

    fn npm(spec: &str) -> Result<Self, Problem> {
        // npm would take much else for a file, a URL or a git repository.
        let (scope, rest) = match spec
            .strip_prefix('@')
            .and_then(|scoped| scoped.split_once('/'))
        {
            Some((scope, rest)) => (Some(scope), rest),
            None => (None, spec),
        };
        let (name, version) = rest.split_once('@').unwrap_or((rest, "latest"));
        let is_made_of = |text: &str, others: &str| {
            !text.is_empty()
                && !text.starts_with(['.', '-'])
                && ![".tgz", ".tar", ".tar.gz"]
                    .iter()
                    .any(|ending| text.to_ascii_lowercase().ends_with(ending))
                && text
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || others.contains(c))
        };
        if scope
            .into_iter()
            .chain([name])
            .all(|part| is_made_of(part, "-_."))
            && is_made_of(version, "-.+^~<>=* |")
        {
            Ok(Self::Npm(spec.into()))
        } else {
            Err(Problem::Build(
                "write npm:NAME or npm:NAME@VERSION, for a package in the registry".into(),
            ))
        }
    }
}

impl fmt::Display for Server {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Npm(spec) => write!(f, "npm:{spec}"),
            Self::Pypi(spec) => write!(f, "pypi:{spec}"),
            Self::NodeFolder(dir) | Self::PythonFolder(dir) => dir.display().fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_registry_package_passes_as_npm() {
        for spec in [
            "a",
            "@a/b.c",
            "a@1.2.3-rc.1+x",
            "@a/b@^2",
            "a@>=1 <3",
            "a@next",
        ] {
            assert_eq!(
                format!("NPM:{spec}").parse::<Server>().unwrap(),
                Server::Npm(spec.into())
            );
        }
        let others = [
            "",
            "@",
            "a@",
            "@a",
            "user/repo",
            "a@user/repo",
            "a@git+ssh://h/r",
            "a@file:x",
            "..",
            "a@.",
            "-g",
        ];
        for spec in
            others
                .into_iter()
                .chain(["a.tgz", "a@b.TAR", "https://h/a", "a@npm:b", "@a/../b"])
        {
            assert!(format!("npm:{spec}").parse::<Server>().is_err(), "{spec}");
        }
    }

    #[test]
    fn only_a_package_in_the_index_passes_as_pypi() {
        for (spec, meant) in [
            ("a.b_c", "a.b_c"),
            ("a[x,y]>=1, <2", "a[x,y]>=1, <2"),
            ("a@1.2", "a==1.2"),
            ("a@latest", "a"),
        ] {
            let parsed = format!("PyPI:{spec}").parse::<Server>();
            assert_eq!(parsed.unwrap(), Server::Pypi(meant.into()));
        }
        for spec in ["", "-e", "./a", "a/b", "a @ https://h/a", "git+ssh://h/r"] {
            assert!(format!("pypi:{spec}").parse::<Server>().is_err(), "{spec}");
        }
    }

    #[test]
    fn naming_a_projects_file_chooses_in_a_folder_that_has_both() {
        let folder = tempfile::tempdir().unwrap();
        let dir = folder.path().canonicalize().unwrap();
        let python = Some(Server::PythonFolder(dir.clone()));
        std::fs::write(dir.join(PYTHON_PROJECT), "").unwrap();
        assert_eq!(Server::folder(&dir), python);
        std::fs::write(dir.join(NODE_PROJECT), "").unwrap();
        assert_eq!(Server::folder(&dir.join(PYTHON_PROJECT)), python);
        assert_eq!(Server::folder(&dir), Some(Server::NodeFolder(dir)));
    }
}
