//! The values of an `azureEnvironment` field.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CloudName {
    Public,
    UsGovernment,
    China,
}

impl CloudName {
    /// Accepts any casing. An empty name means the public cloud.
    pub fn parse(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "" | "azurepubliccloud" | "azurecloud" => Some(Self::Public),
            "azureusgovernmentcloud" | "azureusgovernment" => Some(Self::UsGovernment),
            "azurechinacloud" => Some(Self::China),
            _ => None,
        }
    }
}
