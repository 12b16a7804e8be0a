//! The image of a virtual machine: by ID, from the Marketplace or from a gallery.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Image {
    /// The ARM ID of an image or an image version.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    /// An image of the Azure Marketplace.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub marketplace: Option<MarketplaceImage>,
    /// An image in a private or a community gallery.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub compute_gallery: Option<ComputeGalleryImage>,
    /// The older spelling of computeGallery, for private galleries.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shared_gallery: Option<SharedGalleryImage>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct MarketplaceImage {
    /// Who publishes the image.
    #[schemars(length(min = 1))]
    pub publisher: String,
    /// The publisher's offer.
    #[schemars(length(min = 1))]
    pub offer: String,
    /// The variant of the offer.
    #[schemars(length(min = 1))]
    pub sku: String,
    /// major.minor.build, or latest.
    #[schemars(length(min = 1))]
    pub version: String,
    /// Whether the image is sold under a purchase plan, whose terms you have accepted.
    #[serde(default)]
    pub third_party_image: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ComputeGalleryImage {
    /// The gallery's name, or the public name of a community gallery.
    #[schemars(length(min = 1))]
    pub gallery: String,
    /// The image definition.
    #[schemars(length(min = 1))]
    pub name: String,
    /// major.minor.build, or latest.
    #[schemars(length(min = 1))]
    pub version: String,
    /// The subscription of a private gallery.
    #[serde(default, rename = "subscriptionID")]
    #[serde(skip_serializing_if = "String::is_empty")]
    pub subscription_id: String,
    /// The resource group of a private gallery.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub resource_group: String,
    /// The purchase plan of the Marketplace image that this one was made from.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plan: Option<ImagePlan>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
pub struct ImagePlan {
    /// Who publishes the plan.
    #[schemars(length(min = 1))]
    pub publisher: String,
    /// The plan's product.
    #[schemars(length(min = 1))]
    pub offer: String,
    /// The plan's name.
    #[schemars(length(min = 1))]
    pub sku: String,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct SharedGalleryImage {
    /// The gallery's subscription.
    #[serde(rename = "subscriptionID")]
    #[schemars(length(min = 1))]
    pub subscription_id: String,
    /// The gallery's resource group.
    #[schemars(length(min = 1))]
    pub resource_group: String,
    /// The gallery's name.
    #[schemars(length(min = 1))]
    pub gallery: String,
    /// The image definition.
    #[schemars(length(min = 1))]
    pub name: String,
    /// major.minor.build, or latest.
    #[schemars(length(min = 1))]
    pub version: String,
    /// With offer and sku, the purchase plan's publisher.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub publisher: String,
    /// The purchase plan's product.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub offer: String,
    /// The purchase plan's name.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub sku: String,
}
