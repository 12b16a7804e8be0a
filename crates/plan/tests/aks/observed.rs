use std::time::Duration;

use capz_arm_types::Secret;
use capz_plan::kinds::aks::{self, Health, kubeconfig};
use serde_json::{Value, json};

use crate::world::yaml;

#[test]
fn a_private_cluster_is_reached_by_its_private_name_unless_it_asks_for_a_public_one() {
    let both = "{fqdn: public, privateFQDN: private}";
    for (access, status, host) in [
        ("{}", both, Some("public")),
        ("{enablePrivateCluster: true}", both, Some("private")),
        (
            "{enablePrivateCluster: true, enablePrivateClusterPublicFQDN: true}",
            both,
            Some("public"),
        ),
        ("{}", "{fqdn: '', privateFQDN: private}", Some("private")),
        ("{}", "{}", None),
    ] {
        let mut observed = yaml(status);
        observed["apiServerAccessProfile"] = yaml(access);
        let endpoint = aks::endpoint(&observed);
        assert_eq!(
            endpoint.map(|e| (e.host, e.port)),
            host.map(|host| (host.to_owned(), 443))
        );
    }
}

#[test]
fn the_running_version_and_the_issuer_come_from_the_status() {
    let status = yaml(
        "{kubernetesVersion: '1.33', currentKubernetesVersion: 1.33.5, oidcIssuerProfile: {issuerURL: u}}",
    );
    assert_eq!(aks::running_version(&status).as_deref(), Some("v1.33.5"));
    assert_eq!(aks::oidc_issuer_url(&status), Some("u"));
    assert_eq!(aks::running_version(&Value::Null), None);
}

#[test]
fn f07_provider_ids_lower_only_the_group() {
    let sets = [
        json!({"tags": {"aks-managed-poolName": "user1"}}),
        json!({"tags": {"aks-managed-poolName": "user10"}}),
        json!({"tags": {"poolname": "user1"}}),
        json!({}),
    ];
    assert_eq!(aks::scale_sets("user1", &sets), [&sets[0], &sets[2]]);

    let id = |group: &str, index: u8| {
        format!(
            "/subscriptions/S/resourceGroups/{group}/providers/Microsoft.Compute/virtualMachineScaleSets/MC_Fern/virtualMachines/{index}"
        )
    };
    let instances = [2, 0].map(|index| json!({"id": id("MC_Fern", index)}));
    assert_eq!(
        aks::provider_ids(&instances),
        [0, 2].map(|index| format!("azure://{}", id("mc_fern", index)))
    );
}

#[test]
fn doubt_about_a_clusters_health_is_forgiven_in_its_first_hour() {
    let health = |state: &str, reason: &str, minutes: u64| {
        let answer = json!({"properties": {"availabilityState": state, "reasonType": reason, "summary": "Why."}});
        Health::of(&answer, Duration::from_mins(minutes))
    };
    let doubtful = |reason: &str| Health::Doubtful {
        reason: reason.into(),
        message: "Why.".into(),
    };
    assert_eq!(health("Available", "", 90), Health::Available);
    assert_eq!(health("Unknown", "", 59), Health::Available);
    assert_eq!(
        health("Degraded", "customer initiated.", 61),
        doubtful("CustomerInitiated")
    );
    assert_eq!(health("Degraded", "", 61), doubtful("Degraded"));
    assert_eq!(health("", "3 é", 61), doubtful("Unknown"));
    let unavailable = Health::Unavailable {
        reason: "Unplanned".into(),
        message: "Why.".into(),
    };
    assert_eq!(health("Unavailable", "Unplanned", 1), unavailable);
}

const KUBECONFIG: &str = "
current-context: fern
contexts: [{name: fern, context: {cluster: fern, user: person}}]
clusters:
- {name: other, cluster: {certificate-authority-data: Tk8=}}
- {name: fern, cluster: {server: 'https://fern:443', certificate-authority-data: Q0E=}}
users: [{name: person, user: {exec: {command: kubelogin}}}]
";

#[test]
fn f06_a_token_replaces_the_login_plugin() {
    let token = "eyJ.".repeat(400);
    let rewritten = kubeconfig::with_token(&Secret::new(KUBECONFIG), &Secret::new(&token)).unwrap();
    let mut expected = yaml(KUBECONFIG);
    expected["users"][0]["user"] = json!({"token": token});
    assert_eq!(yaml(rewritten.expose_str().unwrap()), expected);
}

#[test]
fn cluster_info_has_the_authority_of_the_current_context() {
    let authority = kubeconfig::certificate_authority(&Secret::new(KUBECONFIG)).unwrap();
    assert_eq!(authority, b"CA");
    let endpoint = capz_api::infrastructure::Endpoint {
        host: "fern".into(),
        port: 443,
    };
    let info = yaml(&kubeconfig::cluster_info(&authority, &endpoint).unwrap());
    assert_eq!(
        info["clusters"],
        yaml("[{name: '', cluster: {server: 'fern:443', certificate-authority-data: Q0E=}}]")
    );
}

#[test]
fn a_broken_kubeconfig_is_refused_without_being_quoted() {
    for text in [
        "token: hunter2: [",
        "hunter2",
        "users: hunter2",
        "{users: [], clusters: [hunter2]}",
    ] {
        let broken = Secret::new(text);
        let errors = [
            kubeconfig::with_token(&broken, &broken).unwrap_err(),
            kubeconfig::certificate_authority(&broken).unwrap_err(),
        ];
        assert!(!format!("{errors:?}").contains("hunter2"));
    }
}
