//! `@modelcontextprotocol/server-postgres` and a real PostgreSQL, under a `tcp://` rule.

use reqwest::Method;
use serde_json::{Value, json};
use tokio::task::spawn_blocking;
use vivarium_backends::Postgres;

use super::made;
use crate::{
    harness::{Agent, Folder, Reply, Run, Serve, Served},
    network::peer::{Peer, assert_has},
};

const GECKOS: &str = "CREATE TABLE public.geckos AS SELECT 'Zoë' AS name, 61 AS grams";

/// The URL of a database with one table. It has no password.
fn database(server: &Postgres) -> String {
    let url = server.database();
    server.psql(&url, GECKOS);
    url.replace(&format!(":{}", Postgres::PASSWORD), "")
}

fn under(rule: &str) -> Run {
    Run::file(made("server-postgres.wasm"))
        .flags(&["--net", rule, "--secret", "PGPASSWORD=env:PASSWORD"])
        .env("PASSWORD", Postgres::PASSWORD)
}

async fn query(agent: &mut Agent, sql: &str) -> Reply {
    agent.call("query", json!({"sql": sql})).await
}

async fn rows(agent: &mut Agent, sql: &str) -> Value {
    serde_json::from_str(&query(agent, sql).await.text()).unwrap()
}

async fn assert_finds_the_gecko(agent: &mut Agent) {
    let found = rows(agent, "SELECT * FROM public.geckos").await;
    assert_eq!(found, json!([{"name": "Zoë", "grams": 61}]));
}

async fn refusal(run: Run) -> String {
    let mut host = run.stdio().await;
    query(&mut host, "SELECT 1").await.error(-32603).to_string()
}

#[tokio::test]
async fn it_queries_one_port_and_reaches_no_other() {
    let (server, other) = (Postgres::shared(), Peer::start());
    let (url, rule) = (
        database(server),
        format!("tcp://127.0.0.1:{}", server.port()),
    );
    let run = under(&rule).flags(&["--allow", "env-secrets", "--"]);
    let mut host = run.clone().flags(&[&url]).stdio().await;
    assert_finds_the_gecko(&mut host).await;
    let long = rows(&mut host, "SELECT repeat('é', 300000) AS long").await;
    assert!(long[0]["long"] == "é".repeat(300_000));

    let elsewhere = url.replace(&server.port().to_string(), &other.port.to_string());
    let cure = format!("--net tcp://127.0.0.1:{}", other.port);
    let refused = refusal(run.flags(&[&elsewhere])).await;
    assert_has(&refused, &["The whole command", &cure]);
    other.assert_not_dialled();
}

#[tokio::test]
async fn a_rule_for_http_opens_no_database_and_a_password_needs_env_secrets() {
    let server = Postgres::shared();
    let (url, address) = (database(server), format!("127.0.0.1:{}", server.port()));
    let rule = format!("tcp://{address}");
    let run = Run::file(made("server-postgres.wasm")).flags(&["--net", &address, "--", &url]);
    assert_has(&refusal(run).await, &[&format!("--net {rule}")]);
    let refused = refusal(under(&rule).flags(&["--", &url])).await;
    assert_has(
        &refused,
        &["password authentication failed", "--allow env-secrets"],
    );
}

#[tokio::test]
async fn it_speaks_tls_and_checks_the_certificate() {
    let [ours, other] =
        [(); 2].map(|()| rcgen::generate_simple_self_signed(["localhost".to_owned()]).unwrap());
    let (certificate, key) = (ours.cert.pem(), ours.signing_key.serialize_pem());
    let roots = Folder::empty();
    let good = roots.write("good.pem", &certificate);
    let bad = roots.write("bad.pem", other.cert.pem());
    let starting = spawn_blocking(move || {
        let files = [
            ("server.crt", &*certificate),
            ("server.key", &key),
            ("pg_hba.conf", "hostssl all all 127.0.0.1/32 scram-sha-256"),
        ];
        Postgres::start_with(&["ssl=on"], &files)
    });
    let server = starting.await.unwrap();
    let url = database(&server).replace("127.0.0.1", "localhost") + "?sslmode=verify-full";
    let run = under(&format!("tcp://localhost:{}", server.port()))
        .flags(&["--dir", roots.path().to_str().unwrap()])
        .flags(&["--allow", "env-secrets", "--"]);
    let trusting = |file: &std::path::Path| {
        let url = format!("{url}&sslrootcert={}", file.display());
        run.clone().flags(&[&url])
    };
    let mut host = trusting(&good).stdio().await;
    assert_finds_the_gecko(&mut host).await;
    let own = "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    assert_eq!(rows(&mut host, own).await, json!([{"ssl": true}]));
    for untrusting in [trusting(&bad), run.clone().flags(&[&url])] {
        assert_has(&refusal(untrusting).await, &["certificate"]);
    }
}

#[tokio::test]
async fn a_tenant_queries_under_its_ceiling() {
    let (server, served) = (Postgres::shared(), Serve::fresh().start().await);
    let net = [format!("tcp://127.0.0.1:{}", server.port())];
    let ceiling = json!({"net": net, "allow": ["env-secrets"]});
    served.tenant("acme", ceiling).await;
    let body = json!({
        "plugin": served.upload("acme", &made("server-postgres.wasm")).await,
        "policy": {"net": net, "allow": ["env-secrets"], "args": [database(server)]},
    });
    let path = Served::path("acme/db");
    served.api(Method::PUT, &path, body).await;
    let (secret, value) = (path + "/secrets/PGPASSWORD", Postgres::PASSWORD);
    served
        .api(Method::PUT, &secret, json!({"value": value}))
        .await;
    let token = served.token("acme", json!({"name": "ann"})).await;
    assert_finds_the_gecko(&mut served.client("acme/db", &token).await).await;
}
