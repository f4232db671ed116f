//! Commands that read a deployment and then write it, while someone else changes it.

use super::*;

/// An address for the host at which someone else's PUT always gets in just before the first one
/// that is sent.
async fn racing(served: &Served, rival: Value) -> String {
    let (url, token, rival) = (
        served.url.clone(),
        served.admin_token.clone(),
        Arc::new(Mutex::new(Some(rival))),
    );
    let forward = move |request: Request| {
        let (url, token, rival) = (url.clone(), token.clone(), rival.clone());
        async move {
            let (mut parts, body) = request.into_parts();
            let address = format!("{url}{}", parts.uri);
            let first = rival
                .lock()
                .unwrap()
                .take_if(|_| parts.method == Method::PUT);
            if let Some(body) = first {
                http_client()
                    .put(&address)
                    .bearer_auth(token)
                    .json(&body)
                    .send()
                    .await
                    .unwrap()
                    .error_for_status()
                    .unwrap();
            }
            parts.headers.remove("host");
            let request = http_client()
                .request(parts.method, address)
                .headers(parts.headers);
            let answer = request
                .body(to_bytes(body, usize::MAX).await.unwrap())
                .send()
                .await
                .unwrap();
            let (status, headers) = (answer.status(), answer.headers().clone());
            let mut response = Response::new(axum::body::Body::from(answer.bytes().await.unwrap()));
            (*response.status_mut(), *response.headers_mut()) = (status, headers);
            response
        }
    };
    serve_site(Router::new().fallback(forward)).await
}

#[tokio::test]
async fn a_command_keeps_a_change_that_came_between_its_read_and_its_write() {
    let (served, _) = acme(&Serve::fresh(), json!({})).await;
    let race = async |rival, args: &[&str]| {
        let url = racing(&served, rival).await;
        Finished::of(served.command(args).arg("--json").env("VIVARIUM_URL", url))
            .await
            .json()
    };
    let tenant = race(
        json!({"quota": {"deployments": "3"}}),
        &["tenant", "set", "acme", "--net", "*"],
    )
    .await;
    assert_eq!(
        (&tenant["ceiling"]["quota"], &tenant["ceiling"]["net"]),
        (&json!({"deployments": "3"}), &json!(["*"]))
    );

    let (counter, limit) = (plugin("counter"), json!({"memory": "32MiB"}));
    let rival = json!({"plugin": served.upload("acme", &counter).await, "policy": {"net": ["*"]}});
    let made = race(
        rival,
        &[
            "deploy",
            APP,
            counter.to_str().unwrap(),
            "--limit",
            "memory=32MiB",
        ],
    )
    .await;
    assert_eq!(
        (&made["policy"]["net"], &made["policy"]["limit"]),
        (&json!(["*"]), &limit)
    );
    let changed = race(
        json!({"policy": {"limit": limit}}),
        &["deploy", APP, "--tool", "read"],
    )
    .await;
    assert_eq!(
        (&changed["policy"]["net"], &changed["policy"]["tool"]),
        (&json!([]), &json!(["read"]))
    );

    let [first, second] = ["0", "1"].map(|digit| format!("sha256:{}", digit.repeat(64)));
    let rules = race(json!({"blocked": [first]}), &["rules", "--block", &second]).await;
    assert_eq!(rules["blocked"], json!([first, second]));
}
