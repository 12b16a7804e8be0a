//! Reading JSON values of any shape, and building merge patches.

mod empty;
mod patch;
mod read;

pub use empty::{drop_nulls, is_empty, null_if_empty, without_empty};
pub use json_patch::merge;
pub use patch::{combine, effective, replacing, store_numbers};
pub use read::{api_group, fields_of, group_of, items, list, pointer_to, split_api_version, text};
