//! `socket` and `ssl` under `tcp://` rules.

use std::fs;

use serde_json::json;
use tokio::task::spawn_blocking;
use vivarium_backends::Postgres;

use super::{begin, failure, out, probe, run};
use crate::{
    harness::StdioHost,
    network::peer::{Authority, Peer, assert_has},
};

/// Each says hello at `port`, with TLS if there is a context in `tls`, and leaves the answer in `out`.
const CLIENTS: [&str; 2] = [
    "line = socket.create_connection(('localhost', port))\n\
     with tls.wrap_socket(line, server_hostname='localhost') if tls else line as line:\n \
     line.sendall(b'hello\\n'); out = line.makefile().readline()",
    "reader, writer = await asyncio.open_connection('localhost', port, ssl=tls)\n\
     writer.write(b'hello\\n'); out = (await reader.readline()).decode(); writer.close()",
];

async fn allowed_to_reach(port: u16) -> StdioHost {
    let rule = format!("tcp://localhost:{port}");
    probe().flags(&["--net", &rule]).stdio().await
}

fn trusting(pem: &str) -> String {
    format!("ssl.create_default_context(cadata={pem:?})")
}

#[tokio::test]
async fn a_socket_reaches_its_port_with_or_without_tls_and_no_other() {
    let (peer, other, authority) = (Peer::start(), Peer::start(), Authority::generate());
    let mut host = allowed_to_reach(peer.port).await;
    let tls = trusting(&fs::read_to_string(authority.file()).unwrap());
    for client in CLIENTS {
        for context in ["None", &tls] {
            let code = format!("port, tls = {}, {context}\n{client}", peer.port);
            let call = begin(&mut host, &code).await;
            let mut line = peer.accept().await;
            if context == tls {
                line = line.secure(&authority).await.unwrap();
            }
            assert_eq!(line.read_through("\n").await, "hello\n");
            line.write("welcome\n").await;
            assert_eq!(out(&host.reply(call).await), "welcome\n", "{code}");
        }
        let code = format!("port, tls = {}, None\n{client}", other.port);
        let cure = format!("--net tcp://localhost:{}", other.port);
        assert_has(&failure(&mut host, &code).await, &[&cure]);
    }
    other.assert_not_dialled();
}

#[tokio::test]
async fn a_certificate_from_another_authority_is_refused() {
    let (peer, ours, other) = (Peer::start(), Authority::generate(), Authority::generate());
    let mut host = allowed_to_reach(peer.port).await;
    let tls = trusting(&fs::read_to_string(ours.file()).unwrap());
    for client in CLIENTS {
        let code = format!("port, tls = {}, {tls}\n{client}", peer.port);
        let call = begin(&mut host, &code).await;
        assert!(peer.accept().await.secure(&other).await.is_err());
        let refused = host.reply(call).await.tool_error();
        assert_has(&refused, &["SSLCertVerificationError"]);
    }
}

mod postgres {
    use super::*;

    #[tokio::test]
    async fn a_driver_turns_to_tls_signs_in_and_queries() {
        let made = rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap();
        let (certificate, key) = (made.cert.pem(), made.signing_key.serialize_pem());
        let tls = trusting(&certificate);
        let starting = spawn_blocking(move || {
            let files = [
                ("server.crt", &*certificate),
                ("server.key", &key),
                ("pg_hba.conf", "hostssl all all 127.0.0.1/32 scram-sha-256"),
            ];
            Postgres::start_with(&["ssl=on"], &files)
        });
        let server = starting.await.unwrap();
        let mut host = allowed_to_reach(server.port()).await;
        let code = format!(
            "url = urllib.parse.urlsplit('{}')\n\
             database = pg8000.native.Connection(url.username, 'localhost', url.path[1:], url.port,\n\
             url.password, ssl_context={tls})\n\
             out = database.run(\"SELECT 'Zoë', ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()\")",
            server.database()
        );
        assert_eq!(run(&mut host, &code).await, json!([["Zoë", true]]));
    }
}
