use capz_sandbox::Error;
use k8s_openapi::api::core::v1::Namespace;
use kube::Api;
use serde_json::json;

use crate::{CORE, Demo, cluster, object, sandbox};

#[tokio::test]
async fn every_fault_is_reported_and_nothing_is_created() {
    let sandbox = sandbox().await;
    let mut objects = cluster("refused");
    objects[0]["spec"]["pawsed"] = json!(true);
    objects[1]["spec"]["replicas"] = json!(-1);
    objects.push(object("example.test/v1", "Unheard", "refused", json!({})));
    let mut tainted = cluster("default").swap_remove(1);
    tainted["spec"]["template"]["spec"]["taints"] = json!([{ "key": "a" }]);
    objects.push(tainted);

    let Err(Error::Refused(refusals)) = sandbox.apply(&objects).await else {
        panic!("the objects should be refused");
    };
    let faults: Vec<_> = refusals
        .iter()
        .map(|r| (r.index, r.field.as_deref().unwrap_or(&r.problem)))
        .collect();
    assert_eq!(
        faults,
        [
            (0, "spec.pawsed"),
            (1, "spec.replicas"),
            (5, "kind"),
            (6, "spec.template.spec.taints")
        ]
    );
    assert!(
        refusals[3].problem.contains("--cluster-api"),
        "{}",
        refusals[3]
    );

    let namespaces = Api::<Namespace>::all(sandbox.client().unwrap());
    assert_eq!(namespaces.get_opt("refused").await.unwrap(), None);
    sandbox.apply(&cluster("refused")).await.unwrap();
    assert!(
        Demo::of(CORE, "Cluster", "refused")
            .await
            .get()
            .await
            .is_object()
    );
}
