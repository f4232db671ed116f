//! `vivarium:paths`: the functions of `node:path` that servers call for every file, which take an
//! interpreter many steps for each character.

use rquickjs::{CString, Value};

use crate::text::bytes_of;

/// Removes `.`, `..` and repeated slashes, and any slash at the end. A relative path that comes to
/// nothing is empty.
pub fn clean(path: &[u8]) -> Vec<u8> {
    let mut cleaned = Vec::with_capacity(path.len());
    let is_absolute = path.starts_with(b"/");
    if is_absolute {
        cleaned.push(b'/');
    }
    let root = cleaned.len();
    // No `..` can remove what comes before this.
    let mut fixed = root;
    for name in path.split(|byte| *byte == b'/') {
        match name {
            b"" | b"." => {}
            b".." if cleaned.len() > fixed => {
                let slash = cleaned.iter().rposition(|byte| *byte == b'/');
                cleaned.truncate(slash.unwrap_or(0).max(fixed));
            }
            b".." if is_absolute => {}
            _ => {
                if cleaned.len() > root {
                    cleaned.push(b'/');
                }
                cleaned.extend_from_slice(name);
                if name == b".." {
                    fixed = cleaned.len();
                }
            }
        }
    }
    cleaned
}

fn normalize(path: &[u8]) -> Vec<u8> {
    let mut cleaned = clean(path);
    if cleaned.is_empty() {
        cleaned.push(b'.');
    }
    if path.ends_with(b"/") && !cleaned.ends_with(b"/") {
        cleaned.push(b'/');
    }
    cleaned
}

fn joined(parts: &[CString<'_>]) -> Vec<u8> {
    let mut path = Vec::with_capacity(parts.iter().map(|part| part.len() + 1).sum());
    for part in parts.iter().filter(|part| !part.is_empty()) {
        if !path.is_empty() {
            path.push(b'/');
        }
        path.extend_from_slice(bytes_of(part));
    }
    path
}

/// Gives `None` if the answer depends on the working folder.
fn resolve(parts: &[CString<'_>]) -> Option<Vec<u8>> {
    let is_absolute = |part: &CString<'_>| bytes_of(part).starts_with(b"/");
    let start = parts.iter().rposition(is_absolute)?;
    Some(clean(&joined(&parts[start..])))
}

fn relative(from: &[u8], to: &[u8]) -> Vec<u8> {
    fn names(path: &[u8]) -> impl Iterator<Item = &[u8]> {
        let all = path.split(|byte| *byte == b'/');
        all.filter(|name| !name.is_empty())
    }
    let pairs = names(from).zip(names(to));
    let shared = pairs.take_while(|(left, right)| left == right).count();
    let up = names(from).skip(shared).map(|_| &b".."[..]);
    let steps: Vec<_> = up.chain(names(to).skip(shared)).collect();
    steps.join(&b'/')
}

fn calculate(name: &str, given: &[Value<'_>]) -> Option<Vec<u8>> {
    let text = |value: &Value<'_>| value.is_string();
    if !given.iter().all(text) {
        return None;
    }
    let parts = given
        .iter()
        .map(|value| value.as_string()?.clone().to_cstring().ok());
    let parts: Vec<_> = parts.collect::<Option<_>>()?;
    match (name, &parts[..]) {
        ("normalize", [path, ..]) => Some(normalize(bytes_of(path))),
        ("join", _) => Some(normalize(&joined(&parts))),
        ("resolve", _) => resolve(&parts),
        ("relative", [_, _]) => Some(relative(&resolve(&parts[..1])?, &resolve(&parts[1..])?)),
        _ => None,
    }
}

#[rquickjs::module]
pub mod native {
    use rquickjs::{Ctx, Function, Result, Value, function::Rest};

    /// The function of `node:path` with this name. It leaves bad arguments, and paths that start
    /// from the working folder, to `original`.
    #[rquickjs::function]
    pub fn accelerate<'js>(
        ctx: Ctx<'js>,
        name: String,
        original: Function<'js>,
    ) -> Result<Function<'js>> {
        let label = name.clone();
        let call = move |given: Rest<Value<'js>>| match super::calculate(&name, &given) {
            Some(path) => crate::text::string(original.ctx(), &path),
            None => original.call((given,)),
        };
        Function::new(ctx, call)?.with_name(label)
    }
}
