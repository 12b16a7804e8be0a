//! Validates and plans manifests as the webhooks and the controllers would.

use capz_api::features::Gates;
use capz_preview::{Draft, Finding, Options, Planned, Preview};
use serde_json::Value;

use super::{Manifests, Problem, Problems};

/// The Azure resources that a set of manifests produces.
#[derive(Debug)]
pub struct Plan {
    /// The `source` of each is a position in [`Manifests::documents`].
    pub resources: Vec<Planned>,
    pub warnings: Vec<Problem>,
    /// Objects that are valid in themselves, but would be refused given the earlier manifests or Azure.
    pub refusals: Vec<Problem>,
}

impl Manifests {
    /// Defaults, validates and plans the documents, without changing them.
    ///
    /// Without `gates`, input that needs a feature gate is admitted with a warning.
    pub fn plan(&self, gates: Option<&Gates>) -> Result<Plan, Problems> {
        let draft = Draft::new(self.objects(), None, self.options(gates));
        self.placed(draft.and_then(|it| it.compare(None, None)), None)
    }

    pub(crate) fn objects(&self) -> Vec<Value> {
        Vec::from_iter(self.documents.iter().map(|found| found.object.clone()))
    }

    pub(crate) fn options<'a>(&'a self, gates: Option<&'a Gates>) -> Options<'a> {
        let subscription = self.variables.get("AZURE_SUBSCRIPTION_ID");
        Options {
            gates,
            subscription: subscription.filter(|id| !id.is_empty()),
            ..Options::default()
        }
    }

    /// The preview of these manifests, with the place of each finding here or in the `earlier` ones.
    pub(crate) fn placed(
        &self,
        preview: Result<Preview, Vec<Finding>>,
        earlier: Option<&Self>,
    ) -> Result<Plan, Problems> {
        let preview = preview.map_err(|faults| Problems(self.place(faults)))?;
        let mut refusals = self.place(preview.refusals);
        refusals.extend(
            earlier
                .map(|it| it.place(preview.refused_deletions))
                .unwrap_or_default(),
        );
        Ok(Plan {
            resources: preview.resources,
            warnings: self.place(preview.warnings),
            refusals,
        })
    }

    /// Gives each finding its file and line, and sorts them in the order of the input.
    pub(crate) fn place(&self, findings: Vec<Finding>) -> Vec<Problem> {
        let mut placed: Vec<_> = findings
            .into_iter()
            .map(|Finding { object, fault }| (object, self.documents[object].problem(fault)))
            .collect();
        placed.sort_by_key(|(object, problem)| (*object, problem.line));
        placed.into_iter().map(|(_, problem)| problem).collect()
    }
}
