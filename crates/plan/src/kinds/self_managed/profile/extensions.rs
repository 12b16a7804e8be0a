//! The user's extensions, and the one that reports whether bootstrapping succeeded.

use capz_api::infrastructure::{Architecture, Tags, VmSpec};
use capz_arm_types::CloudName;
use capz_json::drop_nulls;
use serde_json::{Value, json};

use crate::kinds::self_managed::sizes::Size;

const LINUX_BOOTSTRAP: &str = "CAPZ.Linux.Bootstrapping";
const WINDOWS_BOOTSTRAP: &str = "CAPZ.Windows.Bootstrapping";
/// Bootstrap providers write this file last.
const SENTINEL: &str = "/run/cluster-api/bootstrap-success.complete";

/// A VM extension. It may hold secrets, and so has no `Debug`.
pub(crate) struct Extension {
    pub(crate) name: String,
    pub(crate) properties: Value,
}

impl Extension {
    fn new(name: &str, publisher: &str, version: &str, settings: [&Tags; 2]) -> Self {
        let [open, protected] = settings.map(|map| (!map.is_empty()).then_some(map));
        let mut properties = json!({
            "publisher": publisher,
            "type": name,
            "typeHandlerVersion": version,
            "settings": open,
            "protectedSettings": protected,
        });
        drop_nulls(&mut properties);
        let name = name.to_owned();
        Self { name, properties }
    }

    /// The JSON pointer to the secret in `properties`, if there is one.
    pub(crate) fn secret(&self) -> Option<&'static str> {
        const PROTECTED: &str = "/protectedSettings";
        self.properties.pointer(PROTECTED).map(|_| PROTECTED)
    }
}

/// Whether the extension of this name fails when a machine does not finish bootstrapping.
pub fn is_bootstrap_extension(name: &str) -> bool {
    [LINUX_BOOTSTRAP, WINDOWS_BOOTSTRAP].contains(&name)
}

pub(in crate::kinds::self_managed) fn extensions(
    spec: &VmSpec,
    size: Option<&Size>,
    environment: &str,
) -> Vec<Extension> {
    let users = spec.vm_extensions.iter().map(|given| {
        let settings = [&given.settings, &given.protected_settings];
        Extension::new(&given.name, &given.publisher, &given.version, settings)
    });
    // The user's extension of the same name takes its place.
    let is_replaced = |name: &str| {
        spec.vm_extensions
            .iter()
            .any(|it| it.name.eq_ignore_ascii_case(name))
    };
    let built_in = bootstrap(spec, size, environment).filter(|it| !is_replaced(&it.name));
    users.chain(built_in).collect()
}

/// The bootstrap extension, which waits five minutes for the sentinel file. Only the public cloud has it.
fn bootstrap(spec: &VmSpec, size: Option<&Size>, environment: &str) -> Option<Extension> {
    let is_public = CloudName::parse(environment) == Some(CloudName::Public);
    if spec.disable_vm_bootstrap_extension != Some(false) || !is_public {
        return None;
    }
    let is_arm = size.map(|size| size.architecture) == Some(Architecture::Arm64);
    let (name, version, command) = if spec.is_windows() {
        let script = format!(
            "foreach ($try in 1..60) {{ if (Test-Path '{SENTINEL}') {{ exit 0 }}; Start-Sleep 5 }}; exit 1"
        );
        let command = format!("powershell.exe -Command \"{script}\"");
        (WINDOWS_BOOTSTRAP, "1.0", command)
    } else {
        let command =
            format!("for try in $(seq 60); do [ -f {SENTINEL} ] && exit 0; sleep 5; done; exit 1");
        (LINUX_BOOTSTRAP, if is_arm { "1.1" } else { "1.0" }, command)
    };
    let protected = Tags::from([("commandToExecute".to_owned(), command)]);
    let publisher = "Microsoft.Azure.ContainerUpstream";
    let settings = [&Tags::new(), &protected];
    Some(Extension::new(name, publisher, version, settings))
}
