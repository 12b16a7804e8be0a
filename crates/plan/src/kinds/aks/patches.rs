//! The user's patches to generated objects.

use capz_api::conditions::Reason;
use capz_api::infrastructure::parse_patch;

use super::Child;
use crate::conditions::NotReady;
use crate::kinds::aks::field_refusal;

impl Child {
    /// Applies the user's merge patches, which are found in `field`.
    pub(super) fn patched(mut self, field: &str, patches: &[String]) -> Result<Self, NotReady> {
        for (index, text) in patches.iter().enumerate() {
            let mut patch = parse_patch(text).map_err(|fault| {
                field_refusal(
                    Reason::InvalidPatch,
                    fault.under(&format!("{field}[{index}]")),
                )
            })?;
            // Admission refuses other keys, but upstream stored such patches and ignored those keys.
            patch.retain(|key, _| key == "spec" || key == "metadata");
            capz_json::merge(&mut self.object, &patch.into());
        }
        Ok(self)
    }
}
