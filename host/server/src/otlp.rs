//! Sending spans to an OpenTelemetry collector, if the standard variables name one.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use anyhow::{Context as _, Result, ensure};
use opentelemetry::{InstrumentationScope, global};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    propagation::TraceContextPropagator,
    trace::{SdkTracerProvider, SpanData, SpanExporter},
};
use vivarium_protocol::Printable;

/// Runs a host, and sends its last spans before returning.
pub async fn with_tracing<T>(host: impl Future<Output = Result<T>>) -> Result<T> {
    if !is_wanted()? {
        return host.await;
    }
    let provider = start()?;
    let outcome = host.await;
    let _ = provider.shutdown();
    outcome
}

/// OpenTelemetry takes an empty variable for none, and its keywords in any case.
fn variable(name: &str) -> Option<String> {
    std::env::var(name)
        .ok()
        .map(|value| value.trim().to_lowercase())
        .filter(|value| !value.is_empty())
}

fn otlp(setting: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{setting}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{setting}")))
}

fn is_wanted() -> Result<bool> {
    let is_named = variable("OTEL_TRACES_EXPORTER")
        .map(|names| names.split(',').any(|name| name.trim() == "otlp"));
    if variable("OTEL_SDK_DISABLED").as_deref() == Some("true")
        || !is_named.unwrap_or(otlp("ENDPOINT").is_some())
    {
        return Ok(false);
    }
    ensure!(
        otlp("PROTOCOL").is_none_or(|protocol| protocol == "http/protobuf"),
        "traces are sent only as http/protobuf, and OTEL_EXPORTER_OTLP_PROTOCOL asks for something else\n  \
         Set it so, with the collector's HTTP port (usually 4318), or set OTEL_TRACES_EXPORTER=none."
    );
    Ok(true)
}

fn start() -> Result<SdkTracerProvider> {
    // The exporter's HTTP client takes the process's default.
    let _ = rustls::crypto::aws_lc_rs::default_provider().install_default();
    let exporter = opentelemetry_otlp::SpanExporter::builder()
        .with_http()
        .build();
    let exporter = exporter.context("cannot send traces as the OTEL_* variables ask")?;
    let is_named = variable("OTEL_SERVICE_NAME").is_some()
        || variable("OTEL_RESOURCE_ATTRIBUTES")
            .is_some_and(|attributes| attributes.contains("service.name="));
    let resource = if is_named {
        Resource::builder()
    } else {
        Resource::builder().with_service_name("vivarium")
    };
    let provider = SdkTracerProvider::builder()
        .with_resource(resource.build())
        .with_batch_exporter(WarningExporter {
            exporter,
            is_failing: AtomicBool::new(false),
        })
        .build();
    global::set_text_map_propagator(TraceContextPropagator::new());
    global::set_tracer_provider(provider.clone());
    let scope = InstrumentationScope::builder("vivarium")
        .with_version(env!("CARGO_PKG_VERSION"))
        .build();
    vivarium_runtime::trace_with(global::tracer_with_scope(scope));
    Ok(provider)
}

/// An exporter that warns once when the collector stops taking spans.
#[derive(Debug)]
struct WarningExporter {
    exporter: opentelemetry_otlp::SpanExporter,
    is_failing: AtomicBool,
}

impl SpanExporter for WarningExporter {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let sent = self.exporter.export(batch).await;
        let was_failing = self.is_failing.swap(sent.is_err(), Relaxed);
        if !was_failing && let Err(error) = &sent {
            tracing::warn!(
                "Cannot send traces: {}",
                Printable::line(&error.to_string())
            );
        }
        sent
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
