//! Resource IDs.

use std::cmp::Ordering;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;

use serde::{Deserialize, Serialize};

const SUBSCRIPTIONS: &str = "subscriptions";
const RESOURCE_GROUPS: &str = "resourceGroups";
const PROVIDERS: &str = "providers";

/// The ID of a subscription, or of a resource group or resource in one.
///
/// It keeps the spelling it was given, but compares, sorts and hashes without regard to case:
/// Azure returns one ID in several casings. A parent sorts before its children.
///
/// ```
/// # use capz_arm_types::ArmId;
/// let subnet = ArmId::group("sub", "demo")?
///     .provided("Microsoft.Network/virtualNetworks", "vnet")?
///     .child("subnets", "nodes")?;
/// assert_eq!(subnet.resource_type(), "Microsoft.Network/virtualNetworks/subnets");
/// assert!("/subscriptions/sub/resourcegroups/DEMO".parse::<ArmId>()?.contains(&subnet));
/// # Ok::<(), capz_arm_types::InvalidId>(())
/// ```
#[derive(Clone, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ArmId {
    /// `/key/value` pairs, not percent-encoded. A `providers` pair is always followed by another.
    text: Box<str>,
    folded: Box<str>,
}

/// Why some text cannot be an [`ArmId`] or a part of one.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{text:?} {problem}")]
pub struct InvalidId {
    text: String,
    problem: &'static str,
}

impl InvalidId {
    fn new(text: &str, problem: &'static str) -> Self {
        Self {
            text: text.to_owned(),
            problem,
        }
    }
}

impl ArmId {
    /// Reads an ID such as `/subscriptions/{s}/resourceGroups/{g}/providers/{namespace}/{type}/{name}`.
    pub fn parse(text: &str) -> Result<Self, InvalidId> {
        let refuse = |problem| Err(InvalidId::new(text, problem));
        let path = text.strip_suffix('/').unwrap_or(text);
        let segments: Vec<&str> = path.split('/').collect();
        let rest = match segments.as_slice() {
            ["", root, _, rest @ ..] if root.eq_ignore_ascii_case(SUBSCRIPTIONS) => rest,
            _ => {
                return refuse(
                    "is not an Azure resource ID: it must start with /subscriptions/<ID>",
                );
            }
        };
        if !segments.iter().skip(1).all(|segment| is_segment(segment)) {
            return refuse(
                "is not an Azure resource ID: a part of it is empty, '.' or '..', or holds '\\' or a control character",
            );
        }
        let (pairs, unpaired) = rest.as_chunks::<2>();
        let dangling_provider = pairs.iter().enumerate().any(|(at, [key, _])| {
            is_providers(key) && pairs.get(at + 1).is_none_or(|[next, _]| is_providers(next))
        });
        if !unpaired.is_empty() || dangling_provider {
            return refuse("is not an Azure resource ID: it must end in a type and a name");
        }
        let mut keys = pairs.iter().map(|[key, _]| *key).peekable();
        keys.next_if(|key| key.eq_ignore_ascii_case(RESOURCE_GROUPS));
        if keys.next().is_some_and(|key| !is_providers(key)) {
            return refuse(
                "is not an Azure resource ID: /providers/<namespace> must come before the type",
            );
        }
        Ok(Self::new(path))
    }

    /// The ID of a subscription itself.
    pub fn of_subscription(subscription: &str) -> Result<Self, InvalidId> {
        let subscription = segment(subscription)?;
        Ok(Self::new(&format!("/{SUBSCRIPTIONS}/{subscription}")))
    }

    /// The ID of a resource group.
    pub fn group(subscription: &str, name: &str) -> Result<Self, InvalidId> {
        let subscription = Self::of_subscription(subscription)?;
        let text = format!("{subscription}/{RESOURCE_GROUPS}/{}", segment(name)?);
        Ok(Self::new(&text))
    }

    /// A resource in this group or subscription, or an extension resource on this resource.
    /// `arm_type` has two parts, as in `Microsoft.Network/virtualNetworks`.
    pub fn provided(&self, arm_type: &str, name: &str) -> Result<Self, InvalidId> {
        let (namespace, kind) = arm_type.split_once('/').unwrap_or_default();
        if !is_segment(namespace) || !is_segment(kind) {
            let problem = "is not a resource type of the form <namespace>/<type>";
            return Err(InvalidId::new(arm_type, problem));
        }
        Self::parse(&format!("{self}/{PROVIDERS}/{arm_type}/{}", segment(name)?))
    }

    /// A child of this resource. `type_segment` is the last part of its type, as in `subnets`.
    pub fn child(&self, type_segment: &str, name: &str) -> Result<Self, InvalidId> {
        let (type_segment, name) = (segment(type_segment)?, segment(name)?);
        Self::parse(&format!("{self}/{type_segment}/{name}"))
    }

    /// The ID as it was spelt.
    pub fn as_str(&self) -> &str {
        &self.text
    }

    /// The subscription's GUID.
    pub fn subscription(&self) -> &str {
        self.pairs().next().map_or("", |(_, guid)| guid)
    }

    /// The name of the resource group that this is, or is in.
    pub fn resource_group(&self) -> Option<&str> {
        let (key, name) = self.pairs().nth(1)?;
        key.eq_ignore_ascii_case(RESOURCE_GROUPS).then_some(name)
    }

    /// The last part of the ID.
    pub fn name(&self) -> &str {
        self.pairs().last().map_or("", |(_, name)| name)
    }

    /// The full type, such as `Microsoft.Network/virtualNetworks/subnets`, spelt as in the ID.
    /// A resource group is `Microsoft.Resources/resourceGroups`.
    pub fn resource_type(&self) -> String {
        let mut provided: Option<String> = None;
        for (key, value) in self.pairs() {
            if is_providers(key) {
                provided = Some(value.to_owned());
            } else if let Some(arm_type) = &mut provided {
                arm_type.extend(["/", key]);
            }
        }
        provided.unwrap_or_else(|| match self.resource_group() {
            Some(_) => format!("Microsoft.Resources/{RESOURCE_GROUPS}"),
            None => format!("Microsoft.Resources/{SUBSCRIPTIONS}"),
        })
    }

    /// The resource as a message names it: `loadBalancers/demo`.
    pub fn short_name(&self) -> String {
        let arm_type = self.resource_type();
        let segment = arm_type.rsplit('/').next().unwrap_or_default();
        format!("{segment}/{}", self.name())
    }

    /// Whether [`resource_type`](Self::resource_type) is `arm_type`, in any casing.
    pub fn has_type(&self, arm_type: &str) -> bool {
        // Compare the last segment first, which rejects most types without allocating the full type.
        let last = self.text.rsplit('/').nth(1).unwrap_or_default();
        let wanted = arm_type.rsplit('/').next().unwrap_or_default();
        last.eq_ignore_ascii_case(wanted) && self.resource_type().eq_ignore_ascii_case(arm_type)
    }

    /// The resource, group or subscription that holds this one. A subscription has none.
    pub fn parent(&self) -> Option<Self> {
        let cut = |text: &str| {
            let (rest, _) = without_last_pair(text)?;
            let provider = without_last_pair(rest).filter(|(_, key)| is_providers(key));
            Some(provider.map_or(rest, |(rest, _)| rest))
                .filter(|rest| !rest.is_empty())
                .map(Box::from)
        };
        Some(Self {
            text: cut(&self.text)?,
            folded: cut(&self.folded)?,
        })
    }

    /// Whether `other` is this very resource or lies anywhere beneath it.
    pub fn contains(&self, other: &Self) -> bool {
        let rest = other.folded.strip_prefix(&*self.folded);
        rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    fn new(text: &str) -> Self {
        // Fold each character alone: `str::to_lowercase` maps a sigma differently at the end of a word.
        let folded: String = match text.is_ascii() {
            true => text.to_ascii_lowercase(),
            false => text.chars().flat_map(char::to_lowercase).collect(),
        };
        Self {
            text: text.into(),
            folded: folded.into(),
        }
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut segments = self.text.split('/').skip(1);
        std::iter::from_fn(move || segments.next().zip(segments.next()))
    }
}

/// What comes before the last `/key/value`, and that key.
fn without_last_pair(text: &str) -> Option<(&str, &str)> {
    text.rsplit_once('/')?.0.rsplit_once('/')
}

fn is_providers(key: &str) -> bool {
    key.eq_ignore_ascii_case(PROVIDERS)
}

/// Whether `text` stays one path segment, whichever server or library normalises the URL.
fn is_segment(text: &str) -> bool {
    !matches!(text, "" | "." | "..")
        && !text.contains(|c: char| c == '/' || c == '\\' || c.is_control())
}

/// Returns `text` if it is safe as one segment of a URL's path.
pub fn segment(text: &str) -> Result<&str, InvalidId> {
    if is_segment(text) {
        return Ok(text);
    }
    Err(InvalidId::new(
        text,
        "cannot be a name in Azure: use one that is not empty, '.' or '..' and has no slash or control character",
    ))
}

impl fmt::Display for ArmId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for ArmId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}

impl FromStr for ArmId {
    type Err = InvalidId;

    fn from_str(text: &str) -> Result<Self, InvalidId> {
        Self::parse(text)
    }
}

impl TryFrom<String> for ArmId {
    type Error = InvalidId;

    fn try_from(text: String) -> Result<Self, InvalidId> {
        Self::parse(&text)
    }
}

impl From<ArmId> for String {
    fn from(id: ArmId) -> Self {
        id.text.into()
    }
}

impl PartialEq for ArmId {
    fn eq(&self, other: &Self) -> bool {
        self.folded == other.folded
    }
}

impl Eq for ArmId {}

impl PartialOrd for ArmId {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for ArmId {
    fn cmp(&self, other: &Self) -> Ordering {
        self.folded.cmp(&other.folded)
    }
}

impl Hash for ArmId {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.folded.hash(state);
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use proptest::prelude::*;

    use super::*;

    #[test]
    fn an_extension_resource_knows_its_type_and_its_ancestors() {
        let cluster = "/subscriptions/s/resourcegroups/providers/providers/Microsoft.ContainerService/managedClusters/c";
        let id = ArmId::parse(&format!(
            "{cluster}/providers/Microsoft.KubernetesConfiguration/extensions/e/"
        ))
        .unwrap();
        assert_eq!(
            (id.subscription(), id.resource_group(), id.name()),
            ("s", Some("providers"), "e")
        );

        let types: Vec<_> = std::iter::successors(Some(id), ArmId::parent)
            .map(|id| id.resource_type())
            .collect();
        assert_eq!(
            types,
            [
                "Microsoft.KubernetesConfiguration/extensions",
                "Microsoft.ContainerService/managedClusters",
                "Microsoft.Resources/resourceGroups",
                "Microsoft.Resources/subscriptions",
            ]
        );
    }

    #[test]
    fn what_is_not_a_whole_id_is_refused() {
        for text in [
            "",
            "subscriptions/s",
            "/tenants/t",
            "/subscriptions//resourceGroups/g",
            "/subscriptions/s/resourceGroups",
            "/subscriptions/s/resourceGroups/..",
            "/subscriptions/s/resourceGroups/g/subnets/n",
            "/subscriptions/s/providers/Microsoft.Network",
            "/subscriptions/s/providers/A.B/providers/C.D/things/n",
        ] {
            assert!(ArmId::parse(text).is_err(), "{text}");
        }
    }

    proptest! {
           #![proptest_config(ProptestConfig {
    rng_seed: proptest::test_runner::RngSeed::Fixed(1),
    failure_persistence: None,
    ..Default::default()
    })]

           #[test]
           fn a_name_is_refused_or_stays_one_name(name in r"[./\\\na%?#İΣ]{0,4}|providers|\PC{1,8}") {
               let group = ArmId::group("s", "g").unwrap();
               let Ok(parent) = group.provided("A.B/things", &name) else {
                   prop_assert!(ArmId::group("s", &name).is_err());
                   return Ok(());
               };
               let child = parent.child("parts", &name).unwrap();
               prop_assert_eq!((child.name(), child.resource_type()), (&*name, "A.B/things/parts".to_owned()));
               prop_assert_eq!(child.parent(), Some(parent.clone()));
               prop_assert!(group.contains(&child) && !child.contains(&parent) && parent < child);
               let longer = group.provided("A.B/things", &format!("{name}x")).unwrap();
               prop_assert!(!parent.contains(&longer));
           }

           #[test]
           fn whatever_parses_survives_storage_and_recasing(text in r"(/subscriptions/s)?(/resourceGroups/é)?(/providers/A\.B/t/n|/providers|/t/n|/[a.]{0,2}|\PC){0,4}") {
               let Ok(id) = ArmId::parse(&text) else { return Ok(()) };
               let stored: ArmId = serde_json::from_value(serde_json::to_value(&id).unwrap()).unwrap();
               prop_assert_eq!(stored.as_str(), id.as_str());
               for ancestor in std::iter::successors(id.parent(), ArmId::parent) {
                   prop_assert!(ArmId::parse(ancestor.as_str()).unwrap().contains(&id));
               }
               let shouted = ArmId::parse(&text.to_ascii_uppercase().replace('é', "É")).unwrap();
               prop_assert_eq!(HashSet::from([id, shouted]).len(), 1);
           }
       }
}
