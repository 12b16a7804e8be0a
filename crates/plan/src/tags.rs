//! The tags of a cluster's resources.

use crate::ownership::ClusterId;
use capz_api::infrastructure::Tags;
use capz_api::names::tag;

/// The role tag of resources that belong to no single machine.
pub(crate) const COMMON: Option<&str> = Some("common");

/// The tags that mark a resource as `cluster`'s, plus the user's tags. In `user_tags`, later maps win.
pub(crate) fn tags(
    cluster: &ClusterId,
    name: Option<&str>,
    role: Option<&str>,
    user_tags: &[&Tags],
) -> Tags {
    let (ownership, id) = (tag::ownership(&cluster.name), cluster.to_string());
    let described = [(tag::NAME, name), (tag::ROLE, role)].into_iter();
    let described = described.filter_map(|(key, value)| Some((key, value?)));
    let user_tags = user_tags.iter().copied().flatten();
    let user_tags = user_tags.map(|(key, value)| (key.as_str(), value.as_str()));
    let mut tags = Tags::new();
    let ours = [(&*ownership, tag::OWNED), (tag::CLUSTER, &id)];
    // Ours come last, because without them the resource would never be deleted.
    for (key, value) in described.chain(user_tags).chain(ours) {
        // Azure ignores the case of tag names, and refuses the same one twice.
        tags.retain(|earlier, _| !earlier.eq_ignore_ascii_case(key));
        tags.insert(key.to_owned(), value.to_owned());
    }
    if tags.len() > tag::MAX_PER_RESOURCE {
        tags.remove(tag::CLUSTER);
    }
    tags
}
