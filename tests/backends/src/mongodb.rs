use std::net::{Ipv4Addr, TcpStream};

use tempfile::TempDir;

use crate::server::{Server, free_ports, program};

pub struct MongoDb {
    _server: Server,
    _dir: TempDir,
    port: u16,
}

impl MongoDb {
    pub fn start() -> Self {
        let dir = TempDir::with_prefix("vivarium-mongodb-").unwrap();
        let [port] = free_ports();
        let server = Server::start(dir.path(), "TERM", |command| {
            command
                .arg(program("mongod"))
                .args(["--dbpath=.", "--bind_ip=127.0.0.1", "--nounixsocket"])
                .arg(format!("--port={port}"));
        });
        server.wait_until(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
        Self {
            _server: server,
            _dir: dir,
            port,
        }
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("mongodb://127.0.0.1:{}/", self.port)
    }
}
