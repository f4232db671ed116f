//! Tasks that wait for answers, under the limits and the grant.

use super::*;

/// A call that is asking as soon as it is a task.
fn asking_task() -> Value {
    let mut params = tool_call("survey", json!({"as_task": true}));
    let answer = |method| obliging(&json!({"method": method}));
    params["inputResponses"] =
        json!({"word": answer("sampling/createMessage"), "where": answer("roots/list")});
    params
}

#[tokio::test]
async fn tasks_that_wait_for_answers_count_against_the_queue() {
    let limits = ["--limit", "queued-calls=1", "--limit", "instances=1"];
    let almanac = Almanac::of(Run::plugin("almanac").flags(&limits)).await;
    let mut client = almanac.client_with(HTTP, with_tasks()).await;
    let tasks = [
        begin(&mut client, asking_task()).await,
        begin(&mut client, asking_task()).await,
    ];
    for task in &tasks {
        settled(&mut client, task, "input_required").await;
    }
    let refused = client.request("tools/call", asking_task()).await;
    assert!(
        refused.0["error"].to_string().contains("queued-calls"),
        "{refused:?}"
    );
    acknowledged(&mut client, "tasks/cancel", tasks[0].clone()).await;
    eventually("room for a call", async || {
        !client.call("mirror", json!({})).await.failed()
    })
    .await;
}

#[tokio::test]
async fn task_of_a_closed_session_loses_what_a_replacement_takes_away() {
    let (folder, mut built) = (
        Folder::empty(),
        vivarium_package::Plugin::read(&plugin("almanac")).unwrap(),
    );
    let survey = built
        .surface
        .offering
        .tools
        .iter_mut()
        .find(|tool| *tool.name == *"survey")
        .unwrap();
    survey.feature_set = "almanac.events".parse().ok();
    let manifest =
        std::fs::read_to_string(checkout().join("tests/guests/almanac/plugin.toml")).unwrap();
    let write = |manifest: &str| {
        folder.write(
            "made.wasm",
            vivarium_package::embed(&built.bytes().unwrap(), manifest, &built.surface).unwrap(),
        )
    };
    let almanac = Almanac::of(Run::file(write(&manifest)).flags(&["--allow", "changes"])).await;
    let mut leaver = almanac
        .client_with((STATELESS, Transport::Socket), with_tasks())
        .await;
    let task = begin(&mut leaver, asking_task()).await;
    let mut update = task.clone();
    let open = settled(&mut leaver, &task, "input_required").await["inputRequests"].take();
    update["inputResponses"] = open
        .as_object()
        .unwrap()
        .keys()
        .map(|key| (key.clone(), accept("Ada")))
        .collect();
    let Link::Socket(socket) = leaver.link else {
        panic!("not a socket")
    };
    socket.close().await;

    write(&manifest.replace(
        "\"pushEvents\"]",
        "\"pushEvents\"]\nneeds.net = [\"https://vault.invalid\"]",
    ));
    almanac.host.process.signal(rustix::process::Signal::HUP);
    almanac
        .host
        .process
        .wait_for_log("Replaced the plugin")
        .await;
    let mut client = almanac.client_with(HTTP, with_tasks()).await;
    acknowledged(&mut client, "tasks/update", update).await;
    assert!(
        settled(&mut client, &task, "failed").await["statusMessage"]
            .to_string()
            .contains("almanac.events")
    );
}
