//! Lists the files under `sdk/` for `src/sdk.rs` to embed.
//!
//! `sdk/` holds links into the repository, which `cargo package` follows. It leaves out any folder
//! with a `Cargo.toml`, so the Rust SDK is linked piece by piece, with its manifests under another
//! name.

use std::{env, fs, io, path::Path};

/// What tests and tools leave in an SDK's folder.
const LITTER: &[&str] = &["node_modules", "__pycache__", "target"];

fn main() -> io::Result<()> {
    let mut rows = Vec::new();
    list(Path::new("sdk"), &mut rows)?;
    rows.sort();
    println!("cargo::rerun-if-changed=sdk");
    // `src/wrap` embeds this folder with a macro that cargo cannot see through.
    println!("cargo::rerun-if-changed=wrap");
    let out = env::var_os("OUT_DIR").ok_or(io::ErrorKind::NotFound)?;
    fs::write(
        Path::new(&out).join("sdk.rs"),
        format!("&[{}]", rows.concat()),
    )
}

fn list(dir: &Path, rows: &mut Vec<String>) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let path = entry?.path();
        let name = path.file_name().unwrap_or_default().to_string_lossy();
        if name.starts_with('.') || LITTER.contains(&&*name) {
            continue;
        }
        if path.is_dir() {
            list(&path, rows)?;
        } else {
            rows.push(format!(
                "({path:?}, include_bytes!({:?})),\n",
                std::path::absolute(&path)?
            ));
        }
    }
    Ok(())
}
