use std::{fmt, path::PathBuf, str::FromStr};

use crate::Problem;

/// Where a Node server is found.
#[derive(Clone, Debug, PartialEq)]
pub enum Server {
    /// A name in the registry, perhaps with `@` and a version, range or tag.
    Npm(String),
    Folder(PathBuf),
}

impl FromStr for Server {
    type Err = Problem;

    fn from_str(text: &str) -> Result<Self, Problem> {
        let Some(spec) = text
            .get(..4)
            .filter(|scheme| scheme.eq_ignore_ascii_case("npm:"))
            .map(|_| &text[4..])
        else {
            let path = PathBuf::from(text);
            let dir = if path.ends_with("package.json") {
                path.with_file_name(".")
            } else {
                path
            };
            let found = dir
                .canonicalize()
                .ok()
                .filter(|dir| dir.join("package.json").is_file());
            return found.map(Self::Folder).ok_or_else(|| {
                let way_out = match format!("npm:{text}").parse::<Self>() {
                    Ok(package) => format!("For a package in the npm registry:  {package}"),
                    Err(_) => {
                        "Only Node servers can be wrapped, from such a folder or as npm:PACKAGE."
                            .into()
                    }
                };
                Problem::Build(format!(
                    "this is not a folder with a package.json\n  {way_out}"
                ))
            });
        };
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
            Self::Folder(dir) => dir.display().fmt(f),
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
}
