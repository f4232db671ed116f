//! TLS, `mcpl://` addresses and `--public-origin`.

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use crate::harness::{
    Finished, Folder, Http, LATEST_HANDSHAKE, Process, Run, files_under, get, in_time, vivarium,
};

const KEEP: [&str; 2] = ["keep", r#"{"text": "sealed", "seconds": 3600}"#];

/// A private authority, and its certificate for `localhost` as a Windows editor would save it.
fn certificates() -> Folder {
    let mut params = CertificateParams::default();
    params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    params
        .distinguished_name
        .push(DnType::CommonName, "Test authority");
    let authority = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
    let key = KeyPair::generate().unwrap();
    let leaf = CertificateParams::new(["localhost".to_owned()])
        .unwrap()
        .signed_by(&key, &authority)
        .unwrap();
    let saved = |pem: String| format!("\u{feff}{}\r\n", pem.replace('\n', "\r\n"));
    Folder::with(&[
        ("ca.pem", &authority.pem()),
        ("cert.pem", &saved(leaf.pem())),
        ("key.pem", &saved(key.serialize_pem())),
        ("other.pem", &KeyPair::generate().unwrap().serialize_pem()),
        ("cut.pem", &leaf.pem()[..200]),
    ])
}

fn with_tls(folder: &Folder, cert: &str, key: &str) -> Run {
    let (cert, key) = (folder.join(cert), folder.join(key));
    Run::plugin("perishable").flags(&[
        "--tls-cert",
        cert.to_str().unwrap(),
        "--tls-key",
        key.to_str().unwrap(),
    ])
}

/// A host and its whole `--json` line.
async fn start(run: &Run, listen: &str) -> (Process, Value) {
    let mut process = Process::spawn(
        &mut run.command("run", &["--listen", listen, "--json", "--token", "t0ken"]),
    );
    let line = in_time(
        "the address",
        BufReader::new(process.take_stdout()).lines().next_line(),
    )
    .await
    .unwrap();
    let line = serde_json::from_str(&line.unwrap_or_else(|| process.log())).unwrap();
    (process, line)
}

#[tokio::test]
async fn every_printed_address_works_under_a_private_authority_and_so_do_its_references() {
    let folder = certificates();
    let run = with_tls(&folder, "cert.pem", "key.pem");
    let (_host, line) = start(&run, "127.0.0.1:0").await;
    let call = |url: &str, roots: &str| {
        let mut call = vivarium(&["call", url, "--token=t0ken"]);
        call.args(KEEP)
            .env("SSL_CERT_FILE", folder.join(roots))
            .env_remove("SSL_CERT_DIR");
        call
    };
    for (member, scheme) in [("mcpl", "mcpl"), ("ws", "wss"), ("http", "https")] {
        let (url, saved) = (line[member].as_str().unwrap(), Folder::empty());
        assert!(url.starts_with(&format!("{scheme}://localhost:")), "{line}");
        let result = Finished::of(
            call(url, "ca.pem")
                .args(["--json", "--save"])
                .arg(saved.path()),
        )
        .await
        .json();
        assert!(
            result["content"][0]["uri"]
                .as_str()
                .unwrap()
                .starts_with(line["http"].as_str().unwrap()),
            "{result}"
        );
        assert_eq!(
            std::fs::read(&files_under(saved.path())[0]).unwrap(),
            b"sealed"
        );
    }
    let canonical = line["mcpl"].as_str().unwrap();
    let written = canonical.replacen("mcpl://localhost", "MCPL://LocalHost", 1);
    let mut inspect = vivarium(&["inspect", &format!("{written}?token=t0ken"), "--json"]);
    inspect.env("SSL_CERT_FILE", folder.join("ca.pem"));
    assert_eq!(
        Finished::of(&mut inspect).await.json()["address"],
        json!({
            "configuredUri": format!("{written}?…"),
            "canonicalUri": format!("{canonical}?…"),
            "resolvedTransport": format!("{}?…", line["ws"].as_str().unwrap()),
        })
    );
    folder.write("stranger.pem", certificates().read("ca.pem"));
    Finished::of(&mut call(line["mcpl"].as_str().unwrap(), "stranger.pem"))
        .await
        .assert_fails_with(&["certificate"]);
}

#[tokio::test]
async fn plain_text_is_told_to_use_tls_and_a_silent_peer_is_dropped() {
    let folder = certificates();
    let host = with_tls(&folder, "cert.pem", "key.pem")
        .flags(&["--limit", "handshake-time=2s"])
        .listen()
        .await;
    let refusal = get(&host.http.replacen("https", "http", 1), None).await;
    assert_eq!(refusal.status(), 400);
    assert_eq!(
        refusal.text().await.unwrap(),
        "This port speaks TLS: dial wss://, https:// or mcpl://"
    );
    let mut silent = TcpStream::connect(host.http.split('/').nth(2).unwrap())
        .await
        .unwrap();
    assert_eq!(
        in_time("the host to hang up", silent.read(&mut [0]))
            .await
            .unwrap(),
        0
    );
}

#[tokio::test]
async fn unusable_files_and_origins_are_explained() {
    let folder = certificates();
    let origin = |url| Run::plugin("perishable").flags(&["--public-origin", url]);
    for (run, words) in [
        (
            with_tls(&folder, "cert.pem", "other.pem"),
            "does not belong",
        ),
        (
            with_tls(&folder, "key.pem", "cert.pem"),
            "BEGIN CERTIFICATE",
        ),
        (with_tls(&folder, "cert.pem", "cert.pem"), "no private key"),
        (with_tls(&folder, "cut.pem", "key.pem"), "cut short"),
        (
            with_tls(&folder, "cert.pem", "absent.pem"),
            "cannot read --tls-key",
        ),
        (
            Run::plugin("perishable").flags(&["--tls-cert", "cert.pem"]),
            "--tls-key",
        ),
        (origin("plugins.test"), "must start with https://"),
        (origin("https://plugins.test/mcp"), "no path"),
        (
            origin("https://plugins.test").flags(&["--no-auth"]),
            "--no-auth",
        ),
    ] {
        let finished = Finished::of(&mut run.command("run", &["--listen", "127.0.0.1:0"])).await;
        assert!(
            !finished.status.success() && finished.stderr.contains(words),
            "{words}: {}",
            finished.stderr
        );
    }
}

#[tokio::test]
async fn a_plaintext_host_prints_no_mcpl_address() {
    let run = Run::plugin("perishable");
    let (_host, line) = start(&run, "127.0.0.1:0").await;
    assert_eq!(
        line.as_object().unwrap().keys().collect::<Vec<_>>(),
        ["ws", "http", "token"]
    );
}

#[tokio::test]
async fn behind_a_proxy_addresses_references_and_checks_use_the_public_origin() {
    // The host will not print its own port.
    let address = TcpListener::bind("127.0.0.1:0")
        .await
        .unwrap()
        .local_addr()
        .unwrap()
        .to_string();
    let run = Run::plugin("perishable").flags(&["--public-origin", "HTTPS://Plugins.test:443/"]);
    let (_host, line) = start(&run, &address).await;
    assert_eq!(line["mcpl"], "mcpl://plugins.test/t/local/perishable");

    let mut proxy = Http::new(&format!("http://{address}/t/local/perishable"), "t0ken");
    proxy
        .headers
        .insert("host", "plugins.test".parse().unwrap());
    proxy
        .headers
        .insert("origin", "https://plugins.test".parse().unwrap());
    proxy.initialize(LATEST_HANDSHAKE).await;
    let reply = proxy
        .call("keep", json!({"text": "a", "seconds": 60}))
        .await;
    assert!(
        reply.reference()["uri"]
            .as_str()
            .unwrap()
            .starts_with("https://plugins.test/t/local/perishable/blobs/")
    );

    for (name, value) in [
        ("origin", "http://plugins.test"),
        ("origin", "http://localhost"),
        ("host", "other.test"),
    ] {
        let allowed = proxy.headers.insert(name, value.parse().unwrap()).unwrap();
        assert_eq!(
            proxy.start("ping", json!({})).await.1.status(),
            403,
            "{value}"
        );
        proxy.headers.insert(name, allowed);
    }
}
