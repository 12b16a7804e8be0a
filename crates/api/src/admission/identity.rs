//! The rules for AzureClusterIdentity.

use capz_json::text;
use serde_json::json;

use super::check::Check;
use super::update::{Field, Update, fields};
use crate::infrastructure::{AzureClusterIdentity, IdentityType};

pub(super) fn validate(check: &mut Check, identity: &AzureClusterIdentity) {
    use IdentityType::*;
    let spec = &identity.spec;
    let mut only_for = |type_: IdentityType, field: &str, value: &str| {
        if !value.is_empty() && spec.type_ != type_ {
            let problem = format!("is only for type {}", text(&json!(type_)));
            check.refuse(field, problem, "remove it");
        }
    };
    only_for(UserAssignedMsi, "spec.resourceID", &spec.resource_id);
    let path = &spec.user_assigned_identity_credentials_path;
    let field = "spec.userAssignedIdentityCredentialsPath";
    only_for(UserAssignedIdentityCredential, field, path);
    let cloud = &spec.user_assigned_identity_credentials_cloud_type;
    let field = "spec.userAssignedIdentityCredentialsCloudType";
    only_for(UserAssignedIdentityCredential, field, cloud);

    if !matches!(spec.type_, UserAssignedMsi | UserAssignedIdentityCredential) {
        let remedy = "set it to the ID of the Entra tenant";
        check.required("spec.tenantID", &spec.tenant_id, remedy);
        let remedy = "set it to the client ID to sign in as";
        check.required("spec.clientID", &spec.client_id, remedy);
    }
    let has_secret = matches!(
        spec.type_,
        ServicePrincipal | ManualServicePrincipal | ServicePrincipalCertificate
    );
    if has_secret && spec.cert_path.is_empty() {
        let name = spec.client_secret.as_ref().map_or("", |it| &it.name);
        let remedy = "name the Secret that holds the credential";
        check.required("spec.clientSecret.name", name, remedy);
    }

    let selectors = spec.allowed_namespaces.iter().flat_map(|it| &it.selector);
    for (index, rule) in selectors.flat_map(|it| &it.match_expressions).enumerate() {
        if !rule.is_valid() {
            let field = format!("spec.allowedNamespaces.selector.matchExpressions[{index}]");
            let remedy = "use In or NotIn with values, or Exists or DoesNotExist without";
            check.refuse(&field, "is not a valid requirement", remedy);
        }
    }
}

fields! {
    ClusterIdentity {
        TYPE = "spec.type";
    }
}

pub(super) fn validate_update(check: &mut Check, update: Update) {
    check.immutable(update, TYPE);
}
