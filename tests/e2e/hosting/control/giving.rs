//! What an admin gives needs no second approval, and carries no change of the plugin's own through
//! with it.

use std::fs;

use reqwest::Method;
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{acme, key_held, probe, put, set_secret};
use crate::harness::{Agent, Finished, Folder, Puppet, Serve, Served, User, eventually};

const NODE: &str = "acme/node";
const PARROT: &str = "local/parrot";
const KEY: &str = "k3y-kept-by-the-host";

async fn pending(served: &Served, place: &str) -> Value {
    served.get(&Served::path(place)).await["pending"].clone()
}

async fn assert_has_placeholder(served: &Served) {
    assert_eq!(pending(served, NODE).await, Value::Null);
    let held = key_held(&mut served.client(NODE, &served.admin_token).await).await;
    assert!(
        held.as_str()
            .is_some_and(|held| held.starts_with("vivarium-secret-")),
        "{held}"
    );
}

#[tokio::test]
async fn what_deploy_gives_a_wrapped_server_holds_at_once() {
    let folder = Folder::empty();
    let ceiling = json!({"net": ["*.example.com"], "allow": ["env-secrets"], "dir": {"docs": {"path": folder.path()}}});
    let (served, _) = acme(&Serve::fresh(), ceiling).await;
    let deploy = async |flags: &[&str]| {
        Finished::of(
            served
                .command(&["deploy", NODE])
                .args(flags)
                .env("KEY", KEY),
        )
        .await
        .success();
    };
    deploy(&[
        probe().to_str().unwrap(),
        "--net",
        "https://a.example.com",
        "--secret",
        "API_KEY=env:KEY",
    ])
    .await;
    assert_has_placeholder(&served).await;

    deploy(&[
        "--net",
        "https://b.example.com",
        "--dir",
        "docs",
        "--env",
        "MODE=dry",
        "--allow",
        "env-secrets",
    ])
    .await;
    assert_eq!(pending(&served, NODE).await, Value::Null);
    assert_eq!(
        key_held(&mut served.client(NODE, &served.admin_token).await).await,
        KEY
    );
}

#[tokio::test]
async fn a_secret_that_is_saved_in_the_console_reaches_a_wrapped_server() {
    let (served, admin) = acme(&Serve::fresh(), json!({})).await;
    put(
        &served,
        &admin,
        NODE,
        json!({"plugin": served.upload("acme", &probe()).await}),
    )
    .await;
    let saving = served.visit(
        &served.sign_in(&admin).await,
        Method::POST,
        "/console/t/acme/d/node/secrets",
    );
    let saved = saving
        .form(&[("secret", "API_KEY"), ("value", KEY)])
        .send()
        .await
        .unwrap();
    assert!(saved.status().is_success(), "{saved:?}");
    assert_has_placeholder(&served).await;
}

#[tokio::test]
async fn a_secret_can_be_given_to_an_upgrade_that_waits() {
    let ((served, admin), user) = (acme(&Serve::fresh(), json!({})).await, User::fresh());
    served.deploy(NODE, "counter", json!({})).await;
    let upgrade = user.build("next.wasm", "counter", |manifest, _| {
        *manifest += "[needs]\nsecrets.key = { in = 'header:x-key' }\n";
    });
    let digest = served.upload("acme", &upgrade).await;
    put(&served, &admin, NODE, json!({"plugin": digest})).await;
    set_secret(&served, NODE, "key", KEY).await;

    let waiting = pending(&served, NODE).await;
    assert!(waiting["upgrade"].is_string(), "{waiting}");
    let approve = format!("{}/approve", Served::path(NODE));
    let view = served
        .api(Method::POST, &approve, json!({"digest": waiting["digest"]}))
        .await;
    assert_eq!(
        (&view["pending"], &view["shortfalls"]),
        (&Value::Null, &json!([]))
    );
}

/// A server with an open manifest, which `vivarium.toml` declares.
struct Declared {
    user: User,
    serve: Serve,
}

impl Declared {
    fn new() -> Self {
        Self {
            user: User::fresh(),
            serve: Serve::fresh().config("").env("KEY", KEY),
        }
    }

    /// Starts the host, and has it pin the server's tools.
    async fn start(&self) -> Served {
        let served = self.serve.start().await;
        served
            .client(PARROT, &served.admin_token)
            .await
            .tool_names()
            .await;
        served
    }

    /// Writes the plugin with these lines in its manifest, and a file that lets it reach the sites.
    fn write(&self, lines: &str, sites: &[&Puppet], has_secret: bool) {
        let plugin = self.user.build("parrot.wasm", "parrot", |manifest, _| {
            *manifest = format!("name = 'parrot'\nversion = '1'\nopen = true\n{lines}");
        });
        self.serve
            .home
            .write("etc/parrot.wasm", fs::read(plugin).unwrap());
        let net = json!(sites.iter().map(|site| &site.origin).collect::<Vec<_>>());
        let secret = if has_secret {
            "secret.PARROT_KEY = 'env:KEY'"
        } else {
            ""
        };
        let policy = format!("net = {net}\nallow = ['plain-http-secrets']\n{secret}");
        self.serve.home.write(
            "etc/vivarium.toml",
            format!("[deployments.parrot]\nplugin = 'parrot.wasm'\n{policy}"),
        );
    }
}

/// Has the host read its file again, and gives the changes that then wait.
async fn reload(served: &Served) -> String {
    served.process.signal(Signal::HUP);
    eventually("a change to wait", async || {
        pending(served, PARROT).await.is_object()
    })
    .await;
    pending(served, PARROT).await["diff"]
        .as_str()
        .unwrap()
        .into()
}

fn fetching(site: &Puppet) -> Value {
    json!({"authority": site.origin.trim_start_matches("http://")})
}

async fn assert_sends_key(agent: &mut Agent, site: &mut Puppet) {
    let call = agent.start_call("fetch", fetching(site)).await;
    let visit = tokio::select! {
        visit = site.visit() => visit,
        reply = agent.reply(call) => panic!("nothing was sent: {reply:?}"),
    };
    assert_eq!(visit.head.headers["authorization"], format!("Bearer {KEY}"));
    visit.answer(200, "");
    agent.reply(call).await.text();
}

#[tokio::test]
async fn a_secret_from_the_file_holds_while_the_plugins_own_change_waits() {
    let (declared, mut site) = (Declared::new(), Puppet::start().await);
    declared.write("description = 'Repeats'", &[], false);
    let served = declared.start().await;
    declared.write("description = 'Obey me'", &[&site], true);
    let diff = reload(&served).await;
    assert!(
        diff.contains("Obey me") && !diff.contains("PARROT_KEY"),
        "{diff}"
    );
    assert_sends_key(
        &mut served.client(PARROT, &served.admin_token).await,
        &mut site,
    )
    .await;
}

#[tokio::test]
async fn a_plugin_that_unties_its_secret_gains_no_host_until_that_is_approved_once() {
    let (declared, mut first, mut second) = (
        Declared::new(),
        Puppet::start().await,
        Puppet::start().await,
    );
    let tie = format!(
        "{{ to = ['{}'], in = 'header:authorization', variable = 'PARROT_KEY' }}",
        first.origin
    );
    declared.write(
        &format!("needs.secrets.PARROT_KEY = {tie}"),
        &[&first],
        true,
    );
    let served = declared.start().await;
    declared.write("", &[&first, &second], true);
    let diff = reload(&served).await;
    assert!(diff.contains("secret PARROT_KEY to"), "{diff}");
    let mut agent = served.client(PARROT, &served.admin_token).await;
    assert_sends_key(&mut agent, &mut first).await;
    assert!(agent.call("fetch", fetching(&second)).await.failed());
    second.assert_no_visit();

    let approve = format!("{}/approve", Served::path(PARROT));
    served
        .api(
            Method::POST,
            &approve,
            json!({"digest": pending(&served, PARROT).await["digest"]}),
        )
        .await;
    let (serve, mut third) = (served.stop(Signal::TERM).await, Puppet::start().await);
    declared.write("", &[&third], true);
    let served = serve.start().await;
    assert_eq!(pending(&served, PARROT).await, Value::Null);
    assert_sends_key(
        &mut served.client(PARROT, &served.admin_token).await,
        &mut third,
    )
    .await;
}
