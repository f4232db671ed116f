//! `vivarium:files`: the system calls beneath `node:fs`.
//!
//! They go straight to the host, since the C library takes several host calls for each. Paths are
//! absolute. A failure is thrown as a number, which `js/files.js` turns into Node's error.

mod metadata;
mod open;
mod tree;

use std::{cell::RefCell, collections::BTreeMap};

use metadata::{Details, FILE, FOLDER, LINK};
pub use open::{File, USUAL_MODE, flag};
use rquickjs::{Ctx, IntoJs, Object, Value};
pub use tree::Path;
use wasip2::{
    clocks::wall_clock::Datetime,
    filesystem::types::{ErrorCode, NewTimestamp},
};

/// Lower numbers are the standard streams and `/dev/null`.
const FIRST_DESCRIPTOR: u32 = 10;
/// The user and group that every file has which is not the host's user's.
const NOBODY: u32 = 65534;

thread_local! {
    static OPEN: RefCell<BTreeMap<u32, File>> = RefCell::default();
}

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    System(ErrorCode),
    /// A change to the package.
    Packaged,
    /// A change outside the host's folders.
    Outside,
}

impl From<ErrorCode> for Fault {
    fn from(code: ErrorCode) -> Self {
        Self::System(code)
    }
}

/// A value to return, or a fault to throw.
pub struct Outcome<T>(Result<T, Fault>);

impl<'js, T: IntoJs<'js>> IntoJs<'js> for Outcome<T> {
    fn into_js(self, ctx: &Ctx<'js>) -> rquickjs::Result<Value<'js>> {
        let number = match self.0 {
            Ok(value) => return value.into_js(ctx),
            Err(Fault::System(code)) => code as i32,
            Err(Fault::Packaged) => -1,
            Err(Fault::Outside) => -2,
        };
        Err(ctx.throw(Value::new_int(ctx.clone(), number)))
    }
}

impl<'js> IntoJs<'js> for Details {
    fn into_js(self, ctx: &Ctx<'js>) -> rquickjs::Result<Value<'js>> {
        let object = Object::new(ctx.clone())?;
        let owner = if self.is_owned { 0 } else { NOBODY };
        let milliseconds = |time: i64| (time / 1_000_000) as f64 + (time % 1_000_000) as f64 / 1e6;
        for (name, number) in [
            ("dev", self.device as f64),
            ("ino", self.inode as f64),
            ("mode", self.mode.into()),
            ("nlink", self.links as f64),
            ("uid", owner.into()),
            ("gid", owner.into()),
            ("rdev", 0.0),
            ("size", self.size as f64),
            ("blksize", 4096.0),
            ("blocks", self.blocks as f64),
            ("atimeMs", milliseconds(self.accessed)),
            ("mtimeMs", milliseconds(self.modified)),
            ("ctimeMs", milliseconds(self.changed)),
            ("birthtimeMs", milliseconds(self.born)),
        ] {
            object.set(name, Value::new_number(ctx.clone(), number))?;
        }
        for (name, kind) in [
            ("isFile", FILE),
            ("isDirectory", FOLDER),
            ("isSymlink", LINK),
        ] {
            object.set(name, self.kind() == kind)?;
        }
        Ok(object.into_value())
    }
}

/// A file's bytes, or its text.
pub struct Contents {
    bytes: Vec<u8>,
    is_text: bool,
}

impl<'js> IntoJs<'js> for Contents {
    fn into_js(self, ctx: &Ctx<'js>) -> rquickjs::Result<Value<'js>> {
        if !self.is_text {
            return rquickjs::TypedArray::new_copy(ctx.clone(), self.bytes).into_js(ctx);
        }
        match str::from_utf8(&self.bytes) {
            Ok(text) => text.into_js(ctx),
            Err(_) => (&*String::from_utf8_lossy(&self.bytes)).into_js(ctx),
        }
    }
}

fn attempt<T>(act: impl FnOnce() -> Result<T, Fault>) -> Outcome<T> {
    Outcome(act())
}

fn with_file<T>(number: u32, act: impl FnOnce(&mut File) -> Result<T, Fault>) -> Outcome<T> {
    OPEN.with_borrow_mut(|open| {
        attempt(|| act(open.get_mut(&number).ok_or(ErrorCode::BadDescriptor)?))
    })
}

fn timestamp(seconds: f64) -> Result<NewTimestamp, ErrorCode> {
    let time = std::time::Duration::try_from_secs_f64(seconds).map_err(|_| ErrorCode::Invalid)?;
    Ok(NewTimestamp::Timestamp(Datetime {
        seconds: time.as_secs(),
        nanoseconds: time.subsec_nanos(),
    }))
}

/// Node takes a negative position to mean the file's own.
fn offset(position: Option<f64>) -> Option<u64> {
    position.filter(|at| *at >= 0.0).map(|at| at as u64)
}

#[rquickjs::module]
pub mod native {
    use rquickjs::{TypedArray, convert::List};
    use wasip2::filesystem::types::{DescriptorType, ErrorCode, PathFlags};

    use super::{
        Contents, Details, FIRST_DESCRIPTOR, FOLDER, File, OPEN, Outcome, Path, attempt, metadata,
        offset, open::restrict, timestamp, tree, with_file,
    };

    #[rquickjs::function]
    pub fn add_packaged(path: String, start: u32, length: u32) {
        tree::package(path, tree::Span { start, length });
    }

    #[rquickjs::function]
    pub fn status(path: String, follow_link: bool) -> Outcome<Details> {
        Outcome(Path::new(&path).status(follow_link))
    }

    #[rquickjs::function]
    pub fn exists(path: String) -> bool {
        Path::new(&path).status(true).is_ok()
    }

    #[rquickjs::function]
    pub fn access(path: String, wanted: u32) -> Outcome<()> {
        Outcome(Path::new(&path).access(wanted))
    }

    #[rquickjs::function]
    pub fn real_path(path: String) -> Outcome<String> {
        attempt(|| Ok(Path::new(&path).real()?.as_str().into()))
    }

    #[rquickjs::function]
    pub fn read_link(path: String) -> Outcome<String> {
        Outcome(Path::new(&path).read_link())
    }

    /// The sorted names in a folder, and the type of each as libuv numbers it.
    #[rquickjs::function]
    pub fn list(path: String) -> Outcome<List<(Vec<String>, Vec<u8>)>> {
        let numbered = |(name, kind)| match kind {
            DescriptorType::RegularFile => (name, 1),
            DescriptorType::Directory => (name, 2),
            DescriptorType::SymbolicLink => (name, 3),
            _ => (name, 0),
        };
        attempt(|| {
            let entries = Path::new(&path).list()?;
            Ok(List(entries.into_iter().map(numbered).unzip()))
        })
    }

    #[rquickjs::function]
    pub fn read_file(path: String, is_text: bool) -> Outcome<Contents> {
        attempt(|| {
            let mut file = File::open(&Path::new(&path), 0, 0)?;
            let found = file.status()?;
            let length = match i32::try_from(found.size) {
                _ if found.kind() == FOLDER => return Err(ErrorCode::IsDirectory.into()),
                // The files of /proc have contents and no size.
                Ok(0) => usize::MAX,
                Ok(size) => size as usize,
                Err(_) => return Err(ErrorCode::FileTooLarge.into()),
            };
            let bytes = file.read(length, None)?;
            Ok(Contents { bytes, is_text })
        })
    }

    #[rquickjs::function]
    pub fn make_folder(path: String, mode: u32) -> Outcome<()> {
        attempt(|| {
            let path = Path::new(&path);
            if path.status(false).is_ok() {
                return Err(ErrorCode::Exist.into());
            }
            let (folder, rest) = path.changeable()?;
            folder.create_directory_at(rest)?;
            if mode & 0o777 != 0o777 {
                restrict(File::open(&path, 0, 0)?.descriptor()?, mode)?;
            }
            Ok(())
        })
    }

    #[rquickjs::function]
    pub fn remove(path: String, is_folder: bool) -> Outcome<()> {
        attempt(|| {
            let path = Path::new(&path);
            path.entry()?;
            match path.changeable()? {
                (_, ".") => Err(ErrorCode::Busy.into()),
                (folder, rest) if is_folder => Ok(folder.remove_directory_at(rest)?),
                (folder, rest) => Ok(folder.unlink_file_at(rest)?),
            }
        })
    }

    #[rquickjs::function]
    pub fn rename(from: String, to: String) -> Outcome<()> {
        attempt(|| {
            let (from, to) = (Path::new(&from), Path::new(&to));
            from.entry()?;
            let ((folder, rest), (to_folder, to)) = (from.changeable()?, to.changeable()?);
            Ok(folder.rename_at(rest, to_folder, to)?)
        })
    }

    #[rquickjs::function]
    pub fn link(from: String, to: String) -> Outcome<()> {
        attempt(|| {
            let (from, to) = (Path::new(&from), Path::new(&to));
            from.entry()?;
            let ((folder, rest), (to_folder, to)) = (from.changeable()?, to.changeable()?);
            Ok(folder.link_at(PathFlags::empty(), rest, to_folder, to)?)
        })
    }

    #[rquickjs::function]
    pub fn symbolic_link(target: String, path: String) -> Outcome<()> {
        attempt(|| {
            let path = Path::new(&path);
            let (folder, rest) = path.changeable()?;
            Ok(folder.symlink_at(&target, rest)?)
        })
    }

    #[rquickjs::function]
    pub fn set_times_at(path: String, follow: bool, accessed: f64, modified: f64) -> Outcome<()> {
        attempt(|| {
            let (path, mut lookup) = (Path::new(&path), PathFlags::empty());
            lookup.set(PathFlags::SYMLINK_FOLLOW, follow);
            path.entry()?;
            let (folder, rest) = path.changeable()?;
            Ok(folder.set_times_at(lookup, rest, timestamp(accessed)?, timestamp(modified)?)?)
        })
    }

    #[rquickjs::function]
    pub fn open_file(path: String, flags: u32, mode: u32) -> Outcome<u32> {
        attempt(|| {
            let file = File::open(&Path::new(&path), flags, mode)?;
            Ok(OPEN.with_borrow_mut(|open| {
                let last = open.last_key_value();
                let number = last.map_or(FIRST_DESCRIPTOR, |(last, _)| last + 1);
                open.insert(number, file);
                number
            }))
        })
    }

    #[rquickjs::function]
    pub fn close(number: u32) -> Outcome<()> {
        let file = OPEN.with_borrow_mut(|open| open.remove(&number));
        Outcome(file.map(drop).ok_or(ErrorCode::BadDescriptor.into()))
    }

    #[rquickjs::function]
    pub fn read(number: u32, length: usize, position: Option<f64>) -> Outcome<Contents> {
        with_file(number, |file| {
            let (bytes, is_text) = (file.read(length, offset(position))?, false);
            Ok(Contents { bytes, is_text })
        })
    }

    #[rquickjs::function]
    pub fn write(number: u32, bytes: TypedArray<'_, u8>, position: Option<f64>) -> Outcome<()> {
        // SAFETY: writing runs no JavaScript.
        let bytes = unsafe { crate::text::contents(&bytes) };
        with_file(number, |file| file.write(bytes, offset(position)))
    }

    #[rquickjs::function]
    pub fn file_status(number: u32) -> Outcome<Details> {
        with_file(number, |file| file.status())
    }

    #[rquickjs::function]
    pub fn set_size(number: u32, size: f64) -> Outcome<()> {
        with_file(number, |file| {
            Ok(file.descriptor()?.set_size(size as u64)?)
        })
    }

    #[rquickjs::function]
    pub fn set_mode(number: u32, mode: u32) -> Outcome<()> {
        with_file(number, |file| {
            Ok(metadata::set_mode(file.descriptor()?, mode)?)
        })
    }

    #[rquickjs::function]
    pub fn set_times(number: u32, accessed: f64, modified: f64) -> Outcome<()> {
        with_file(number, |file| {
            let (accessed, modified) = (timestamp(accessed)?, timestamp(modified)?);
            Ok(file.descriptor()?.set_times(accessed, modified)?)
        })
    }

    #[rquickjs::function]
    pub fn sync(number: u32) -> Outcome<()> {
        with_file(number, |file| match file.descriptor() {
            Ok(descriptor) => Ok(descriptor.sync()?),
            Err(_) => Ok(()),
        })
    }
}
