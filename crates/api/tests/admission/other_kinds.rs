use std::collections::BTreeSet;

use capz_api::admission::Stage;
use capz_api::infrastructure::parse;

use super::*;

const GROUP: &str = "{apiVersion: resources.azure.com/v1api20200601, kind: ResourceGroup, metadata: {name: g}, spec: {location: l}}";
const STORAGE: &str =
    "{apiVersion: storage.azure.com/v1api20230101, kind: StorageAccount, metadata: {name: s}}";

#[test]
fn an_identity_has_the_fields_of_its_type() {
    #[rustfmt::skip]
    assert_creations(Kind::ClusterIdentity, &[
        ("", ACCEPTED),
        ("clientID: '', tenantID: null", "spec.clientID: is required | spec.tenantID: is required"),
        ("resourceID: r", "spec.resourceID: only for type UserAssignedMSI"),
        ("resourceID: r, type: UserAssignedMSI", ACCEPTED),
        ("userAssignedIdentityCredentialsPath: p, userAssignedIdentityCredentialsCloudType: china", "spec.userAssignedIdentityCredentialsPath: only for | spec.userAssignedIdentityCredentialsCloudType: only for"),
        ("type: ServicePrincipal", "spec.clientSecret.name: is required"),
        ("type: ServicePrincipalCertificate, certPath: /cert", ACCEPTED),
        ("allowedNamespaces: {selector: {matchExpressions: [{key: a, operator: In}]}}", "spec.allowedNamespaces.selector.matchExpressions[0]: not a valid requirement"),
    ]);
    #[rustfmt::skip]
    assert_updates(Kind::ClusterIdentity, &[
        ("", "clientID: other, allowedNamespaces: {}", ACCEPTED),
        ("", "type: UserAssignedMSI", "spec.type: cannot change"),
    ]);
}

#[test]
fn embedded_resources_go_through_the_service_operators_rules() {
    let resources = |list: &str| format!("resources: [{list}]");
    #[rustfmt::skip]
    assert_creations(Kind::AsoManagedControlPlane, &[
        (&resources(GROUP), ACCEPTED),
        ("version: latest", "spec.version: not a Kubernetes version"),
        (&resources(&GROUP.replace("location: l", "")), "spec.resources[0].spec.location: is required"),
        (&resources(&GROUP.replace("name: g", "")), "spec.resources[0].metadata.name: is required"),
        (&resources("{metadata: {name: g}}"), "spec.resources[0].apiVersion: is required | spec.resources[0].kind: is required"),
        (&resources(&format!("{GROUP}, {GROUP}")), "spec.resources[1].metadata.name: listed twice"),
        (&resources(STORAGE), "spec.resources[0].kind: install Azure Service Operator"),
    ]);
    #[rustfmt::skip]
    assert_creations(Kind::AsoManagedMachinePoolTemplate, &[
        (&resources("{apiVersion: resources.azure.com/v1api20200601, kind: ResourceGroup}"), ACCEPTED),
        (&resources(STORAGE), "spec.template.spec.resources[0].kind: install Azure Service Operator"),
        ("version: v1.33.2", "spec.template.spec.version: has no effect"),
    ]);
}

#[test]
fn an_external_service_operator_may_know_any_kind() {
    let external = Context {
        external_service_operator: true,
        ..Context::default()
    };
    for object in [
        object(Kind::AsoManagedCluster, &format!("resources: [{STORAGE}]")),
        yaml(STORAGE),
    ] {
        assert_eq!(create(object.clone(), &Context::default()).len(), 1);
        assert_eq!(create(object, &external), []);
    }
}

#[test]
fn aso_objects_are_defaulted_and_other_projects_objects_are_left_alone() {
    assert_eq!(defaulted(yaml(GROUP), None)["spec"]["azureName"], "g");
    for text in [
        "{apiVersion: v1, kind: Secret, spec: 3}",
        "{apiVersion: infrastructure.cluster.x-k8s.io/v1beta1, kind: DockerCluster}",
    ] {
        assert_eq!(defaulted(yaml(text), None), yaml(text));
        assert_eq!(create(yaml(text), &Context::default()), []);
    }
}

#[test]
fn api_version_kind_and_metadata_are_checked() {
    for (patch, expected) in [
        ("spec: null", ACCEPTED),
        (
            "kind: AzureManagedClustr",
            "kind: did you mean AzureManagedCluster?",
        ),
        (
            "apiVersion: infrastructure.cluster.x-k8s.io/v1alpha1",
            "apiVersion: not served",
        ),
        ("sepc: {}", "sepc: did you mean spec?"),
        (
            "metadata: {lables: {}}",
            "metadata.lables: did you mean labels?",
        ),
        (
            "metadata: {labels: {a: 1}}",
            "metadata.labels.a: expected a string",
        ),
    ] {
        let object = patched(object(Kind::ManagedCluster, ""), patch);
        assert_faults(&create(object, &Context::default()), expected, patch);
    }
}

#[test]
fn a_disabled_feature_gate_blocks_only_new_objects() {
    let gates = "MachinePool=false,ASOAPI=false".parse().unwrap();
    let context = Context {
        gates,
        ..Context::default()
    };
    for (kind, expected) in [
        (
            Kind::ManagedControlPlane,
            "kind: --feature-gates=MachinePool=true",
        ),
        (Kind::AsoManagedCluster, "kind: --feature-gates=ASOAPI=true"),
        (Kind::ClusterIdentity, ACCEPTED),
    ] {
        assert_faults(&create(object(kind, ""), &context), expected, kind.name());
        assert_eq!(update(&object(kind, ""), object(kind, ""), &context), []);
    }
}

#[test]
fn every_kind_with_defaults_has_its_webhook() {
    let webhooks = admission::webhooks(false);
    for kind in Kind::ALL {
        let mutates = webhooks
            .iter()
            .filter(|hook| hook.operations.contains(&"CREATE"))
            .any(|hook| hook.stage == Stage::Mutate && hook.plural == kind.plural());
        assert_eq!(
            mutates,
            defaulted(object(kind, ""), None) != object(kind, ""),
            "{kind}"
        );
    }
    let on_delete: Vec<_> = webhooks
        .iter()
        .filter(|hook| hook.operations.contains(&"DELETE"))
        .map(|hook| &hook.path)
        .collect();
    assert_eq!(
        on_delete,
        ["/validate-infrastructure-cluster-x-k8s-io-v1beta1-azuremanagedmachinepool"]
    );
    assert_eq!(
        webhooks
            .iter()
            .map(|hook| &hook.name)
            .collect::<BTreeSet<_>>()
            .len(),
        webhooks.len()
    );
    assert!(
        admission::webhooks(true)
            .iter()
            .all(|hook| !hook.group.ends_with("azure.com"))
    );
}

#[test]
fn every_field_of_every_crd_is_described() {
    fn undescribed(path: &str, schema: &Value) -> Vec<String> {
        let schema = schema.get("items").unwrap_or(schema);
        let fields = schema["properties"].as_object().into_iter().flatten();
        fields
            .flat_map(|(key, field)| {
                let path = format!("{path}.{key}");
                let own = field["description"].is_null().then(|| path.clone());
                undescribed(&path, field).into_iter().chain(own)
            })
            .collect()
    }
    for crd in capz_api::crds() {
        let schema = &json!(crd)["spec"]["versions"][0]["schema"]["openAPIV3Schema"];
        // An API server refuses a description of the metadata.
        assert_eq!(
            undescribed("", schema),
            [".metadata"],
            "{}",
            crd.spec.names.kind
        );
    }
}

#[test]
fn only_clusterctl_move_can_delete_a_protected_object() {
    let key = capz_api::names::annotation::DELETION_PROTECTION;
    let refused = format!("metadata.annotations[{key}]: remove the annotation first");
    let cluster =
        yaml("{apiVersion: cluster.x-k8s.io/v1beta2, kind: Cluster, metadata: {name: c}}");
    for object in [cluster, yaml(GROUP), object(Kind::MachinePool, "")] {
        for (annotations, expected) in [
            (format!("{key}: 'true'"), refused.as_str()),
            (format!("{key}: ture"), &refused),
            (format!("{key}: 'false'"), ACCEPTED),
            (
                format!("{key}: 'true', clusterctl.cluster.x-k8s.io/delete-for-move: ''"),
                ACCEPTED,
            ),
        ] {
            let object = patched(
                object.clone(),
                &format!("metadata: {{annotations: {{{annotations}}}}}"),
            );
            let faults = admission::validate(Change::Delete(&object), &Context::default());
            assert_faults(&faults, expected, &annotations);
        }
    }
}

#[test]
fn a_protected_cluster_protects_its_parts_unless_they_say_otherwise() {
    let key = capz_api::names::annotation::DELETION_PROTECTION;
    let refused = format!("metadata.annotations[{key}]: Cluster oak has deletion protection");
    let parsed = |text: String| yaml(&text);
    let context = |cluster: &str, pool: &str| Context {
        cluster: parse(&parsed(format!(
            "metadata: {{name: oak, annotations: {{{key}: 'true'}}, {cluster}}}"
        )))
        .ok(),
        machine_pools: Vec::from_iter(parse(&parsed(format!(
            "{{metadata: {{{pool}}}, spec: {{template: {{spec: {{infrastructureRef: {{kind: AzureMachinePool, name: fern}}}}}}}}}}"
        )))),
        ..Context::default()
    };
    let deleting = "deletionTimestamp: '2026-01-01T00:00:00Z'";
    let workers = yaml(
        "{apiVersion: cluster.x-k8s.io/v1beta2, kind: MachineDeployment, spec: {clusterName: oak}}",
    );
    assert_eq!(
        admission::needs(Change::Delete(&workers)).cluster,
        Some("oak")
    );
    let released = patched(
        workers.clone(),
        &format!("metadata: {{annotations: {{{key}: 'false'}}}}"),
    );
    let pool = object(Kind::MachinePool, "");
    for (object, context, expected) in [
        (&workers, context("", ""), refused.as_str()),
        (&workers, context(deleting, ""), ACCEPTED),
        (&released, context("", ""), ACCEPTED),
        (&pool, context("", ""), &refused),
        (&pool, context("", deleting), ACCEPTED),
    ] {
        assert_faults(
            &admission::validate(Change::Delete(object), &context),
            expected,
            &object.to_string(),
        );
    }
}
