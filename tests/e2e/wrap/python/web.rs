//! HTTP and WebSocket libraries, unpatched, through the host.

use serde_json::json;

use super::{begin, failure, out, probe, run};
use crate::{
    harness::Puppet,
    network::peer::{Authority, OK, Peer, assert_has, header},
};

/// Each posts `tide` to `url` with `headers`, and leaves the answer in `out`.
const CLIENTS: [&str; 5] = [
    "request = urllib.request.Request(url, b'tide', headers)\n\
     out = urllib.request.urlopen(request).read().decode()",
    "out = requests.post(url, b'tide', headers=headers).text",
    "out = httpx2.post(url, content=b'tide', headers=headers).text",
    "async with httpx2.AsyncClient(headers=headers) as client:\n \
     out = (await client.post(url, content=b'tide')).text",
    "async with aiohttp.ClientSession(headers=headers) as session:\n \
     out = await (await session.post(url, data=b'tide')).text()",
];
const HEADERS: &str = "headers = {'Authorization': 'Bearer ' + os.environ.get('API_KEY', 'none')}";
const SECRET: &str = "a-real-secret";

#[tokio::test]
async fn each_http_library_sends_a_secret_that_it_never_held() {
    let (peer, authority) = (Peer::start(), Authority::generate());
    let url = format!("https://localhost:{}", peer.port);
    let host = probe().flags(&["--net", &url, "--secret", "API_KEY=env:KEY"]);
    let host = host.env("SSL_CERT_FILE", authority.file());
    let mut host = host.env("KEY", SECRET).stdio().await;
    let held = run(&mut host, "out = os.environ['API_KEY']").await;
    assert_ne!(held, SECRET);
    let length = SECRET.len();
    let echo = format!("HTTP/1.1 200 OK\r\nconnection: close\r\ncontent-length: {length}\r\n\r\n");
    for client in CLIENTS {
        let call = begin(&mut host, &format!("url = '{url}'\n{HEADERS}\n{client}")).await;
        let line = peer.accept().await.secure(&authority).await.unwrap();
        let request = line.serve(&format!("{echo}{SECRET}")).await;
        let sent = header(&request, "authorization");
        assert_eq!(sent, Some(&*format!("Bearer {SECRET}")), "{client}");
        assert!(request.ends_with("tide"), "{request}");
        assert_eq!(out(&host.reply(call).await), held, "{client}");
    }
}

#[tokio::test]
async fn each_http_library_reports_a_denial_with_its_cure() {
    let peer = Peer::start();
    let mut host = probe().stdio().await;
    for scheme in ["http", "https"] {
        let url = format!("{scheme}://127.0.0.1:{}", peer.port);
        for client in CLIENTS {
            let refused = failure(&mut host, &format!("url = '{url}'\n{HEADERS}\n{client}")).await;
            assert_has(&refused, &[&format!("--net {url}")]);
        }
    }
    peer.assert_not_dialled();
}

#[tokio::test]
async fn requests_are_under_way_together() {
    let peer = Peer::start();
    let mut host = probe().flags(&["--net", &peer.url]).stdio().await;
    let code = format!(
        "async with httpx2.AsyncClient(base_url='{}', timeout=60) as client:\n \
         out = [it.text for it in await asyncio.gather(client.get('/a'), client.get('/b'))]",
        peer.url
    );
    let call = begin(&mut host, &code).await;
    for line in [peer.accept().await, peer.accept().await] {
        line.serve(OK).await;
    }
    assert_eq!(out(&host.reply(call).await), json!(["ok", "ok"]));
}

#[tokio::test]
async fn a_websocket_needs_an_ordinary_rule_and_has_its_secret_swapped() {
    let mut peer = Puppet::start().await;
    let url = peer.ws("");
    let host = probe().flags(&["--net", &url, "--secret", "API_KEY=env:KEY"]);
    let host = host.flags(&["--allow", "plain-http-secrets"]);
    let mut host = host.env("KEY", SECRET).stdio().await;
    for client in [
        "connect = websockets.asyncio.client.connect\n\
         async with connect(url, additional_headers=headers) as line:\n \
         await line.send('hëllo'); out = await line.recv()",
        "async with aiohttp.ClientSession() as it, it.ws_connect(url, headers=headers) as line:\n \
         await line.send_str('hëllo'); out = await line.receive_str()",
    ] {
        let call = begin(&mut host, &format!("url = '{url}'\n{HEADERS}\n{client}")).await;
        let visit = peer.visit().await;
        let sent = visit.head.headers["authorization"].to_str().unwrap();
        assert_eq!(sent, format!("Bearer {SECRET}"));
        let mut line = visit.upgrade().await;
        assert_eq!(line.text().await, "hëllo");
        line.say("wëlcome").await;
        while line.hear().await.is_some() {}
        assert_eq!(out(&host.reply(call).await), "wëlcome");
    }
}
