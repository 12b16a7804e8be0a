//! The kinds of Azure Service Operator (ASO), as plain JSON.
//!
//! We carry no generated schemas. A kind is a row of [`KINDS`], the fields that all kinds share
//! are typed, and the rest of a spec is kept as given, once a table of names has found no misspelt one.

mod convert;
mod crds;
mod defaults;
mod expression;
mod fields;
mod kinds;
mod metadata;
mod properties;
mod ready;
mod validate;

pub use convert::{convert, to_original};
pub use crds::crds;
pub use defaults::{azure_name, default};
pub use expression::{Expression, Output};
pub use fields::{Field, KeySelector, Reference};
pub use kinds::{
    Export, KINDS, Kind, Owner, Source, Store, aks_api, arm_api_version, has_other_kind,
    is_aso_group, kind, kind_of,
};
pub use metadata::{FINALIZER, Policy, annotation, label};
pub(crate) use properties::{
    Strictness, allows_unknown, faults_in_every_version, property_faults, top_properties,
};
pub use ready::{Ready, is_ready};
pub use validate::{validate, warnings};
