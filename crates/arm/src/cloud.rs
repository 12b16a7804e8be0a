//! Azure's clouds and their endpoints.

use capz_arm_types::CloudName;
use serde_json::Value;
use url::Url;

use crate::Error;

/// Where to sign in and where to send requests.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Cloud {
    // Both endpoints are HTTPS origins without a final slash.
    authority: String,
    resource_manager: String,
    audience: String,
}

/// What the file that `AZURE_ENVIRONMENT_FILEPATH` names says about a cloud.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct EnvironmentFile {
    pub cloud: Cloud,
    /// What the host names of public addresses end in, after the region.
    pub vm_dns_suffix: Option<String>,
}

impl EnvironmentFile {
    pub fn parse(text: &str) -> Result<Self, Error> {
        let invalid = |problem: &str| {
            let remedy = "give a JSON object with activeDirectoryEndpoint, resourceManagerEndpoint and tokenAudience";
            Error::misconfigured(
                "InvalidEndpoint",
                &format!("the cloud's file {problem}"),
                remedy,
            )
        };
        let file: Value = serde_json::from_str(text)
            .map_err(|error| invalid(&format!("is not JSON at line {}", error.line())))?;
        let get = |key: &str| {
            file[key]
                .as_str()
                .map(str::trim)
                .filter(|it| !it.is_empty())
        };
        let require = |key| get(key).ok_or_else(|| invalid(&format!("has no {key}")));
        Ok(Self {
            cloud: Cloud::custom(
                require("activeDirectoryEndpoint")?,
                require("resourceManagerEndpoint")?,
                require("tokenAudience")?,
            )?,
            vm_dns_suffix: get("resourceManagerVMDNSSuffix").map(str::to_owned),
        })
    }
}

impl Cloud {
    /// `AzurePublicCloud`.
    pub fn public() -> Self {
        Self::known(
            "login.microsoftonline.com",
            "management.azure.com",
            "management.core.windows.net",
        )
    }

    /// `AzureUSGovernmentCloud`.
    pub fn us_government() -> Self {
        Self::known(
            "login.microsoftonline.us",
            "management.usgovcloudapi.net",
            "management.core.usgovcloudapi.net",
        )
    }

    /// `AzureChinaCloud`.
    pub fn china() -> Self {
        Self::known(
            "login.chinacloudapi.cn",
            "management.chinacloudapi.cn",
            "management.core.chinacloudapi.cn",
        )
    }

    /// Whether it is the cloud of the US Government or of China.
    pub(crate) fn is_national(&self) -> bool {
        [".usgovcloudapi.net", ".chinacloudapi.cn"]
            .iter()
            .any(|domain| self.resource_manager.ends_with(domain))
    }

    /// The cloud that an `azureEnvironment` field names, in any casing. Empty means public.
    pub fn named(name: &str, file: Option<&EnvironmentFile>) -> Result<Self, Error> {
        match CloudName::parse(name) {
            Some(CloudName::Public) => Ok(Self::public()),
            Some(CloudName::UsGovernment) => Ok(Self::us_government()),
            Some(CloudName::China) => Ok(Self::china()),
            Some(CloudName::UsSecret) => file.map(|it| it.cloud.clone()).ok_or_else(|| {
                Error::misconfigured(
                    "UnknownCloud",
                    &format!("the endpoints of {name} are not published"),
                    "set AZURE_ENVIRONMENT_FILEPATH to a file that has them",
                )
            }),
            None => Err(Error::misconfigured(
                "UnknownCloud",
                &format!("{name:?} is not an Azure cloud"),
                "set azureEnvironment to AzurePublicCloud, AzureUSGovernmentCloud, AzureUSSecCloud or AzureChinaCloud",
            )),
        }
    }

    /// Any other cloud. The arguments are those of `AZURE_AUTHORITY_HOST`,
    /// `AZURE_RESOURCE_MANAGER_ENDPOINT` and `AZURE_RESOURCE_MANAGER_AUDIENCE`.
    pub fn custom(authority: &str, resource_manager: &str, audience: &str) -> Result<Self, Error> {
        if audience.is_empty() || audience.contains(char::is_whitespace) {
            return Err(Error::misconfigured(
                "InvalidEndpoint",
                "the Resource Manager audience is empty or holds a space",
                "give an audience such as https://management.core.windows.net/",
            ));
        }
        Ok(Self {
            authority: origin(authority, "the authority host")?,
            resource_manager: origin(resource_manager, "the Resource Manager endpoint")?,
            audience: audience.to_owned(),
        })
    }

    /// Microsoft Entra's address, without a final slash.
    pub fn authority(&self) -> &str {
        &self.authority
    }

    /// Resource Manager's address, without a final slash.
    pub fn resource_manager(&self) -> &str {
        &self.resource_manager
    }

    /// The audience of tokens for Resource Manager.
    pub fn audience(&self) -> &str {
        &self.audience
    }

    /// The OAuth scope. An audience's final slash is part of its name, so the scope may contain `//`.
    pub fn scope(&self) -> String {
        format!("{}/.default", self.audience)
    }

    /// Resolves a path or a link from Azure, unless it leads away from this Resource Manager.
    pub(crate) fn resolve(&self, link: &str) -> Option<Url> {
        let base = Url::parse(&self.resource_manager).ok()?;
        let url = base.join(link).ok()?;
        (url.scheme() == base.scheme() && url.authority() == base.authority()).then_some(url)
    }

    fn known(authority: &str, resource_manager: &str, audience: &str) -> Self {
        Self {
            authority: format!("https://{authority}"),
            resource_manager: format!("https://{resource_manager}"),
            audience: format!("https://{audience}/"),
        }
    }
}

fn origin(endpoint: &str, what: &str) -> Result<String, Error> {
    if let Ok(url) = Url::parse(endpoint)
        && url.scheme() == "https"
    {
        let origin = url.origin().ascii_serialization();
        if url.as_str().trim_end_matches('/') == origin {
            return Ok(origin);
        }
    }
    Err(Error::misconfigured(
        "InvalidEndpoint",
        &format!("{what} is not a plain HTTPS address"),
        "give it as https://<host>[:<port>], with no user, path or query",
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_choose_a_cloud_in_any_casing() {
        assert_eq!(Cloud::named("", None).unwrap(), Cloud::public());
        assert_eq!(
            Cloud::named("AZURECHINACLOUD", None).unwrap(),
            Cloud::china()
        );
        assert_eq!(
            Cloud::named("AzureUSGovernmentCloud", None).unwrap(),
            Cloud::us_government()
        );
        assert_eq!(
            Cloud::named("AzureGermanCloud", None).unwrap_err().code(),
            "UnknownCloud"
        );
    }

    #[test]
    fn the_secret_cloud_is_the_one_of_its_file() {
        let text = r#"{"name": "AzureUSSecCloud", "activeDirectoryEndpoint": "https://login.test/",
            "resourceManagerEndpoint": "https://arm.test/", "tokenAudience": "api://arm"}"#;
        let file = EnvironmentFile::parse(text).unwrap();
        let named = |name| Cloud::named(name, Some(&file)).unwrap();
        assert_eq!(
            named("AzureUSSecCloud").resource_manager(),
            "https://arm.test"
        );
        assert_eq!(named(""), Cloud::public());
        let without = Cloud::named("AzureUSSecCloud", None).unwrap_err();
        assert!(without.remedy().contains("AZURE_ENVIRONMENT_FILEPATH"));
        let incomplete = EnvironmentFile::parse(&text.replace("tokenAudience", "other"));
        assert!(
            incomplete
                .unwrap_err()
                .message()
                .contains("has no tokenAudience")
        );
    }

    #[test]
    fn custom_endpoints_are_bare_https_addresses() {
        let custom = |endpoint| Cloud::custom("https://login.test/", endpoint, "api://arm");
        assert_eq!(
            custom("https://ARM.test:443/").unwrap().resource_manager(),
            "https://arm.test"
        );
        for bad in [
            "",
            "arm.test",
            "http://arm.test",
            "https://arm.test/x",
            "https://u:p@arm.test",
            "https://arm.test?x",
        ] {
            assert_eq!(custom(bad).unwrap_err().code(), "InvalidEndpoint", "{bad}");
        }
    }

    #[test]
    fn links_resolve_only_within_resource_manager() {
        let cloud = Cloud::custom("https://login.test", "https://arm.test", "api://arm").unwrap();
        for own in ["/x", "https://arm.test/x", "https://ARM.test:443/x"] {
            assert_eq!(cloud.resolve(own).unwrap().as_str(), "https://arm.test/x");
        }
        for foreign in [
            "http://arm.test/x",
            "https://arm.test:8443/x",
            "https://arm.test.other.test/x",
            "https://arm.test@other.test/x",
            "https://user@arm.test/x",
            "https://login.test/x",
            "blob:https://arm.test/x",
            "//other.test/x",
            "/\\other.test/x",
        ] {
            assert_eq!(cloud.resolve(foreign), None, "{foreign}");
        }
    }
}
