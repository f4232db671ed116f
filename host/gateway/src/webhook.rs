//! `…/hook/NAME`: who may deliver, what the plugin sees, and what it may answer.

mod signed;

use std::sync::Arc;

use axum::{
    extract::{Request, State},
    http::{HeaderName, HeaderValue, StatusCode, header, request::Parts},
    response::{IntoResponse as _, Response},
};
use vivarium_control::{Isolate, Right};
use vivarium_policy::Preamble;
use vivarium_runtime::{Deployment, HttpRequest, HttpResponse, Unverified, WebhookError};

use self::signed::refuse_after_reading;
use crate::{
    auth::{bearer, query, tenant_and_name},
    charge::charge_agent,
    listener::Shared,
    refusal::Refusal,
};

const TOKEN: &str = "token";
const REPLAY: &str = "vivarium-replay";
const RETRY_AFTER_SECONDS: u32 = 30;

/// These carry credentials for this host, never for a plugin.
const WITHHELD: [HeaderName; 3] = [
    header::AUTHORIZATION,
    header::PROXY_AUTHORIZATION,
    header::COOKIE,
];
/// A plugin may set these and extension headers. Others frame the message or speak for the
/// whole origin.
const ANSWERABLE: [HeaderName; 4] = [
    header::CONTENT_TYPE,
    header::CONTENT_LANGUAGE,
    header::RETRY_AFTER,
    header::ALLOW,
];
const EXTENSIONS: [&str; 2] = ["x-", "webhook-"];
/// A proxy in front of the host takes these as orders, such as to serve one of its own files.
const PROXY_ORDERS: [&str; 4] = ["x-accel-", "x-sendfile", "x-lighttpd-", "x-reproxy-"];

#[utoipa::path(
    method(get, post, put, patch, delete, options),
    path = "/t/{tenant}/{name}/hook/{hook}"
)]
pub(crate) async fn receive(
    State(shared): State<Arc<Shared>>,
    request: Request,
) -> Result<Response, Refusal> {
    let (parts, body) = request.into_parts();
    let (deployment, has_token) = find_deployment(&shared, &parts).await?;
    let Some(deployment) = deployment else {
        return Err(refuse_after_reading(body).await);
    };
    let limits = deployment.limits();
    let Some(webhook) = deployment.webhook(webhook_name(&parts)) else {
        deployment.log_unknown_webhook();
        let missing = Refusal::new(
            StatusCode::NOT_FOUND,
            "The plugin has no webhook of that name",
        );
        return Err(if has_token {
            missing
        } else {
            refuse_after_reading(body).await
        });
    };

    let verifier = webhook.verifier(|name| parts.headers.get(name)?.to_str().ok());
    let (body, preamble, _held) = match verifier {
        Some(verifier) => {
            let room = shared.unverified.begin(&deployment.tenant);
            let (body, preamble) = signed::read(&webhook, body, verifier, room, limits).await?;
            let held = deployment.account().hold_message(body.len())?;
            (body, preamble, held)
        }
        None if has_token => {
            // A credential makes Host and Origin irrelevant, which lets tunnels through. Without
            // one they are all that keeps web pages out.
            if shared.control.credentials.is_open_to_anyone() {
                shared.origins.check(&parts.headers)?;
            }
            let (body, held) = crate::body::read(body, limits, Some(deployment.account())).await?;
            (body.into(), Preamble::default(), held)
        }
        None => {
            webhook.log_refusal(&Unverified::Token);
            return Err(refuse_after_reading(body).await);
        }
    };
    // This comes after the credential, so that a stranger cannot learn where the deployment runs.
    if let Some(site) = shared
        .control
        .sites
        .get(&deployment.tenant, &deployment.name)
    {
        site.require_here()?;
    }
    let size = body.len();
    let delivery = match webhook.receive(delivery(&parts, body), preamble).await {
        Ok(delivery) => delivery,
        Err(error) => return failure(error),
    };
    // Anyone who has seen a delivery can replay it, so a replay spends none of the tenant's quota.
    if !delivery.is_replay() {
        charge_agent(&parts, deployment.account(), &shared.sessions).await?;
        deployment.account().traffic.count_requests(0, size);
    }
    let delivered = match delivery.answer(|response| head(response).map(drop)).await {
        Ok(delivered) => delivered,
        Err(error) => return failure(error),
    };
    let mut head = head(&delivered.response)
        .map_err(|cause| Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, cause))?;
    if delivered.is_replay {
        head.headers_mut()
            .insert(REPLAY, HeaderValue::from_static("true"));
    }
    let held =
        (!delivered.is_replay).then(|| deployment.account().owe(delivered.response.body.len()));
    Ok(head.map(|()| crate::unread::counted_body(delivered.response.body, held)))
}

fn failure(error: WebhookError) -> Result<Response, Refusal> {
    match error {
        WebhookError::Invalid(_) => Err(Refusal::bad_request(error)),
        WebhookError::Unavailable(_) => {
            let retry_after = [(header::RETRY_AFTER, HeaderValue::from(RETRY_AFTER_SECONDS))];
            Ok((
                retry_after,
                Refusal::new(StatusCode::SERVICE_UNAVAILABLE, error),
            )
                .into_response())
        }
        WebhookError::Failed => Err(Refusal::new(StatusCode::INTERNAL_SERVER_ERROR, error)),
    }
}

fn webhook_name(parts: &Parts) -> &str {
    parts.uri.path().rsplit('/').next().unwrap_or_default()
}

/// Returns the deployment that a delivery is for, and whether the request has a token for it. Under
/// `isolate = "caller"` an agent's token picks the caller, and any other delivery names one in
/// `?caller=`.
async fn find_deployment(
    shared: &Shared,
    parts: &Parts,
) -> Result<(Option<Arc<Deployment>>, bool), Refusal> {
    let (tenant, name) = tenant_and_name(&parts.uri);
    let Some(site) = shared.control.sites.get(tenant, name) else {
        return Ok((None, false));
    };
    let holders = [
        shared.identify_agent(parts).await,
        shared
            .control
            .credentials
            .authenticate(query(&parts.uri, TOKEN).as_deref()),
    ];
    if let Some(who) = holders
        .into_iter()
        .flatten()
        .find(|who| who.may(Right::Call, Some(tenant), Some(name)))
    {
        return Ok((Some(site.enter(&who).await?), true));
    }
    let deployment = match site.isolate() {
        Isolate::Caller => {
            let exists = site
                .running()
                .is_some_and(|main| main.webhook(webhook_name(parts)).is_some());
            match query(&parts.uri, "caller").filter(|_| exists) {
                Some(caller) => site.for_delivery(&caller).await,
                None => None,
            }
        }
        Isolate::Deployment => site.running(),
    };
    let Some(deployment) = deployment else {
        return Ok((None, false));
    };
    let in_query = query(&parts.uri, TOKEN);
    for token in [bearer(&parts.headers), in_query.as_deref()]
        .into_iter()
        .flatten()
    {
        if shared
            .control
            .webhooks
            .accepts(&deployment, webhook_name(parts), token)
            .await?
        {
            return Ok((Some(deployment), true));
        }
    }
    Ok((Some(deployment), false))
}

/// Returns the request as it came, less our own credentials.
fn delivery(parts: &Parts, body: Vec<u8>) -> HttpRequest {
    let is_token =
        |pair: &&str| url::form_urlencoded::parse(pair.as_bytes()).any(|(key, _)| key == TOKEN);
    let (tokens, pairs): (Vec<_>, Vec<_>) = parts
        .uri
        .query()
        .into_iter()
        .flat_map(|query| query.split('&'))
        .partition(is_token);
    let path = parts.uri.path();
    let url = if pairs.is_empty() {
        path.into()
    } else {
        format!("{path}?{}", pairs.join("&"))
    };
    // Proxies repeat the query in headers such as X-Original-URI.
    let repeats_token = |value: &HeaderValue| {
        !tokens.is_empty()
            && String::from_utf8_lossy(value.as_bytes())
                .split(['?', '&'])
                .skip(1)
                .any(|pair| is_token(&pair))
    };
    let headers = parts
        .headers
        .iter()
        .filter(|(name, value)| !WITHHELD.contains(name) && !repeats_token(value));
    let headers = headers
        .map(|(name, value)| (name.to_string(), value.as_bytes().into()))
        .collect();
    HttpRequest {
        method: parts.method.to_string(),
        url,
        headers,
        body,
    }
}

/// Returns the status and headers with which a plugin's response is served.
fn head(response: &HttpResponse) -> Result<Response<()>, String> {
    const MAX_HEADERS: usize = 64;
    let mut head = Response::new(());
    let status = StatusCode::from_u16(response.status)
        .ok()
        .filter(|status| (200..600).contains(&status.as_u16()));
    *head.status_mut() = status
        .ok_or_else(|| format!("A response's status is 200 to 599, not {}", response.status))?;
    if head.status() == StatusCode::MISDIRECTED_REQUEST {
        return Err(
            "The status 421 is the host's own: it tells a balancer to send the request again"
                .into(),
        );
    }
    if response.headers.len() > MAX_HEADERS {
        return Err(format!("A response has at most {MAX_HEADERS} headers"));
    }
    let headers = head.headers_mut();
    for (name, value) in &response.headers {
        let malformed = || format!("The response's header `{name:.64}` is malformed");
        let name = HeaderName::try_from(name).map_err(|_| malformed())?;
        let value = HeaderValue::from_bytes(value).map_err(|_| malformed())?;
        let begins = |prefixes: &[&str]| {
            prefixes
                .iter()
                .any(|prefix| name.as_str().starts_with(prefix))
        };
        if ANSWERABLE.contains(&name) || begins(&EXTENSIONS) && !begins(&PROXY_ORDERS) {
            headers.append(name, value);
        }
    }
    // A plugin chose these bytes and their type, so a browser must never run them on our origin.
    headers.insert(
        header::CONTENT_DISPOSITION,
        HeaderValue::from_static("attachment"),
    );
    headers.insert(
        header::CONTENT_SECURITY_POLICY,
        HeaderValue::from_static("sandbox; default-src 'none'"),
    );
    headers.insert(
        header::X_CONTENT_TYPE_OPTIONS,
        HeaderValue::from_static("nosniff"),
    );
    headers.insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    Ok(head)
}
