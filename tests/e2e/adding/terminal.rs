//! A process on a pseudo-terminal, answered at its prompts.

use std::{
    ffi::CStr,
    fs::File,
    io::{Read as _, Write as _},
    mem::MaybeUninit,
    os::{fd::AsRawFd as _, unix::fs::OpenOptionsExt as _},
    sync::Mutex,
};

use tokio::{
    process::{Child, Command},
    sync::watch,
};

use crate::harness::{eventually, in_time};

pub struct Terminal {
    child: Child,
    keyboard: File,
    screen: watch::Receiver<String>,
}

impl Terminal {
    pub fn run(mut command: Command) -> Self {
        static NAMING: Mutex<()> = Mutex::new(());
        let open = |path: &str| {
            File::options()
                .read(true)
                .write(true)
                .custom_flags(libc::O_NOCTTY)
                .open(path)
                .unwrap()
        };
        let (keyboard, _naming) = (open("/dev/ptmx"), NAMING.lock());
        let master = keyboard.as_raw_fd();
        // SAFETY: the descriptor is an open master, so `ptsname` gives a string, whose buffer the
        // lock guards.
        let line = open(unsafe {
            assert_eq!((libc::grantpt(master), libc::unlockpt(master)), (0, 0));
            CStr::from_ptr(libc::ptsname(master)).to_str().unwrap()
        });
        command
            .stdin(line.try_clone().unwrap())
            .stdout(line.try_clone().unwrap())
            .stderr(line);
        let child = command
            .env("TERM", "xterm")
            .kill_on_drop(true)
            .spawn()
            .unwrap();
        let ((shown, screen), mut output) =
            (watch::channel(String::new()), keyboard.try_clone().unwrap());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(count @ 1..) = output.read(&mut buffer) {
                shown.send_modify(|screen| *screen += &String::from_utf8_lossy(&buffer[..count]));
            }
        });
        Self {
            child,
            keyboard,
            screen,
        }
    }

    /// Types once the prompt has turned the echo off, which throws away what was typed before.
    pub async fn answer(&mut self, prompt: &str, keys: &str) {
        let is_shown = in_time(
            prompt,
            self.screen.wait_for(|screen| screen.contains(prompt)),
        )
        .await
        .is_ok();
        assert!(
            is_shown,
            "it ended without asking {prompt:?}:\n{}",
            *self.screen.borrow()
        );
        eventually("the echo to go off", async || !self.echoes()).await;
        self.keyboard.write_all(keys.as_bytes()).unwrap();
    }

    fn echoes(&self) -> bool {
        let mut modes = MaybeUninit::uninit();
        // SAFETY: `tcgetattr` fills `modes` when it succeeds.
        let modes = unsafe {
            assert_eq!(
                libc::tcgetattr(self.keyboard.as_raw_fd(), modes.as_mut_ptr()),
                0
            );
            modes.assume_init()
        };
        modes.c_lflag & libc::ECHO != 0
    }

    /// Whether it succeeded, and all that it showed.
    pub async fn finish(mut self) -> (bool, String) {
        in_time("the process to end", async {
            while self.screen.changed().await.is_ok() {}
        })
        .await;
        (
            self.child.wait().await.unwrap().success(),
            self.screen.borrow().clone(),
        )
    }
}
