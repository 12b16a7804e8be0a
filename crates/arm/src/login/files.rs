//! Credentials in files. Users choose the paths, so no error quotes what a file holds.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;

use super::{check_tenant, invalid};
use crate::{Cloud, Error, Secret};

/// As much as a Kubernetes Secret can hold.
const MAX_FILE_BYTES: u64 = 1 << 20;

pub(super) async fn read(path: &Path) -> Result<Vec<u8>, Error> {
    let unreadable = |why: &dyn std::fmt::Display| {
        Error::misconfigured(
            "CredentialFileUnreadable",
            &format!("cannot read {}: {why}", path.display()),
            "mount the file into the manager's pod, or correct the path",
        )
    };
    // A pipe or a device might never end.
    let metadata = tokio::fs::metadata(path)
        .await
        .map_err(|error| unreadable(&error))?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(unreadable(&"it is not a regular file of at most 1 MiB"));
    }
    tokio::fs::read(path)
        .await
        .map_err(|error| unreadable(&error))
}

pub(super) async fn federated_token(path: &Path) -> Result<String, Error> {
    match str::from_utf8(&read(path).await?).map(str::trim) {
        Ok(token) if !token.is_empty() => Ok(token.to_owned()),
        _ => Err(invalid(
            &format!("{} holds no token", path.display()),
            "project the service account's token to that path",
        )),
    }
}

/// The content of a `UserAssignedIdentityCredential` file.
pub(super) struct IssuedIdentity {
    pub(super) authority: String,
    pub(super) tenant_id: String,
    pub(super) client_id: String,
    pub(super) certificate: Secret,
}

impl IssuedIdentity {
    pub(super) async fn read(path: &Path, cloud_type: &str, cloud: &Cloud) -> Result<Self, Error> {
        #[derive(Deserialize)]
        struct File {
            tenant_id: String,
            client_id: String,
            client_secret: String,
            authentication_endpoint: Option<String>,
        }

        let malformed = |problem| {
            invalid(
                &format!("{} {problem}", path.display()),
                "provide the credentials file as the managed identity service issued it",
            )
        };
        let file: File = serde_json::from_slice(&read(path).await?)
            .map_err(|_| malformed("is not JSON with client_id, tenant_id and client_secret"))?;
        check_tenant(&file.tenant_id)?;
        let certificate = STANDARD
            .decode(file.client_secret.trim())
            .map_err(|_| malformed("has a client_secret that is not base64"))?;
        let authority = match file
            .authentication_endpoint
            .filter(|endpoint| !endpoint.is_empty())
        {
            // Keep only the origin, since the endpoint may have the tenant as its path.
            Some(endpoint) => url::Url::parse(&endpoint)
                .ok()
                .filter(|url| url.scheme() == "https")
                .ok_or_else(|| {
                    malformed("has an authentication_endpoint that is not an HTTPS address")
                })?
                .origin()
                .ascii_serialization(),
            None => cloud_of_type(cloud_type)
                .as_ref()
                .unwrap_or(cloud)
                .authority()
                .to_owned(),
        };
        Ok(Self {
            authority,
            tenant_id: file.tenant_id,
            client_id: file.client_id,
            certificate: certificate.into(),
        })
    }
}

fn cloud_of_type(cloud_type: &str) -> Option<Cloud> {
    match cloud_type.to_ascii_lowercase().as_str() {
        "" => None,
        "china" => Some(Cloud::china()),
        "usgovernment" => Some(Cloud::us_government()),
        _ => Some(Cloud::public()),
    }
}
