//! Finds the changes that widen access to a cluster. A new cluster has none: it is no wider than before.

use std::collections::HashSet;
use std::net::IpAddr;

use capz_json::{items, text};
use capz_plan::azure::{
    AGENT_POOLS, INTERFACES, MANAGED_CLUSTERS, PRIVATE_LINK_SERVICES, SECURITY_GROUPS,
};
use capz_plan::ownership::types::{IfFound, if_found};
use ipnet::IpNet;
use serde_json::Value;

use super::comparator::Comparator;
use crate::{Action, Planned};

const ACCESS: &str = "/properties/apiServerAccessProfile";
/// The switches of an AKS cluster, each with the value that widens access and what that does.
const SWITCHES: [(&str, bool, &str); 4] = [
    (
        "/properties/apiServerAccessProfile/enablePrivateCluster",
        false,
        "makes the API server public",
    ),
    (
        "/properties/apiServerAccessProfile/enablePrivateClusterPublicFQDN",
        true,
        "publishes the private API server's name",
    ),
    (
        "/properties/apiServerAccessProfile/disableRunCommand",
        false,
        "allows commands to be run through Azure",
    ),
    (
        "/properties/disableLocalAccounts",
        false,
        "allows local accounts, which bypass Entra",
    ),
];
const ANYWHERE: [&str; 4] = ["*", "Internet", "0.0.0.0/0", "::/0"];
/// Service tags whose addresses are not on the Internet.
const INTERNAL_TAGS: [&str; 2] = ["VirtualNetwork", "AzureLoadBalancer"];
const PRIVATE_RANGES: [&str; 5] = [
    "10.0.0.0/8",
    "100.64.0.0/10",
    "172.16.0.0/12",
    "192.168.0.0/16",
    "fc00::/7",
];

pub(super) fn note(resources: &mut [Planned], comparator: &Comparator) {
    let azure = comparator.azure;
    let exists = |it: &&Planned| azure.get(&it.id).is_some() && if_found(&it.id) != IfFound::Borrow;
    let running = HashSet::<_>::from_iter(
        resources
            .iter()
            .filter(exists)
            .map(|it| it.basis.cluster.clone()),
    );
    for resource in resources.iter_mut().filter(|it| it.action != Action::None) {
        let before = match azure.get(&resource.id) {
            Some(before) => before,
            None if resource.action == Action::Create
                && running.contains(&resource.basis.cluster) =>
            {
                &Value::Null
            }
            None => continue,
        };
        let (id, after) = (&resource.id, &resource.body);
        let has_public_ip = |body: &Value| {
            let mut configurations = items(&body["properties"]["ipConfigurations"]);
            body["properties"]["enableNodePublicIP"] == true
                || configurations.any(|it| it["properties"]["publicIPAddress"].is_object())
        };
        if id.has_type(MANAGED_CLUSTERS) && !before.is_null() {
            resource.exposes = of_aks(before, after);
        } else if id.has_type(SECURITY_GROUPS) {
            resource.exposes = of_rules(before, after);
        } else if id.has_type(PRIVATE_LINK_SERVICES) {
            let [old, new] =
                [before, after].map(|it| &it["properties"]["autoApproval"]["subscriptions"]);
            let added = items(new).filter(|id| !items(old).any(|it| it == *id));
            let sentence = |id| format!("lets subscription {} connect without approval", text(id));
            resource.exposes = added.map(sentence).collect();
        } else if (id.has_type(AGENT_POOLS) || id.has_type(INTERFACES))
            && has_public_ip(after)
            && !has_public_ip(before)
        {
            resource
                .exposes
                .push("gives nodes public addresses".to_owned());
        }
    }
}

/// AKS keeps what the request `after` leaves out.
fn of_aks(before: &Value, after: &Value) -> Vec<String> {
    let changed = |pointer: &str| {
        Some((
            before.pointer(pointer).unwrap_or(&Value::Null),
            after.pointer(pointer)?,
        ))
    };
    let mut found = Vec::new();
    for (pointer, wide, effect) in SWITCHES {
        if changed(pointer)
            .is_some_and(|(old, new)| *new == wide && old.as_bool().unwrap_or(false) != wide)
        {
            found.push(effect.to_owned());
        }
    }
    if let Some((old, new)) =
        changed(&format!("{ACCESS}/authorizedIPRanges")).filter(|it| it.0[0].is_string())
    {
        let added = Vec::from_iter(
            items(new)
                .map(text)
                .filter(|it| !items(old).any(|was| covers(text(was), it))),
        );
        if new[0].is_null() {
            found.push("opens the API server to the Internet".to_owned());
        } else if !added.is_empty() {
            found.push(format!("opens the API server to {}", added.join(", ")));
        }
    }
    if let Some((old, new)) = changed("/properties/aadProfile/adminGroupObjectIDs") {
        let added = items(new).filter(|group| !items(old).any(|it| it == *group));
        found
            .extend(added.map(|group| format!("makes the group {} an administrator", text(group))));
    }
    found
}

/// The inbound rules that admit more from outside, and the denials that go.
fn of_rules(before: &Value, after: &Value) -> Vec<String> {
    let [old, new] = [before, after].map(|group| {
        let rules = items(&group["properties"]["securityRules"]);
        Vec::from_iter(
            rules.filter(|it| text(&it["properties"]["direction"]).eq_ignore_ascii_case("Inbound")),
        )
    });
    let allows = |rule: &&&Value| text(&rule["properties"]["access"]).eq_ignore_ascii_case("Allow");
    let mut found = Vec::new();
    for rule in new.iter().filter(allows) {
        let is_new = |source: &&str| {
            !old.iter()
                .filter(allows)
                .any(|was| includes(was, rule, source))
        };
        let sources = Vec::from_iter(
            values(rule, "sourceAddressPrefix")
                .filter(|it| is_public(it))
                .filter(is_new),
        );
        if !sources.is_empty() {
            let sources = if sources.iter().any(|it| is_anywhere(it)) {
                "the Internet".to_owned()
            } else {
                sources.join(", ")
            };
            let ports = Vec::from_iter(values(rule, "destinationPortRange")).join(", ");
            found.push(format!("opens port {ports} to {sources}"));
        }
    }
    for rule in old.iter().filter(|it| !allows(it)) {
        let is_denied = |source: &str| {
            new.iter()
                .any(|now| !allows(&now) && includes(now, rule, source))
        };
        if !values(rule, "sourceAddressPrefix").all(is_denied) {
            found.push(format!("lifts the denial {}", text(&rule["name"])));
        }
    }
    found
}

/// Whether `wide` matches all the traffic from `source` that `rule` matches.
fn includes(wide: &Value, rule: &Value, source: &str) -> bool {
    let has_all = |key: &str, test: fn(&str, &str) -> bool| {
        values(rule, key).all(|own| values(wide, key).any(|other| test(other, own)))
    };
    values(wide, "sourceAddressPrefix").any(|it| covers(it, source))
        && has_all("destinationAddressPrefix", covers)
        && has_all("protocol", |other, own| {
            other == "*" || other.eq_ignore_ascii_case(own)
        })
        && has_all("destinationPortRange", |other, own| {
            let ranges = port_range(other).zip(port_range(own));
            ranges.is_some_and(|(wide, own)| wide.0 <= own.0 && own.1 <= wide.1)
        })
}

/// A rule has either one value under `key`, or several under its plural.
fn values<'a>(rule: &'a Value, key: &str) -> impl Iterator<Item = &'a str> + use<'a> {
    let properties = &rule["properties"];
    let lists = ["s", "es"].map(|ending| &properties[format!("{key}{ending}")]);
    let all = lists.into_iter().flat_map(items).chain([&properties[key]]);
    all.map(text).filter(|it| !it.is_empty())
}

fn port_range(text: &str) -> Option<(u16, u16)> {
    let (low, high) = if text == "*" {
        ("0", "65535")
    } else {
        text.split_once('-').unwrap_or((text, text))
    };
    low.parse().ok().zip(high.parse().ok())
}

fn is_anywhere(source: &str) -> bool {
    ANYWHERE.iter().any(|it| it.eq_ignore_ascii_case(source))
}

fn is_public(source: &str) -> bool {
    !INTERNAL_TAGS
        .iter()
        .chain(&PRIVATE_RANGES)
        .any(|it| covers(it, source))
}

/// Whether an address, a range or a service tag includes another.
fn covers(wide: &str, narrow: &str) -> bool {
    let range = |text: &str| {
        text.parse::<IpNet>()
            .ok()
            .or(text.parse::<IpAddr>().ok().map(IpNet::from))
    };
    is_anywhere(wide)
        || wide.eq_ignore_ascii_case(narrow)
        || range(wide)
            .zip(range(narrow))
            .is_some_and(|(wide, narrow)| wide.contains(&narrow))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn group(rules: &[(&str, &str, &str)]) -> Value {
        let rule = |(access, source, port): &(&str, &str, &str)| {
            json!({"name": "a", "properties": {
                "direction": "Inbound", "access": access, "protocol": "Tcp",
                "sourceAddressPrefixes": [source], "destinationPortRange": port,
            }})
        };
        json!({"properties": {"securityRules": Vec::from_iter(rules.iter().map(rule))}})
    }

    #[test]
    fn only_a_rule_that_admits_more_from_outside_is_an_exposure() {
        let office = ("Allow", "203.0.113.0/24", "22");
        for (before, after, expected) in [
            (
                vec![office],
                vec![("Allow", "*", "22")],
                vec!["opens port 22 to the Internet"],
            ),
            (
                vec![office],
                vec![("Allow", "203.0.113.7", "20-23")],
                vec!["opens port 20-23 to 203.0.113.7"],
            ),
            (
                vec![("Deny", "*", "80")],
                vec![],
                vec!["lifts the denial a"],
            ),
            (
                vec![("Deny", "10.0.0.0/8", "80")],
                vec![("Deny", "*", "*")],
                vec![],
            ),
            (vec![("Allow", "*", "22")], vec![office], vec![]),
            (vec![office], vec![("Allow", "203.0.113.7", "22")], vec![]),
            (
                vec![],
                vec![
                    ("Allow", "10.1.0.0/16", "*"),
                    ("Allow", "VirtualNetwork", "*"),
                ],
                vec![],
            ),
        ] {
            assert_eq!(
                of_rules(&group(&before), &group(&after)),
                expected,
                "{after:?}"
            );
        }
    }

    #[test]
    fn only_wider_ranges_expose_an_api_server() {
        let with = |ranges: Value| json!({"properties": {"apiServerAccessProfile": {"authorizedIPRanges": ranges}}});
        let office = with(json!(["203.0.113.0/24"]));
        for (before, after, expected) in [
            (
                &office,
                with(json!([])),
                vec!["opens the API server to the Internet"],
            ),
            (
                &office,
                with(json!(["203.0.0.0/16"])),
                vec!["opens the API server to 203.0.0.0/16"],
            ),
            (&office, with(json!(["203.0.113.7/32"])), vec![]),
            (&office, json!({"properties": {}}), vec![]),
            (&json!({}), office.clone(), vec![]),
        ] {
            assert_eq!(of_aks(before, &after), expected, "{after}");
        }
    }
}
