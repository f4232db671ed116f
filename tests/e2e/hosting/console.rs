//! The web console. `routes.rs` walks its routes with strangers' sign-ins.

use std::{env, time::Duration};

use axum::{Router, response::Html, routing::get};
use reqwest::{Method, RequestBuilder};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{
    Serve, Served, User, Visitor, checkout, command, http_client, plugin, program, serve_site,
};

const HTML: &str = "<img class=planted src=x onerror=alert(1)><script>alert(2)</script>";
const ECHO: &str = "/console/t/acme/d/echo";

async fn status(request: RequestBuilder) -> u16 {
    request.send().await.unwrap().status().as_u16()
}

async fn page(served: &Served, visitor: &Visitor, path: &str) -> String {
    served
        .visit(visitor, Method::GET, path)
        .send()
        .await
        .unwrap()
        .error_for_status()
        .unwrap()
        .text()
        .await
        .unwrap()
}

async fn with_echo() -> Served {
    let served = Serve::fresh().start().await;
    served.tenant("acme", json!({})).await;
    served.deploy("acme/echo", "echo", json!({})).await;
    served
}

/// Runs a script of `tests/clients` that drives Chromium, and passes it `given` with the host's
/// address.
async fn drive(script: &str, served: &Served, mut given: Value) {
    let path = env::var_os("PATH").unwrap();
    let browser = env::split_paths(&path)
        .map(|folder| folder.join("chromium"))
        .find(|file| file.exists());
    given["browser"] = json!(browser.expect("chromium is not on PATH"));
    given["url"] = json!(served.url);
    let mut node = command(program("node"));
    node.arg(checkout().join("tests/clients").join(script))
        .arg(given.to_string())
        .kill_on_drop(true);
    let ended = tokio::time::timeout(Duration::from_secs(400), node.output())
        .await
        .unwrap()
        .unwrap();
    assert!(
        ended.status.success(),
        "{}",
        String::from_utf8_lossy(&ended.stderr)
    );
}

mod browser {
    use std::fs;

    use super::*;

    mod promises;

    #[tokio::test]
    async fn a_plugin_is_deployed_tried_and_watched_while_its_markup_stays_text_and_other_origins_stay_out()
     {
        let site = serve_site(Router::new().route("/", get("reached"))).await;
        let elsewhere = serve_site(Router::new().route("/", get(Html("<p>Elsewhere")))).await;
        let (served, user) = (Serve::fresh().start().await, User::fresh());
        served.tenant("acme", json!({"net": [site]})).await;
        let token = served
            .token("acme", json!({"name": "ada", "role": "admin"}))
            .await;

        let variant = |file, version: &str, needs: &str| {
            user.build(file, "polyglot-rust", |manifest, surface| {
                let secret = "secrets.key = { to = ['https://site.example'], in = 'header:x-key' }";
                *manifest = manifest
                    .replace("0.1.0", version)
                    .replace(
                        "Does one of everything",
                        &format!("description {HTML} \\u202e"),
                    )
                    .replace("What `motto` returns", &format!("setting {HTML}"))
                    .replace("Events and timers", &format!("feature {HTML}"))
                    .replace("[needs]", &format!("[needs]\n{secret}\n{needs}"));
                surface
                    .offering
                    .tools
                    .iter_mut()
                    .for_each(|tool| tool.description = Some(format!("tool {HTML}")));
            })
        };
        let first = variant("first.wasm", &format!("version {HTML}"), "");
        let (mut bytes, name) = (fs::read(&first).unwrap(), b"name = \"polyglot\"");
        let at = bytes
            .windows(name.len())
            .rposition(|window| window == name)
            .unwrap();
        bytes[at..][..name.len()].copy_from_slice(b"name = \"<b>x</b>\"");
        let misnamed = served.serve.home.write("misnamed.wasm", bytes);

        let given = json!({
            "token": token,
            "html": HTML,
            "files": {"first": first, "second": variant("second.wasm", "2.0.0", "env = ['MORE']"), "misnamed": misnamed},
            "site": site,
            "elsewhere": elsewhere,
        });
        drive("console.js", &served, given).await;

        let audience = served
            .get("tenants/acme/deployments/polyglot/sessions")
            .await;
        assert_eq!(
            audience,
            json!({"sessions": [], "subscribers": []}),
            "trying a tool left something behind"
        );
    }
}

#[tokio::test]
async fn the_cookie_opens_only_the_console_and_acts_only_with_its_key_from_its_own_origin() {
    let served = with_echo().await;
    let request = served.visit(&Visitor::default(), Method::POST, "/console/sign-in");
    let response = request
        .form(&[("token", &served.admin_token)])
        .send()
        .await
        .unwrap();
    let header = |name| response.headers()[name].to_str().unwrap();
    let (cookie, policy) = (header("set-cookie"), header("content-security-policy"));
    assert!(
        ["HttpOnly", "SameSite=Strict", "Path=/console"]
            .iter()
            .all(|part| cookie.contains(part)),
        "{cookie}"
    );
    assert!(
        policy.contains("script-src 'self';") && policy.contains("frame-ancestors 'none'"),
        "{policy}"
    );

    let visitor = served.sign_in(&served.admin_token).await;
    let value = visitor
        .cookie
        .split(';')
        .next()
        .unwrap()
        .split_once('=')
        .unwrap()
        .1;
    for path in ["/api/tenants", "/t/acme/echo"] {
        assert_eq!(
            status(served.visit(&visitor, Method::GET, path)).await,
            401,
            "{path}"
        );
        assert_eq!(
            status(served.visit(&visitor, Method::GET, path).bearer_auth(value)).await,
            401,
            "{path}"
        );
    }

    let remove = format!("{ECHO}/remove");
    let from = |headers: &[(&str, &str)]| {
        let request = http_client().post(format!("{}{remove}", served.url));
        let request = request
            .header("cookie", &visitor.cookie)
            .header("console-key", &visitor.key);
        status(headers.iter().fold(request, |request, (name, value)| {
            request.header(*name, *value)
        }))
    };
    assert_eq!(from(&[]).await, 403);
    for origin in [
        "null",
        "http://127.0.0.1:1",
        &served.url.replace("127.0.0.1", "localhost"),
    ] {
        assert_eq!(from(&[("origin", origin)]).await, 403, "{origin}");
    }
    assert_eq!(
        from(&[("origin", &served.url), ("sec-fetch-site", "same-site")]).await,
        403
    );
    let keyless = Visitor {
        key: String::new(),
        ..visitor.clone()
    };
    assert_eq!(
        status(served.visit(&keyless, Method::POST, &remove)).await,
        401
    );
    assert_eq!(
        from(&[("origin", &served.url), ("sec-fetch-site", "same-origin")]).await,
        200
    );
}

#[tokio::test]
async fn a_sign_in_has_its_tokens_role_and_ends_with_it() {
    let served = with_echo().await;
    for (role, may_watch, may_call) in [("viewer", 200, 403), ("caller", 403, 200)] {
        let visitor = served
            .sign_in(
                &served
                    .token("acme", json!({"name": role, "role": role}))
                    .await,
            )
            .await;
        let ask = |method, rest| status(served.visit(&visitor, method, &format!("{ECHO}{rest}")));
        assert_eq!(ask(Method::GET, "/activity").await, may_watch, "{role}");
        assert_eq!(ask(Method::GET, "/tools").await, may_call, "{role}");
        assert_eq!(ask(Method::POST, "/remove").await, 403, "{role}");
        assert!(
            !page(&served, &visitor, ECHO)
                .await
                .contains("Delete deployment"),
            "{role}"
        );
        served
            .api(
                Method::DELETE,
                &format!("tenants/acme/tokens/{role}"),
                Value::Null,
            )
            .await;
        assert_eq!(ask(Method::GET, "").await, 401, "{role}");
    }
}

#[tokio::test]
async fn under_https_the_cookie_is_secure_and_any_host_of_the_installation_takes_it() {
    const ORIGIN: &str = "https://plugins.example";
    let first = Serve::fresh().flags(&["--public-origin", ORIGIN]);
    let start = async |serve: Serve| {
        let free = std::net::TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .to_string();
        (serve.listen(&free).start().await, format!("http://{free}"))
    };
    let (served, address) = start(first).await;
    let request = http_client()
        .post(format!("{address}/console/sign-in"))
        .header("origin", ORIGIN);
    let response = request
        .form(&[("token", &served.admin_token)])
        .send()
        .await
        .unwrap();
    let cookie = response.headers()["set-cookie"].to_str().unwrap();
    assert!(
        cookie.starts_with("__Secure-") && cookie.contains("; Secure"),
        "{cookie}"
    );

    let (_served, address) = start(served.stop(Signal::TERM).await).await;
    let request = http_client()
        .get(format!("{address}/console"))
        .header("cookie", cookie.split(';').next().unwrap());
    assert_eq!(status(request).await, 200);
}

#[tokio::test]
async fn a_declared_deployment_is_read_only_and_shows_no_path_on_the_host() {
    let serve = Serve::fresh();
    let folder = serve
        .home
        .write("private-notes/a.txt", "a")
        .parent()
        .unwrap()
        .to_owned();
    let config = format!(
        "[deployments.files]\nplugin = {:?}\ndir = ['root={}']",
        plugin("files"),
        folder.display()
    );
    let served = serve.config(&config).start().await;
    let visitor = served
        .sign_in(
            &served
                .token("local", json!({"name": "ada", "role": "admin"}))
                .await,
        )
        .await;
    for tab in ["", "/permissions", "/activity", "/secrets"] {
        let page = page(&served, &visitor, &format!("/console/t/local/d/files{tab}")).await;
        assert!(
            page.contains("Declared in a file")
                && !page.contains("private-notes")
                && !page.contains("Edit policy")
        );
    }
    let allow = served.visit(&visitor, Method::POST, "/console/t/local/d/files/allow");
    assert_eq!(
        status(allow.form(&[("flag", "net"), ("value", "https://site.example")])).await,
        409
    );
}

#[tokio::test]
async fn an_upgrade_that_waits_shows_its_diff_and_each_session_its_grant() {
    let (served, user) = (Serve::fresh().start().await, User::fresh());
    served.tenant("acme", json!({})).await;
    served.deploy("acme/p", "polyglot-rust", json!({})).await;
    let more = user.build("more.wasm", "polyglot-rust", |manifest, _| {
        *manifest = manifest.replace("[needs]", "[needs]\nenv = ['MORE']");
    });
    let digest = served.upload("acme", &more).await;
    served
        .api(
            Method::PUT,
            &Served::path("acme/p"),
            json!({"plugin": digest}),
        )
        .await;
    let visitor = served.sign_in(&served.admin_token).await;
    let overview = page(&served, &visitor, "/console/t/acme/d/p").await;
    assert!(
        overview.contains("MORE")
            && overview.contains(&format!(r#"name="digest" value="{digest}""#)),
        "{overview}"
    );
    let approve = served
        .visit(&visitor, Method::POST, "/console/t/acme/d/p/approve")
        .form(&[("digest", &digest)]);
    assert_eq!(status(approve).await, 200);
    assert_eq!(served.get(&Served::path("acme/p")).await["digest"], digest);

    let token = served.token("acme", json!({"name": "laptop"})).await;
    let _agent = served.agent("acme/p", &token, &["polyglot.events"]).await;
    let permissions = page(&served, &visitor, "/console/t/acme/d/p/permissions").await;
    let sessions = permissions.split_once("<h2>Sessions").unwrap().1;
    assert!(
        sessions.contains("laptop") && sessions.contains("polyglot.events"),
        "{sessions}"
    );
    assert!(!sessions.contains("polyglot.hooks"), "{sessions}");
}
