//! Uploads and connections that stall, and give way to others.

use super::*;

/// One more connection than the host keeps of those that show no token.
async fn crowd(served: &Served) -> Vec<TcpStream> {
    let descriptors = rustix::process::getrlimit(rustix::process::Resource::Nofile);
    let raised = rustix::process::Rlimit {
        current: descriptors.maximum,
        ..descriptors
    };
    rustix::process::setrlimit(rustix::process::Resource::Nofile, raised).ok();
    let mut silent = Vec::new();
    for _ in 0..1025 {
        silent.push(
            TcpStream::connect(served.url.trim_start_matches("http://"))
                .await
                .unwrap(),
        );
    }
    silent
}

#[tokio::test]
async fn uploads_in_the_console_take_turns_and_give_way_to_no_stranger() {
    let served = serve(&[], &[]).await;
    let visitor = served
        .sign_in(
            &served
                .token("acme", json!({"name": "boss", "role": "admin"}))
                .await,
        )
        .await;
    let (origin, address) = (&served.url, served.url.trim_start_matches("http://"));
    let head = format!(
        "POST /console/t/acme/deploy HTTP/1.1\r\nhost: {address}\r\norigin: {origin}\r\ncookie: {}\r\n\
         console-key: {}\r\ncontent-length: 1\r\nexpect: 100-continue\r\n\r\n",
        visitor.cookie, visitor.key
    );
    let begin = async || {
        let mut upload = TcpStream::connect(address).await.unwrap();
        upload.write_all(head.as_bytes()).await.unwrap();
        upload
    };
    let expect = async |upload: &mut TcpStream, text: &str| {
        let mut answer = vec![0; text.len()];
        in_time(text, upload.read_exact(&mut answer)).await.unwrap();
        assert_eq!(String::from_utf8_lossy(&answer), text);
    };
    let go_on = "HTTP/1.1 100 Continue\r\n\r\n";
    let mut first = begin().await;
    expect(&mut first, go_on).await;
    let _silent = crowd(&served).await;
    let mut second = begin().await;
    served.deploy("quiet/a", "counter", json!({})).await;
    assert!(
        second.try_read(&mut [0]).is_err(),
        "two uploads of one tenant are read at once"
    );
    first.write_all(b"x").await.unwrap();
    expect(&mut first, "HTTP/1.1 400").await;
    expect(&mut second, go_on).await;
}

#[tokio::test]
async fn uploads_that_stall_give_way_to_another_tenants() {
    let served = serve(&[], &[]).await;
    let address = served.url.trim_start_matches("http://");
    let (room, largest) = (1 << 30, vivarium_package::MAX_PLUGIN_BYTES);
    let mut stalled = Vec::new();
    for number in 0..room / largest {
        served.tenant(&format!("slow{number}"), json!({})).await;
        let head = format!(
            "POST /api/tenants/slow{number}/plugins HTTP/1.1\r\nhost: {address}\r\nauthorization: Bearer {}\r\n\
             content-length: {largest}\r\nexpect: 100-continue\r\n\r\n",
            served.admin_token
        );
        let mut upload = TcpStream::connect(address).await.unwrap();
        upload.write_all(head.as_bytes()).await.unwrap();
        in_time(
            "its turn",
            upload.read_exact(&mut [0; b"HTTP/1.1 100 Continue\r\n\r\n".len()]),
        )
        .await
        .unwrap();
        stalled.push(upload);
    }
    in_time(
        "the quiet tenant's upload",
        served.deploy("quiet/a", "counter", json!({})),
    )
    .await;
    let mut status = [0; 12];
    in_time("a refusal", stalled[0].read_exact(&mut status))
        .await
        .unwrap();
    assert_eq!(&status, b"HTTP/1.1 503");
}

#[tokio::test]
async fn connections_with_no_token_give_way_to_newer_ones() {
    let served = Serve::fresh()
        .config("[tenants.acme]\nquota.connections = 7\n")
        .start()
        .await;
    let mut silent = crowd(&served).await;
    assert_has(served.get("tenants/acme/quotas").await, "0 of 7");
    assert_eq!(
        in_time("the oldest to be closed", silent[0].read(&mut [0]))
            .await
            .unwrap(),
        0
    );
    assert!(
        silent[2].try_read(&mut [0]).is_err(),
        "more were closed than had to be"
    );
}
