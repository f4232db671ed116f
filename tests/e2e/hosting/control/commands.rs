//! The commands, as a newcomer meets them, and the description of the API behind them.

use std::collections::BTreeSet;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt as _, AsyncWriteExt as _, BufReader};

use crate::harness::{Finished, Process, Puppet, Serve, User, checkout, in_time, plugin, vivarium};

#[tokio::test]
async fn from_an_empty_home_to_a_call_with_a_secret() {
    let (user, mut site) = (User::fresh(), Puppet::start().await);
    let mut serve = user.command(&["serve", "--listen", "127.0.0.1:0"]);
    let mut host =
        Process::spawn(serve.env("VIVARIUM_CACHE", checkout().join("target/test-cache")));
    let mut greeting = BufReader::new(host.take_stdout()).lines();
    let exports = loop {
        let line = in_time("the greeting", greeting.next_line())
            .await
            .unwrap()
            .unwrap();
        if let Some(exports) = line.trim().strip_prefix("export ") {
            break exports.to_owned();
        }
    };
    let command = |line: &str| {
        let mut command = user.command(&line.split(' ').collect::<Vec<_>>());
        command.envs(exports.split(' ').map(|pair| pair.split_once('=').unwrap()));
        command
    };
    let run = async |line: &str| Finished::of(&mut command(line)).await;
    let has = |finished: Finished, text: &str| {
        assert!(finished.success().contains(text), "{finished:#?}")
    };
    std::fs::copy(plugin("smuggler"), user.home.join("smuggler.wasm")).unwrap();
    let origin = site.origin.clone();

    Finished::of(command("tenant list").env_remove("VIVARIUM_TOKEN"))
        .await
        .assert_fails_with(&["VIVARIUM_TOKEN"]);
    run("deploy acme/post smuggler.wasm")
        .await
        .assert_fails_with(&["no tenant `acme`"]);
    has(run("tenant create acme").await, "Tenant acme");
    run("tenant create acme")
        .await
        .assert_fails_with(&["already exists"]);
    run("tenant create local")
        .await
        .assert_fails_with(&["kept for `vivarium run`"]);
    run("tenant delete local --yes")
        .await
        .assert_fails_with(&["kept for `vivarium run`"]);
    run("deploy post smuggler.wasm")
        .await
        .assert_fails_with(&["TENANT/NAME"]);
    let policy = format!("--net {origin} --allow plain-http-secrets");
    let deploy = format!("deploy acme/post smuggler.wasm {policy} --set api={origin}");
    run(&deploy)
        .await
        .assert_fails_with(&["ceiling", &origin, "vivarium tenant set"]);
    has(run(&format!("tenant set acme {policy}")).await, &origin);
    has(run(&deploy).await, "the secret `token`");

    run("secret set acme/post tokn --from env:VIVARIUM_URL")
        .await
        .assert_fails_with(&["tokn"]);
    let mut typing = Process::spawn(&mut command("secret set acme/post token"));
    typing
        .take_stdin()
        .write_all(b"hunter2-hunter2\r\n")
        .await
        .unwrap();
    typing.finish().await.success();
    let listed = run("secret list acme/post").await;
    assert!(listed.success().contains("token") && !listed.stdout.contains("hunter2"));

    let token = run("token create acme/laptop --deployment post --expires 30d")
        .await
        .success()
        .trim()
        .to_owned();
    has(run("token list acme").await, "laptop");
    let shown = run("deployment show acme/post").await;
    let address = shown
        .success()
        .split_whitespace()
        .find(|word| word.ends_with("/t/acme/post"))
        .unwrap();
    let call = |rest: &str| format!("call {address} {rest} --token {token}");
    let placeholder = run(&call("placeholder")).await.success().trim().to_owned();
    let send = call(&format!(
        "send {}",
        json!({"url": origin, "headers": {"authorization": placeholder}})
    ));
    let (sent, ()) = tokio::join!(run(&send), async {
        let visit = site.visit().await;
        assert_eq!(visit.head.headers["authorization"], "hunter2-hunter2");
        visit.answer(200, "delivered");
    });
    has(sent, "delivered");

    // The token in the environment goes to its own host, and to no other.
    has(
        run(&format!("call {address} placeholder")).await,
        &placeholder,
    );
    let elsewhere = format!("inspect {origin}/mcp");
    let (refused, ()) = tokio::join!(run(&elsewhere), async {
        let visit = site.visit().await;
        assert_eq!(visit.head.headers.get("authorization"), None);
        visit.answer(401, "");
    });
    refused.assert_fails_with(&["VIVARIUM_URL"]);

    let digest = run("inspect smuggler.wasm --json").await.json()["digest"]
        .as_str()
        .unwrap()
        .to_owned();
    has(run("deployment show acme/post").await, &digest);

    // A flag that is given changes its own part of the policy, and no other.
    let changed = run("deploy acme/post --limit memory=64MiB --json")
        .await
        .json();
    assert_eq!(
        (
            &changed["policy"]["net"],
            &changed["policy"]["limit"]["memory"]
        ),
        (&json!([origin]), &json!("64MiB"))
    );
    run(&format!("tenant create other --token {token}"))
        .await
        .assert_fails_with(&["may not"]);

    user.build("more.wasm", "smuggler", |manifest, _| {
        *manifest = manifest.replace("0.1.0", "0.2.0") + "[needs]\nenv = ['HOME']\n";
    });
    let waiting = run("deploy acme/post more.wasm").await;
    assert_eq!(waiting.status.code(), Some(3), "{waiting:#?}");
    has(run("deployment list acme").await, "waits for approval");
    run("deployment approve acme/post")
        .await
        .assert_fails_with(&["HOME", "--yes"]);
    has(
        run(waiting.stdout.split("vivarium ").last().unwrap().trim()).await,
        "smuggler 0.2.0",
    );
    has(run("deployment rollback acme/post").await, "smuggler 0.1.0");

    run("token revoke acme/laptop").await.success();
    run(&call("placeholder"))
        .await
        .assert_fails_with(&["token"]);
    run("tenant delete acme")
        .await
        .assert_fails_with(&["--yes"]);
    run("tenant delete acme --yes").await.success();
    assert_eq!(run("tenant list --json").await.json(), json!([]));
}

fn references<'a>(node: &'a Value, found: &mut Vec<&'a str>) {
    found.extend(node["$ref"].as_str());
    let members = node
        .as_object()
        .into_iter()
        .flat_map(|members| members.values());
    members
        .chain(node.as_array().into_iter().flatten())
        .for_each(|inner| references(inner, found));
}

/// The rules are those of OpenAPI 3.1 §4.8.8 to §4.8.17, and the schemas are JSON Schema 2020-12.
#[tokio::test]
async fn the_openapi_document_is_sound_and_true_of_the_answers() {
    let (served, _) = super::acme(&Serve::fresh(), json!({})).await;
    served.deploy("acme/tally", "counter", json!({})).await;
    let api = served.get("openapi.json").await;
    assert!(
        api["openapi"].as_str().unwrap().starts_with("3.1.") && api["info"]["title"] == "Vivarium"
    );
    let mut found = Vec::new();
    references(&api, &mut found);
    found.iter().for_each(|target| {
        assert!(
            api.pointer(&target[1..]).is_some(),
            "{target} leads nowhere"
        )
    });
    for (name, schema) in api["components"]["schemas"].as_object().unwrap() {
        assert!(
            jsonschema::draft202012::meta::is_valid(schema),
            "{name} is not a schema"
        );
    }

    let (mut described, mut ids) = (BTreeSet::new(), BTreeSet::new());
    for (path, item) in api["paths"].as_object().unwrap() {
        for (method, operation) in item.as_object().unwrap() {
            let route = format!("{} {path}", method.to_uppercase());
            assert!(
                ids.insert(operation["operationId"].as_str().unwrap()),
                "{route} shares its operationId"
            );
            assert!(operation["summary"].is_string(), "{route} has no summary");
            assert!(
                !operation["responses"].as_object().unwrap().is_empty(),
                "{route} has no response"
            );
            let parameters = operation["parameters"].as_array().into_iter().flatten();
            let in_path = parameters
                .filter(|parameter| parameter["in"] == "path" && parameter["required"] == true);
            let declared: BTreeSet<_> = in_path
                .map(|parameter| parameter["name"].as_str().unwrap())
                .collect();
            assert_eq!(
                declared,
                path.split(['{', '}']).skip(1).step_by(2).collect(),
                "{route}"
            );

            let schema = &operation["responses"]["200"]["content"]["application/json"]["schema"];
            if method == "get" && schema.is_object() {
                let answer = served
                    .get(
                        &path[5..]
                            .replace("{tenant}", "acme")
                            .replace("{name}", "tally"),
                    )
                    .await;
                let schema = json!({"allOf": [schema], "components": api["components"]});
                jsonschema::draft202012::validate(&schema, &answer)
                    .unwrap_or_else(|error| panic!("{route}: {error}"));
            }
            described.insert(route);
        }
    }
    let routes = Finished::of(&mut vivarium(&["routes"])).await;
    for route in routes
        .success()
        .lines()
        .filter(|route| route.contains(" /api/"))
    {
        assert!(described.contains(route), "{route} is not described");
    }
}

#[tokio::test]
async fn an_empty_list_of_tools_allows_none() {
    let host = crate::harness::Serve::fresh().start().await;
    host.tenant("acme", json!({})).await;
    host.deploy("acme/none", "echo", json!({"tool": []})).await;
    host.deploy("acme/all", "echo", json!({})).await;
    assert_eq!(
        host.client("acme/none", &host.admin_token)
            .await
            .tool_names()
            .await,
        [""; 0]
    );
    assert_eq!(
        host.client("acme/all", &host.admin_token)
            .await
            .tool_names()
            .await,
        ["echo"]
    );
}
