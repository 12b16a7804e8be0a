//! Chooses a machine's OS image. The default must be the one that upstream chooses, or a takeover would
//! roll every pool that uses it.

use capz_api::infrastructure::{ComputeGalleryImage, Image, MarketplaceImage, non_empty};
use capz_api::{Fault, version};
use serde_json::{Value, json};

use super::Inputs;

const GALLERY: &str = "ClusterAPI-f72ceb4f-5159-4c26-a0fe-2ea738f0d019";

/// The releases whose reference images are in the Marketplace, and not in the gallery: minor, patch,
/// and the build date for Linux and for Windows.
const MARKETPLACE: &[(u64, u64, u32, Option<u32>)] = &[
    (27, 14, 20240517, Some(20240515)),
    (27, 15, 20240612, None),
    (27, 16, 20240717, None),
    (28, 1, 20230829, Some(20230830)),
    (28, 2, 20230918, Some(20230918)),
    (28, 3, 20231023, Some(20231023)),
    (28, 4, 20231130, Some(20231122)),
    (28, 5, 20240102, Some(20240102)),
    (28, 6, 20240201, Some(20240201)),
    (28, 7, 20240223, Some(20240223)),
    (28, 8, 20240327, Some(20240327)),
    (28, 9, 20240418, Some(20240418)),
    (28, 10, 20240517, Some(20240515)),
    (28, 11, 20240612, Some(20240612)),
    (28, 12, 20240717, Some(20240717)),
    (29, 1, 20240206, Some(20240201)),
    (29, 2, 20240223, Some(20240223)),
    (29, 3, 20240327, Some(20240327)),
    (29, 4, 20240418, Some(20240418)),
    (29, 5, 20240517, Some(20240515)),
    (29, 6, 20240612, Some(20240612)),
    (29, 7, 20240717, Some(20240717)),
    (30, 0, 20240506, Some(20240418)),
    (30, 1, 20240517, Some(20240515)),
    (30, 2, 20240612, Some(20240612)),
    (30, 3, 20240717, Some(20240717)),
];

pub(super) fn spec_or_default(inputs: &Inputs) -> Result<Image, Fault> {
    if let Some(image) = &inputs.spec.image {
        return Ok(image.clone());
    }
    let version = inputs.version.and_then(version::parse).ok_or_else(|| {
        Fault::new(
            format!("{}.image", inputs.at),
            "is not set, and there is no Kubernetes version to choose one by",
            "set it, or give the machines a version such as v1.34.3",
        )
    })?;
    let is_windows = inputs.spec.is_windows();
    let name = match is_windows {
        true => windows_image(inputs)?,
        false => "capi-ubun2-2404".to_owned(),
    };
    let release = (version.major, version.minor, version.patch);
    let built = MARKETPLACE
        .iter()
        .find(|(minor, patch, ..)| (1, *minor, *patch) == release)
        .and_then(|&(.., linux, windows)| if is_windows { windows } else { Some(linux) });
    let Some(date) = built else {
        return Ok(Image {
            compute_gallery: Some(ComputeGalleryImage {
                gallery: GALLERY.to_owned(),
                name,
                version: version.to_string(),
                ..ComputeGalleryImage::default()
            }),
            ..Image::default()
        });
    };
    let (offer, sku) = match is_windows {
        true => ("capi-windows", "windows-2019-containerd-gen1"),
        false => ("capi", "ubuntu-2204-gen1"),
    };
    Ok(Image {
        marketplace: Some(MarketplaceImage {
            publisher: "cncf-upstream".to_owned(),
            offer: offer.to_owned(),
            sku: sku.to_owned(),
            version: format!("1{}.{}.{date}", version.minor, version.patch),
            third_party_image: false,
        }),
        ..Image::default()
    })
}

fn windows_image(inputs: &Inputs) -> Result<String, Fault> {
    let annotation = |key: &str| non_empty(inputs.annotations?.get(key)?);
    let refusal = |key: &str, value: &str, remedy: &str| {
        let problem = format!("{value:?} has no reference image");
        let remedy = format!("{remedy}, or set {}.image", inputs.at);
        Fault::new(format!("metadata.annotations.{key}"), problem, remedy)
    };
    if let Some(runtime) = annotation("runtime").filter(|runtime| *runtime != "containerd") {
        return Err(refusal("runtime", runtime, "use containerd"));
    }
    let release = annotation("windowsServerVersion").unwrap_or("windows-2022");
    let year = release.strip_prefix("windows-");
    let year = year.filter(|year| year.len() == 4 && year.parse::<u16>().is_ok());
    year.map(|year| format!("capi-win-{year}-containerd"))
        .ok_or_else(|| refusal("windowsServerVersion", release, "write windows-<year>"))
}

pub(super) fn reference(image: &Image) -> Value {
    let in_gallery = |subscription: &str, group: &str, [gallery, name, version]: [&String; 3]| {
        json!({"id": format!(
            "/subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.Compute/galleries/{gallery}/images/{name}/versions/{version}"
        )})
    };
    if let Some(image) = &image.marketplace {
        json!({"publisher": image.publisher, "offer": image.offer, "sku": image.sku, "version": image.version})
    } else if let Some(image) = &image.shared_gallery {
        let path = [&image.gallery, &image.name, &image.version];
        in_gallery(&image.subscription_id, &image.resource_group, path)
    } else if let Some(image) = &image.compute_gallery {
        let path @ [gallery, name, version] = [&image.gallery, &image.name, &image.version];
        if !image.subscription_id.is_empty() {
            return in_gallery(&image.subscription_id, &image.resource_group, path);
        }
        json!({"communityGalleryImageId": format!("/CommunityGalleries/{gallery}/Images/{name}/Versions/{version}")})
    } else {
        json!({"id": image.id})
    }
}

/// The Marketplace purchase `plan` that the image needs, or null.
pub(super) fn plan(image: &Image) -> Value {
    let third_party = image.marketplace.as_ref().filter(|i| i.third_party_image);
    let in_gallery = image.compute_gallery.as_ref().and_then(|i| i.plan.as_ref());
    let terms = [
        third_party.map(|i| [&i.publisher, &i.offer, &i.sku]),
        in_gallery.map(|i| [&i.publisher, &i.offer, &i.sku]),
        (image.shared_gallery.as_ref()).map(|i| [&i.publisher, &i.offer, &i.sku]),
    ];
    let mut terms = terms.into_iter().flatten();
    let complete = terms.find(|terms| terms.iter().all(|term| !term.is_empty()));
    json!(complete.map(
        |[publisher, offer, sku]| json!({"publisher": publisher, "product": offer, "name": sku})
    ))
}
