//! The rules for the AzureASOManaged kinds and their templates, which embed ASO objects in
//! `spec.resources`.

use std::collections::BTreeSet;

use capz_json::{group_of, items, text};
use serde_json::{Value, json};

use super::Context;
use super::check::Check;
use super::update::Update;
use crate::aso::Strictness;
use crate::infrastructure::Kind;
use crate::names::annotation::{ALLOW_UNKNOWN_PROPERTIES, AS_FOUND};
use crate::{aso, version};

/// Refuses what `capz adopt` printed in place of resources that were not adopted. Azure does not show that
/// a cluster is managed through these kinds, and the printed list would delete the rest of this one.
pub(super) fn refuse_second_adoption(check: &mut Check, update: Update) {
    let [old, new] =
        [update.old, update.new].map(|object| capz_json::list(&object["spec"]["resources"]));
    let is_printed = |it: &Value| it["metadata"]["annotations"][AS_FOUND].is_string();
    if !old.is_empty()
        && !old.iter().any(is_printed)
        && !new.is_empty()
        && new.iter().all(is_printed)
    {
        check.refuse(
            "spec.resources",
            "is managed already, and what `capz adopt` printed would replace it",
            format!("leave this cluster out, or remove the annotation {AS_FOUND} to replace it"),
        );
    }
}

pub(super) fn validate(check: &mut Check, kind: Kind, spec: &Value, context: &Context) {
    let kubernetes_version = text(&spec["version"]);
    if kind == Kind::AsoManagedMachinePoolTemplate && !kubernetes_version.is_empty() {
        let remedy = "remove it: the MachinePool has the version";
        check.refuse("spec.version", "has no effect on a pool", remedy);
    } else if kind == Kind::AsoManagedControlPlane {
        let is_version = version::parse(kubernetes_version).is_some();
        let what = "a Kubernetes version";
        let remedy = "write it like v1.34.3";
        check.format("spec.version", kubernetes_version, is_version, what, remedy);
    }

    let mut listed = BTreeSet::new();
    for (index, resource) in items(&spec["resources"]).enumerate() {
        let path = format!("spec.resources[{index}]");
        let (api_version, kind) = (text(&resource["apiVersion"]), text(&resource["kind"]));
        let name = text(&resource["metadata"]["name"]);
        for (field, value) in [("apiVersion", api_version), ("kind", kind)] {
            let remedy = "write each resource as a whole ASO object";
            check.required(&format!("{path}.{field}"), value, remedy);
        }
        if !context.is_external(resource) && !api_version.is_empty() && !kind.is_empty() {
            let faults = match aso::kind_of(resource) {
                Err(fault) => vec![fault],
                Ok(_)
                    if check.is_template
                        && (check.allows_unknown_properties || aso::allows_unknown(resource)) =>
                {
                    Vec::new()
                }
                Ok((kind, version)) if check.is_template => {
                    aso::property_faults(kind, version, &resource["spec"], Strictness::Names)
                        .unwrap_or_default()
                }
                Ok(_) if check.allows_unknown_properties => {
                    let mut allowed = resource.clone();
                    capz_json::merge(
                        &mut allowed,
                        &json!({"metadata": {"annotations": {ALLOW_UNKNOWN_PROPERTIES: "true"}}}),
                    );
                    aso::validate(&allowed, None)
                }
                Ok(_) => aso::validate(resource, None),
            };
            faults
                .into_iter()
                .for_each(|fault| check.add(fault.under(&path)));
        }
        if !check.is_template {
            let field = format!("{path}.metadata.name");
            check.required(&field, name, "give the object a name");
            if !name.is_empty() && !listed.insert((group_of(resource), kind, name)) {
                let problem = format!("{kind} {name} is listed twice");
                check.refuse(&field, problem, "keep one entry");
            }
        }
    }
}
