//! Managed disks.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::arm::{Draft, Stored};
use crate::digest::guid;
use crate::json::Json;
use crate::kinds::{Kind, Pace, Provider};
use crate::wire::Outcome;

const SIZE: &str = "properties.diskSizeGB";

/// Premium tiers: the greatest size in GiB, name, IOPS and MB/s.
const TIERS: [(u64, &str, u64, u64); 9] = [
    (32, "P4", 120, 25),
    (64, "P6", 240, 50),
    (128, "P10", 500, 100),
    (256, "P15", 1100, 125),
    (512, "P20", 2300, 150),
    (1024, "P30", 5000, 200),
    (2048, "P40", 7500, 250),
    (4096, "P50", 7500, 250),
    (32_767, "P80", 20_000, 900),
];

/// Properties that a GET returns, but the response to a PUT omits unless the client sent them.
const ADDED_LATER: [&str; 10] = [
    "sku.tier",
    "properties.diskIOPSReadWrite",
    "properties.diskMBpsReadWrite",
    "properties.diskSizeBytes",
    "properties.diskState",
    "properties.encryption",
    "properties.networkAccessPolicy",
    "properties.publicNetworkAccess",
    "properties.timeCreated",
    "properties.uniqueId",
];

pub(super) static DISK: Kind = Kind {
    name: "Microsoft.Compute/disks",
    provider: Provider::Disks,
    create: Pace::slow(202, 1).retry_after(2),
    update: Pace::slow(202, 1).retry_after(2),
    delete: Pace::slow(202, 1),
    poll_waits: &[2],
    busy_states: ("Updating", "Updating"),
    in_use: (409, "OperationNotAllowed"),
    required: &["properties.creationData.createOption"],
    read_only: &[
        "managedBy",
        "properties.timeCreated",
        "properties.uniqueId",
        "properties.tier",
    ],
    defaults: || {
        json!({"sku": {"name": "Standard_LRS"}, "properties": {
            "encryption": {"type": "EncryptionAtRestWithPlatformKey"}, "networkAccessPolicy": "AllowAll",
            "publicNetworkAccess": "Enabled", "timeCreated": Timestamp::now(), "uniqueId": guid(),
        }})
    },
    admit,
    edit_put_response: |sent, answer| {
        ADDED_LATER
            .iter()
            .filter(|path| !sent.has(path))
            .for_each(|path| drop(answer.remove(path)))
    },
    on_complete: |arm, disk| {
        if let Some((_, name, ..)) = tier(disk).filter(|_| disk.body.is("sku.tier", "Premium")) {
            arm.store
                .edit(&disk.id, |stored| stored.body.set("properties.tier", name));
        }
        Ok(())
    },
    render: |_, _, body: &mut Value| {
        body.set(
            "properties.diskState",
            if body.has("managedBy") {
                "Attached"
            } else {
                "Unattached"
            },
        )
    },
    ..Kind::BASE
};

fn size(disk: &Stored) -> u64 {
    disk.body.at(SIZE).as_u64().unwrap_or_default()
}

fn tier(disk: &Stored) -> Option<(u64, &'static str, u64, u64)> {
    TIERS
        .into_iter()
        .find(|tier| (1..=tier.0).contains(&size(disk)))
}

fn admit(draft: &mut Draft) -> Outcome {
    let (size, tier) = (size(&draft.new), tier(&draft.new));
    draft.require(
        tier.is_some(),
        "InvalidParameter",
        "diskSizeGB must be from 1 to 32767",
    )?;
    draft.require(
        draft
            .old
            .as_deref()
            .is_none_or(|old| self::size(old) <= size),
        "BadRequest",
        "a disk cannot shrink",
    )?;
    let body = &mut draft.new.body;
    let is_premium = body.text("sku.name").starts_with("Premium");
    let (iops, throughput) = tier
        .filter(|_| is_premium)
        .map_or((500, 60), |tier| (tier.2, tier.3));
    body.merge(&json!({
        "sku": {"tier": if is_premium { "Premium" } else { "Standard" }},
        "properties": {"diskSizeBytes": size << 30, "diskIOPSReadWrite": iops, "diskMBpsReadWrite": throughput},
    }));
    Ok(())
}
