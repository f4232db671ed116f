//! A server that is a script in `tests/clients`, and prints its origin first.

use tokio::io::{AsyncBufReadExt as _, BufReader};

use super::{Process, checkout, command, in_time, program};

pub struct Script {
    pub origin: String,
    pub process: Process,
}

impl Script {
    pub async fn node(script: &str, arguments: &[&str]) -> Self {
        Self::start("node", script, arguments).await
    }

    pub async fn start(interpreter: &str, script: &str, arguments: &[&str]) -> Self {
        let mut start = command(program(interpreter));
        start.arg(checkout().join("tests/clients").join(script));
        let mut process = Process::spawn(start.args(arguments));
        let mut lines = BufReader::new(process.take_stdout()).lines();
        let origin = in_time("the server", lines.next_line()).await.unwrap();
        Self {
            origin: origin.expect("the server did not start"),
            process,
        }
    }
}
