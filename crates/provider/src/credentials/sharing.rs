//! Which namespaces may use a Secret that lies in another.

use capz_api::names::annotation::ALLOWED_NAMESPACES;
use capz_runtime::Object;

/// Whether namespace `user` may have the content of a Secret of namespace `source`. `holders` are that
/// Secret and its Namespace, if they exist.
pub(crate) fn allows(source: &str, holders: [Option<&Object>; 2], user: &str) -> bool {
    let holders = holders.into_iter().flatten();
    let lists = holders.filter_map(|it| it.annotation(ALLOWED_NAMESPACES));
    let mut allowed = lists.flat_map(|list| list.split(',')).map(str::trim);
    source == user || allowed.any(|name| name == user || name == "*")
}

/// How to share the Secret with namespace `user`. The text does not reveal whether the Secret exists.
pub(crate) fn remedy(source: &str, secret: &str, user: &str) -> String {
    format!(
        "annotate the Secret {source}/{secret}, or its Namespace, with {ALLOWED_NAMESPACES}={user}"
    )
}
