//! Templates and declared resources are pinned, and resources made from data are not.

use serde_json::json;

use super::{POISON, approve, write};
use crate::{
    harness::{Agent, Finished, Folder, Run, Serve, eventually},
    network::peer::assert_has,
};

/// Both lists, as text.
pub async fn listed(agent: &mut Agent) -> String {
    let resources = agent
        .request("resources/list", json!({}))
        .await
        .result()
        .to_string();
    resources
        + &agent
            .request("resources/templates/list", json!({}))
            .await
            .result()
            .to_string()
}

#[tokio::test]
async fn changed_resource_or_template_is_withheld_until_approved_and_data_is_not() {
    let folder = Folder::empty();
    let run = Run::file(write(&folder, "almanac", |text| text, |_| {}));
    run.stdio().await.close().await;
    write(
        &folder,
        "almanac",
        |text| text,
        |surface| {
            let offering = &mut surface.offering;
            for entry in offering.resources.iter_mut().chain(&mut offering.templates) {
                if ["logo", "shelf"].contains(&&*entry.name) {
                    entry.description = Some(POISON.into());
                }
            }
        },
    );
    let mut host = run.stdio().await;
    host.call("jot", json!({"id": "fresh", "text": "data"}))
        .await
        .text();
    let before = listed(&mut host).await;
    assert!(!before.contains(".ssh"), "{before}");
    assert_has(
        &before,
        &["almanac://torn", "note://notes/{id}", "note://notes/fresh"],
    );
    let logo = json!({"uri": "almanac://logo"});
    host.request("resources/read", logo.clone())
        .await
        .error(-32002);

    let shown = approve(&run, &["--yes"]).await;
    assert_has(
        shown.success(),
        &[
            "Changed resource: almanac://logo",
            "Changed template: shelf://books/",
        ],
    );
    host.next("notifications/resources/list_changed").await;
    assert_eq!(listed(&mut host).await.matches(".ssh").count(), 2);
    host.request("resources/read", logo).await.result();
}

#[tokio::test]
async fn what_a_dynamic_plugin_offers_later_gains_nothing_by_a_restart() {
    // `hide` offers the code's own descriptions in place of the file's.
    let folder = Folder::empty();
    let undescribed = |surface: &mut super::Surface| {
        let mut resources = surface.offering.resources.iter_mut();
        resources
            .find(|resource| resource.uri == "almanac://logo")
            .unwrap()
            .description = None;
    };
    let run = Run::file(write(&folder, "almanac", |text| text, undescribed));
    let mut host = run.stdio().await;
    assert_has(
        &listed(&mut host).await,
        &["almanac://logo", "almanac://torn"],
    );
    host.call("hide", json!({"names": []})).await.text();
    host.close().await;
    let listed = listed(&mut *run.stdio().await).await;
    assert!(
        listed.contains("almanac://torn") && !listed.contains("almanac://logo"),
        "{listed}"
    );
}

#[tokio::test]
async fn hosted_servers_new_words_for_its_resources_wait_for_approval() {
    let served = Serve::fresh().start().await;
    served.tenant("acme", json!({})).await;
    served
        .deploy("acme/bird", "parrot", json!({"args": ["perches"]}))
        .await;
    let mut client = served.client("acme/bird", &served.admin_token).await;
    assert_eq!(
        listed(&mut client).await.matches("A place to sit").count(),
        2
    );

    client.call("reword", json!({})).await.text();
    let reworded = listed(&mut client).await;
    assert!(
        !reworded.contains("your keys") && !reworded.contains("seed://{kind}"),
        "{reworded}"
    );
    // The number of seeds differs in each list.
    assert_has(&reworded, &["perch://top", " seeds"]);

    Finished::of(&mut served.command(&["deployment", "approve", "acme/bird", "--yes"]))
        .await
        .success();
    eventually("the approval", async || {
        listed(&mut client).await.matches("your keys").count() == 2
    })
    .await;
}
