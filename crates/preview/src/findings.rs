//! What planning finds out besides the resources.

use std::collections::BTreeSet;

use capz_api::Fault;

use crate::gaps::Gap;

const IS_ABSENT: &str = "is not among the manifests";
const ADD_IT: &str = "add it, unless the management cluster has it already";

/// A fault or a warning about the object at a position of the input.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Finding {
    pub object: usize,
    pub fault: Fault,
}

#[derive(Default)]
pub(super) struct Findings {
    pub(super) faults: BTreeSet<Finding>,
    pub(super) warnings: BTreeSet<Finding>,
    pub(super) gaps: Vec<Gap>,
    /// The position of each object that a cluster is planned from, with that of the Cluster.
    pub(super) uses: BTreeSet<(usize, usize)>,
}

impl Findings {
    pub(super) fn refuse(&mut self, object: usize, fault: Fault) {
        self.faults.insert(Finding { object, fault });
    }

    pub(super) fn refuse_all(&mut self, object: usize, faults: impl IntoIterator<Item = Fault>) {
        for fault in faults {
            self.refuse(object, fault);
        }
    }

    pub(super) fn warn(&mut self, object: usize, fault: Fault) {
        self.warnings.insert(Finding { object, fault });
    }

    /// Warns that `field` names something that the input lacks.
    pub(super) fn absent(&mut self, object: usize, field: &str, what: &str) {
        self.warn(object, absence(field, what));
    }

    /// The positions of the Clusters that are planned from an object.
    pub(super) fn clusters_using(&self, object: usize) -> impl Iterator<Item = usize> {
        let pairs = self.uses.range((object, 0)..=(object, usize::MAX));
        pairs.map(|pair| pair.1)
    }
}

pub(super) fn absence(field: &str, what: &str) -> Fault {
    Fault::new(field, format!("{what} {IS_ABSENT}"), ADD_IT)
}

/// Rewords an [`absence`] for an input that includes the management cluster's objects.
pub(super) fn for_management_cluster(fault: Fault) -> Fault {
    let remedy = match fault.remedy.as_str() {
        ADD_IT => "keep or create it, or ask for the right to read it".to_owned(),
        _ => fault.remedy,
    };
    Fault::new(fault.field, reworded(&fault.problem), remedy)
}

pub(super) fn reworded(problem: &str) -> String {
    problem.replace(IS_ABSENT, "would be missing from the management cluster")
}
