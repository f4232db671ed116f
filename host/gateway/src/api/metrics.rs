//! This host's metrics, for Prometheus. No label's value comes from a plugin or an agent, so
//! neither can add a series.

use std::sync::atomic::AtomicU64;

use axum::{
    http::{StatusCode, header},
    response::IntoResponse,
};
use prometheus_client::{
    encoding::text::encode,
    metrics::{
        counter::{ConstCounter, Counter},
        family::Family,
        gauge::{ConstGauge, Gauge},
        info::Info,
    },
    registry::{Metric, Registry},
};
use utoipa_axum::routes;
use vivarium_control::{Control, Right};
use vivarium_quota::{Counts, Load};

use super::request::{Authenticated, Failure};
use crate::Routes;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";

type Labels = Vec<(&'static str, String)>;

pub(super) fn routes() -> Routes {
    Routes::new().routes(routes!(metrics))
}

/// This host's metrics, in the OpenMetrics text format. It takes an operator's token.
#[utoipa::path(get, path = "/metrics", tag = "activity", responses((status = OK, body = String)))]
async fn metrics(
    Authenticated { who, control }: Authenticated,
) -> Result<impl IntoResponse, Failure> {
    who.require(Right::View, None, None)?;
    // With thousands of deployments this takes long enough to delay calls.
    let encoding = tokio::task::spawn_blocking(move || {
        let mut text = String::new();
        encode(&mut text, &gather(&control)).map(|()| text)
    });
    let failed = || {
        Failure::new(
            StatusCode::INTERNAL_SERVER_ERROR,
            "the metrics cannot be written",
        )
    };
    Ok((
        [(header::CONTENT_TYPE, OPEN_METRICS)],
        encoding
            .await
            .ok()
            .and_then(Result::ok)
            .ok_or_else(failed)?,
    ))
}

fn place(tenant: &str, deployment: &str) -> Labels {
    vec![("tenant", tenant.into()), ("deployment", deployment.into())]
}

fn counters(values: impl Iterator<Item = (Labels, f64)>) -> impl Metric {
    let family = Family::<Labels, Counter<f64, AtomicU64>>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).inc_by(value);
    }
    family
}

fn gauges(values: impl Iterator<Item = (Labels, u64)>) -> impl Metric {
    let family = Family::<Labels, Gauge>::default();
    for (labels, value) in values {
        family.get_or_create(&labels).set(value.cast_signed());
    }
    family
}

fn gather(control: &Control) -> Registry {
    let mut registry = Registry::with_prefix("vivarium");
    registry.register(
        "build",
        "The host's version",
        Info::new(vec![("version", env!("CARGO_PKG_VERSION"))]),
    );
    let durations = vivarium_runtime::CALL_DURATIONS.clone();
    registry.register(
        "call_duration_seconds",
        "How long calls took, with their queueing and commits",
        durations,
    );
    let dropped = ConstCounter::new(control.audit.dropped_entries());
    registry.register(
        "audit_dropped",
        "Entries that the audit log counted but did not keep",
        dropped,
    );

    let sites = control.sites.list(None);
    registry.register(
        "deployments",
        "Deployments, running or not",
        ConstGauge::new(sites.len() as i64),
    );
    let placed = || {
        sites
            .iter()
            .map(|site| (place(&site.tenant, &site.name), site))
    };
    let troubled = placed().map(|(labels, site)| (labels, site.trouble().is_some().into()));
    registry.register(
        "deployment_troubled",
        "1 if it is stopped, or not running what it should",
        gauges(troubled),
    );
    let sessions = placed().map(|(labels, site)| {
        (
            labels,
            site.all()
                .iter()
                .map(|one| one.session_count() as u64)
                .sum(),
        )
    });
    registry.register("sessions", "Open sessions", gauges(sessions));
    let denials = placed().map(|(labels, site)| (labels, site.journal.ever_denied() as f64));
    registry.register("denials", "What plugins were denied", counters(denials));

    let totals = control.accounts.totals();
    let mut usage = |name, help, count: fn(&Counts) -> f64| {
        let values = totals.iter().map(|total| {
            (
                place(&total.tenant, &total.deployment),
                count(&total.counts),
            )
        });
        registry.register(name, help, counters(values));
    };
    usage("calls", "Calls, as usage counts them", |counts| {
        counts.calls as f64
    });
    usage("call_errors", "Calls that failed", |counts| {
        counts.errors as f64
    });
    usage("refused", "What a quota or a limit turned away", |counts| {
        counts.refused as f64
    });
    usage("cpu_seconds", "Time that guests spent on a CPU", |counts| {
        counts.cpu_micros as f64 / 1e6
    });
    usage("events", "Events that plugins pushed", |counts| {
        counts.events as f64
    });

    let loads = control.accounts.loads();
    let mut load = |name, help, amount: fn(&Load) -> u64| {
        let values = loads
            .iter()
            .map(|(tenant, load)| (vec![("tenant", tenant.clone())], amount(load)));
        registry.register(name, help, gauges(values));
    };
    load("instances", "Instances of plugins", |load| load.instances);
    load("memory_bytes", "The memory of those instances", |load| {
        load.memory
    });
    load(
        "connections",
        "What counts against the quota of connections",
        |load| load.connections,
    );
    registry
}
