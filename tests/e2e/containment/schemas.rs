//! A surface made by hand, which `vivarium build` never checked.

use serde_json::{Value, json};

use super::{terrace::Terrace, wat::Odd};
use crate::harness::Folder;

async fn host_with(schema: Value) -> Terrace {
    let folder = Folder::empty();
    Terrace::start(
        &Odd {
            schema: Some(schema),
            ..Odd::default()
        }
        .write(&folder),
        "",
    )
    .await
}

#[tokio::test]
async fn circular_schema_fails_its_tool_alone() {
    host_with(json!({"allOf": [{"$ref": "#"}, {"$ref": "#"}]}))
        .await
        .refuses("go", json!({}), &["circle"])
        .await;
}

#[tokio::test]
async fn costly_check_is_given_up_while_the_neighbour_answers() {
    let each = json!({"allOf": vec![json!({"not": {"const": -1}}); 2000]});
    let mut host = host_with(json!({"properties": {"list": {"items": each}}})).await;
    host.refuses("go", json!({"list": vec![0; 500_000]}), &["takes too long"])
        .await;
    assert_eq!(host.call("go", json!({"list": [0]})).await.text(), "");
}
