//! Collects faults, and holds the rules that several kinds share.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use capz_json::split_api_version;
use serde_json::Value;

use crate::Fault;
use crate::aso::{self, Strictness};
use crate::infrastructure::{Kind, Tags, non_empty, parse_patch};
use crate::names::tag;

/// Whether the whole of a text matches a regular expression, which is compiled once.
macro_rules! is_match {
    ($text:expr, $pattern:literal) => {{
        static PATTERN: std::sync::LazyLock<regex::Regex> = std::sync::LazyLock::new(|| {
            regex::Regex::new(concat!("^(?:", $pattern, ")$")).expect("the pattern is a constant")
        });
        PATTERN.is_match($text)
    }};
}
pub(super) use is_match;

/// Whether `text` can be a label's value, or the name in its key.
pub(crate) fn is_label_word(text: &str) -> bool {
    is_match!(text, "[a-zA-Z0-9]([-._a-zA-Z0-9]{0,61}[a-zA-Z0-9])?")
}

/// The faults of one object. Rules always use paths such as `spec.location`; for a template,
/// [`Check::add`] adds the prefix `spec.template`.
#[derive(Default)]
pub(super) struct Check {
    /// A template may hold placeholders that a ClusterClass fills in, so fewer rules apply to it.
    pub(super) is_template: bool,
    /// Whether the object's annotation lets unknown properties of ASO objects through.
    pub(super) allows_unknown_properties: bool,
    pub(super) faults: Vec<Fault>,
}

impl Check {
    pub(super) fn new(kind: Kind) -> Self {
        Self {
            is_template: kind.is_template(),
            ..Self::default()
        }
    }

    pub(super) fn add(&mut self, mut fault: Fault) {
        if self.is_template && fault.field.starts_with("spec.") {
            fault = fault.under("spec.template");
        }
        self.faults.push(fault);
    }

    /// Records a fault. Validation goes on, so that the user sees all faults at once.
    pub(super) fn refuse(
        &mut self,
        field: &str,
        problem: impl Into<String>,
        remedy: impl Into<String>,
    ) {
        self.add(Fault::new(field, problem, remedy));
    }

    pub(super) fn required(&mut self, field: &str, value: &str, remedy: &str) {
        if value.is_empty() {
            self.refuse(field, "is required", remedy);
        }
    }

    /// Refuses a value that is set but not `valid`. `what` is what it should be, with its article.
    pub(super) fn format(
        &mut self,
        field: &str,
        value: &str,
        valid: bool,
        what: &str,
        remedy: &str,
    ) {
        if !value.is_empty() && !valid {
            self.refuse(field, format!("{value:?} is not {what}"), remedy);
        }
    }

    pub(super) fn within(
        &mut self,
        field: &str,
        value: Option<impl Into<i64>>,
        range: RangeInclusive<i64>,
    ) {
        if let Some(value) = value.map(Into::into).filter(|it: &i64| !range.contains(it)) {
            let remedy = format!("use a number from {} to {}", range.start(), range.end());
            self.refuse(field, format!("{value} is out of range"), remedy);
        }
    }

    /// `arm_type` is the type that the resource must have, or empty for any.
    pub(super) fn resource_id(&mut self, field: &str, id: &str, arm_type: &str) {
        let is_id = is_match!(
            id,
            "(?i)/subscriptions/[^/]+/resourceGroups/[^/]+/providers/[^/]+(/[^/]+/[^/]+)+/?"
        );
        let segment = format!("/{}/", arm_type.to_lowercase());
        let is_valid = is_id && (arm_type.is_empty() || id.to_lowercase().contains(&segment));
        let arm_type = non_empty(arm_type).unwrap_or("<type>");
        let remedy =
            format!("write /subscriptions/<ID>/resourceGroups/<group>/providers/{arm_type}/<name>");
        self.format(field, id, is_valid, "the ID of such a resource", &remedy);
    }

    /// Refuses each item of a list whose `key` repeats an earlier one's.
    pub(super) fn unique<'a>(
        &mut self,
        list: &str,
        key: &str,
        values: impl Iterator<Item = &'a String>,
    ) {
        let mut earlier = BTreeSet::new();
        for (index, value) in values.enumerate() {
            if !earlier.insert(value.to_lowercase()) {
                let problem = format!("{value:?} is listed twice");
                self.refuse(&format!("{list}[{index}].{key}"), problem, "keep one entry");
            }
        }
    }

    /// Checks Azure's limits on tags, leaving room for the `reserved` tags that the controller adds.
    pub(super) fn tags(&mut self, field: &str, tags: &Tags, reserved: usize) {
        let max = tag::MAX_PER_RESOURCE - reserved;
        if tags.len() > max {
            let problem = format!("has {} tags", tags.len());
            self.refuse(field, problem, format!("keep at most {max}"));
        }
        for (name, value) in tags {
            let field = format!("{field}.{name}");
            if !(1..=512).contains(&name.chars().count())
                || name.contains(['<', '>', '%', '&', '\\', '?', '/'])
            {
                let remedy = r"use 1 to 512 characters, and none of < > % & \ ? /";
                self.refuse(&field, "is not a tag name", remedy);
            }
            if value.chars().count() > 256 {
                let remedy = "use at most 256 characters";
                self.refuse(&field, "is too long for a tag", remedy);
            }
        }
    }

    /// Validates a user's merge patches for a generated ASO object of an AKS `kind`. Without an
    /// `api_version`, a property of any version will do.
    pub(super) fn patches(
        &mut self,
        field: &str,
        patches: &[String],
        kind: &str,
        api_version: Option<&str>,
    ) {
        const PARTS: [&str; 4] = ["apiVersion", "kind", "metadata", "spec"];
        for (index, text) in patches.iter().enumerate() {
            let field = format!("{field}[{index}]");
            let patch = match parse_patch(text) {
                Ok(patch) => patch,
                Err(fault) => {
                    self.add(fault.under(&field));
                    continue;
                }
            };
            for key in patch.keys().filter(|key| !PARTS.contains(&key.as_str())) {
                let problem = format!("sets {key}, which is not a part of an ASO object");
                self.refuse(&field, problem, "put Azure's fields under spec");
            }
            let patch = Value::from(patch);
            let (group, version) = split_api_version(api_version.unwrap_or(aso::aks_api(false)));
            let kind = aso::kind(group, kind)
                .filter(|_| !self.allows_unknown_properties && !aso::allows_unknown(&patch));
            let faults = kind.and_then(|kind| match api_version {
                Some(_) => {
                    aso::property_faults(kind, version, &patch["spec"], Strictness::NamesAndTypes)
                }
                None => Some(aso::faults_in_every_version(kind, &patch["spec"])),
            });
            for fault in faults.into_iter().flatten() {
                self.refuse(
                    &field,
                    format!("sets {}, which {}", fault.field, fault.problem),
                    fault.remedy,
                );
            }
        }
    }
}
