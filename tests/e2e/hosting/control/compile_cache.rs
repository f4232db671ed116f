//! The compile cache holds what a tenant's quotas allow, and only the tenant's own unused code
//! gives way.

use std::{collections::BTreeSet, path::PathBuf};

use reqwest::Method;
use serde_json::json;

use crate::harness::{Folder, Serve, Served, files_under};

/// Uploads a library whose code no other number has, and gives its digest.
async fn upload(served: &Served, tenant: &str, number: usize) -> String {
    let text = format!(
        r#"(component
            (core module $m (func (export "number") (result i32) i32.const {number}))
            (core instance $i (instantiate $m))
            (func (export "number") (result u32) (canon lift (core func $i "number"))))"#
    );
    let folder = Folder::empty();
    served
        .upload(
            tenant,
            &folder.write("number.wasm", wat::parse_str(text).unwrap()),
        )
        .await
}

fn compiled(served: &Served, tenant: &str) -> BTreeSet<PathBuf> {
    files_under(&served.serve.data().join("compiled").join(tenant))
        .into_iter()
        .collect()
}

#[tokio::test]
async fn the_cache_keeps_every_deployed_plugin_and_a_neighbours_uploads() {
    const DEPLOYED: usize = 65;
    let served = Serve::fresh().start().await;
    served.tenant("acme", json!({})).await;
    served.tenant("quiet", json!({})).await;
    upload(&served, "quiet", 1000).await;
    for number in 0..DEPLOYED {
        let deploy = json!({"plugin": upload(&served, "acme", number).await});
        served
            .api(
                Method::PUT,
                &Served::path(&format!("acme/number-{number}")),
                deploy,
            )
            .await;
    }
    let deployed = compiled(&served, "acme");
    assert_eq!(deployed.len(), DEPLOYED);

    served
        .api(
            Method::PUT,
            "tenants/acme/ceiling",
            json!({"quota": {"deployments": "1"}}),
        )
        .await;
    for number in DEPLOYED..DEPLOYED + 3 {
        upload(&served, "acme", number).await;
    }
    let kept = compiled(&served, "acme");
    assert!(
        kept.is_superset(&deployed) && kept.len() == DEPLOYED + 1,
        "{} are kept",
        kept.len()
    );
    assert_eq!(compiled(&served, "quiet").len(), 1);
}
