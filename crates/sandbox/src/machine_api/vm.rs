//! A Machine's VM in the simulator, with the resource names that OpenShift's real provider uses.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use capz_json::text;
use capz_runtime::{Error, Object, ReconcileContext, chain};
use serde_json::{Value, json};

use super::{MachineApi, NAMESPACE, key, provider_spec};

pub(super) struct Vm<'a> {
    api: &'a MachineApi,
    name: String,
    cluster: String,
    spec: Value,
    /// The subscription ID from the credentials Secret. Without one, nothing is created in the
    /// simulator.
    subscription: Option<String>,
}

impl<'a> Vm<'a> {
    pub(super) async fn of(
        api: &'a MachineApi,
        pass: &ReconcileContext,
        machine: &Object,
    ) -> Result<Self, Error> {
        let spec = provider_spec(&machine.value()["spec"]).clone();
        let credentials = text(&spec["credentialsSecret"]["name"]);
        let secret = pass.fetch(&api.secrets, NAMESPACE, credentials).await?;
        let subscription = secret.and_then(|secret| {
            let encoded = STANDARD.decode(text(&secret.value()["data"]["azure_subscription_id"]));
            String::from_utf8(encoded.ok()?).ok()
        });
        let cluster = machine
            .label(&key("cluster-api-cluster"))
            .unwrap_or_default();
        Ok(Self {
            api,
            name: machine.name().to_owned(),
            cluster: cluster.to_owned(),
            spec,
            subscription,
        })
    }

    pub(super) fn provider_id(&self) -> String {
        let group = text(&self.spec["resourceGroup"]).to_lowercase();
        format!(
            "azure://{}",
            self.id_in(&group, "Compute/virtualMachines", "")
        )
    }

    pub(super) async fn create(&self, pass: &ReconcileContext) -> Result<(), Error> {
        let Some(subscription) = &self.subscription else {
            return Ok(());
        };
        let spec = &self.spec;
        let name = text(&spec["userDataSecret"]["name"]);
        let user_data = pass.fetch(&self.api.secrets, NAMESPACE, name).await?;
        let user_data =
            user_data.ok_or_else(|| Error::Other(format!("there is no Secret {name}")))?;

        let groups = ["networkResourceGroup", "resourceGroup"].map(|field| spec[field].as_str());
        let subnet = format!(
            "/subscriptions/{subscription}/resourceGroups/{}/providers/Microsoft.Network/virtualNetworks/{}/subnets/{}",
            groups[0].or(groups[1]).unwrap_or_default(),
            text(&spec["vnet"]),
            text(&spec["subnet"]),
        );
        let [vm, interface, _] = self.ids();
        let tags = json!({ format!("kubernetes.io_cluster.{}", self.cluster): "owned" });
        let address = json!({ "name": "pipConfig", "properties": { "subnet": { "id": subnet } } });
        let interface_body = json!({ "location": spec["location"], "tags": tags, "properties": { "ipConfigurations": [address] } });
        let image = match text(&spec["image"]["resourceID"]) {
            "" => json!({
                "publisher": spec["image"]["publisher"], "offer": spec["image"]["offer"],
                "sku": spec["image"]["sku"], "version": spec["image"]["version"],
            }),
            id => json!({ "id": format!("/subscriptions/{subscription}{id}") }),
        };
        let disk = json!({
            "name": format!("{}_OSDisk", self.name),
            "osType": "Linux",
            "createOption": "FromImage",
            "diskSizeGB": spec["osDisk"]["diskSizeGB"],
        });
        let vm_body = json!({
            "location": spec["location"],
            "tags": tags,
            "zones": spec["zone"].as_str().filter(|zone| !zone.is_empty()).map(|zone| [zone]),
            "properties": {
                "hardwareProfile": { "vmSize": spec["vmSize"] },
                "storageProfile": { "imageReference": image, "osDisk": disk },
                "networkProfile": { "networkInterfaces": [{ "id": interface }] },
                "osProfile": {
                    "computerName": self.name,
                    "adminUsername": "capi",
                    "customData": user_data.value()["data"]["userData"],
                },
            },
        });
        for (id, body) in [(interface, interface_body), (vm, vm_body)] {
            self.api.azure.put(id, body).await.map_err(refused)?;
        }
        Ok(())
    }

    pub(super) async fn delete(&self) -> Result<(), Error> {
        for id in self
            .subscription
            .iter()
            .flat_map(|_| self.ids())
            .collect::<Vec<_>>()
        {
            if self.api.azure.get(&id).await.map_err(refused)?.is_some() {
                self.api.azure.delete(id).await.map_err(refused)?;
            }
        }
        Ok(())
    }

    /// The IDs of the VM, its network interface and its OS disk.
    fn ids(&self) -> [String; 3] {
        let parts = [
            ("Compute/virtualMachines", ""),
            ("Network/networkInterfaces", "-nic"),
            ("Compute/disks", "_OSDisk"),
        ];
        parts.map(|(type_, suffix)| self.id_in(text(&self.spec["resourceGroup"]), type_, suffix))
    }

    fn id_in(&self, group: &str, type_: &str, suffix: &str) -> String {
        let subscription = self.subscription.as_deref().unwrap_or("imagined");
        format!(
            "/subscriptions/{subscription}/resourceGroups/{group}/providers/Microsoft.{type_}/{}{suffix}",
            self.name
        )
    }
}

fn refused(error: capz_simulator::Error) -> Error {
    Error::Other(chain(&error))
}
