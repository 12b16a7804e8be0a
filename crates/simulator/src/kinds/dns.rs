//! Private DNS zones, their links to networks, and their records.

use std::collections::BTreeMap;

use http::Method;
use serde_json::{Value, json};

use super::{Endpoint, Etag, Kind, LocationRule, Naming, Pace, Provider, Reference};
use crate::arm::{Arm, RequestContext, Stored};
use crate::json::Json;
use crate::wire::{Failure, Outcome, Reply};

pub(super) const KINDS: &[&Kind] = &[
    &ZONE,
    &LINK,
    &RECORDS[0],
    &RECORDS[1],
    &RECORDS[2],
    &RECORDS[3],
    &RECORDS[4],
    &RECORDS[5],
    &RECORDS[6],
];

pub(super) const ENDPOINTS: &[Endpoint] = &[(
    Method::GET,
    "Microsoft.Network/privateDnsZones/ALL/",
    all_records,
)];

const DNS: Kind = Kind {
    provider: Provider::Dns,
    location: LocationRule::Global,
    create: Pace::slow(202, 20).retry_after(30),
    update: Pace::slow(202, 20).retry_after(30),
    delete: Pace::slow(202, 20).retry_after(30),
    poll_waits: &[30],
    etag: Etag::Bare,
    etag_header: true,
    ..Kind::BASE
};

static ZONE: Kind = Kind {
    name: "Microsoft.Network/privateDnsZones",
    naming: Naming::Domain,
    since: &[("2024-06-01", "properties.internalId")],
    render: render_zone,
    before_delete: |arm, zone| match arm.store.of_kind(&zone.id, &LINK).first() {
        Some(link) => Err(Failure::gateway(
            409,
            "CannotDeleteResource",
            format!("Delete the nested resource {} first.", link.id),
        )),
        None => Ok(()),
    },
    ..DNS
};

static LINK: Kind = Kind {
    name: "Microsoft.Network/privateDnsZones/virtualNetworkLinks",
    etag: Etag::Quoted,
    required: &[
        "properties.virtualNetwork.id",
        "properties.registrationEnabled",
    ],
    immutable: &["properties.virtualNetwork.id"],
    references: &[Reference::non_blocking("properties.virtualNetwork.id")],
    render: |_, link, body| {
        body.set(
            "properties.virtualNetworkLinkState",
            if link.operation.is_some() {
                "InProgress"
            } else {
                "Completed"
            },
        );
    },
    ..DNS
};

static RECORDS: [Kind; 7] = [
    record("Microsoft.Network/privateDnsZones/A"),
    record("Microsoft.Network/privateDnsZones/AAAA"),
    record("Microsoft.Network/privateDnsZones/CNAME"),
    record("Microsoft.Network/privateDnsZones/MX"),
    record("Microsoft.Network/privateDnsZones/PTR"),
    record("Microsoft.Network/privateDnsZones/SRV"),
    record("Microsoft.Network/privateDnsZones/TXT"),
];

const fn record(name: &'static str) -> Kind {
    Kind {
        name,
        provider: Provider::Dns,
        location: LocationRule::Parent,
        naming: Naming::Any,
        has_state: false,
        etag: Etag::Bare,
        etag_header: true,
        render: |_, record, body| {
            let name = format!("{}.{}.", record.id.name(), record.id.parent().name());
            body.merge(&json!({"properties": {"fqdn": name.trim_start_matches("@."), "isAutoRegistered": false}}));
        },
        ..Kind::BASE
    }
}

/// The record sets of every type. Each zone has a start-of-authority record.
fn all_records(arm: &mut Arm, ctx: &RequestContext) -> Outcome<Reply> {
    arm.find(ctx.id)?;
    let authority = ctx.id.child("SOA", "@");
    let records = arm.store.below(ctx.id).filter(|child| !child.is(&LINK));
    let mut records = BTreeMap::from_iter(
        records.map(|it| (it.id.key(), arm.render(it, &ctx.caller.api_version))),
    );
    let type_name = authority.type_name();
    records.insert(
        authority.key(),
        json!({"id": authority.as_str(), "name": "@", "type": type_name}),
    );
    Ok(arm.page(ctx, records.into_iter(), |record| record))
}

fn render_zone(arm: &Arm, zone: &Stored, body: &mut Value) {
    let (links, records): (Vec<_>, Vec<_>) =
        arm.store.below(&zone.id).partition(|child| child.is(&LINK));
    let registering = links
        .iter()
        .filter(|link| link.body.is_true("properties.registrationEnabled"));
    body.merge(&json!({"properties": {
        "internalId": zone.uid,
        // The zone's start-of-authority record counts too.
        "numberOfRecordSets": records.len() + 1, "maxNumberOfRecordSets": 25_000,
        "numberOfVirtualNetworkLinks": links.len(), "maxNumberOfVirtualNetworkLinks": 1000,
        "numberOfVirtualNetworkLinksWithRegistration": registering.count(),
        "maxNumberOfVirtualNetworkLinksWithRegistration": 100,
    }}));
}
