//! The console does what its page showed. Each test is one visit of
//! `tests/clients/console-promises.js`.

use std::path::PathBuf;

use reqwest::Method;
use serde_json::{Value, json};

use super::drive;
use crate::harness::{Folder, Serve, Served, User, checkout, eventually};

const APP: &str = "acme/app";
const SITE: &str = "https://site.example";

/// A host with the tenant `acme`, whose ceiling has the folder `docs`, and a token for the browser
/// to sign in with.
struct Stage {
    served: Served,
    token: String,
    docs: Folder,
}

impl Stage {
    async fn new() -> Self {
        let (served, docs) = (
            Serve::fresh().start().await,
            Folder::with(&[("notes.txt", "ferns")]),
        );
        let dir = json!({"docs": {"path": docs.path(), "write": true}});
        let limit = json!({"memory": "512MiB"});
        served
            .tenant(
                "acme",
                json!({"dir": dir, "net": [SITE], "allow": ["env-secrets"], "limit": limit}),
            )
            .await;
        let token = served
            .token("acme", json!({"name": "ada", "role": "admin"}))
            .await;
        Self {
            served,
            token,
            docs,
        }
    }

    async fn with(plugin: &str, policy: Value) -> Self {
        let stage = Self::new().await;
        stage.served.deploy(APP, plugin, policy).await;
        stage
    }

    async fn with_wrapped(policy: Value) -> Self {
        let stage = Self::new().await;
        stage
            .put(json!({"plugin": stage.served.upload("acme", &probe()).await, "policy": policy}))
            .await;
        stage
    }

    async fn as_operator() -> Self {
        let stage = Self::new().await;
        Self {
            token: stage.served.admin_token.clone(),
            ..stage
        }
    }

    async fn put(&self, deploy: Value) {
        self.served
            .api(Method::PUT, &Served::path(APP), deploy)
            .await;
    }

    /// Uploads a burrower that needs more than the plain one, and gives its digest.
    async fn upgrade(&self) -> String {
        let user = User::fresh();
        let file = user.build("more.wasm", "burrower", |manifest, _| {
            *manifest = manifest.replace("0.1.0", "0.2.0")
                + "\n[features.more]\ndescription = 'More'\nuses = ['tools']\nneeds.env = ['MORE']\n";
        });
        self.served.upload("acme", &file).await
    }

    async fn visit(&self, visit: &str) {
        self.visit_with(visit, json!({})).await;
    }

    async fn visit_with(&self, visit: &str, mut given: Value) {
        given["visit"] = json!(visit);
        given["operator"] = json!(self.served.admin_token);
        given["token"] = json!(self.token);
        drive("console-promises.js", &self.served, given).await;
    }
}

fn probe() -> PathBuf {
    checkout().join("target/wrapped/probe.wasm")
}

#[tokio::test]
async fn the_card_shows_the_whole_proposal_and_a_verdict_holds_only_for_that() {
    let stage = Stage::with("burrower", json!({})).await;
    stage
        .visit_with("approve", json!({"upgrade": stage.upgrade().await}))
        .await;
}

#[tokio::test]
async fn the_second_of_two_policies_is_refused_and_keeps_what_was_typed() {
    Stage::with("polyglot-rust", json!({"net": [SITE]}))
        .await
        .visit("twoPolicies")
        .await;
}

#[tokio::test]
async fn the_second_of_two_ceilings_is_refused_and_keeps_what_was_typed() {
    Stage::as_operator().await.visit("twoCeilings").await;
}

#[tokio::test]
async fn the_second_of_two_rollbacks_is_refused() {
    let (stage, user) = (Stage::with("counter", json!({})).await, User::fresh());
    for version in ["0.2.0", "0.3.0"] {
        user.build_counter(version, version);
        stage
            .put(json!({"plugin": stage.served.upload("acme", &user.home.join(version)).await}))
            .await;
    }
    stage.visit("twoRollbacks").await;
}

#[tokio::test]
async fn an_upgrade_goes_on_waiting_when_the_policy_is_saved() {
    let stage = Stage::with("burrower", json!({})).await;
    stage
        .visit_with(
            "saveWhileWaiting",
            json!({"upgrade": stage.upgrade().await}),
        )
        .await;
}

#[tokio::test]
async fn a_policy_saved_untouched_keeps_what_the_ceiling_has_taken_back() {
    let policy = json!({
        "dir": ["root=docs:RW"],
        "net": ["https://site.example:443"],
        "allow": ["ENV-secrets"],
        "limit": {"memory": "512MiB"},
        "set": {"watch_seconds": "1\r\n"},
        "args": [" padded ", ""],
    });
    Stage::with("files", policy).await.visit("untouched").await;
}

#[tokio::test]
async fn an_upgrade_to_a_wrapped_server_lists_the_secrets_that_it_gets_and_what_it_takes_away() {
    let stage = Stage::with("smuggler", json!({"net": [SITE], "set": {"api": SITE}})).await;
    let secret = format!("{}/secrets/token", Served::path(APP));
    stage
        .served
        .api(Method::PUT, &secret, json!({"value": "a secret value"}))
        .await;
    stage
        .visit_with(
            "upgradeToWrapped",
            json!({"upgrade": stage.served.upload("acme", &probe()).await}),
        )
        .await;
}

#[tokio::test]
async fn a_secret_saved_for_a_wrapped_server_needs_no_approval() {
    Stage::with_wrapped(json!({"allow": ["env-secrets"]}))
        .await
        .visit("secretForWrapped")
        .await;
}

#[tokio::test]
async fn a_pasted_key_keeps_its_line_breaks() {
    Stage::with_wrapped(json!({"allow": ["env-secrets"], "env": {"CERTIFICATE": "none"}}))
        .await
        .visit("pastePem")
        .await;
}

#[tokio::test]
async fn a_required_argument_is_sent_empty_only_on_purpose() {
    let stage = Stage::with("files", json!({"dir": ["root=docs:rw"]})).await;
    stage
        .visit_with(
            "requiredArgument",
            json!({"file": stage.docs.join("notes.txt")}),
        )
        .await;
}

#[tokio::test]
async fn a_new_token_stays_in_view_on_a_phone_until_it_is_dismissed() {
    let stage = Stage::new().await;
    for number in 0..4 {
        stage
            .served
            .token("acme", json!({"name": format!("spare-{number}")}))
            .await;
    }
    stage.visit("tokenOnAPhone").await;
}

#[tokio::test]
async fn only_a_token_that_works_is_offered_and_expired_ones_are_marked() {
    let stage = Stage::new().await;
    stage.served.token("acme", json!({"name": "laptop"})).await;
    let lapsed = stage
        .served
        .token("acme", json!({"name": "lapsed", "expires": "1s"}))
        .await;
    let has_expired = async || {
        stage
            .served
            .ask(&lapsed, Method::GET, "me", Value::Null)
            .await
            .0
            == 401
    };
    eventually("the token to expire", has_expired).await;
    stage.visit("rotate").await;
}

#[tokio::test]
async fn a_name_on_two_lines_of_a_ceiling_gets_a_message() {
    Stage::as_operator().await.visit("twoLines").await;
}

#[tokio::test]
async fn a_tab_notices_that_another_has_signed_in_as_someone_else() {
    Stage::new().await.visit("someoneElse").await;
}

#[tokio::test]
async fn a_policy_that_allows_no_tool_says_none() {
    Stage::with("counter", json!({"tool": []}))
        .await
        .visit("noTools")
        .await;
}
