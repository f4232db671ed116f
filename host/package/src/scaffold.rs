//! Making a new project from a language's template.

use std::{fs, io, path::Path};

use crate::{
    Error, Problem, file,
    sdk::{self, Language},
};

const MAX_NAME: usize = 48;

/// Fills a folder that is absent or empty, and names the plugin after it. Returns that name.
pub fn scaffold(dir: &Path, language: Language) -> Result<String, Error> {
    fill(dir, language).map_err(|problem| problem.at(dir))
}

fn fill(dir: &Path, language: Language) -> Result<String, Problem> {
    let path = dir
        .canonicalize()
        .or_else(|_| std::path::absolute(dir))
        .map_err(Problem::Unreadable)?;
    let name = name_from(&path.file_name().unwrap_or_default().to_string_lossy())
        .ok_or(Problem::Unnameable)?;
    let is_in_the_way = |entry: io::Result<fs::DirEntry>| {
        !entry.is_ok_and(|entry| matches!(entry.file_name().to_str(), Some(".git" | ".DS_Store")))
    };
    match fs::read_dir(dir).map(|mut entries| entries.any(is_in_the_way)) {
        Ok(false) => {}
        Err(error) if error.kind() == io::ErrorKind::NotFound => {}
        Err(error) if error.kind() != io::ErrorKind::NotADirectory => {
            return Err(Problem::Unreadable(error));
        }
        _ => return Err(Problem::Occupied),
    }
    let expand = |text: &str| {
        text.replace("{{name}}", &name)
            .replace("{{snake_name}}", &name.replace('-', "_"))
    };
    for (path, bytes) in sdk::template(language) {
        file::write(
            &dir.join(expand(&path.to_string_lossy())),
            expand(&String::from_utf8_lossy(bytes)),
        )?;
    }
    sdk::place(language, dir)?;
    Ok(name)
}

/// A name that plugins, crates, and Python and npm packages all accept: `My Plugin` gives
/// `my-plugin`.
fn name_from(folder: &str) -> Option<String> {
    let words: Vec<_> = folder
        .split([' ', '.', '-', '_'])
        .filter(|word| !word.is_empty())
        .collect();
    let name = words.join("-").to_ascii_lowercase();
    let is_plain = name
        .bytes()
        .all(|byte| byte.is_ascii_alphanumeric() || byte == b'-');
    (is_plain && name.len() <= MAX_NAME && name.starts_with(|c: char| c.is_ascii_alphabetic()))
        .then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_folder_gives_a_name_that_every_language_accepts_or_none() {
        assert_eq!(
            name_from("My  Plugin_v2.0").as_deref(),
            Some("my-plugin-v2-0")
        );
        for folder in ["", "2fa", "språk", "a\"b", &"a".repeat(MAX_NAME + 1)] {
            assert_eq!(name_from(folder), None, "{folder}");
        }
    }

    #[test]
    fn nothing_of_the_users_is_overwritten() {
        let parent = tempfile::tempdir().unwrap();
        let dir = parent.path().join("taken");
        file::write(&dir.join("README.md"), "mine").unwrap();
        for path in [&dir, &dir.join("README.md")] {
            assert!(
                scaffold(path, Language::Rust)
                    .unwrap_err()
                    .to_string()
                    .contains("already")
            );
        }
        assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
    }

    #[test]
    fn placing_repairs_the_sdk_and_leaves_a_sound_one_untouched() {
        let parent = tempfile::tempdir().unwrap();
        let dir = parent.path().join("project");
        scaffold(&dir, Language::Rust).unwrap();
        let source = dir.join(".vivarium/sdk/src/lib.rs");
        let modified = || fs::metadata(&source).unwrap().modified().unwrap();
        let (original, before) = (fs::read(&source).unwrap(), modified());
        sdk::place(Language::Rust, &dir).unwrap();
        assert_eq!(modified(), before);
        fs::write(&source, "from an older binary").unwrap();
        sdk::place(Language::Rust, &dir).unwrap();
        assert_eq!(fs::read(&source).unwrap(), original);
    }
}
