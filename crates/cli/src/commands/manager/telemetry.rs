//! Where the manager's logs and traces go.

use std::io::{self, IsTerminal};

use anyhow::Context;
use opentelemetry::trace::TracerProvider;
use opentelemetry_otlp::{SpanExporter, WithExportConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::SdkTracerProvider;
use tracing_subscriber::filter::filter_fn;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;
use tracing_subscriber::{EnvFilter, Layer, fmt};

use super::variable;

const COLLECTOR: &str = "http://opentelemetry-collector:4317";

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Logs and traces")]
pub(super) struct Args {
    /// 0 logs what is done, 4 and above also why; RUST_LOG overrides it
    #[arg(short, long, value_name = "LEVEL", default_value_t = 0)]
    v: u8,

    /// The form of log lines
    #[arg(long, value_name = "FORMAT", default_value = "text")]
    logging_format: Format,

    /// Send traces over OTLP with gRPC, to $OTEL_EXPORTER_OTLP_ENDPOINT or opentelemetry-collector:4317
    #[arg(long, value_name = "BOOL", num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true", action = clap::ArgAction::Set)]
    enable_tracing: bool,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Text,
    Json,
}

impl Args {
    /// Installs the subscriber. Returns the tracer provider, which must be shut down to flush its
    /// spans.
    pub(super) fn start(&self) -> anyhow::Result<Option<SdkTracerProvider>> {
        // Other crates' debug lines can hold whole requests. The client logs errors that it also returns.
        let level = if self.v < 4 { "info" } else { "debug" };
        let default = format!("warn,capz={level},kube_client::client::builder=off");
        let filter = EnvFilter::try_from_default_env().unwrap_or_else(|_| default.into());
        let lines = fmt::layer().with_writer(io::stderr).with_target(false);
        let logs = match self.logging_format {
            Format::Text => lines.with_ansi(io::stderr().is_terminal()).boxed(),
            Format::Json => lines
                .json()
                .flatten_event(true)
                .with_span_list(false)
                .boxed(),
        };
        let registry = tracing_subscriber::registry();
        if !self.enable_tracing {
            // The filter is global here: with a per-layer filter, disabled spans would still be
            // created.
            registry.with(logs).with(filter).init();
            return Ok(None);
        }
        let provider = exporter()?;
        let is_ours = |what: &tracing::Metadata| what.target() == capz_runtime::TRACE_TARGET;
        let traces = tracing_opentelemetry::layer()
            .with_tracer(provider.tracer("capz"))
            .with_location(false)
            .with_threads(false)
            .with_tracked_inactivity(false)
            .with_filter(filter_fn(is_ours));
        registry.with(logs.with_filter(filter)).with(traces).init();
        Ok(Some(provider))
    }
}

fn exporter() -> anyhow::Result<SdkTracerProvider> {
    let endpoint = variable("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT")
        .or_else(|| variable("OTEL_EXPORTER_OTLP_ENDPOINT"));
    let exporter = SpanExporter::builder()
        .with_tonic()
        .with_endpoint(endpoint.as_deref().unwrap_or(COLLECTOR))
        .build()
        .context("cannot send traces; set OTEL_EXPORTER_OTLP_ENDPOINT to an http:// address")?;
    let service = variable("OTEL_SERVICE_NAME").unwrap_or_else(|| "capz".to_owned());
    let resource = Resource::builder().with_service_name(service).build();
    Ok(SdkTracerProvider::builder()
        .with_resource(resource)
        .with_batch_exporter(exporter)
        .build())
}
