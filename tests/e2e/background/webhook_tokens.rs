//! An unsigned webhook has a token that opens it and nothing else.

use reqwest::Method;
use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt as _, BufReader};

use super::report;
use crate::harness::{
    Agent, Finished, Process, Run, Serve, Served, User, get, http_client, in_time, plugin,
};

const HOOKS: &[&str] = &["relay.hooks"];

/// Starts a host, and gives the address of each webhook that its banner shows.
async fn printed(run: &Run, flags: &[&str]) -> (Process, Vec<String>) {
    let mut process =
        Process::spawn(&mut run.command("run", &[&["--listen", "127.0.0.1:0"], flags].concat()));
    let (mut lines, mut addresses) = (BufReader::new(process.take_stdout()).lines(), Vec::new());
    while let Some(line) = in_time("the banner", lines.next_line())
        .await
        .unwrap()
        .filter(|line| line != "Claude Code:")
    {
        addresses.extend(line.strip_prefix("  Webhook    ").map(String::from));
    }
    (process, addresses)
}

fn token_in(address: &str) -> String {
    address
        .split_once("token=")
        .unwrap_or_else(|| panic!("no token in {address}"))
        .1
        .into()
}

async fn status(url: &str, token: Option<&str>) -> u16 {
    get(url, token).await.status().as_u16()
}

/// `base` is the relay's address.
async fn assert_opens_only_plain(base: &str, token: &str, agent: &mut Agent) {
    assert_eq!(
        status(&format!("{base}/hook/plain?token={token}"), None).await,
        200
    );
    assert_eq!(
        status(&format!("{base}/hook/plain"), Some(token)).await,
        200
    );
    for _ in 0..2 {
        assert!(
            !report(agent).await.to_string().contains(token),
            "the plugin was shown the token"
        );
    }
    for path in ["", "/hook/hex", "/hook/base64", "/hook/absent", "/blobs/1"] {
        assert_eq!(
            status(&format!("{base}{path}"), Some(token)).await,
            401,
            "{path}"
        );
    }
    let socket = format!("{}?token={token}", base.replacen("http", "ws", 1));
    assert_eq!(Agent::dial(&socket, &[]).await.err(), Some(401));
}

#[tokio::test]
async fn run_prints_a_token_that_opens_one_webhook_until_it_is_rotated() {
    // Its webhook `base64` is unsigned too.
    let user = User::fresh();
    let file = user.build("relay.wasm", "relay", |manifest, _| {
        *manifest = manifest.replace("base64.signature", "# ")
    });
    let run = Run::file(file);
    let host = run.listen().await;
    let mut agent = host.agent(HOOKS).await;
    let (_second, addresses) = printed(&run, &[]).await;
    let [other, signed, plain] = &addresses[..] else {
        panic!("{addresses:?}")
    };
    assert!(
        signed.ends_with("/hook/hex")
            && plain.contains("/hook/plain?")
            && !plain.contains(&host.token)
    );
    let (token, url) = (token_in(plain), format!("{}/hook/plain", host.http));
    assert_opens_only_plain(&host.http, &token, &mut agent).await;
    assert_eq!(status(&url, Some(&host.token)).await, 200);

    let (_third, rotated) = printed(&run, &["--rotate-webhook", "plain"]).await;
    assert_eq!(token_in(&rotated[0]), token_in(other));
    assert_eq!(
        (
            status(&url, Some(&token)).await,
            status(&url, Some(&token_in(&rotated[2]))).await
        ),
        (401, 200)
    );
    let mut mistaken = run.command(
        "run",
        &["--listen", "127.0.0.1:0", "--rotate-webhook", "hex"],
    );
    Finished::of(&mut mistaken)
        .await
        .assert_fails_with(&["no unsigned webhook"]);
}

async fn command(served: &Served, args: &[&str]) -> String {
    Finished::of(&mut served.command(args))
        .await
        .success()
        .trim()
        .into()
}

#[tokio::test]
async fn deploy_prints_a_webhooks_token_which_can_be_rotated_and_revoked() {
    let served = Serve::fresh().start().await;
    served.tenant("acme", json!({})).await;
    let (file, base) = (plugin("relay"), served.http("acme/relay"));
    let deploy = ["deploy", "acme/relay", file.to_str().unwrap()];
    let shown = command(&served, &deploy).await;
    let first = token_in(
        shown
            .split_whitespace()
            .find(|word| word.contains("/hook/plain"))
            .expect(&shown),
    );
    assert!(
        !command(&served, &deploy).await.contains("?token="),
        "an upgrade keeps the token"
    );

    let mut agent = served.agent("acme/relay", &served.admin_token, HOOKS).await;
    assert_opens_only_plain(&base, &first, &mut agent).await;
    assert_eq!(
        served.ask(&first, Method::GET, "me", Value::Null).await.0,
        401
    );
    assert_eq!(status(&served.http("acme"), Some(&first)).await, 401);
    served.deploy("acme/twin", "relay", json!({})).await;
    assert_eq!(
        status(
            &format!("{}/hook/plain", served.http("acme/twin")),
            Some(&first)
        )
        .await,
        401
    );

    let url = format!("{base}/hook/plain");
    let second = command(&served, &["webhook", "rotate", "acme/relay", "plain"]).await;
    assert_eq!(
        (
            status(&url, Some(&first)).await,
            status(&second, None).await
        ),
        (401, 200)
    );
    command(&served, &["webhook", "revoke", "acme/relay", "plain"]).await;
    assert_eq!(
        (
            status(&second, None).await,
            status(&url, Some(&served.admin_token)).await
        ),
        (401, 200)
    );
    assert!(
        command(&served, &["webhook", "list", "acme/relay"])
            .await
            .contains("no token of its own")
    );

    let third = command(&served, &["webhook", "rotate", "acme/relay", "plain"]).await;
    served
        .api(Method::DELETE, &Served::path("acme/relay"), Value::Null)
        .await;
    served.deploy("acme/relay", "relay", json!({})).await;
    assert_eq!(
        status(&third, None).await,
        401,
        "a token goes with its deployment"
    );
}

#[tokio::test]
async fn a_callers_webhook_token_reaches_only_its_own_state_and_goes_with_it() {
    let served = Serve::fresh().start().await;
    served.tenant("acme", json!({})).await;
    served
        .deploy("acme/relay", "relay", json!({"isolate": "caller"}))
        .await;
    let ada = served.token("acme", json!({"name": "ada"})).await;
    let bob = served.token("acme", json!({"name": "bob"})).await;
    let mut agent = served.agent("acme/relay", &ada, HOOKS).await;
    let _bobs = served.agent("acme/relay", &bob, HOOKS).await;

    let path = "tenants/acme/deployments/relay/webhooks/plain/token?caller=ada";
    assert_eq!(
        served.ask(&bob, Method::POST, path, Value::Null).await.0,
        403
    );
    let (_, made) = served.ask(&ada, Method::POST, path, Value::Null).await;
    let (url, token) = (
        format!("{}{}", served.url, made["path"].as_str().unwrap()),
        made["token"].as_str().unwrap(),
    );
    assert_eq!(
        http_client()
            .post(&url)
            .bearer_auth(token)
            .body("hers")
            .send()
            .await
            .unwrap()
            .status(),
        200
    );
    assert_eq!(report(&mut agent).await["size"], 4);
    assert_eq!(status(&url.replace("=ada", "=bob"), Some(token)).await, 401);

    served
        .api(Method::DELETE, "tenants/acme/tokens/ada", Value::Null)
        .await;
    let namesake = served.token("acme", json!({"name": "ada"})).await;
    let _namesakes = served.agent("acme/relay", &namesake, HOOKS).await;
    assert_eq!(status(&url, Some(token)).await, 401);
}

#[tokio::test]
async fn the_console_shows_a_webhooks_own_token_once() {
    let served = Serve::fresh().start().await;
    served.tenant("acme", json!({})).await;
    served.deploy("acme/relay", "relay", json!({})).await;
    let mut agent = served.agent("acme/relay", &served.admin_token, HOOKS).await;
    let (admin, base) = (
        served.sign_in(&served.admin_token).await,
        served.http("acme/relay"),
    );
    let page = async || {
        let request = served.visit(&admin, Method::GET, "/console/t/acme/d/relay");
        request.send().await.unwrap().text().await.unwrap()
    };
    let press = async |fields: &[(&str, &str)]| {
        let request = served
            .visit(&admin, Method::POST, "/console/t/acme/d/relay/webhooks")
            .form(fields);
        request.send().await.unwrap().json::<Value>().await.unwrap()
    };
    let before = page().await;
    assert!(
        before.contains(&format!("{base}/hook/plain")) && before.contains("Create token"),
        "{before}"
    );

    let shown = press(&[("hook", "plain")]).await;
    let mut words = shown["pin"].as_str().unwrap().split(['<', '>']);
    let token = token_in(words.find(|word| word.starts_with(&base)).unwrap());
    assert_opens_only_plain(&base, &token, &mut agent).await;
    assert!(!page().await.contains(&token));
    assert!(
        press(&[("hook", "hex")]).await["error"]
            .as_str()
            .unwrap()
            .contains("takes a signature")
    );
    press(&[("hook", "plain"), ("revoke", "yes")]).await;
    assert_eq!(
        status(&format!("{base}/hook/plain"), Some(&token)).await,
        401
    );
}
