//! What would make the way back fail, and what upstream will no longer do.

use capz_api::admission::{self, PLACEHOLDER_SSH_KEY};
use capz_api::aso::{Policy, label};
use capz_api::conditions::Reason;
use capz_api::names::annotation::{DELETION_PROTECTION, IGNORE_DRIFT, PRE_PAUSE_POLICY};
use capz_api::names::condition::CLOUD_PROVIDER_READY;
use capz_api::names::label::{CONTRACT_V1BETA1, CONTRACT_V1BETA2};
use capz_json::{items, split_api_version, text};
use capz_plan::ownership::object::AsoObject;
use serde_json::Value;

use super::state::{State, StoredKind, Target, served};
use super::{objects, schema};
use crate::credentials::identity::IDENTITY_KEY;
use crate::finding::{Finding, subject};
use crate::install::{self, DEPLOYMENT};
use crate::shared::listing::storage;

pub(super) fn all(state: &State, target: &Target) -> Vec<Finding> {
    if let Some(upstream) = state
        .deployments
        .iter()
        .find(|it| it["metadata"]["name"] == DEPLOYMENT && !install::is_ours(it))
    {
        let message = "it is upstream's, so there is nothing to hand back. If it was installed over ours without a hand-back, delete it and run this again";
        return vec![Finding::blocking(subject(upstream), message)];
    }
    let mut findings = of_install(state);
    for kind in &state.kinds {
        let successor = target.successor(kind);
        findings.extend(of_kind(kind, successor));
        for object in &kind.objects {
            let mut say = |blocks: bool, message: String| {
                findings.push(Finding {
                    blocks,
                    ..Finding::warning(subject(object), message)
                })
            };
            // Only a manager that runs can finish these.
            unfinished(object)
                .into_iter()
                .for_each(|it| say(state.running.is_some(), it.to_owned()));
            ending_promises(object, kind, state)
                .into_iter()
                .for_each(|it| say(false, it));
            if let Some(crd) = successor.filter(|_| kind.is_ours()) {
                let faults = if kind.is_aso() {
                    of_aso_object(object, crd)
                } else {
                    of_own_object(object, kind, crd, target)
                };
                faults.into_iter().for_each(|it| say(true, it));
            }
        }
    }
    findings
}

fn of_install(state: &State) -> Vec<Finding> {
    let mut findings = Vec::new();
    for manager in state.managers() {
        if let Some(owner) = items(&manager["metadata"]["ownerReferences"]).next() {
            let message = format!(
                "{} {} would start it again; delete that first, which leaves the CRDs and their objects",
                text(&owner["kind"]),
                text(&owner["name"])
            );
            findings.push(Finding::blocking(subject(manager), message));
        }
    }
    match (&state.running, state.managers().next()) {
        (Some(running), None) => findings.push(Finding::blocking(
            "The manager",
            format!("it has no Deployment in this namespace that could be stopped, but {running}"),
        )),
        (None, None)
            if state.components.iter().any(|it| it["webhooks"].is_array())
                && state
                    .components
                    .iter()
                    .all(|it| it["metadata"]["namespace"].is_null()) =>
        {
            findings.push(Finding::blocking("The provider", "its webhooks are installed, but nothing of it is in this namespace; give its --namespace"));
        }
        _ => {}
    }
    // An earlier release of ours has no label on its CRDs. Upstream's AzureCluster needs no conversion.
    let is_unmarked = |kind: &&StoredKind| {
        !kind.is_ours()
            && !kind.is_aso()
            && kind.crd["spec"]["conversion"]["strategy"] == "Webhook"
            && kind.crd["spec"]["names"]["kind"] == "AzureCluster"
    };
    if let Some(kind) = state.kinds.iter().find(is_unmarked) {
        findings.push(Finding::blocking(
            format!("CRD {}", kind.name()),
            concat!(
                "it is not of this release; upgrade the provider to ",
                env!("CARGO_PKG_VERSION"),
                " first"
            ),
        ));
    }
    for secret in state
        .data
        .iter()
        .filter(|it| it["data"][IDENTITY_KEY].is_string() && !objects::is_generated_credential(it))
    {
        findings.push(Finding::blocking(
            subject(secret),
            format!("ASO does not know {IDENTITY_KEY}; give the Secret a login of its own"),
        ));
    }
    if let Some(secret) = state
        .global_secret
        .iter()
        .find(|it| !text(&it["data"]["AZURE_CLIENT_ID"]).is_empty())
    {
        findings.push(Finding::warning(subject(secret), "upstream's install empties this credential; save it now, and apply it again afterwards"));
    }
    findings
}

fn of_kind(kind: &StoredKind, successor: Option<&Value>) -> Option<Finding> {
    let (name, count) = (format!("CRD {}", kind.name()), kind.objects.len());
    match successor {
        Some(crd) if crd["metadata"]["labels"][label::SERVED_BY] == label::BUILT_IN => Some(
            Finding::blocking(name, "--crds has our own CRD; give upstream's"),
        ),
        Some(crd) if !storage(crd)["name"].is_string() => Some(Finding::blocking(
            name,
            "in --crds it has no storage version; give upstream's file as it was released",
        )),
        Some(crd)
            if !kind.is_aso()
                && !kind.is_extra()
                && crd["metadata"]["labels"][CONTRACT_V1BETA1].is_null()
                && crd["metadata"]["labels"][CONTRACT_V1BETA2].is_null() =>
        {
            Some(Finding::blocking(
                name,
                "in --crds it has no contract label; give the release's infrastructure-components.yaml",
            ))
        }
        None if count > 0 && kind.is_extra() => Some(Finding::warning(
            name,
            "upstream has no controller for its objects, so what they have set up stays as it is",
        )),
        None if count > 0 && kind.is_ours() && kind.is_aso() => Some(Finding::blocking(
            name,
            "it has objects, but --crds lacks it; add the CRDs of the ASO release that upstream's bundles",
        )),
        None if count > 0 && kind.is_ours() => Some(Finding::blocking(
            name,
            "it has objects, but the release of --crds lacks it; return to a later release, or delete them",
        )),
        _ => None,
    }
}

fn unfinished(object: &Value) -> Option<&'static str> {
    let view = AsoObject(object);
    let is_taken =
        items(&object["status"]["conditions"]).any(|it| it["reason"] == Reason::NameTaken.as_str());
    if view.is_deleting() {
        Some("it is being deleted, and upstream would delete what we spare; wait for that to end")
    } else if is_taken {
        Some(
            "its name is taken, and upstream would write to the other's resource; delete or rename it",
        )
    } else if view.annotation(PRE_PAUSE_POLICY).is_some() && view.generated_by().is_none() {
        Some("its cluster is paused, and upstream would not lift that from it; end the pause")
    } else {
        None
    }
}

/// What the user has asked of us, and upstream does not do.
fn ending_promises(object: &Value, kind: &StoredKind, state: &State) -> Vec<String> {
    let view = AsoObject(object);
    let is_users = |key: &&str| view.annotation(key).is_some() && view.owner().is_none();
    let annotations = [DELETION_PROTECTION, IGNORE_DRIFT]
        .into_iter()
        .filter(is_users);
    let mut messages =
        Vec::from_iter(annotations.map(|key| format!("upstream ignores the annotation {key}")));
    if items(&object["status"]["conditions"]).any(|it| it["type"] == CLOUD_PROVIDER_READY) {
        messages.push("upstream does not install a cloud provider, so this cluster's ClusterResourceSet will no longer follow its version".to_owned());
    }
    let policy = || objects::policy(view, &state.default_policy(view.namespace()));
    if kind.is_aso()
        && view.generated_by().is_some()
        && view.record().basis.is_ours()
        && policy() != Policy::Manage
    {
        messages.push(format!("upstream may put manage in the place of its policy {}, and then deletes its resource with the cluster; to keep that, put a delete lock on it in Azure", policy()));
    }
    messages
}

/// What a cluster has generated follows from its spec, which is checked in its place.
fn of_aso_object(object: &Value, crd: &Value) -> Vec<String> {
    if objects::original_version(object, crd).is_none() {
        return vec![lacks_version(text(&object["spec"]["originalVersion"]), crd)];
    }
    let lost = objects::migrate_content(&mut object.clone(), crd).into_iter();
    lost.filter(|_| AsoObject(object).generated_by().is_none())
        .map(|it| lacks_field(&it))
        .collect()
}

fn of_own_object(object: &Value, kind: &StoredKind, crd: &Value, target: &Target) -> Vec<String> {
    let (mut fitted, mut lost) = (object.clone(), Vec::new());
    schema::fit(
        &mut fitted["spec"],
        schema::of(storage(crd), "spec"),
        &Value::Null,
        "",
        &mut lost,
    );
    admission::default(&mut fitted, None, || PLACEHOLDER_SSH_KEY.to_owned());
    let is_default = |pointer: &String| {
        let value = object["spec"].pointer(pointer);
        let of_schema = schema::default_at(schema::of(storage(&kind.crd), "spec"), pointer);
        value == fitted["spec"].pointer(pointer)
            || value == Some(of_schema)
            || of_schema.is_null() && value.is_some_and(|it| it == false)
    };
    let mut faults = Vec::from_iter(
        lost.iter()
            .filter(|it| !is_default(it))
            .map(|it| lacks_field(it)),
    );
    for embedded in items(&object["spec"]["resources"])
        .chain(items(&object["spec"]["template"]["spec"]["resources"]))
    {
        let version = split_api_version(text(&embedded["apiVersion"])).1;
        if let Some(crd) = target
            .crd_of(embedded)
            .filter(|it| served(it, version).is_none())
        {
            faults.push(format!(
                "in spec.resources: {}",
                lacks_version(version, crd)
            ));
        }
    }
    faults
}

fn lacks_version(version: &str, crd: &Value) -> String {
    let names = items(&crd["spec"]["versions"]).map(|it| text(&it["name"]));
    let names = Vec::from_iter(names.filter(|it| !it.ends_with("storage"))).join(", ");
    format!(
        "upstream's ASO has no {} {version}; apply it in one of {names}",
        text(&crd["spec"]["names"]["kind"])
    )
}

fn lacks_field(pointer: &str) -> String {
    let segments = pointer
        .split('/')
        .skip(1)
        .map(|it| match it.parse::<usize>() {
            Ok(at) => format!("[{at}]"),
            Err(_) => format!(".{it}"),
        });
    format!(
        "upstream lacks spec{}, or this value of it; remove it, or return to a later release",
        String::from_iter(segments)
    )
}
