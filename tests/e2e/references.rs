//! Large and binary results travel by reference (MCPL §19).

use std::io::Write;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};

use crate::harness::{Folder, Run, digest_of, get};

const MIB: u64 = 1 << 20;
const BINARY: &[u8] = b"\x00\x01\xfe\xff is not text";

fn folder_with_binary_file() -> Folder {
    let root = Folder::empty();
    root.write("data.bin", BINARY);
    root
}

fn uri(reference: &Value) -> &str {
    reference["uri"].as_str().unwrap()
}

/// Gives the digest. No two mebibytes are alike, so a repeated or swapped chunk changes it.
fn write_large_file(path: &Path, mebibytes: u64) -> String {
    let mut file = std::fs::File::create(path).unwrap();
    let mut hash = Sha256::new();
    for index in 0..mebibytes {
        let chunk = index.to_le_bytes().repeat(MIB as usize / 8);
        hash.update(&chunk);
        file.write_all(&chunk).unwrap();
    }
    digest_of(hash)
}

#[tokio::test]
async fn file_of_200_mib_arrives_whole_while_memory_grows_by_under_32_mib() {
    let root = Folder::with(&[("small.txt", "small")]);
    let digest = write_large_file(&root.join("large.bin"), 200);
    let host = Run::plugin("files").dir("root", root.path()).listen().await;
    let mut agent = host.agent(&[]).await;
    // Loading the plugin is not what is measured.
    agent
        .call("read_file", json!({"path": "small.txt"}))
        .await
        .text();

    let read_and_fetch = async {
        let reference = agent
            .call("read_file", json!({"path": "large.bin"}))
            .await
            .reference()
            .clone();
        let mut response = get(uri(&reference), Some(&host.token))
            .await
            .error_for_status()
            .unwrap();
        let mut hash = Sha256::new();
        while let Some(chunk) = response.chunk().await.unwrap() {
            hash.update(&chunk);
        }
        (reference, digest_of(hash))
    };
    let ((reference, fetched), growth) = host.process.memory_growth(read_and_fetch).await;

    assert_eq!(reference["sizeBytes"], 200 * MIB);
    assert_eq!(reference["digest"], digest);
    assert_eq!(fetched, digest);
    assert!(growth < 32 * MIB, "the host grew by {} MiB", growth / MIB);
    assert_eq!(get(uri(&reference), None).await.status(), 401);
}

#[tokio::test]
async fn parts_of_a_large_file_keep_their_order_on_one_connection() {
    let bytes = Vec::from_iter((0..3 * MIB as u32).flat_map(u32::to_le_bytes));
    let root = Folder::empty();
    root.write("large.bin", &bytes);
    let host = Run::plugin("files").dir("root", root.path()).listen().await;
    let reply = host
        .agent(&[])
        .await
        .call("read_file", json!({"path": "large.bin"}))
        .await;
    let (address, path) = uri(reply.reference())
        .strip_prefix("http://")
        .unwrap()
        .split_once('/')
        .unwrap();

    // Each is asked for before the last has been read, and the first is more than the socket holds.
    let parts = [
        ("GET", 0..bytes.len()),
        ("HEAD", 0..0),
        ("GET", 7..2_100_000),
        ("GET", 5..9),
        ("GET", 999..70_001),
    ];
    let mut connection = BufReader::new(tokio::net::TcpStream::connect(address).await.unwrap());
    for (method, part) in &parts {
        let (token, first, last) = (&host.token, part.start, part.end.saturating_sub(1));
        let request = format!(
            "{method} /{path} HTTP/1.1\r\nHost: {address}\r\nAuthorization: Bearer {token}\r\nRange: bytes={first}-{last}\r\n\r\n"
        );
        connection.write_all(request.as_bytes()).await.unwrap();
    }
    for (method, part) in parts {
        let (mut head, mut body) = (String::new(), vec![0; part.len()]);
        while !head.ends_with("\r\n\r\n") {
            assert_ne!(connection.read_line(&mut head).await.unwrap(), 0, "{head}");
        }
        assert!(
            head.starts_with(if method == "GET" {
                "HTTP/1.1 206"
            } else {
                "HTTP/1.1 200"
            }),
            "{head}"
        );
        connection.read_exact(&mut body).await.unwrap();
        assert!(body == bytes[part.clone()], "{part:?} is wrong");
    }
}

#[tokio::test]
async fn reference_is_on_the_dialled_origin_and_needs_the_token() {
    let root = folder_with_binary_file();
    let host = Run::plugin("files").dir("root", root.path()).listen().await;
    let reply = host
        .agent(&[])
        .await
        .call("read_file", json!({"path": "data.bin"}))
        .await;
    let reference = reply.reference();

    assert_eq!(reference["type"], "resource");
    assert_eq!(reference["disposition"], "ref");
    assert_eq!(
        reference["digest"],
        digest_of(Sha256::new_with_prefix(BINARY))
    );
    assert!(
        uri(reference).starts_with(&format!("{}/blobs/", host.http)),
        "{reference}"
    );
    assert!(!reply.0.to_string().contains(&host.token));

    assert_eq!(get(uri(reference), None).await.status(), 401);
    assert_eq!(get(uri(reference), Some("wrong")).await.status(), 401);
    assert_eq!(
        get(&format!("{}/blobs/unknown", host.http), Some(&host.token))
            .await
            .status(),
        404
    );
}

#[tokio::test]
async fn reference_outlives_its_connection_and_its_host() {
    let root = folder_with_binary_file();
    let host = Run::plugin("files").dir("root", root.path()).listen().await;
    let mut agent = host.agent(&[]).await;
    let reply = agent.call("read_file", json!({"path": "data.bin"})).await;
    let path = uri(reply.reference()).strip_prefix(&host.http).unwrap();
    agent.close().await;

    let _reconnected = host.agent(&[]).await;
    assert_eq!(
        get(uri(reply.reference()), Some(&host.token))
            .await
            .bytes()
            .await
            .unwrap(),
        BINARY
    );

    let host = host.kill().await.listen().await;
    assert_eq!(
        get(&format!("{}{path}", host.http), Some(&host.token))
            .await
            .bytes()
            .await
            .unwrap(),
        BINARY
    );
}

#[tokio::test]
async fn plain_client_on_http_gets_a_link_that_it_can_fetch() {
    let root = folder_with_binary_file();
    let host = Run::plugin("files").dir("root", root.path()).listen().await;
    let reply = host
        .http_session()
        .await
        .call("read_file", json!({"path": "data.bin"}))
        .await;
    assert_eq!(reply.reference()["type"], "resource_link");
    assert_eq!(reply.reference()["size"], BINARY.len());
    assert_eq!(
        get(uri(reply.reference()), Some(&host.token))
            .await
            .bytes()
            .await
            .unwrap(),
        BINARY
    );
}

#[tokio::test]
async fn plain_client_on_stdio_gets_a_link_that_it_can_read() {
    let root = folder_with_binary_file();
    let mut host = Run::plugin("files").dir("root", root.path()).stdio().await;
    let reply = host.call("read_file", json!({"path": "data.bin"})).await;
    assert_eq!(reply.reference()["type"], "resource_link");
    assert!(
        uri(reply.reference()).starts_with("vivarium://blobs/"),
        "{reply:?}"
    );

    let read = host
        .request("resources/read", json!({"uri": uri(reply.reference())}))
        .await;
    assert_eq!(
        read.result()["contents"][0]["blob"],
        STANDARD.encode(BINARY)
    );
}
