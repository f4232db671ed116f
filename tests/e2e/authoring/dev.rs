//! `vivarium dev`.

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use crate::{
    harness::{Agent, Process, eventually},
    languages::project::{BUILD_DEADLINE, Project},
};

const ADDITIONS: &str = r#"
#[tool]
fn pick(index: usize) -> String {
    eprintln!("picking {index}");
    ["a", "b"][index].into()
}

#[tool]
fn trespass() -> Result<()> {
    vivarium_sdk::settings::secret("token").map(drop)
}

#[vivarium_sdk::on_start(feature = "greetings")]
fn start() -> Result<()> {
    events::push(Event::text("started"))
}
"#;

const DIVISION: &str = r#"
VIV_TOOL(divide, .description = "Divide.") {
    int64_t by = viv_integer(viv_member(args, "by"), 0);
    return viv_reply("%d", (int)(100 / by));
}
"#;

fn start(project: &Project) -> Process {
    let mut command = project.command("vivarium");
    Process::spawn(
        command
            .args(["dev", "--listen", "127.0.0.1:0", "--json", "--data"])
            .arg(project.data()),
    )
}

async fn dial(dev: &mut Process) -> Agent {
    let mut lines = BufReader::new(dev.take_stdout()).lines();
    let line = tokio::time::timeout(BUILD_DEADLINE, lines.next_line())
        .await
        .expect("the first build")
        .unwrap();
    let address: Value = serde_json::from_str(&line.expect("dev ended")).unwrap();
    let url = format!(
        "{}?token={}",
        address["ws"].as_str().unwrap(),
        address["token"].as_str().unwrap()
    );
    Agent::dial(&url, &[]).await.unwrap()
}

async fn wait_for_count(dev: &Process, text: &str, count: usize) {
    eventually(text, async || dev.log().matches(text).count() >= count).await;
}

fn line_of(source: &str, text: &str) -> usize {
    source.lines().position(|line| line.contains(text)).unwrap() + 1
}

#[tokio::test]
async fn saves_are_swapped_in_under_a_live_session_and_mistakes_are_shown() {
    let project = Project::new("workshop", "rust").await;
    let (manifest, source) = (project.read("plugin.toml"), project.read("src/lib.rs"));
    project.write("plugin.toml", &format!("colour = 1\n{manifest}"));
    let mut dev = start(&project);
    dev.wait_for_log("Waiting for a change").await;
    project.write("plugin.toml", &manifest);
    let mut agent = dial(&mut dev).await.join(&["greetings"]).await;
    assert_eq!(agent.tool_names().await, ["greet"]);
    let ada = json!({"name": "Ada"});
    assert_eq!(
        agent.call("greet", ada.clone()).await.text(),
        "Hello, Ada! This is visit 1."
    );
    dev.wait_for_log("Event in greetings [greetings:sent] Ada was greeted")
        .await;

    project.write("src/lib.rs", &source.replace("visits}.", "visitz}."));
    wait_for_count(&dev, "Keeping the old plugin", 1).await;
    assert!(
        dev.log()
            .contains(&format!("src/lib.rs:{}", line_of(&source, "visits}."))),
        "{}",
        dev.log()
    );
    assert_eq!(
        agent.call("greet", ada.clone()).await.text(),
        "Hello, Ada! This is visit 2."
    );

    let source = source.replace("Hello", "Hej") + ADDITIONS;
    project.write("src/lib.rs", &source);
    dev.wait_for_log("Swapped in the new plugin").await;
    agent.next("notifications/tools/list_changed").await;
    assert_eq!(
        agent.call("greet", ada.clone()).await.text(),
        "Hej, Ada! This is visit 3."
    );
    dev.wait_for_log("Event in greetings [] started").await;

    let denial = agent.call("trespass", json!({})).await.tool_error();
    dev.wait_for_log(denial.lines().next().unwrap()).await;
    agent.call("pick", json!({"index": 2})).await.tool_error();
    dev.wait_for_log("picking 2").await;
    dev.wait_for_log(&format!(
        "my plugins/workshop/src/lib.rs:{})",
        line_of(&source, "[index]")
    ))
    .await;

    project.write(
        "plugin.toml",
        &manifest.replace("\"tools\"", "\"inferenceLifecycle\""),
    );
    wait_for_count(&dev, "Keeping the old plugin", 2).await;
    for fault in [
        "must include \"tools\"",
        "the code has no lifecycle handler",
    ] {
        assert!(dev.log().contains(fault), "{}", dev.log());
    }
    assert_eq!(
        agent.call("greet", ada).await.text(),
        "Hej, Ada! This is visit 4."
    );
    assert_eq!(
        dev.log().matches("Swapped in").count(),
        1,
        "building caused a build:\n{}",
        dev.log()
    );
    dev.signal(rustix::process::Signal::TERM);
    dev.finish().await.success();
}

/// Apart, since it needs a C compiler.
mod c {
    use super::*;

    #[tokio::test]
    async fn trap_in_c_is_traced_to_its_line() {
        let project = Project::new("trap", "c").await;
        let source = project.read("src/plugin.c") + DIVISION;
        project.write("src/plugin.c", &source);
        let mut dev = start(&project);
        dial(&mut dev)
            .await
            .join(&[])
            .await
            .call("divide", json!({}))
            .await
            .tool_error();
        dev.wait_for_log(&format!("src/plugin.c:{})", line_of(&source, "100 / by")))
            .await;
    }
}
