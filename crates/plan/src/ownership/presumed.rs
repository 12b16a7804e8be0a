//! Infers ownership from manifests, which lack the manager's records.

use capz_arm_types::ArmId;
use serde_json::Value;

use crate::ownership::types::{IfFound, has_tags, if_found};
use crate::ownership::{Basis, Claim, Evidence, Ownership, OwnershipRecord};

/// Who owns a resource, as far as its tags and its parent show.
#[derive(Clone, Debug)]
pub struct Presumed {
    pub ownership: Ownership,
    /// The record that the manager would have.
    pub record: OwnershipRecord,
    /// Whether only the manager's record could tell, so that we assume it created the resource.
    pub is_assumed: bool,
}

impl Presumed {
    /// For `evidence` that has the manager's record, so that nothing needs to be assumed.
    pub fn by_record(evidence: &Evidence, observed: &Value) -> Self {
        let (ownership, record) = evidence.decide(observed);
        Self {
            ownership,
            record,
            is_assumed: false,
        }
    }

    /// `is_live` says whether `observed` is Azure's answer, rather than what earlier manifests ask for.
    pub fn of(evidence: &Evidence, observed: &Value, is_live: bool) -> Self {
        let (ownership, record) = evidence.decide(observed);
        let is_assumed = match ownership {
            Ownership::Found => true,
            Ownership::Foreign(_) => {
                !has_tags(evidence.id) && (if_found(evidence.id) != IfFound::Borrow || !is_live)
            }
            Ownership::Ours | Ownership::Released => false,
        };
        match is_assumed {
            true => Self {
                ownership: Ownership::Ours,
                record: Basis::Created.into(),
                is_assumed: is_live,
            },
            false => Self {
                ownership,
                record,
                is_assumed,
            },
        }
    }

    /// The cluster that created a shared resource. If that one is gone, it may have handed the
    /// resource over, which only the manager's records show.
    pub fn handed_over_by(&self, id: &ArmId, claim: &Claim) -> Option<&str> {
        match &self.ownership {
            Ownership::Foreign(Some(creator))
                if claim.generated_by.is_some() && if_found(id) == IfFound::Borrow =>
            {
                Some(creator)
            }
            _ => None,
        }
    }
}
