//! A real file system that can be filled: a tmpfs, in a mount namespace that needs no privileges.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

use super::{Process, command, in_time};

/// PostgreSQL refuses to run as root, so the tests' server then runs as this user.
const NOBODY: u32 = 65534;
const BALLAST: &str = "ballast";

pub struct SmallDisk {
    /// Keeps the namespace, and the files, between the processes that use it.
    holder: Process,
    mount: PathBuf,
}

impl SmallDisk {
    /// Only the commands that [`Self::around`] gives find it at `mount`.
    pub async fn at(mount: &Path, mebibytes: u32) -> Self {
        Self::mount(Command::new("unshare"), mount, mebibytes).await
    }

    /// One that the tests' PostgreSQL server can use, at [`Self::path`].
    pub async fn for_postgres(mebibytes: u32) -> Self {
        let mut unshare = Command::new("unshare");
        if rustix::process::geteuid().is_root() {
            unshare.uid(NOBODY).gid(NOBODY);
        }
        Self::mount(unshare, Path::new("/tmp"), mebibytes).await
    }

    async fn mount(mut unshare: Command, mount: &Path, mebibytes: u32) -> Self {
        fs::create_dir_all(mount).unwrap();
        let script = format!(
            "mount -t tmpfs -o size={mebibytes}m,mode=700 small \"$0\" && touch \"$0/{BALLAST}\" && echo mounted && exec cat"
        );
        unshare
            .args(["--user", "--map-root-user", "--mount", "sh", "-c", &script])
            .arg(mount)
            .current_dir("/");
        let mut holder = Process::spawn(&mut unshare);
        let said = in_time(
            "the mount",
            BufReader::new(holder.take_stdout()).lines().next_line(),
        )
        .await
        .unwrap();
        assert!(
            said.is_some(),
            "this test needs user namespaces: {:#?}",
            holder.finish().await
        );
        Self {
            holder,
            mount: mount.into(),
        }
    }

    /// Where it is, as seen from outside the namespace.
    pub fn path(&self) -> PathBuf {
        format!("/proc/{}/root{}", self.holder.id(), self.mount.display()).into()
    }

    /// The same command, run in the namespace.
    pub fn around(&self, inner: &Command) -> Command {
        let (inner, mut outer) = (inner.as_std(), command("nsenter"));
        outer.args([
            "--user",
            "--mount",
            "--preserve-credentials",
            "--target",
            &self.holder.id().to_string(),
        ]);
        outer.arg(inner.get_program()).args(inner.get_args());
        outer.envs(
            inner
                .get_envs()
                .filter_map(|(name, value)| Some((name, value?))),
        );
        outer
    }

    /// Takes every byte that is left, as another program might.
    pub fn fill(&self) {
        let mut ballast = self.open_ballast();
        let error = loop {
            if let Err(error) = ballast.write_all(&[1; 4096]) {
                break error;
            }
        };
        assert_eq!(error.kind(), ErrorKind::StorageFull, "{error}");
    }

    /// Gives back all that [`Self::fill`] took.
    pub fn relieve(&self) {
        self.open_ballast().set_len(0).unwrap();
    }

    fn open_ballast(&self) -> File {
        File::options()
            .append(true)
            .open(self.path().join(BALLAST))
            .unwrap()
    }
}
