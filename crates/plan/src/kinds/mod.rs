pub mod aks;
pub mod aso;
pub mod embedded;
pub mod self_managed;
