//! The values of an `azureEnvironment` field.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloudName {
    Public,
    UsGovernment,
    /// Azure Government Secret, whose endpoints are not published.
    UsSecret,
    China,
}

impl CloudName {
    /// Accepts any casing. An empty name means the public cloud.
    pub fn parse(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "" | "azurepubliccloud" | "azurecloud" => Some(Self::Public),
            "azureusgovernmentcloud" | "azureusgovernment" => Some(Self::UsGovernment),
            "azureusseccloud" => Some(Self::UsSecret),
            "azurechinacloud" => Some(Self::China),
            _ => None,
        }
    }
}
