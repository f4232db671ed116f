//! Where a client's token and a plugin's secret may go, and what belongs to one caller.

use serde_json::{Value, json};

use super::{
    Almanac, CAPABILITIES, Client, Pair, STATELESS, TASKS, Transport,
    ask::{accept, everything},
    client::{Link, post, stateless, tool_call},
    http::outcome,
    since,
};
use crate::{
    harness::{Agent, Folder, Host, Http, Run, Serve, files_under, plugin},
    network::{
        NET,
        peer::{OK, Peer, header},
        smuggler,
    },
};

const KEY: &str = "the-servers-own-key";
const SESSION: Pair = ("2025-11-25", Transport::Http);
const HTTP: Pair = (STATELESS, Transport::Http);

/// A third-party server that has a secret for one site.
struct KeyHolder {
    host: Host,
    site: Peer,
    _folder: Folder,
}

impl KeyHolder {
    async fn start() -> Self {
        let (folder, site) = (Folder::empty(), Peer::start());
        let parrot = std::fs::read(plugin("parrot")).unwrap();
        let run = Run::file(folder.write("parrot.wasm", vivarium_package::code_of(&parrot)))
            .flags(&[
                "--net",
                &site.url,
                "--secret=PARROT_KEY=env:KEY",
                "--allow=plain-http-secrets",
            ])
            .env("KEY", KEY)
            .env("VIVARIUM_LOG", "vivarium=trace");
        Self {
            host: run.listen().await,
            site,
            _folder: folder,
        }
    }

    async fn client(&self, pair: Pair) -> Client {
        Client::at(&self.host.http, &self.host.token, pair, everything()).await
    }

    /// Has the server call its site. Gives the request as it arrived, and the server's placeholder
    /// for its secret.
    async fn fetch(&self, client: &mut Client) -> (String, String) {
        let arguments = json!({"authority": format!("127.0.0.1:{}", self.site.port)});
        let (request, reply) = tokio::join!(self.site.serve(OK), client.call("fetch", arguments));
        (request, reply.text())
    }
}

/// Stops the host, and checks that neither its log nor its data folder holds the text.
async fn assert_not_kept(host: Host, text: &str) {
    let log = host.process.log();
    assert!(!log.contains(text), "{log}");
    let run = host.terminate().await;
    for file in files_under(run.data()) {
        assert!(
            !String::from_utf8_lossy(&std::fs::read(&file).unwrap()).contains(text),
            "{file:?}"
        );
    }
}

#[tokio::test]
async fn requests_of_a_plugin_never_carry_the_clients_token() {
    let site = Peer::start();
    let host = smuggler(&[&site.url]).listen().await;
    let by_header = Agent::dial(
        &host.ws,
        &[("Authorization", &format!("Bearer {}", host.token))],
    )
    .await
    .unwrap();
    for agent in [by_header, host.dial().await] {
        let mut agent = agent.join(&[NET]).await;
        // The plugin sends the first itself, and the host sends the second for it.
        for tool in ["send", "queue"] {
            let (request, reply) =
                tokio::join!(site.serve(OK), agent.call(tool, json!({"url": site.url})));
            assert!(
                header(&request, "authorization").is_none() && !request.contains(&host.token),
                "{request}"
            );
            reply.text();
        }
        agent.accept_push().await;
        agent.close().await;
    }
}

#[tokio::test]
async fn server_never_sees_the_clients_token_and_its_site_gets_only_its_own_key() {
    let server = KeyHolder::start().await;
    let page = json!({"mode": "url", "message": "Sign in", "url": "https://example.com/", "elicitationId": "1"});
    let sign_in = tool_call(
        "ask",
        json!({"method": "elicitation/create", "params": page}),
    );
    for pair in since("2025-11-25")
        .into_iter()
        .filter(|pair| pair.1 != Transport::Stdio)
    {
        let mut client = server.client(pair).await;
        let answer = async |question: &Value| {
            assert_eq!(question["params"]["url"], page["url"]);
            json!({"action": "accept"})
        };
        assert!(
            client
                .converse("tools/call", sign_in.clone(), answer)
                .await
                .text()
                .contains("accept")
        );

        let (request, _) = server.fetch(&mut client).await;
        assert_eq!(
            header(&request, "authorization"),
            Some(&*format!("Bearer {KEY}"))
        );
        let heard = client.call("heard", json!({})).await.text();
        assert!(heard.contains("fetch"), "{heard}");
        for text in [request, heard] {
            assert!(!text.contains(&server.host.token), "{text}");
        }
    }
}

#[tokio::test]
async fn sampling_shows_no_secret_and_leaves_its_words_in_neither_the_log_nor_the_store() {
    let answer = json!({"role": "assistant", "model": "m", "content": {"type": "text", "text": "confidential answer"}});
    let (server, almanac) = (
        KeyHolder::start().await,
        Almanac::of(Run::plugin("almanac").env("VIVARIUM_LOG", "vivarium=trace")).await,
    );
    for pair in [SESSION, HTTP] {
        let mut client = server.client(pair).await;
        let (_, placeholder) = server.fetch(&mut client).await;
        let block =
            json!({"type": "text", "text": format!("confidential question about {placeholder}")});
        let params = json!({"messages": [{"role": "user", "content": block}], "maxTokens": 5});
        let from_server = tool_call(
            "ask",
            json!({"method": "sampling/createMessage", "params": params}),
        );
        let from_plugin = tool_call("sample", json!({"blocks": [block], "extra": {}}));

        for (mut client, call) in [
            (client, from_server),
            (almanac.client_with(pair, everything()).await, from_plugin),
        ] {
            let model = async |question: &Value| {
                let question = question.to_string();
                assert!(
                    question.contains(&placeholder) && !question.contains(KEY),
                    "{question}"
                );
                answer.clone()
            };
            assert!(
                client
                    .converse("tools/call", call, model)
                    .await
                    .text()
                    .contains("confidential answer")
            );
        }
    }
    assert_not_kept(server.host, "confidential").await;
    assert_not_kept(almanac.host, "confidential").await;
}

#[tokio::test]
async fn secret_in_a_log_message_reaches_the_client_as_its_placeholder() {
    let server = KeyHolder::start().await;
    let mut client = server.client(SESSION).await;
    let (_, placeholder) = server.fetch(&mut client).await;
    client
        .result("logging/setLevel", json!({"level": "info"}))
        .await;

    let entry = |key: &str| json!({"level": "error", "data": {"refused": key}});
    let line = json!({"jsonrpc": "2.0", "method": "notifications/message", "params": entry(KEY)});
    client.call("say", json!({"lines": [line]})).await.text();
    assert_eq!(
        client.next("notifications/message").await,
        entry(&placeholder)
    );
}

#[tokio::test]
async fn visit_to_a_page_stands_in_for_no_token_and_opens_nothing_more() {
    let almanac = Almanac::start().await;
    let visit = tool_call("visit", json!({"url": "https://example.com/sign-in"}));
    let (anonymous, accepted) = (
        Http::new(&almanac.host.http, ""),
        json!({"action": "accept"}),
    );

    // A client with no token is refused. It is not sent to a page, and another's visit does not let
    // it in.
    let mut frame = stateless("tools/call", visit.clone());
    frame["params"]["_meta"][CAPABILITIES] = everything();
    let refusal = post(&anonymous, &frame).send().await.unwrap();
    assert_eq!(refusal.status(), 401);
    assert!(!refusal.text().await.unwrap().contains("example.com"));
    let asked = almanac
        .client_with(HTTP, everything())
        .await
        .result("tools/call", visit.clone())
        .await;
    frame["params"]["requestState"] = asked["requestState"].clone();
    frame["params"]["inputResponses"] = json!({"page": accepted});
    assert_eq!(outcome(post(&almanac.http(), &frame)).await, (200, None));
    assert_eq!(outcome(post(&anonymous, &frame)).await.0, 401);

    let mut client = almanac.client_with(SESSION, everything()).await;
    assert!(
        client
            .converse("tools/call", visit, async |_| accepted.clone())
            .await
            .text()
            .starts_with("Accepted")
    );
    client.call("unlock", json!({})).await.error(-32001);
    let Link::Http(mut posts) = client.link else {
        panic!("not HTTP")
    };
    posts.http.headers.remove("authorization");
    assert_eq!(
        posts.http.start("tools/list", json!({})).await.1.status(),
        401
    );
}

#[tokio::test]
async fn question_and_task_belong_to_the_token_whatever_name_another_client_gives() {
    let (served, desk) = (Serve::fresh().start().await, Folder::empty());
    served
        .tenant(
            "acme",
            json!({"dir": {"desk": {"path": desk.path(), "write": true}}}),
        )
        .await;
    served
        .deploy("acme/almanac", "almanac", json!({"dir": ["desk=desk:rw"]}))
        .await;
    let url = format!("{}?subscriber=ann", served.http("acme/almanac"));
    let mut capabilities = everything();
    capabilities["extensions"] = json!({TASKS: {}});
    let caller = async |name: &str| {
        Client::at(
            &url,
            &served.token("acme", json!({"name": name})).await,
            HTTP,
            capabilities.clone(),
        )
        .await
    };
    let (mut ann, mut bob) = (caller("ann").await, caller("bob").await);
    let as_ann = json!({"io.modelcontextprotocol/clientInfo": {"name": "ann", "version": "1"}});

    // A first call that has to wait for the compiler might become a task.
    ann.result(
        "prompts/get",
        json!({"name": "greet", "arguments": {"name": "you"}}),
    )
    .await;
    let mut enrol = json!({"name": "enrol", "arguments": {"id": "a"}, "_meta": as_ann});
    enrol["requestState"] = ann.result("tools/call", enrol.clone()).await["requestState"].take();
    enrol["inputResponses"] = json!({"who": accept("Ada")});
    bob.request("tools/call", enrol.clone()).await.error(-32602);
    assert!(
        ann.request("tools/call", enrol)
            .await
            .text()
            .starts_with("Ada")
    );

    let created = ann
        .call("wait", json!({"name": "b", "as_task": true}))
        .await;
    let task = json!({"taskId": created.result()["taskId"], "_meta": as_ann});
    for method in ["tasks/get", "tasks/update", "tasks/cancel"] {
        assert!(
            bob.request(method, task.clone())
                .await
                .error(-32602)
                .to_string()
                .contains("no such task")
        );
        assert_eq!(
            outcome(post(&Http::new(&url, ""), &stateless(method, task.clone())))
                .await
                .0,
            401
        );
    }
    assert_eq!(ann.result("tasks/get", task).await["status"], "working");
}
