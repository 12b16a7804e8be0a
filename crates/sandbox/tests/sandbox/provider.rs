//! A minimal infrastructure provider: creates a VM for each `Server`, in one resource group per
//! namespace.

use std::time::Duration;

use capz_simulator::Control;
use kube::api::{Patch, PatchParams};
use serde_json::{Value, json};

use crate::{CORE, Demo, PROVIDER, sandbox};

/// Runs until it is dropped. The resource group has the name of the namespace.
pub(crate) async fn run(namespace: &str) {
    let azure = sandbox().await.control();
    let group =
        format!("/subscriptions/00000000-0000-0000-0000-000000000001/resourceGroups/{namespace}");
    put(&azure, &group, json!({})).await;
    let network = format!("{group}/providers/Microsoft.Network/virtualNetworks/net");
    let subnet = json!({ "name": "all", "properties": { "addressPrefix": "10.0.0.0/24" } });
    let ranges = json!({ "addressPrefixes": ["10.0.0.0/16"] });
    put(
        &azure,
        &network,
        json!({ "addressSpace": ranges, "subnets": [subnet] }),
    )
    .await;

    let servers = Demo::of(PROVIDER, "Server", namespace).await;
    let machines = Demo::of(CORE, "Machine", namespace).await;
    let secrets = Demo::of("v1", "Secret", namespace).await;
    loop {
        for server in servers.all().await {
            let name = server["metadata"]["name"].as_str().unwrap();
            let vm = format!("{group}/providers/Microsoft.Compute/virtualMachines/{name}");
            let mut patch = json!({ "metadata": { "finalizers": null } });
            if server["metadata"]["deletionTimestamp"].is_string() {
                azure.delete(&vm).await.unwrap();
            } else {
                let machine = json!(machines.0.get_opt(name).await.unwrap());
                let secret = machine["spec"]["bootstrap"]["dataSecretName"].as_str();
                let Some(secret) = secret.filter(|_| server["status"].is_null()) else {
                    continue;
                };
                let data = json!(secrets.0.get(secret).await.unwrap())["data"]["value"].take();
                let interface =
                    format!("{group}/providers/Microsoft.Network/networkInterfaces/{name}");
                let address = json!({ "name": "ip", "properties": { "subnet": { "id": format!("{network}/subnets/all") } } });
                put(&azure, &interface, json!({ "ipConfigurations": [address] })).await;
                let properties = json!({
                    "hardwareProfile": { "vmSize": "Standard_D2s_v3" },
                    "osProfile": { "computerName": name, "customData": data },
                    "networkProfile": { "networkInterfaces": [{ "id": interface }] },
                });
                put(&azure, &vm, properties).await;
                patch = json!({
                    "metadata": { "finalizers": ["example.test/held"] },
                    "spec": { "providerID": format!("azure://{vm}") },
                    "status": { "initialization": { "provisioned": true } },
                });
            }
            // It may have been deleted in the meantime.
            let _ = servers
                .0
                .patch(name, &PatchParams::default(), &Patch::Merge(patch))
                .await;
        }
        tokio::time::sleep(Duration::from_millis(50)).await;
    }
}

async fn put(azure: &Control, id: &str, properties: Value) {
    let body = json!({ "location": "westeurope", "properties": properties });
    azure.put(id, body).await.unwrap();
}
