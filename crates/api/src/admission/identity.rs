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
    only_for(
        UserAssignedIdentityCredential,
        "spec.userAssignedIdentityCredentialsPath",
        &spec.user_assigned_identity_credentials_path,
    );
    only_for(
        UserAssignedIdentityCredential,
        "spec.userAssignedIdentityCredentialsCloudType",
        &spec.user_assigned_identity_credentials_cloud_type,
    );

    if !matches!(spec.type_, UserAssignedMsi | UserAssignedIdentityCredential) {
        check.required(
            "spec.tenantID",
            &spec.tenant_id,
            "set it to the ID of the Entra tenant",
        );
        check.required(
            "spec.clientID",
            &spec.client_id,
            "set it to the client ID to sign in as",
        );
    }
    let has_secret = matches!(
        spec.type_,
        ServicePrincipal | ManualServicePrincipal | ServicePrincipalCertificate
    );
    if has_secret && spec.cert_path.is_empty() {
        let name = spec
            .client_secret
            .as_ref()
            .map_or("", |secret| &secret.name);
        check.required(
            "spec.clientSecret.name",
            name,
            "name the Secret that holds the credential",
        );
    }

    let selector = spec
        .allowed_namespaces
        .as_ref()
        .and_then(|allowed| allowed.selector.as_ref());
    for (index, rule) in selector
        .iter()
        .flat_map(|s| &s.match_expressions)
        .enumerate()
    {
        if !rule.is_valid() {
            check.refuse(
                &format!("spec.allowedNamespaces.selector.matchExpressions[{index}]"),
                "is not a valid requirement",
                "use In or NotIn with values, or Exists or DoesNotExist without",
            );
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
