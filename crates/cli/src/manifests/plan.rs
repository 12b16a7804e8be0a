//! Validates and plans manifests as the webhooks and the controllers would.

use capz_api::features::Gates;
use capz_preview::{Draft, Finding, Live, Options, Planned};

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

/// Valid manifests, ready to be compared with earlier ones and with Azure.
pub(crate) struct Planner<'a> {
    manifests: &'a Manifests,
    draft: Draft<'a>,
    earlier: Option<Draft<'a>>,
}

impl Manifests {
    /// Defaults, validates and plans the documents, without changing them.
    ///
    /// Without `gates`, input that needs a feature gate is admitted with a warning.
    pub fn plan(&self, gates: Option<&Gates>) -> Result<Plan, Problems> {
        self.planner(None, gates)?.finish(None)
    }

    pub(crate) fn planner<'a>(
        &'a self,
        earlier: Option<&'a Self>,
        gates: Option<&'a Gates>,
    ) -> Result<Planner<'a>, Problems> {
        // The earlier manifests stay valid even if a feature gate that they need is now off.
        let earlier = earlier
            .map(|earlier| earlier.draft(None, None))
            .transpose()?;
        Ok(Planner {
            manifests: self,
            draft: self.draft(earlier.as_ref(), gates)?,
            earlier,
        })
    }

    fn draft<'a>(
        &'a self,
        earlier: Option<&Draft>,
        gates: Option<&'a Gates>,
    ) -> Result<Draft<'a>, Problems> {
        let objects = self.documents.iter().map(|found| found.object.clone());
        let subscription = self.variables.get("AZURE_SUBSCRIPTION_ID");
        let options = Options {
            gates,
            subscription: subscription.filter(|id| !id.is_empty()),
        };
        Draft::new(objects.collect(), earlier, options)
            .map_err(|faults| Problems(self.place(faults)))
    }

    fn place(&self, findings: Vec<Finding>) -> Vec<Problem> {
        let mut placed: Vec<_> = findings
            .into_iter()
            .map(|Finding { object, fault }| (object, self.documents[object].problem(fault)))
            .collect();
        placed.sort_by_key(|(object, problem)| (*object, problem.line));
        placed.into_iter().map(|(_, problem)| problem).collect()
    }
}

impl Planner<'_> {
    /// The draft of the manifests, and that of the earlier ones.
    pub(crate) fn drafts(&self) -> (&Draft<'_>, Option<&Draft<'_>>) {
        (&self.draft, self.earlier.as_ref())
    }

    pub(crate) fn finish(self, live: Option<&Live>) -> Result<Plan, Problems> {
        let compared = self.draft.compare(self.earlier.as_ref(), live);
        let preview = compared.map_err(|faults| Problems(self.manifests.place(faults)))?;
        Ok(Plan {
            resources: preview.resources,
            warnings: self.manifests.place(preview.warnings),
            refusals: self.manifests.place(preview.refusals),
        })
    }
}
