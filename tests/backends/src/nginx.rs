use std::fs;
use std::net::{Ipv4Addr, TcpStream};

use tempfile::TempDir;

use crate::server::{Server, program};

const MAIN: &str = "daemon off;
pid nginx.pid;
events {}
http {
    access_log off;
    client_body_temp_path temp;
    proxy_temp_path temp;
    fastcgi_temp_path temp;
    uwsgi_temp_path temp;
    scgi_temp_path temp;
    include site.conf;
}
";

pub struct Nginx {
    _server: Server,
    dir: TempDir,
}

impl Nginx {
    /// `site` is a file for the `http` block that listens on `port`. Its logs go to a temporary
    /// folder.
    pub fn start(site: &str, port: u16) -> Self {
        let dir = TempDir::with_prefix("vivarium-nginx-").unwrap();
        // Root's workers would otherwise become a user who cannot enter the folder.
        let user = if rustix::process::geteuid().is_root() {
            "user root;\n"
        } else {
            ""
        };
        fs::write(dir.path().join("main.conf"), [user, MAIN].concat()).unwrap();
        fs::write(
            dir.path().join("site.conf"),
            site.replace("/var/log/nginx", dir.path().to_str().unwrap()),
        )
        .unwrap();
        let server = Server::start(dir.path(), "TERM", |command| {
            command
                .arg(program("nginx"))
                .args(["-e", "stderr", "-c", "main.conf", "-p"])
                .arg(dir.path());
        });
        server.wait_until(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port)).is_ok());
        Self {
            _server: server,
            dir,
        }
    }

    /// One of the files that it writes in /var/log/nginx.
    pub fn log(&self, name: &str) -> String {
        fs::read_to_string(self.dir.path().join(name)).unwrap()
    }
}
