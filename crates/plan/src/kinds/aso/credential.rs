//! Parses the service operator's credential Secrets.

use capz_arm_types::Secret;

use super::Data;

/// The content of a credential Secret.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Credential {
    pub subscription_id: String,
    pub tenant_id: String,
    pub client_id: String,
    pub additional_tenants: Vec<String>,
    pub login: Login,
    pub endpoints: Endpoints,
}

/// How to sign in. The last three use a file or an identity of the manager itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Login {
    ClientSecret(Secret),
    /// PEM or PKCS#12.
    Certificate {
        data: Secret,
        password: Option<Secret>,
    },
    /// The path of a file with a user-assigned identity's credentials.
    CredentialsFile(String),
    ManagedIdentity,
    WorkloadIdentity,
}

/// The cloud's addresses, where the Secret overrides them.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Endpoints {
    pub resource_manager: Option<String>,
    pub audience: Option<String>,
    pub authority: Option<String>,
}

/// A key of a credential Secret that is missing or wrong. It never quotes the value.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("key {key} {problem}")]
pub struct CredentialError {
    pub key: &'static str,
    pub problem: &'static str,
}

const ENDPOINT_KEYS: [&str; 3] = [
    "AZURE_RESOURCE_MANAGER_ENDPOINT",
    "AZURE_RESOURCE_MANAGER_AUDIENCE",
    "AZURE_AUTHORITY_HOST",
];

impl Credential {
    /// The Secret that serves a namespace's objects when they name none.
    pub const NAMESPACE_SECRET: &str = "aso-credential";
    /// The Secret in the operator's namespace that serves all other objects.
    pub const GLOBAL_SECRET: &str = "aso-controller-settings";

    /// Reads the Secret of an object or of a namespace.
    pub fn scoped(data: &Data) -> Result<Self, CredentialError> {
        let credential = Self::read(data)?;
        // Overriding only some endpoints would send one cloud's tokens to another.
        let unset: Vec<_> = ENDPOINT_KEYS
            .into_iter()
            .filter(|key| text(data, key) == Ok(None))
            .collect();
        match unset[..] {
            [key] | [key, _] => Err(CredentialError {
                key,
                problem: "is missing; set the endpoint, the audience and the authority together",
            }),
            _ => Ok(credential),
        }
    }

    /// Reads the global Secret, which installers ship with empty values for what is unset.
    pub fn global(data: &Data) -> Result<Self, CredentialError> {
        let mut data = data.clone();
        data.retain(|_, value| !value.expose().is_empty());
        Self::read(&data)
    }

    fn read(data: &Data) -> Result<Self, CredentialError> {
        let required = |key| {
            text(data, key)?.ok_or(CredentialError {
                key,
                problem: "is missing or empty; set it",
            })
        };
        let tenants = text(data, "AZURE_ADDITIONAL_TENANTS")?.unwrap_or_default();
        let tenants = tenants
            .split(',')
            .map(str::trim)
            .filter(|tenant| !tenant.is_empty());
        Ok(Self {
            subscription_id: required("AZURE_SUBSCRIPTION_ID")?,
            tenant_id: required("AZURE_TENANT_ID")?,
            client_id: required("AZURE_CLIENT_ID")?,
            additional_tenants: tenants.map(str::to_owned).collect(),
            login: Login::read(data)?,
            endpoints: Endpoints::read(data)?,
        })
    }
}

impl Login {
    /// The first key that is present decides. An empty one is an error, not a reason to fall back
    /// on the manager's own identity.
    fn read(data: &Data) -> Result<Self, CredentialError> {
        let present = |key| match data.get(key) {
            Some(value) if value.expose().is_empty() => Err(CredentialError {
                key,
                problem: "is empty; fill it in, or remove it",
            }),
            value => Ok(value.cloned()),
        };
        if let Some(secret) = present("AZURE_CLIENT_SECRET")? {
            return Ok(Self::ClientSecret(secret));
        }
        if let Some(certificate) = present("AZURE_CLIENT_CERTIFICATE")? {
            let password = data.get("AZURE_CLIENT_CERTIFICATE_PASSWORD").cloned();
            let password = password.filter(|password| !password.expose().is_empty());
            return Ok(Self::Certificate {
                data: certificate,
                password,
            });
        }
        const FILE: &str = "AZURE_USER_ASSIGNED_IDENTITY_CREDENTIALS";
        if present(FILE)?.is_some() {
            return Ok(Self::CredentialsFile(text(data, FILE)?.unwrap_or_default()));
        }
        match text(data, "AUTH_MODE")?
            .map(|mode| mode.to_lowercase())
            .as_deref()
        {
            None | Some("workloadidentity") => Ok(Self::WorkloadIdentity),
            Some("podidentity") => Ok(Self::ManagedIdentity),
            Some(_) => Err(CredentialError {
                key: "AUTH_MODE",
                problem: "is not a known mode; use workloadidentity or podidentity",
            }),
        }
    }
}

impl Endpoints {
    /// Reads the addresses alone. The global Secret may hold them without any login.
    pub fn read(data: &Data) -> Result<Self, CredentialError> {
        let [resource_manager, audience, authority] = ENDPOINT_KEYS.map(|key| text(data, key));
        Ok(Self {
            resource_manager: resource_manager?,
            audience: audience?,
            authority: authority?,
        })
    }
}

/// A value without the newline that `echo` leaves on it. Empty counts as unset.
fn text(data: &Data, key: &'static str) -> Result<Option<String>, CredentialError> {
    let Some(value) = data.get(key) else {
        return Ok(None);
    };
    let text = value.expose_str().ok_or(CredentialError {
        key,
        problem: "is not text; check that it was base64-encoded exactly once",
    })?;
    Ok(Some(text.trim().to_owned()).filter(|text| !text.is_empty()))
}
