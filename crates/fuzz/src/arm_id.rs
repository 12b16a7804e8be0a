//! Fuzzes the parsing of ARM resource IDs.

use capz_arm::ArmId;

use crate::input::Input;

#[rustfmt::skip]
const WORDS: &[&str] = &[
    "/subscriptions/s", "/resourceGroups/g", "/providers/A.B/things/t", "/parts/p", "/providers", "/resourcegroups",
    "/SUBSCRIPTIONS", "/", "/a", ".", "..", "\\", "%2F", "?", "é", "İ", "Σ", "\u{212a}", "\u{85}",
];

pub(crate) fn target(input: &mut Input) {
    let start = input.pick(&["/subscriptions/s/resourceGroups/g", "/subscriptions/", ""]);
    let text = format!("{start}{}", input.text(WORDS));
    let id = match ArmId::parse(&text) {
        Ok(id) => id,
        Err(error) => return assert!(!error.to_string().contains(char::is_control), "{text:?}"),
    };
    assert_eq!(id.as_str(), text.strip_suffix('/').unwrap_or(&text));
    let is_step = |part: &str| matches!(part, "" | "." | "..") || part.contains('\\');
    assert!(
        !id.as_str().split('/').skip(1).any(is_step),
        "{id:?} could leave its path"
    );
    assert!(!text.contains(char::is_control), "{id:?}");

    let stored: ArmId = serde_json::from_value(serde_json::json!(id)).unwrap();
    assert_eq!(stored.as_str(), id.as_str());
    let uppercase = ArmId::parse(&text.to_ascii_uppercase()).unwrap();
    assert!(
        uppercase == id && uppercase.has_type(&id.resource_type()),
        "{id:?}"
    );

    for id in std::iter::successors(Some(id), ArmId::parent) {
        assert_eq!(rebuilt(&id), id);
        if let Some(parent) = id.parent() {
            assert!(
                parent < id && parent.contains(&id) && !id.contains(&parent),
                "{id:?}"
            );
            assert_eq!(parent.subscription(), id.subscription());
        }
    }
}

/// The ID, made from its parent, its type and its name.
fn rebuilt(id: &ArmId) -> ArmId {
    let (arm_type, name) = (id.resource_type(), id.name());
    let rebuilt = match (id.parent(), arm_type.rsplit_once('/').unwrap()) {
        (None, _) => ArmId::of_subscription(name),
        (Some(_), _) if id.as_str().matches('/').count() == 4 => {
            ArmId::group(id.subscription(), name)
        }
        (Some(parent), (outer, last)) if outer.contains('/') => parent.child(last, name),
        (Some(parent), _) => parent.provided(&arm_type, name),
    };
    rebuilt.unwrap_or_else(|error| panic!("{id:?}: {error}"))
}
