//! Credentials in files. Users choose the paths, so no error quotes what a file holds.

use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use serde::Deserialize;
use tokio::fs;

use super::{Principal, check_tenant, invalid};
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
    let metadata = fs::metadata(path)
        .await
        .map_err(|error| unreadable(&error))?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        return Err(unreadable(&"it is not a regular file of at most 1 MiB"));
    }
    fs::read(path).await.map_err(|error| unreadable(&error))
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

/// Reads a `UserAssignedIdentityCredential` file: the identity, and its certificate.
pub(super) async fn issued_identity(
    path: &Path,
    cloud_type: &str,
    cloud: &Cloud,
) -> Result<(Principal, Secret), Error> {
    #[derive(Deserialize)]
    struct File {
        tenant_id: String,
        client_id: String,
        client_secret: String,
        authentication_endpoint: Option<String>,
    }

    let remedy = "provide the credentials file as the managed identity service issued it";
    let malformed = |problem| invalid(&format!("{} {problem}", path.display()), remedy);
    let file: File = serde_json::from_slice(&read(path).await?)
        .map_err(|_| malformed("is not JSON with client_id, tenant_id and client_secret"))?;
    check_tenant(&file.tenant_id)?;
    let certificate = STANDARD
        .decode(file.client_secret.trim())
        .map_err(|_| malformed("has a client_secret that is not base64"))?;
    let endpoint = file.authentication_endpoint.unwrap_or_default();
    let authority = match url::Url::parse(&endpoint) {
        // Keep only the origin, since the endpoint may have the tenant as its path.
        Ok(url) if url.scheme() == "https" => url.origin().ascii_serialization(),
        _ if endpoint.is_empty() => cloud_of_type(cloud_type, cloud).authority().to_owned(),
        _ => {
            return Err(malformed(
                "has an authentication_endpoint that is not an HTTPS address",
            ));
        }
    };
    let principal = Principal {
        authority,
        tenant_id: file.tenant_id,
        client_id: file.client_id,
    };
    Ok((principal, certificate.into()))
}

fn cloud_of_type(cloud_type: &str, default: &Cloud) -> Cloud {
    match cloud_type.to_ascii_lowercase().as_str() {
        "" => default.clone(),
        "china" => Cloud::china(),
        "usgovernment" => Cloud::us_government(),
        _ => Cloud::public(),
    }
}
