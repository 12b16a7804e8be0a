//! Cluster API's own controllers, from a folder that the user supplies.

use std::error::Error;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::error::{Action, Result};

/// Each entry is a controller's log name, program and components file. They start in this order.
const CORE: [&str; 3] = ["cluster-api", "manager", "core-components.yaml"];
#[rustfmt::skip]
const KUBEADM: [[&str; 3]; 2] = [
    ["kubeadm-bootstrap", "kubeadm-bootstrap", "bootstrap-components.yaml"],
    ["kubeadm-control-plane", "kubeadm-control-plane", "control-plane-components.yaml"],
];

/// A release of Cluster API: its core, and perhaps its two kubeadm providers.
pub struct ClusterApi {
    pub(crate) controllers: Vec<ReleasedController>,
}

/// A controller that takes the flags of Cluster API's own.
pub struct ReleasedController {
    /// The name of its log.
    pub name: &'static str,
    pub manager: PathBuf,
    pub components: Vec<Value>,
}

impl ClusterApi {
    /// Loads the release in `dir`. `read` returns the objects of a components file, with its variables
    /// substituted.
    pub fn in_folder<E: Into<Box<dyn Error + Send + Sync>>>(
        dir: &Path,
        read: impl Fn(&Path) -> Result<Vec<Value>, E>,
    ) -> Result<Self> {
        let action = format!("use the Cluster API release in {}", dir.display());
        let dir = std::path::absolute(dir).action(&action)?;
        let has = |file: &&str| dir.join(file).is_file();
        let mut wanted = vec![CORE];
        if KUBEADM.iter().any(|[_, files @ ..]| files.iter().any(has)) {
            wanted.extend(KUBEADM);
        }
        let files: Vec<_> = wanted.iter().flat_map(|[_, files @ ..]| *files).collect();
        if let Some(missing) = files.iter().find(|file| !has(file)) {
            let all = files.join(", ");
            return Err(format!("it has no file {missing}; it must hold {all}")).action(&action);
        }
        let controllers = wanted.into_iter().map(|[name, program, components]| {
            Ok(ReleasedController {
                name,
                manager: dir.join(program),
                components: read(&dir.join(components)).action(&action)?,
            })
        });
        Ok(Self {
            controllers: controllers.collect::<Result<_>>()?,
        })
    }

    pub(crate) fn has_kubeadm(&self) -> bool {
        self.controllers.len() > 1
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_kubeadm_providers_need_all_of_their_files() {
        let dir = tempfile::tempdir().unwrap();
        let add = |file: &str| {
            std::fs::write(dir.path().join(file), "").unwrap();
            let release = ClusterApi::in_folder(dir.path(), |_| Ok::<_, String>(Vec::new()));
            release
                .map(|release| release.has_kubeadm())
                .map_err(|error| capz_runtime::chain(&error))
        };
        assert!(
            add("manager")
                .unwrap_err()
                .contains("no file core-components.yaml")
        );
        assert_eq!(add("core-components.yaml"), Ok(false));
        assert!(
            add("kubeadm-bootstrap")
                .unwrap_err()
                .contains("no file bootstrap-components.yaml")
        );
        assert!(add("bootstrap-components.yaml").is_err() && add("kubeadm-control-plane").is_err());
        assert_eq!(add("control-plane-components.yaml"), Ok(true));
    }
}
