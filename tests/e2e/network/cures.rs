//! A denial gives the whole command that cures it, and that command does.

use std::path::Path;

use serde_json::{Value, json};
use tokio::process::Command;

use super::{
    peer::{Peer, assert_has},
    tcp::at,
    tcp_guards::open_parrot,
};
use crate::{
    adding::{entry, start},
    harness::{Agent, Finished, Reply, Serve, User, binary, command},
};

const PRIVATE: &str = "only-for-the-operator";

async fn dial(agent: &mut Agent, peer: &Peer) -> Reply {
    agent
        .call("dial", json!({"authority": at("127.0.0.1", peer)}))
        .await
}

fn rule(peer: &Peer) -> String {
    format!("tcp://{}", at("127.0.0.1", peer))
}

fn cure(text: &str) -> &str {
    let (_, rest) = text.split_once("The whole command: ").expect(text);
    rest.lines().next().unwrap()
}

/// Has a shell run a line, with the variables and the folder of `like`.
async fn paste(line: &str, like: Command) -> Finished {
    let like = like.as_std();
    let mut shell = command("sh");
    for (name, value) in like.get_envs() {
        match value {
            Some(value) => shell.env(name, value),
            None => shell.env_remove(name),
        };
    }
    let script = format!("vivarium() {{ \"$0\" \"$@\"; }}; {line}");
    shell.current_dir(like.get_current_dir().unwrap_or(Path::new(".")));
    Finished::of(shell.args(["-c", &script]).arg(binary())).await
}

#[tokio::test]
async fn a_command_is_repeated_with_the_rule_before_the_servers_arguments() {
    let (user, peer) = (User::fresh(), Peer::start());
    let authority = json!({"authority": at("127.0.0.1", &peer)}).to_string();
    let run = open_parrot(&user).flags(&["--net", "*.invalid", "--", "--quiet"]);
    let refused = Finished::of(&mut run.command("call", &["dial", &authority])).await;
    let shown = refused.stdout + &refused.stderr;
    let ending = format!("--net '*.invalid' --net {} -- --quiet", rule(&peer));
    assert!(cure(&shown).ends_with(&ending), "{shown}");
    let cured = paste(cure(&shown), run.command("call", &[])).await;
    assert_eq!(cured.success().trim(), "open");
}

#[tokio::test]
async fn an_agent_is_not_shown_what_may_be_private_in_the_command() {
    let (user, peer) = (User::fresh(), Peer::start());
    let variable = format!("MODE={PRIVATE}");
    let database = format!("postgres://ann:{PRIVATE}@db.invalid/shop");
    let option = format!("--key={PRIVATE}");
    let in_host = format!("sqlserver://db.invalid;password={PRIVATE}");
    let in_path = format!("db2://db.invalid:50000/shop:password={PRIVATE};");
    let run = open_parrot(&user)
        .flags(&["--token", PRIVATE, "--env", &variable])
        .flags(&["--", &database, &option, PRIVATE, &in_host, &in_path]);
    let host = run.listen().await;
    let text = dial(&mut host.agent(&[]).await, &peer).await.tool_error();
    let ending = format!(
        "--env 'MODE=…' --net {} -- '…' '--key=…' '…' '…' '…'",
        rule(&peer)
    );
    assert_has(&text, &["vivarium run ", "with your own values", &ending]);
    assert!(!text.contains(PRIVATE), "{text}");
}

#[tokio::test]
async fn an_added_server_is_added_again_and_keeps_its_other_rules() {
    let (user, first, second) = (User::fresh(), Peer::start(), Peer::start());
    open_parrot(&user);
    let add = [
        "add",
        "parrot.wasm",
        "--client=cursor",
        "--yes",
        "--net",
        &rule(&first),
    ];
    user.run(&add).await.success();
    let (_host, mut agent) = start(&user, &entry(&user, "parrot")).await;
    let text = dial(&mut agent, &second).await.tool_error();
    assert!(cure(&text).starts_with("vivarium add "), "{text}");

    let line = format!("{} --yes", cure(&text));
    paste(&line, user.command(&[])).await.success();
    let (_host, mut agent) = start(&user, &entry(&user, "parrot")).await;
    for peer in [&first, &second] {
        assert_eq!(dial(&mut agent, peer).await.text(), "open");
    }
}

#[tokio::test]
async fn a_deployment_gets_one_more_rule_and_its_callers_learn_of_no_other() {
    let (served, first, second) = (Serve::fresh().start().await, Peer::start(), Peer::start());
    served
        .tenant("acme", json!({"net": ["tcp://127.0.0.1:*"]}))
        .await;
    served
        .deploy_open("acme/parrot", "parrot", json!({"net": [rule(&first)]}))
        .await;
    let token = served.token("acme", json!({"name": "ann"})).await;
    let mut agent = served.client("acme/parrot", &token).await;
    let text = dial(&mut agent, &second).await.tool_error();
    assert_eq!(
        cure(&text),
        format!("vivarium deploy acme/parrot --net +{}", rule(&second))
    );

    paste(cure(&text), served.command(&[])).await.success();
    let mut agent = served.client("acme/parrot", &token).await;
    for peer in [&first, &second] {
        assert_eq!(dial(&mut agent, peer).await.text(), "open");
    }
}

#[tokio::test]
async fn a_rule_above_the_ceiling_comes_with_the_operators_command() {
    let (served, first, second) = (Serve::fresh().start().await, Peer::start(), Peer::start());
    let net = json!({"net": [rule(&first)]});
    served.tenant("acme", net.clone()).await;
    served.deploy_open("acme/parrot", "parrot", net).await;
    let run = async |line: &str| paste(line, served.command(&[])).await;
    let raising = |text: &str| {
        let (_, rest) = text.split_once("can raise it:").expect(text);
        rest.lines().next().unwrap().to_owned()
    };

    let deploy = |peer| format!("vivarium deploy acme/parrot --net +{}", rule(peer));
    run(&raising(&run(&deploy(&second)).await.stderr))
        .await
        .success();
    run(&deploy(&second)).await.success();

    let lowering = format!("vivarium tenant set acme --net {}", rule(&second));
    run(&lowering).await.success();
    run(&raising(&run(&deploy(&first)).await.stdout))
        .await
        .success();
    let mut agent = served.client("acme/parrot", &served.admin_token).await;
    for peer in [&first, &second] {
        assert_eq!(dial(&mut agent, peer).await.text(), "open");
    }
}

#[tokio::test]
async fn a_declared_deployment_is_told_its_table() {
    let (user, peer) = (User::fresh(), Peer::start());
    open_parrot(&user);
    let file = Value::from(user.home.join("parrot.wasm").to_str());
    let serve = Serve::fresh().config(&format!("[deployments.bird]\nplugin = {file}\n"));
    let served = serve.start().await;
    let mut agent = served.client("local/bird", &served.admin_token).await;
    let advice = format!("under [deployments.bird], add \"{}\" to `net`", rule(&peer));
    assert_has(&dial(&mut agent, &peer).await.tool_error(), &[&advice]);
}
