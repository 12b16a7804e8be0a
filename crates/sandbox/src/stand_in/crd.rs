//! Building blocks for the stand-in's CRDs.

use capz_runtime::ApiResource;
use kube::core::GroupVersionKind;
use serde_json::{Map, Value, json};

use super::GROUP;
use super::conversion::Moves;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Version {
    V1Beta1,
    /// The version that is stored, and that the controllers work in.
    V1Beta2,
}

impl Version {
    pub(super) const ALL: [Self; 2] = [Self::V1Beta1, Self::V1Beta2];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::V1Beta1 => "v1beta1",
            Self::V1Beta2 => "v1beta2",
        }
    }

    pub(super) fn api_version(self) -> String {
        self.of(GROUP)
    }

    pub(super) fn of(self, group: &str) -> String {
        format!("{group}/{}", self.name())
    }
}

/// Describes one Cluster API kind for the API server and the conversion webhook.
pub(super) struct Kind {
    pub(super) group: &'static str,
    pub(super) name: &'static str,
    pub(super) short_names: &'static [&'static str],
    pub(super) is_scalable: bool,
    pub(super) spec: fn(Version) -> Value,
    pub(super) status: fn(Version) -> Value,
    pub(super) columns: fn(Version) -> Vec<Value>,
    /// The fields that differ between the versions, besides the conditions.
    pub(super) moves: &'static [Moves],
}

impl Kind {
    /// The base for other kinds: it accepts any spec and has no status fields.
    pub(super) const BASE: Self = Self {
        group: GROUP,
        name: "",
        short_names: &[],
        is_scalable: false,
        spec: |_| unchecked(),
        status: |_| object([]),
        columns: |_| Vec::new(),
        moves: &[],
    };

    pub(super) fn resource(&self) -> ApiResource {
        let version = Version::V1Beta2.name();
        ApiResource::from_gvk(&GroupVersionKind::gvk(self.group, version, self.name))
    }

    pub(super) fn crd(&self) -> Value {
        let plural = self.resource().plural;
        let mut labels = json!({ "clusterctl.cluster.x-k8s.io": "" });
        for version in Version::ALL {
            labels[version.api_version()] = json!(version.name());
        }
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {
                "name": format!("{plural}.{}", self.group),
                "labels": labels,
            },
            "spec": {
                "group": self.group,
                "scope": "Namespaced",
                "names": {
                    "kind": self.name,
                    "plural": plural,
                    "shortNames": self.short_names,
                    "categories": ["cluster-api"],
                },
                "conversion": {
                    "strategy": "Webhook",
                    "webhook": {
                        "conversionReviewVersions": ["v1"],
                        "clientConfig": { "service": { "path": "/convert" } },
                    },
                },
                "versions": Version::ALL.map(|version| self.version(version)),
            },
        })
    }

    fn version(&self, version: Version) -> Value {
        let scale = self.is_scalable.then(|| {
            json!({
                "specReplicasPath": ".spec.replicas",
                "statusReplicasPath": ".status.replicas",
                "labelSelectorPath": ".status.selector",
            })
        });
        let description = format!("A {} of Cluster API, kept by a stand-in.", self.name);
        let schema = object([
            ("spec", (self.spec)(version)),
            ("status", (self.status)(version)),
        ]);
        let mut columns = (self.columns)(version);
        columns.push(column("Age", "date", ".metadata.creationTimestamp"));
        json!({
            "name": version.name(),
            "served": true,
            "storage": version == Version::V1Beta2,
            "subresources": { "status": {}, "scale": scale },
            "additionalPrinterColumns": columns,
            "schema": { "openAPIV3Schema": schema.with(json!({ "description": description })) },
        })
    }
}

pub(crate) fn column(name: &str, type_: &str, path: &str) -> Value {
    json!({ "name": name, "type": type_, "jsonPath": path })
}

pub(super) fn phase() -> Value {
    column("Phase", "string", ".status.phase")
}

/// An object that is stored without validation or pruning.
pub(crate) fn unchecked() -> Value {
    json!({ "type": "object", "x-kubernetes-preserve-unknown-fields": true })
}

pub(crate) fn one_of(words: &[&str]) -> Value {
    string().with(json!({ "enum": words }))
}

pub(crate) fn string() -> Value {
    json!({ "type": "string" })
}

pub(super) fn boolean() -> Value {
    json!({ "type": "boolean" })
}

pub(crate) fn count() -> Value {
    json!({ "type": "integer", "minimum": 0 })
}

pub(crate) fn list(items: Value) -> Value {
    json!({ "type": "array", "items": items })
}

pub(crate) fn map(values: Value) -> Value {
    json!({ "type": "object", "additionalProperties": values })
}

pub(crate) fn object<'a>(fields: impl IntoIterator<Item = (&'a str, Value)>) -> Value {
    let fields = fields.into_iter();
    let properties: Map<_, _> = fields
        .map(|(name, schema)| (name.to_owned(), schema))
        .collect();
    json!({ "type": "object", "properties": properties })
}

/// An object whose fields all have the same schema.
pub(crate) fn each(names: &[&str], schema: &Value) -> Value {
    object(names.iter().map(|name| (*name, schema.clone())))
}

/// Refines a schema.
pub(crate) trait Schema: Sized {
    fn with(self, keywords: Value) -> Value;

    /// Adds the fields of another object schema.
    fn and(self, other: Value) -> Value {
        self.with(other)
    }

    fn required(self, fields: &[&str]) -> Value {
        self.with(json!({ "required": fields }))
    }

    /// Sets the CEL validation rules, as pairs of rule and error message.
    fn rules(self, rules: &[(&str, &str)]) -> Value {
        let rule = |(rule, message): &(&str, &str)| json!({ "rule": rule, "message": message });
        let rules: Vec<_> = rules.iter().map(rule).collect();
        self.with(json!({ "x-kubernetes-validations": rules }))
    }
}

impl Schema for Value {
    fn with(mut self, keywords: Value) -> Value {
        capz_json::merge(&mut self, &keywords);
        self
    }
}

/// Marks a field that real Cluster API implements and the stand-in does not. Setting it fails
/// validation with a message that names the feature.
pub(super) fn unsupported(schema: Value, feature: &str) -> Value {
    let message = format!(
        "the stand-in for Cluster API has no {feature}; run the real core with --cluster-api"
    );
    schema.rules(&[("false", &message)])
}

/// The labels and annotations of a template.
pub(crate) fn metadata() -> Value {
    each(&["labels", "annotations"], &map(string()))
}

pub(super) fn object_reference() -> Value {
    let fields = [
        "apiVersion",
        "fieldPath",
        "kind",
        "name",
        "namespace",
        "resourceVersion",
        "uid",
    ];
    each(&fields, &string())
}

/// A reference to a provider's object.
pub(super) fn reference(version: Version) -> Value {
    match version {
        Version::V1Beta1 => object_reference().required(&["apiVersion", "kind", "name"]),
        Version::V1Beta2 => {
            let fields = ["apiGroup", "kind", "name"];
            each(&fields, &string()).required(&fields)
        }
    }
}

/// The schema of readiness and availability gates: extra conditions that count towards a summary
/// condition.
pub(super) fn gates() -> Value {
    let polarity = one_of(&["Positive", "Negative"]);
    list(object([("conditionType", string()), ("polarity", polarity)]).required(&["conditionType"]))
}

/// The status fields that all kinds share. The arguments `v1beta1` and `v1beta2` add the kind's own
/// fields of each version. Each version also nests the other's fields, under `status.v1beta2` or
/// `status.deprecated.v1beta1`.
pub(super) fn status(version: Version, v1beta1: Value, v1beta2: Value) -> Value {
    let condition = each(
        &["type", "status", "reason", "message", "lastTransitionTime"],
        &string(),
    );
    let conditions = |extra| object([("conditions", list(condition.clone().and(object([extra]))))]);
    let v1beta1 = v1beta1
        .and(conditions(("severity", string())))
        .and(each(&["failureReason", "failureMessage"], &string()));
    let v1beta2 = v1beta2.and(conditions(("observedGeneration", count())));
    let own = match version {
        Version::V1Beta1 => v1beta1.and(object([("v1beta2", v1beta2)])),
        Version::V1Beta2 => v1beta2.and(object([("deprecated", object([("v1beta1", v1beta1)]))])),
    };
    own.and(object([
        ("phase", string()),
        ("observedGeneration", count()),
    ]))
}
