use std::fs::{self, File};
use std::io::Write;
use std::net::{Ipv4Addr, TcpListener};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

const DEADLINE: Duration = Duration::from_secs(120);
/// Signals the server when a line comes or the pipe closes, which it does however the tests end.
const MINDER: &str = r#"dir=$1 last=$2; shift 2; "$@" </dev/null & read -r signal
kill -s "${signal:-$last}" $!; wait; [ -n "$signal" ] || rm -rf "$dir""#;

pub(crate) struct Server {
    minder: Child,
    log: PathBuf,
}

impl Server {
    /// `describe` adds the program and its arguments. `last` is the signal that ends it for good.
    pub fn start(dir: &Path, last: &str, describe: impl FnOnce(&mut Command)) -> Self {
        let log = dir.join("log");
        let output = File::options()
            .append(true)
            .create(true)
            .open(&log)
            .unwrap();
        let mut command = Command::new("sh");
        command
            .args(["-c", MINDER, "sh"])
            .arg(dir)
            .arg(last)
            .current_dir(dir)
            .process_group(0);
        describe(
            command
                .stdin(Stdio::piped())
                .stdout(output.try_clone().unwrap())
                .stderr(output),
        );
        Self {
            minder: command.spawn().unwrap(),
            log,
        }
    }

    pub fn wait_until(&self, mut is_ready: impl FnMut() -> bool) {
        let start = Instant::now();
        while !is_ready() {
            assert!(
                start.elapsed() < DEADLINE,
                "the server did not start:\n{}",
                fs::read_to_string(&self.log).unwrap()
            );
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Ends it, and keeps its files.
    pub fn stop(mut self, signal: &str) {
        writeln!(self.minder.stdin.as_mut().unwrap(), "{signal}").unwrap();
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.minder.wait();
    }
}

/// Ports that were free just now, below the range that the system gives to connections and to port
/// 0.
pub fn free_ports<const N: usize>() -> [u16; N] {
    use std::hash::{BuildHasher, RandomState};
    let any = || 10_000 + (RandomState::new().hash_one(()) % 10_000) as u16;
    let bind = |()| {
        std::iter::repeat_with(any)
            .find_map(|port| TcpListener::bind((Ipv4Addr::LOCALHOST, port)).ok())
    };
    [(); N]
        .map(bind)
        .map(|listener| listener.unwrap().local_addr().unwrap().port())
}

/// Looks in the checkout's .tools, on PATH, and where Debian keeps PostgreSQL.
pub(crate) fn program(name: &str) -> PathBuf {
    let tools = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../.tools/bin");
    let path = std::env::var_os("PATH").unwrap_or_default();
    let debian = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten()
        .map(|dir| dir.path().join("bin"));
    let mut files = [tools]
        .into_iter()
        .chain(std::env::split_paths(&path))
        .chain(debian)
        .map(|dir| dir.join(name));
    files
        .find(|file| file.is_file())
        .unwrap_or_else(|| panic!("there is no {name}; `make programs` installs it"))
}
