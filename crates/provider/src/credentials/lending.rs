//! Which namespaces may sign in through the manager's own identities (workload identity, managed
//! identity or a mounted file). An AzureClusterIdentity that allows this is called the lender.

use std::collections::BTreeMap;

use capz_api::infrastructure::{IdentitySpec, IdentityType};
use capz_plan::kinds::aso::{Credential, Login};

/// The AzureClusterIdentity that lets a namespace with these labels use `credential`. A credential with
/// a secret of its own needs none. The error says why it is refused, with the remedy.
pub(crate) fn lender(
    credential: &Credential,
    namespace: &str,
    labels: &BTreeMap<String, String>,
    identities: impl FnOnce() -> Vec<IdentitySpec>,
) -> Result<Option<IdentitySpec>, String> {
    let (type_, file) = match &credential.login {
        Login::ClientSecret(_) | Login::Certificate { .. } => return Ok(None),
        Login::WorkloadIdentity => (IdentityType::WorkloadIdentity, None),
        Login::ManagedIdentity => (IdentityType::UserAssignedMsi, None),
        Login::CredentialsFile(path) => (IdentityType::UserAssignedIdentityCredential, Some(path)),
    };
    let (client, tenant) = (&credential.client_id, &credential.tenant_id);
    let lends = |identity: &IdentitySpec| {
        identity.type_ == type_
            && identity.client_id.eq_ignore_ascii_case(client)
            && identity.tenant_id.eq_ignore_ascii_case(tenant)
            && file.is_none_or(|path| identity.user_assigned_identity_credentials_path == *path)
            && identity.allows(namespace, labels)
    };
    identities().into_iter().find(lends).map(Some).ok_or_else(|| {
        format!(
            "namespace {namespace} may not sign in as client {} through the manager's own identity; create an \
             AzureClusterIdentity of type {} with that client and tenant whose allowedNamespaces admits the \
             namespace, or run the manager with --unrestricted-manager-identity",
            credential.client_id,
            serde_json::json!(type_),
        )
    })
}
