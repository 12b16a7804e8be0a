//! The credentials with which a client signs in to Microsoft Entra, and their validation.

mod authenticator;
mod certificate;
mod files;
mod refusal;
mod tokens;

use std::path::PathBuf;

pub(crate) use authenticator::Authenticator;
pub(crate) use refusal::by_entra;
pub use tokens::Token;
pub(crate) use tokens::Tokens;

use crate::{Cloud, Error, Secret};

/// An Azure identity and the way to authenticate as it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Credential {
    /// The Entra tenant. A managed identity and a credentials file bring their own, and for the
    /// Azure CLI it may be empty.
    pub tenant_id: String,
    /// The application or user-assigned identity. A credentials file and the Azure CLI bring their
    /// own; for a managed identity, empty means the system-assigned one.
    pub client_id: String,
    pub login: Login,
}

/// The ways to sign in. Files are read anew for every token, so they may rotate.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Login {
    /// `ServicePrincipal` and `ManualServicePrincipal`.
    ClientSecret(Secret),
    /// `ServicePrincipalCertificate` from a Secret.
    Certificate {
        /// An RSA key with its certificate, as PEM or PKCS#12.
        data: Secret,
        /// For PKCS#12.
        password: Option<Secret>,
    },
    /// `ServicePrincipalCertificate` with `certPath`: PEM, or PKCS#12 without a password.
    CertificateFile(PathBuf),
    /// `WorkloadIdentity`.
    WorkloadIdentity {
        /// The projected service account token.
        token_file: PathBuf,
    },
    /// `UserAssignedMSI`: an identity of the machine that we run on.
    ManagedIdentity,
    /// `UserAssignedIdentityCredential`.
    CredentialsFile {
        /// A JSON file with the identity's IDs, certificate and login host.
        path: PathBuf,
        /// `userAssignedIdentityCredentialsCloudType`: where to sign in if the file does not say.
        /// Empty means the client's cloud.
        cloud_type: String,
    },
    /// The user who ran `az login`.
    AzureCli,
}

/// A credential in one cloud. Each has its own token cache.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Identity {
    pub(crate) cloud: Cloud,
    pub(crate) credential: Credential,
}

/// Who signs in, and where.
struct Principal {
    authority: String,
    tenant_id: String,
    client_id: String,
}

impl Credential {
    /// Validates what can be checked without I/O.
    pub(crate) fn check(&self) -> Result<(), Error> {
        if let Login::Certificate { data, .. } = &self.login {
            certificate::check_shape(data.expose())?;
        }
        match &self.login {
            Login::ManagedIdentity | Login::CredentialsFile { .. } => Ok(()),
            Login::AzureCli if self.tenant_id.is_empty() => Ok(()),
            Login::AzureCli => check_tenant(&self.tenant_id),
            _ if self.client_id.is_empty() => Err(invalid(
                "the client ID is empty",
                "set the identity's client ID",
            )),
            _ => check_tenant(&self.tenant_id),
        }
    }
}

/// The tenant becomes part of a URL's path, or an argument of `az`.
fn check_tenant(tenant: &str) -> Result<(), Error> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '.' || c == '-';
    if tenant.chars().all(is_plain) && tenant.starts_with(|c: char| c.is_ascii_alphanumeric()) {
        return Ok(());
    }
    Err(invalid(
        "the tenant ID is not a GUID or a domain name",
        "set the identity's tenant ID, without spaces or line ends",
    ))
}

fn invalid(message: &str, remedy: &'static str) -> Error {
    Error::misconfigured("InvalidCredential", message, remedy)
}
