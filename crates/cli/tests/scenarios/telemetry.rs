//! The manager's telemetry: traces follow a change, and no output contains a secret.

use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use capz_harness::{CLUSTER, Setup, World, capz_binary, is_ready};
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_server::{
    TraceService, TraceServiceServer,
};
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTraceServiceRequest, ExportTraceServiceResponse,
};
use opentelemetry_proto::tonic::trace::v1::Span;
use parking_lot::Mutex;
use serde_json::json;
use tonic::transport::server::TcpIncoming;
use tonic::{Request, Response, Status};

const CLUSTERS: &str = "Microsoft.ContainerService/managedClusters";

#[derive(Clone, Default)]
struct Collector(Arc<Mutex<Vec<Span>>>);

#[tonic::async_trait]
impl TraceService for Collector {
    async fn export(
        &self,
        request: Request<ExportTraceServiceRequest>,
    ) -> Result<Response<ExportTraceServiceResponse>, Status> {
        let scopes = request
            .into_inner()
            .resource_spans
            .into_iter()
            .flat_map(|of| of.scope_spans);
        self.0.lock().extend(scopes.flat_map(|scope| scope.spans));
        Ok(Response::new(ExportTraceServiceResponse::default()))
    }
}

impl Collector {
    /// The names of a span and of its ancestors, once all of them have arrived.
    fn lineage(&self, name: &str) -> Option<(Span, Vec<String>)> {
        let spans = self.0.lock();
        let first = spans.iter().find(|span| span.name == name)?;
        let (mut span, mut names) = (first, vec![name.to_owned()]);
        while !span.parent_span_id.is_empty() {
            span = spans.iter().find(|other| {
                other.span_id == span.parent_span_id && other.trace_id == span.trace_id
            })?;
            names.push(span.name.clone());
        }
        Some((first.clone(), names))
    }
}

async fn traced_world() -> (World, Collector) {
    let (collector, incoming) = (
        Collector::default(),
        TcpIncoming::bind(([127, 0, 0, 1], 0).into()).unwrap(),
    );
    let endpoint = format!("http://{}", incoming.local_addr().unwrap());
    let service = TraceServiceServer::new(collector.clone());
    tokio::spawn(tonic::transport::Server::builder().serve_with_incoming(service, incoming));
    let setup = Setup {
        flags: vec!["--enable-tracing".to_owned(), "--v=4".to_owned()],
        env: vec![
            ("OTEL_EXPORTER_OTLP_ENDPOINT", endpoint),
            ("OTEL_BSP_SCHEDULE_DELAY", "100".to_owned()),
        ],
        ..Setup::default()
    };
    (World::with(setup).await, collector)
}

#[tokio::test]
async fn one_trace_leads_from_the_control_plane_to_its_put() {
    let (world, collector) = traced_world().await;
    world.create_aks(world.aks()).await;

    let name = format!("PUT {CLUSTERS}");
    let (put, lineage) = world
        .until_some("the whole trace", async || collector.lineage(&name))
        .await;
    assert_eq!(
        lineage,
        [
            &name,
            "reconcile",
            "ManagedCluster",
            "AzureManagedControlPlane"
        ]
    );
    let in_trace = |name: &str| {
        Vec::from_iter(
            collector
                .0
                .lock()
                .iter()
                .filter(|span| span.name == name && span.trace_id == put.trace_id)
                .map(|span| format!("{span:?}")),
        )
    };
    assert_eq!(in_trace("PUT Microsoft.Network/virtualNetworks").len(), 1);
    let polls = in_trace(&format!("GET {CLUSTERS}"));
    assert!(
        polls.iter().any(|span| span.contains("/operations/")),
        "{polls:?}"
    );

    let log = std::fs::read_to_string(world.sandbox.dir().join("azure-requests.jsonl")).unwrap();
    let url = &world.requests(world.puts("managedClusters")).await[0].url;
    let exchanges = log
        .lines()
        .filter(|line| line.contains(url.as_str()))
        .map(|line| line.parse::<serde_json::Value>().unwrap());
    let sent = exchanges
        .into_iter()
        .find(|exchange| exchange["method"] == "PUT")
        .unwrap();
    let correlation = sent["headers"]["x-ms-correlation-request-id"]
        .as_str()
        .unwrap();
    assert!(
        format!("{:?}", put.attributes).contains(correlation),
        "{put:?}"
    );
    assert_eq!(world.writes().await.len(), 4);
}

#[tokio::test]
async fn no_secret_appears_in_any_output() {
    let (world, collector) = traced_world().await;
    let secret = |name: &str, key: &str| json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": {key: format!("Planted-9-{name}")}});
    let login = |type_: &str, name: &str| json!({"spec": {"type": type_, "clientSecret": {"name": name, "namespace": world.namespace}}});
    let other = |name, variables: &[_]| world.template_with(name, variables);

    // A client secret, bootstrap data and azure.json; a certificate that is refused; and the operator's own secrets.
    let machines = other(
        "self-managed.yaml",
        &[("CLUSTER_NAME", "moss"), ("WORKER_MACHINE_COUNT", "1")],
    );
    let machines = machines.edit(
        "AzureClusterIdentity",
        "moss",
        login("ServicePrincipal", "login"),
    );
    let refused = other("aks.yaml", &[("CLUSTER_NAME", "reed")]);
    let refused = refused.edit(
        "AzureClusterIdentity",
        "reed",
        login("ServicePrincipalCertificate", "certificate"),
    );
    let protected = json!({"spec": {"configurationProtectedSettings": {"name": "settings"}}});
    let principal = json!({"spec": {"identity": null, "servicePrincipalProfile": {"clientId": world.client_id, "secret": {"name": "principal", "key": "value"}}}});
    let mut operated = world
        .yaml(include_str!("fixtures/every-kind.yaml"))
        .edit("Extension", "flux", protected)
        .edit("ManagedCluster", CLUSTER, principal);
    operated.0.retain(|object| {
        ["ResourceGroup", "ManagedCluster", "Extension", "Secret"]
            .iter()
            .any(|kind| object["kind"] == *kind)
    });
    let mut objects = machines
        .and(refused)
        .and(operated)
        .and(world.credential("aso-credential", Some("Planted-9-credential")));
    for (name, key) in [
        ("login", "clientSecret"),
        ("certificate", "certificate"),
        ("settings", "token"),
        ("principal", "value"),
    ] {
        objects = objects.and(secret(name, key));
    }
    for object in &mut objects.0 {
        object["metadata"]["namespace"] = json!(world.namespace);
    }
    world.apply(objects.clone()).await;
    world.until_ready("Extension", "flux").await;
    let both_run = async || {
        let machines = world.list("AzureMachine").await;
        machines.len() == 2 && machines.iter().all(is_ready)
    };
    world.until("the machines", both_run).await;
    world
        .until_message("AzureManagedControlPlane", "reed", "certificate")
        .await;
    let is_traced = async || {
        collector
            .lineage("PUT Microsoft.Compute/virtualMachines")
            .is_some()
    };
    world.until("the traces", is_traced).await;

    let (secrets, others): (Vec<_>, Vec<_>) = world
        .everything()
        .await
        .into_iter()
        .partition(|object| object["kind"] == "Secret");
    let mut told = vec![
        ("objects", json!(others).to_string()),
        ("events", json!(world.list("Event.").await).to_string()),
        ("the log", world.manager_log()),
        ("the metrics", world.manager.metrics().await.unwrap()),
        ("traces", format!("{:?}", collector.0.lock())),
    ];
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(
        &file,
        json!({"apiVersion": "v1", "kind": "List", "items": objects.0}).to_string(),
    )
    .unwrap();
    for form in ["text", "json"] {
        let mut plan = tokio::process::Command::new(capz_binary());
        let plan = plan
            .args(["plan", "-o", form, "-f"])
            .arg(file.path())
            .output()
            .await
            .unwrap();
        assert!(plan.status.success(), "{plan:?}");
        told.push((
            "a plan",
            String::from_utf8([plan.stdout, plan.stderr].concat()).unwrap(),
        ));
    }

    // What was generated counts too: bootstrap data, kubeconfigs and keys, as they are and in base64.
    let mut marks = vec![
        "Planted-9".to_owned(),
        BASE64_STANDARD.encode("Planted-9"),
        "Bearer ".to_owned(),
        "PRIVATE KEY".to_owned(),
    ];
    let values = secrets
        .iter()
        .flat_map(|secret| secret["data"].as_object().unwrap().iter());
    for (_, value) in
        values.filter(|(key, _)| ["value", "admin", "tls.key"].contains(&key.as_str()))
    {
        marks.extend(
            value
                .as_str()
                .filter(|text| text.len() > 8)
                .map(str::to_owned),
        );
    }
    assert!(marks.len() > 8, "{} marks", marks.len());
    for (place, text) in &told {
        for mark in &marks {
            assert!(
                !text.contains(mark),
                "{place}: {}",
                &mark[..mark.len().min(20)]
            );
        }
    }
}
