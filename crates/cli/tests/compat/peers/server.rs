//! An API server, by its URLs: the management cluster's or a workload cluster's.

use std::path::Path;

use capz_harness::{CLUSTER, World};
use capz_json::{items, text};
use http::Method;
use kube::config::Kubeconfig;
use serde_json::{Value, json};

pub(super) struct Server {
    client: kube::Client,
    kubeconfig: Value,
}

impl Server {
    pub(super) fn management(world: &World) -> Self {
        Self::open(&world.sandbox.dir().join("kubeconfig"))
    }

    pub(super) async fn workload(world: &World) -> Self {
        let saved = world
            .sandbox
            .save_workload_kubeconfig(&world.namespace, CLUSTER);
        Self::open(&saved.await.unwrap().unwrap())
    }

    fn open(file: &Path) -> Self {
        let kubeconfig = Kubeconfig::read_from(file).unwrap();
        let mut config = kube::Config::try_from(kubeconfig.clone()).unwrap();
        config.proxy_url = None;
        Self {
            client: config.try_into().unwrap(),
            kubeconfig: json!(kubeconfig),
        }
    }

    /// Null for a 404.
    async fn send(&self, method: Method, path: &str, body: &Value) -> Value {
        let type_ = if method == Method::PATCH {
            "application/merge-patch+json"
        } else {
            "application/json"
        };
        let body = if body.is_null() {
            Vec::new()
        } else {
            body.to_string().into_bytes()
        };
        let request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", type_);
        match self.client.request(request.body(body).unwrap()).await {
            Err(kube::Error::Api(status)) if status.is_not_found() => Value::Null,
            other => other.unwrap(),
        }
    }

    pub(super) async fn get(&self, path: &str) -> Value {
        self.send(Method::GET, path, &Value::Null).await
    }

    pub(super) async fn list(&self, path: &str) -> Vec<Value> {
        items(&self.get(path).await["items"]).cloned().collect()
    }

    pub(super) async fn create(&self, collection: &str, object: &Value) -> Value {
        let created = self.send(Method::POST, collection, object).await;
        assert!(created.is_object(), "there is no {collection}");
        created
    }

    pub(super) async fn patch(&self, path: &str, patch: Value) {
        assert!(
            self.send(Method::PATCH, path, &patch).await.is_object(),
            "there is no {path}"
        );
    }

    pub(super) async fn delete(&self, path: &str) {
        self.send(Method::DELETE, path, &json!({"gracePeriodSeconds": 0}))
            .await;
    }

    pub(super) async fn until(
        &self,
        world: &World,
        path: &str,
        holds: impl Fn(&Value) -> bool,
    ) -> Value {
        let poll = async || Some(self.get(path).await).filter(&holds);
        world.until_some(&format!("a state of {path}"), poll).await
    }

    /// Writes a kubeconfig that has a ServiceAccount's rights and no others.
    pub(super) async fn sign_in(&self, namespace: &str, account: &str, file: &Path) {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        let answer = self.create(&path, &json!({"spec": {}})).await;
        let mut kubeconfig = self.kubeconfig.clone();
        kubeconfig["users"][0]["user"] = json!({"token": text(&answer["status"]["token"])});
        std::fs::write(file, kubeconfig.to_string()).unwrap();
    }
}
