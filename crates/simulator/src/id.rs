//! Resource IDs.
//!
//! An ID is a sequence of segment pairs: `subscriptions/S`, `resourceGroups/G`, `providers/NAMESPACE`,
//! then `TYPE/NAME` for each level. A URL with one more segment names a collection or an action.

use std::fmt;
use std::ops::Range;

use percent_encoding::{AsciiSet, CONTROLS, percent_decode_str, utf8_percent_encode};
use serde::{Deserialize, Serialize};

pub(crate) const GROUP_TYPE: &str = "Microsoft.Resources/resourceGroups";

/// An ID as it was written, which compares without regard to case. The empty ID is the tenant.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub(crate) struct Id {
    text: String,
    key: String,
}

impl Id {
    /// Splits a URL's path into an ID and the odd segment after it, if there is one.
    pub(crate) fn from_url(path: &str) -> Option<(Self, Option<String>)> {
        let mut segments = Vec::new();
        // Clients that join a scope to a path send doubled slashes, and ARM takes them.
        for segment in path.split('/').filter(|segment| !segment.is_empty()) {
            let segment = percent_decode_str(segment).decode_utf8().ok()?;
            if segment.contains('/') || segment.contains(char::is_control) {
                return None;
            }
            segments.push(segment.into_owned());
        }
        let odd = if segments.len() % 2 == 1 {
            segments.pop()
        } else {
            None
        };
        Some((
            Self::from(
                segments
                    .iter()
                    .flat_map(|segment| ["/", segment])
                    .collect::<String>(),
            ),
            odd,
        ))
    }

    pub(crate) fn url_path(&self) -> String {
        const UNSAFE: &AsciiSet = &CONTROLS.add(b' ').add(b'"').add(b'#').add(b'%').add(b'?');
        utf8_percent_encode(&self.text, UNSAFE).to_string()
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }

    /// The ID in lower case.
    pub(crate) fn key(&self) -> &str {
        &self.key
    }

    /// The key range of all IDs below this one.
    pub(crate) fn keys_below(&self) -> Range<String> {
        // '0' follows '/' in ASCII.
        format!("{}/", self.key)..format!("{}0", self.key)
    }

    pub(crate) fn name(&self) -> &str {
        self.text.rsplit('/').next().unwrap_or_default()
    }

    /// The second-to-last segment: `subnets` for a subnet.
    pub(crate) fn collection(&self) -> &str {
        self.text.rsplit('/').nth(1).unwrap_or_default()
    }

    pub(crate) fn subscription(&self) -> Option<Self> {
        self.prefix(0, "subscriptions")
    }

    pub(crate) fn group(&self) -> Option<Self> {
        self.prefix(1, "resourceGroups")
    }

    /// `Microsoft.Network/virtualNetworks/subnets` for a subnet, in the ID's own casing.
    pub(crate) fn type_name(&self) -> String {
        let mut name = String::new();
        for (collection, item) in self.pairs() {
            if collection.eq_ignore_ascii_case("providers") {
                item.clone_into(&mut name);
            } else if collection.eq_ignore_ascii_case("resourceGroups") {
                GROUP_TYPE.clone_into(&mut name);
            } else {
                name = format!("{name}/{collection}");
            }
        }
        name
    }

    /// The enclosing resource, resource group, subscription or tenant.
    pub(crate) fn parent(&self) -> Self {
        let parent = self.without_last_pair();
        if parent.is_provider() {
            parent.without_last_pair()
        } else {
            parent
        }
    }

    /// Whether the ID ends in `providers/NAMESPACE`.
    pub(crate) fn is_provider(&self) -> bool {
        self.collection().eq_ignore_ascii_case("providers")
    }

    /// Whether this is a child of a resource of the same provider.
    pub(crate) fn is_nested(&self) -> bool {
        self.type_name().matches('/').count() > 1
    }

    /// The top-level resource that a nested one belongs to; otherwise the ID itself.
    pub(crate) fn root(&self) -> Self {
        if self.is_nested() && self.pairs().count() > 2 {
            self.parent().root()
        } else {
            self.clone()
        }
    }

    pub(crate) fn child(&self, collection: &str, name: &str) -> Self {
        Self::from(format!("{self}/{collection}/{name}"))
    }

    /// A top-level resource of the type `NAMESPACE/TYPE` in this scope.
    pub(crate) fn provided(&self, type_name: &str, name: &str) -> Self {
        Self::from(format!("{self}/providers/{type_name}/{name}"))
    }

    /// Whether this is `scope` or lies below it.
    pub(crate) fn is_within(&self, scope: &Self) -> bool {
        self.key
            .strip_prefix(&scope.key)
            .is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
    }

    /// The ID with `edit` applied to every name after the subscription's.
    pub(crate) fn with_names(&self, edit: impl Fn(&str, &str) -> String) -> String {
        self.pairs()
            .map(|(collection, name)| match collection {
                "subscriptions" | "providers" => format!("/{collection}/{name}"),
                _ => format!("/{collection}/{}", edit(collection, name)),
            })
            .collect()
    }

    fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let mut segments = self.text.split('/').skip(1);
        std::iter::from_fn(move || Some((segments.next()?, segments.next()?)))
    }

    fn prefix(&self, index: usize, collection: &str) -> Option<Self> {
        self.pairs()
            .nth(index)
            .filter(|pair| pair.0.eq_ignore_ascii_case(collection))?;
        let pairs = self.pairs().take(index + 1);
        Some(Self::from(
            pairs
                .flat_map(|(collection, name)| ["/", collection, "/", name])
                .collect::<String>(),
        ))
    }

    fn without_last_pair(&self) -> Self {
        Self::from(self.text.rsplitn(3, '/').nth(2).unwrap_or_default())
    }
}

impl From<String> for Id {
    fn from(mut text: String) -> Self {
        text.truncate(text.trim_end_matches('/').len());
        Self {
            key: text.to_lowercase(),
            text,
        }
    }
}

impl From<&str> for Id {
    fn from(text: &str) -> Self {
        Self::from(text.to_owned())
    }
}

impl From<Id> for String {
    fn from(id: Id) -> Self {
        id.text
    }
}

impl PartialEq for Id {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
