//! AzureClusterIdentity, and who may use one.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Condition, Object, Tags};

pub type AzureClusterIdentity = Object<IdentitySpec, IdentityStatus>;

/// How to sign in to Azure, and which namespaces may do so.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IdentitySpec {
    /// The way to sign in. ManualServicePrincipal is an old name for ServicePrincipal. Cannot change.
    #[serde(rename = "type")]
    pub type_: IdentityType,
    /// The Entra tenant.
    #[serde(rename = "tenantID")]
    pub tenant_id: String,
    /// The client ID of the application or managed identity.
    #[serde(rename = "clientID")]
    pub client_id: String,
    /// The Secret with the key clientSecret, or with the keys certificate and password.
    pub client_secret: Option<SecretReference>,
    /// A PEM or PKCS#12 file in the manager's pod, used in place of the Secret.
    #[serde(default)]
    pub cert_path: String,
    /// The ARM ID of a UserAssignedMSI, for information only. The identity is chosen by its client ID.
    #[serde(default, rename = "resourceID")]
    pub resource_id: String,
    /// For UserAssignedIdentityCredential: the credentials file in the manager's pod.
    #[serde(default)]
    pub user_assigned_identity_credentials_path: String,
    /// For UserAssignedIdentityCredential: public, china or usgovernment.
    #[serde(default)]
    pub user_assigned_identity_credentials_cloud_type: String,
    /// The namespaces whose clusters may use this identity. Absent admits none, not even the
    /// identity's own; an empty object admits all.
    pub allowed_namespaces: Option<AllowedNamespaces>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, JsonSchema)]
pub enum IdentityType {
    ServicePrincipal,
    #[serde(rename = "UserAssignedMSI")]
    UserAssignedMsi,
    ManualServicePrincipal,
    ServicePrincipalCertificate,
    #[default]
    WorkloadIdentity,
    UserAssignedIdentityCredential,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct SecretReference {
    /// The Secret's name.
    pub name: String,
    /// The Secret's namespace.
    pub namespace: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct AllowedNamespaces {
    /// Namespaces admitted by name.
    pub list: Option<Vec<String>>,
    /// Namespaces admitted by their labels. An empty selector admits none.
    pub selector: Option<Selector>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct Selector {
    /// Labels that must all be present with these values.
    pub match_labels: Tags,
    /// Requirements that must all hold.
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub match_expressions: Vec<Requirement>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct Requirement {
    /// The label's key.
    pub key: String,
    /// In, NotIn, Exists or DoesNotExist.
    pub operator: String,
    /// The values for In and NotIn.
    #[serde(default)]
    #[schemars(extend("x-kubernetes-list-type" = "atomic"))]
    pub values: Vec<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct IdentityStatus {
    /// The state of the identity.
    pub conditions: Vec<Condition>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
#[schemars(extend("x-kubernetes-map-type" = "atomic"))]
pub struct IdentityReference {
    /// The identity's name.
    pub name: String,
    /// The identity's namespace; by default that of the referring object.
    pub namespace: String,
    /// AzureClusterIdentity.
    pub kind: String,
    /// Not used to find the identity.
    pub api_version: String,
    /// Not used to find the identity.
    pub field_path: String,
    /// Not used to find the identity.
    pub resource_version: String,
    /// Not used to find the identity.
    pub uid: String,
}

impl IdentitySpec {
    /// Whether objects in `namespace`, which carries `labels`, may use this identity.
    pub fn allows(&self, namespace: &str, labels: &Tags) -> bool {
        let Some(AllowedNamespaces { list, selector }) = &self.allowed_namespaces else {
            return false;
        };
        (list.is_none() && selector.is_none())
            || list.iter().flatten().any(|name| name == namespace)
            || selector.as_ref().is_some_and(|s| s.matches(labels))
    }

    /// Whether no namespace but this one can ever use the identity.
    pub fn allows_only(&self, namespace: &str) -> bool {
        matches!(
            &self.allowed_namespaces,
            Some(AllowedNamespaces { list: Some(list), selector: None }) if list.iter().all(|name| name == namespace)
        )
    }
}

impl Selector {
    /// Unlike elsewhere in Kubernetes, an empty selector matches nothing.
    fn matches(&self, labels: &Tags) -> bool {
        let has = |(key, value)| labels.get::<String>(key) == Some(value);
        *self != Self::default()
            && self.match_labels.iter().all(has)
            && self.match_expressions.iter().all(|rule| rule.holds(labels))
    }
}

impl Requirement {
    /// Whether Kubernetes would take this operator with these values.
    pub(crate) fn is_valid(&self) -> bool {
        match self.operator.as_str() {
            "In" | "NotIn" => !self.values.is_empty(),
            "Exists" | "DoesNotExist" => self.values.is_empty(),
            _ => false,
        }
    }

    /// An invalid requirement never holds, so a mistake admits no namespace.
    fn holds(&self, labels: &Tags) -> bool {
        let value = labels.get(&self.key);
        let listed = value.is_some_and(|value| self.values.contains(value));
        self.is_valid()
            && match self.operator.as_str() {
                "In" => listed,
                "NotIn" => !listed,
                "Exists" => value.is_some(),
                _ => value.is_none(),
            }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn allowed_namespaces_admit_only_whom_they_name() {
        let rule = |operator: &str, values: Value| {
            let rule = json!({"key": "team", "operator": operator, "values": values});
            json!({"selector": {"matchExpressions": [rule]}})
        };
        let by_label = json!({"matchLabels": {"team": "red"}});
        for (allowed, red, blue) in [
            (Value::Null, false, false),
            (json!({}), true, true),
            (json!({"list": null}), true, true),
            (json!({"list": []}), false, false),
            (json!({"selector": {}}), false, false),
            (json!({"list": ["red"]}), true, false),
            (json!({"list": ["red"], "selector": {}}), true, false),
            (json!({"selector": by_label}), true, false),
            (json!({"list": ["blue"], "selector": by_label}), true, true),
            (rule("In", json!(["red"])), true, false),
            (rule("NotIn", json!(["red"])), false, true),
            (rule("NotIn", json!([])), false, false),
            (rule("Exists", json!([])), true, false),
            (rule("DoesNotExist", json!([])), false, true),
            (rule("Near", json!([])), false, false),
        ] {
            let identity = IdentitySpec {
                allowed_namespaces: serde_json::from_value(allowed.clone()).unwrap(),
                ..IdentitySpec::default()
            };
            let labels = Tags::from([("team".into(), "red".into())]);
            assert_eq!(identity.allows("red", &labels), red, "red, {allowed}");
            assert_eq!(
                identity.allows("blue", &Tags::new()),
                blue,
                "blue, {allowed}"
            );
        }
    }
}
