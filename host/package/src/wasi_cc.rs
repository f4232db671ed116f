//! A C compiler and libc for WASI: wasi-sdk, Zig, or the system's clang with wasi-libc, in that
//! order.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::{Prerequisite, Problem};

const TARGET: &str = "wasm32-wasip1";
/// The target as Zig and the wasi-libc of Debian 12 and Ubuntu 24.04 name it.
const OLD_TARGET: &str = "wasm32-wasi";

pub(crate) const COMPILER: Prerequisite = Prerequisite {
    what: "a C compiler for WASI",
    install: INSTALL,
};

const INSTALL: &str = if cfg!(target_os = "macos") {
    "brew install zig   (or unpack wasi-sdk and set WASI_SDK_PATH)"
} else {
    "sudo apt install clang lld wasi-libc libclang-rt-dev-wasm32   (or install zig, or unpack wasi-sdk and set WASI_SDK_PATH)"
};

#[derive(Debug)]
pub enum WasiCc {
    Clang {
        program: PathBuf,
        target: &'static str,
    },
    /// `zig cc`, from PATH. It carries wasi-libc.
    Zig,
}

impl WasiCc {
    pub fn find() -> Result<Self, Problem> {
        if let Some(sdk) = env::var_os("WASI_SDK_PATH").filter(|path| !path.is_empty()) {
            let sdk = std::path::absolute(sdk).map_err(Problem::Unreadable)?;
            return Self::clang(&sdk.join("bin/clang")).ok_or_else(|| {
                Problem::Build(format!(
                    "WASI_SDK_PATH is {}, which has no bin/clang that builds for WASI\n  Point it at the folder that wasi-sdk was unpacked to, or unset it.",
                    sdk.display()
                ))
            });
        }
        Self::clang(Path::new("/opt/wasi-sdk/bin/clang"))
            .or_else(|| which::which("zig").is_ok().then_some(Self::Zig))
            .or_else(|| Self::clang(Path::new("clang")))
            .ok_or(COMPILER.missing())
    }

    /// A clang serves only if it has WASI's libc, its own runtime library and a linker, which
    /// systems package apart.
    fn clang(program: &Path) -> Option<Self> {
        [TARGET, OLD_TARGET]
            .into_iter()
            .map(|target| Self::Clang {
                program: program.into(),
                target,
            })
            .find(|compiler| {
                compiler
                    .command()
                    .args([
                        "-mexec-model=reactor",
                        "-include",
                        "wasi/api.h",
                        "-x",
                        "c",
                        "-",
                        "-o",
                        "-",
                    ])
                    .stdin(Stdio::null())
                    .output()
                    .is_ok_and(|output| output.status.success())
            })
    }

    /// The compiler, set to build for WASI preview 1. It takes clang's arguments.
    pub fn command(&self) -> Command {
        let mut command = match self {
            Self::Clang { program, .. } => Command::new(program),
            Self::Zig => Command::new("zig"),
        };
        command
            .args(matches!(self, Self::Zig).then_some("cc"))
            .arg(format!("--target={}", self.target()));
        command
    }

    fn target(&self) -> &'static str {
        match self {
            Self::Clang { target, .. } => target,
            Self::Zig => OLD_TARGET,
        }
    }

    /// The variables that make the `cc` crate use this compiler for a Rust target such as
    /// `wasm32-wasip2`. There are none if the user has named a compiler for that target.
    pub fn cc_variables(&self, rust_target: &str) -> Vec<(String, OsString)> {
        let name = |variable: &str| format!("{variable}_{}", rust_target.replace('-', "_"));
        if [name("CC"), format!("CC_{rust_target}"), "TARGET_CC".into()]
            .iter()
            .any(|set| env::var_os(set).is_some())
        {
            return Vec::new();
        }
        let mut variables = match self {
            Self::Clang { program, .. } => vec![(name("CC"), program.into())],
            Self::Zig => vec![(name("CC"), "zig cc".into()), (name("AR"), "zig ar".into())],
        };
        if self.target() == OLD_TARGET {
            // These come after the crate's own `--target`, and the last one counts.
            let mut flags = OsString::from(format!("--target={OLD_TARGET} "));
            flags.push(env::var_os(name("CFLAGS")).unwrap_or_default());
            variables.push((name("CFLAGS"), flags));
        }
        variables
    }
}
