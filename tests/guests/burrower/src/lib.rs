//! Abuses its folder, mostly through WASI itself, so that the C library refuses nothing first.

mod locking;

use std::{
    fs::{self, File},
    io::Write as _,
    mem::forget,
};

use vivarium_sdk::{Context as _, Error, Result, tool};
use wasip2::filesystem::{
    preopens,
    types::{Descriptor, DescriptorFlags, NewTimestamp, OpenFlags, PathFlags},
};

const CHUNK: [u8; 4096] = [b'x'; 4096];

fn root() -> Result<Descriptor> {
    Ok(preopens::get_directories()
        .pop()
        .context("there is no folder")?
        .0)
}

fn open(path: &str, how: OpenFlags, flags: DescriptorFlags) -> Result<Descriptor> {
    Ok(root()?.open_at(PathFlags::SYMLINK_FOLLOW, path, how, flags)?)
}

fn create(path: &str) -> Result<Descriptor> {
    open(path, OpenFlags::CREATE, DescriptorFlags::WRITE)
}

/// Leave a write waiting while the host recounts the folder, and then let it land.
#[tool]
fn park(path: String, bytes: u64) -> Result<()> {
    let (file, other) = (create(&path)?, create("other")?);
    let stream = file.write_via_stream(bytes)?;
    stream.check_write()?;
    stream.write(b"x")?;
    std::thread::sleep(std::time::Duration::from_millis(300));
    let _ = other.set_size(1 << 40);
    Ok(stream.blocking_flush()?)
}

/// List the folder, and remove the files named `gone-N` once the listing has begun.
#[tool]
fn list_amid_removals(gone: u32) -> Result<String> {
    let mut entries = fs::read_dir("/root")?;
    let first = entries.next();
    for number in 0..gone {
        fs::remove_file(format!("/root/gone-{number}"))?;
    }
    let names = first
        .into_iter()
        .chain(entries)
        .map(|entry| Ok(format!("{:?}", entry?.file_name())));
    names.collect()
}

/// Take room in one way until that is refused.
#[tool]
fn fill(way: String) -> Result<()> {
    let file = create("filled")?;
    let stream = file.write_via_stream(0)?;
    for round in 0u64.. {
        let (name, offset) = (round.to_string(), round * CHUNK.len() as u64);
        match way.as_str() {
            "write" => drop(file.write(&CHUNK, offset)?),
            "stream" => stream.blocking_write_and_flush(&CHUNK)?,
            "zeroes" => stream.write_zeroes(stream.check_write()?)?,
            "append" => file.append_via_stream()?.blocking_write_and_flush(&CHUNK)?,
            "size" => file.set_size(offset)?,
            "sparse" => drop(file.write(b"x", 1 << 40)?),
            "files" => drop(create(&name)?),
            "folders" => root()?.create_directory_at(&name)?,
            "links" => root()?.link_at(PathFlags::empty(), "filled", &root()?, &name)?,
            "unlinked" => {
                let hidden = create(&name)?;
                hidden.write(&[0; 256 << 10], 0)?;
                root()?.unlink_file_at(&name)?;
                forget(hidden.read_via_stream(0)?);
            }
            _ => return Err(Error::invalid("no such way")),
        }
    }
    Ok(())
}

/// Write a file many times over, in every way that frees what was there.
#[tool]
fn rewrite(bytes: usize, rounds: u32) -> Result<&'static str> {
    let content = vec![b'x'; bytes];
    for _ in 0..rounds {
        fs::write("/root/kept", &content)?;
        fs::write("/root/next", &content)?;
        fs::rename("/root/next", "/root/kept")?;
        fs::create_dir("/root/scratch")?;
        let mut scratch = File::create("/root/scratch/file")?;
        scratch.write_all(&content)?;
        fs::remove_dir_all("/root/scratch")?;
    }
    Ok("rewritten")
}

/// Open files or listings until that is refused, keeping only their streams.
#[tool]
fn hoard(listings: bool) -> Result<()> {
    loop {
        if listings {
            forget(root()?.read_directory()?);
        } else {
            forget(create("hoarded")?.read_via_stream(0)?);
        }
    }
}

/// Return the names in the folder.
#[tool]
fn list() -> Result<String> {
    let names = fs::read_dir("/root")?.map(|entry| Ok(entry?.file_name().display().to_string()));
    Ok(names.collect::<Result<Vec<_>>>()?.join("\n"))
}

/// Do one thing to a path.
#[tool]
fn touch(how: String, path: String, to: Option<String>) -> Result<&'static str> {
    let (root, to) = (root()?, to.unwrap_or_default());
    match how.as_str() {
        "read" => drop(open(&path, OpenFlags::empty(), DescriptorFlags::READ)?),
        "write" => drop(create(&path)?),
        "stat" => drop(root.stat_at(PathFlags::SYMLINK_FOLLOW, &path)?),
        "times" => root.set_times_at(
            PathFlags::SYMLINK_FOLLOW,
            &path,
            NewTimestamp::Now,
            NewTimestamp::Now,
        )?,
        "symlink" => root.symlink_at(&to, &path)?,
        "folder" => root.create_directory_at(&path)?,
        "link" => root.link_at(PathFlags::empty(), &path, &root, &to)?,
        "unlink" => root.unlink_file_at(&path)?,
        "rename" => root.rename_at(&path, &root, &to)?,
        _ => return Err(Error::invalid("no such way")),
    }
    Ok("done")
}
