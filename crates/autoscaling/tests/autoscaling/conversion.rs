//! Conversions between the two APIs lose nothing, and report each field that cannot be converted.

use capz_api::admission::{self, Change, Context, PLACEHOLDER_SSH_KEY};
use capz_autoscaling::convert::{self, Conversion};
use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::samples::{
    PROVIDER_SPEC, SUBSCRIPTION, cluster_info, machine_set, provider_spec_patch, with_defaults,
};
use crate::support::{TEMPLATE, merged, text};

/// The set and the template of Cluster API, as an API server would store them.
fn stored(conversion: &Conversion) -> (Value, Value) {
    let mut metadata = json!(conversion.metadata);
    metadata["name"] = "pool".into();
    let name = text(&conversion.spec["template"]["spec"]["infrastructureRef"]["name"]);
    let mut template = TEMPLATE.object(
        name,
        json!({"spec": {"template": {"spec": conversion.azure}}}),
    );
    admission::default(&mut template, None, || PLACEHOLDER_SSH_KEY.to_owned());
    (
        json!({"metadata": metadata, "spec": conversion.spec}),
        template,
    )
}

fn fields(conversion: &Conversion) -> Vec<&str> {
    conversion
        .faults
        .iter()
        .map(|fault| fault.field.as_str())
        .collect()
}

/// One of `choices`, where null leaves the field out.
fn any(random: &mut Rng, choices: Value) -> Value {
    random.choice(choices.as_array().unwrap()).unwrap().clone()
}

fn any_set(random: &mut Rng) -> Value {
    let id = |type_: &str| {
        format!("/subscriptions/{SUBSCRIPTION}/resourceGroups/keys/providers/Microsoft.{type_}/one")
    };
    let key = json!({"id": id("Compute/diskEncryptionSets")});
    let disks: Vec<_> = (0..random.u8(..3)).map(|lun| merged(json!({}), json!({
        "nameSuffix": format!("disk{lun}"),
        "diskSizeGB": random.u16(4..4096),
        "lun": (lun > 0 || random.bool()).then_some(lun),
        "cachingType": any(random, json!([null, "", "None", "ReadOnly", "ReadWrite"])),
        "managedDisk": any(random, json!([null, {}, {"storageAccountType": "Standard_LRS", "diskEncryptionSet": key}])),
        "deletionPolicy": "Delete",
    }))).collect();
    let uefi = json!({"uefiSettings": {"secureBoot": any(random, json!(["Enabled", "Disabled"])), "virtualizedTrustedPlatformModule": "Enabled"}});
    let offer = |type_| json!({"resourceID": "", "publisher": "p", "offer": "o", "sku": "s", "version": "1.2.3", "type": type_});
    let mut spec = json!({
        "zone": any(random, json!([null, "", "2"])),
        "image": any(random, json!([{"offer": ""}, offer("MarketplaceNoPlan"), offer("MarketplaceWithPlan")])),
        "managedIdentity": any(random, json!([null, "workers", id("ManagedIdentity/userAssignedIdentities")])),
        "capacityReservationGroupID": any(random, json!([null, id("Compute/capacityReservationGroups")])),
        "acceleratedNetworking": any(random, json!([null, true, false])),
        "publicIP": any(random, json!([null, true, false])),
        "ultraSSDCapability": any(random, json!([null, "Enabled", "Disabled"])),
        "spotVMOptions": any(random, json!([null, {}, {"maxPrice": "0.25"}, {"maxPrice": -1}])),
        "tags": any(random, json!([null, {}, {"cost": "7", "bare": ""}])),
        "dataDisks": disks,
        "osDisk": any(random, json!([
            {"diskSettings": {}},
            {"cachingType": "ReadOnly", "diskSettings": {"ephemeralStorageLocation": "Local"}},
            {"cachingType": "ReadWrite", "managedDisk": {"diskEncryptionSet": key}},
        ])),
        "securityProfile": any(random, json!([
            null,
            {"settings": {}},
            {"encryptionAtHost": true, "settings": {"securityType": "TrustedLaunch", "trustedLaunch": uefi}},
        ])),
        "diagnostics": any(random, json!([
            null,
            {},
            {"boot": {"storageAccountType": "AzureManaged"}},
            {"boot": {"storageAccountType": "CustomerManaged", "customerManaged": {"storageAccountURI": "https://logs.test/"}}},
        ])),
    });
    if random.u8(..5) == 0 {
        spec["securityProfile"] =
            json!({"settings": {"securityType": "ConfidentialVM", "confidentialVM": uefi}});
        spec["osDisk"] = json!({"managedDisk": {"securityProfile": {"securityEncryptionType": "VMGuestStateOnly"}}});
    }
    let hook = json!([{"name": "Rebalance", "owner": "storage"}]);
    let rest = json!({
        "metadata": {"annotations": any(random, json!([null, {
            "machine.openshift.io/cluster-api-autoscaler-node-group-min-size": "0",
            "machine.openshift.io/cluster-api-autoscaler-node-group-max-size": "4",
            "machine.openshift.io/autoscaling-options-scaledownunneededtime": "3m",
            "machine.openshift.io/vCPU": "4",
            "machine.openshift.io/memoryMb": "28672",
            "machine.openshift.io/GPU": "1",
            "machine.openshift.io/maxPods": "250",
            "capacity.cluster-autoscaler.kubernetes.io/labels": "kubernetes.io/arch=amd64",
            "example.test/note": "",
        }]))},
        "spec": {
            "deletePolicy": any(random, json!([null, "Random", "Newest", "Oldest"])),
            "minReadySeconds": any(random, json!([null, 30])),
            "template": {
                "metadata": {
                    "labels": any(random, json!([{}, {"machine.openshift.io/cluster-api-machine-role": "infra", "both": "x"}])),
                    "annotations": any(random, json!([null, {"machine.openshift.io/exclude-node-draining": ""}])),
                },
                "spec": {
                    "metadata": any(random, json!([null, {}, {"labels": {"node-role.kubernetes.io/infra": "", "both": "x"}, "annotations": {"a": "b"}}])),
                    "taints": any(random, json!([null, [{"key": "gpu", "value": "yes", "effect": "NoSchedule"}, {"key": "bare", "effect": "NoExecute"}]])),
                    "lifecycleHooks": any(random, json!([null, {}, {"preDrain": hook}, {"preDrain": hook, "preTerminate": hook}])),
                },
            },
        },
    });
    merged(
        merged(
            machine_set("pool", random.i64(0..9)),
            provider_spec_patch(spec),
        ),
        rest,
    )
}

#[test]
fn any_set_converts_and_converts_back() {
    for seed in 0..300 {
        let set = any_set(&mut Rng::with_seed(seed));
        let there = convert::set_to_cluster_api(&set, &cluster_info(), &Value::Null);
        assert_eq!(there.faults, [], "seed {seed}");
        let (twin, mut template) = stored(&there);
        let refusals = admission::validate(Change::Create(&template), &Context::default());
        assert_eq!(refusals, [], "seed {seed}");
        let keys = [&twin["metadata"], &twin["spec"]["template"]["metadata"]]
            .map(|metadata| metadata["annotations"].to_string());
        assert!(
            !keys.concat().contains("machine.openshift.io"),
            "seed {seed}"
        );

        // Given the original set, converting back restores it exactly.
        let back = convert::set_to_machine_api(&twin, &template, &cluster_info(), &set);
        assert_eq!(
            back.spec,
            convert::pruned(set["spec"].clone()),
            "seed {seed}"
        );

        // Without the original's provider spec, count and annotations, the result is still equivalent.
        let mut bare = merged(
            set.clone(),
            json!({"metadata": {"annotations": null}, "spec": {"replicas": null, "selector": null}}),
        );
        bare.pointer_mut(PROVIDER_SPEC).unwrap().take();
        template["spec"]["template"]["spec"]["sshPublicKey"].take();
        let back = convert::set_to_machine_api(&twin, &template, &cluster_info(), &bare);
        assert_eq!(back.faults, [], "seed {seed}");
        assert_eq!(
            with_defaults(&json!({"spec": back.spec})),
            with_defaults(&set),
            "seed {seed}"
        );
        let metadata = serde_json::from_value(set["metadata"].clone());
        assert_eq!(back.metadata, metadata.unwrap(), "seed {seed}");
    }
}

#[test]
fn defaults_that_differ_are_written_out() {
    let disk = json!({"nameSuffix": "d", "diskSizeGB": 8, "deletionPolicy": "Delete"});
    let set = merged(
        machine_set("pool", 1),
        provider_spec_patch(
            json!({"spotVMOptions": {}, "dataDisks": [disk], "managedIdentity": "me"}),
        ),
    );
    let group = format!("/subscriptions/{SUBSCRIPTION}/resourceGroups");
    let expected = json!({
        "vmSize": "Standard_D4s_v5",
        "image": {"id": format!("{group}/images/providers/Microsoft.Compute/images/rhcos")},
        "osDisk": {"osType": "Linux", "diskSizeGB": 128, "cachingType": "None", "managedDisk": {"storageAccountType": "Premium_LRS"}},
        "dataDisks": [{"nameSuffix": "d", "diskSizeGB": 8, "lun": 0, "cachingType": "None", "managedDisk": {"storageAccountType": "Premium_LRS"}}],
        "identity": "UserAssigned",
        "userAssignedIdentities": [{"providerID": format!("azure://{group}/larch-7k2qp-rg/providers/Microsoft.ManagedIdentity/userAssignedIdentities/me")}],
        "networkInterfaces": [{"subnetName": "workers", "acceleratedNetworking": false, "privateIPConfigs": 1}],
        "spotVMOptions": {"evictionPolicy": "Delete"},
        "diagnostics": {"boot": {"storageAccountType": "Disabled"}},
    });
    assert_eq!(
        convert::set_to_cluster_api(&set, &cluster_info(), &Value::Null).azure,
        expected
    );
}

#[test]
fn fields_that_cluster_api_lacks_are_reported() {
    let detached = json!([{"nameSuffix": "d", "diskSizeGB": 8, "deletionPolicy": "Detach"}]);
    for (patch, field) in [
        (json!({"securityGroup": "nsg"}), "securityGroup"),
        (
            json!({"applicationSecurityGroups": ["asg"]}),
            "applicationSecurityGroups",
        ),
        (
            json!({"internalLoadBalancer": "lb"}),
            "internalLoadBalancer",
        ),
        (json!({"natRule": 0}), "natRule"),
        (json!({"availabilitySet": "set"}), "availabilitySet"),
        (
            json!({"dataDisks": detached}),
            "dataDisks[0].deletionPolicy",
        ),
        (json!({"dataDisks": "one"}), "dataDisks"),
        (
            json!({"image": {"type": "MarketplaceWithPlan"}}),
            "image.resourceID",
        ),
        (json!({"image": null}), "image"),
        (json!({"vnet": "other"}), "vnet"),
        (json!({"publicLoadBalancer": null}), "publicLoadBalancer"),
        (
            json!({"credentialsSecret": {"name": "mine"}}),
            "credentialsSecret.name",
        ),
        (json!({"metadata": {"name": "x"}}), "metadata.name"),
        (json!({"osDisk": {"diskSizeGb": 1}}), "osDisk.diskSizeGb"),
        (json!({"zone": 1}), "zone"),
    ] {
        let set = merged(machine_set("pool", 1), provider_spec_patch(patch));
        let conversion = convert::set_to_cluster_api(&set, &cluster_info(), &Value::Null);
        assert_eq!(
            fields(&conversion),
            [format!("spec.template.spec.providerSpec.value.{field}")]
        );
    }
}

#[test]
fn fields_that_the_machine_api_lacks_are_reported() {
    let set = machine_set("pool", 1);
    let (twin, template) = stored(&convert::set_to_cluster_api(
        &set,
        &cluster_info(),
        &Value::Null,
    ));
    let interface = json!({"subnetName": "a", "acceleratedNetworking": true});
    let extension = json!({"name": "n", "publisher": "p", "version": "1", "protectedSettings": {"key": "hush"}});
    for (patch, field) in [
        (json!({"identity": "SystemAssigned"}), "identity"),
        (
            json!({"networkInterfaces": [interface, interface]}),
            "networkInterfaces",
        ),
        (
            json!({"networkInterfaces": [{"subnetName": "a"}]}),
            "networkInterfaces[0].acceleratedNetworking",
        ),
        (json!({"enableIPForwarding": true}), "enableIPForwarding"),
        (json!({"dnsServers": ["10.0.0.10"]}), "dnsServers"),
        (json!({"vmExtensions": [extension]}), "vmExtensions"),
        (
            json!({"disableVMBootstrapExtension": false}),
            "disableVMBootstrapExtension",
        ),
        (json!({"spotVMOptions": {}}), "spotVMOptions.evictionPolicy"),
        (
            json!({"osDisk": {"diffDiskSettings": {"option": "Local", "placement": "NvmeDisk"}}}),
            "osDisk.diffDiskSettings.placement",
        ),
        (json!({"image": null}), "image"),
        (
            json!({"image": {"id": null, "computeGallery": {"gallery": "community", "name": "n", "version": "1"}}}),
            "image",
        ),
    ] {
        let template = merged(
            template.clone(),
            json!({"spec": {"template": {"spec": patch}}}),
        );
        let conversion = convert::set_to_machine_api(&twin, &template, &cluster_info(), &set);
        let expected = format!(
            "AzureMachineTemplate {}: spec.template.spec.{field}",
            text(&template["metadata"]["name"])
        );
        assert_eq!(fields(&conversion), [expected]);
        assert!(!conversion.faults[0].to_string().contains("hush"));
    }
    let spec = json!({"version": "v1.34.0", "deletion": {"nodeDrainTimeoutSeconds": 5, "nodeDeletionTimeoutSeconds": 10}});
    let twin = merged(twin, json!({"spec": {"template": {"spec": spec}}}));
    let conversion = convert::set_to_machine_api(&twin, &template, &cluster_info(), &set);
    assert_eq!(
        fields(&conversion),
        [
            "spec.template.spec.deletion.nodeDrainTimeoutSeconds",
            "spec.template.spec.version"
        ]
    );
}

#[test]
fn a_malformed_limit_is_named_and_never_copied() {
    let [min, max] = ["min", "max"]
        .map(|end| format!("machine.openshift.io/cluster-api-autoscaler-node-group-{end}-size"));
    for (low, high, blamed) in [
        ("two", "3", &min),
        ("-1", "3", &min),
        ("4", "3", &min),
        ("1", "3.0", &max),
        ("1", "", &max),
    ] {
        let annotations = json!({"metadata": {"annotations": {&min: low, &max: high}}});
        let conversion = convert::set_to_cluster_api(
            &merged(machine_set("pool", 1), annotations),
            &cluster_info(),
            &Value::Null,
        );
        assert_eq!(
            fields(&conversion),
            [format!("metadata.annotations.{blamed}")]
        );
        assert_eq!(conversion.metadata.annotations, Default::default());
    }
}
