//! What the client takes from the process's environment. Each test runs again in a child process
//! that has nothing but the variables in question.

use std::ffi::OsStr;
use std::os::unix::fs::PermissionsExt;

use capz_arm::{Azure, Cloud, Credential, Login, Options, Proxy};
use serde_json::json;
use tokio::process::Command;

use crate::mock::{MockAzure, credential};
use crate::{VERSION, cloud, vnet};

/// Set in the child, to what it needs to know.
const CHILD: &str = "CAPZ_TEST_CHILD";

/// Runs the calling test in a child, and returns what that printed.
async fn in_child(variables: &[(&str, &OsStr)]) -> String {
    let test = std::thread::current().name().unwrap().to_owned();
    let mut command = Command::new(std::env::current_exe().unwrap());
    command
        .args(["--exact", &test, "--nocapture"])
        .env_clear()
        .envs(variables.iter().copied());
    let output = command.output().await.unwrap();
    assert!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8(output.stdout).unwrap()
}

#[tokio::test]
#[cfg_attr(
    not(target_os = "linux"),
    ignore = "other systems keep their roots in a store"
)]
async fn proxy_and_roots_come_from_the_environment() {
    if let Ok(endpoint) = std::env::var(CHILD) {
        let cloud = Cloud::custom(&endpoint, &endpoint, "api://arm").unwrap();
        let client = Azure::new(Options::default())
            .unwrap()
            .client(&cloud, &credential(Login::ClientSecret("x".into())))
            .unwrap();
        return println!("{:?}", client.get(&vnet(), VERSION).await);
    }
    let (mock, stranger) = (MockAzure::start().await, MockAzure::start().await);
    let roots = tempfile::NamedTempFile::new().unwrap();
    // That port speaks no TLS, so this address works through a tunnel or not at all.
    let unreachable = mock.metadata.replace("http:", "https:");
    for (root, no_proxy, outcome) in [
        (&stranger.root, "", "invalid peer certificate"),
        (&mock.root, "127.0.0.1", "ConnectionFailed"),
        (&mock.root, "", "Ok(Some("),
    ] {
        assert!(mock.logins.seen().is_empty());
        std::fs::write(&roots, root).unwrap();
        let printed = in_child(&[
            (CHILD, unreachable.as_ref()),
            ("HTTPS_PROXY", mock.proxy.as_ref()),
            ("NO_PROXY", no_proxy.as_ref()),
            ("SSL_CERT_FILE", roots.path().as_ref()),
        ])
        .await;
        assert!(printed.contains(outcome), "{printed}");
    }
    assert_eq!(mock.arm.seen().len(), 1);
}

#[tokio::test]
async fn the_azure_cli_login_is_used() {
    if let Ok(root) = std::env::var(CHILD) {
        let azure = Azure::new(Options {
            proxy: Proxy::Direct,
            extra_roots: root.into(),
            ..Options::default()
        })
        .unwrap();
        let person = Credential {
            tenant_id: "tenant".into(),
            client_id: String::new(),
            login: Login::AzureCli,
        };
        return match azure
            .client(&cloud(), &person)
            .unwrap()
            .token("api://arm/.default")
            .await
        {
            Ok(token) => println!("got {}", token.secret.expose_str().unwrap()),
            Err(error) => println!("{error}"),
        };
    }
    let root = rcgen::generate_simple_self_signed([]).unwrap().cert.pem();
    let bin = tempfile::tempdir().unwrap();
    let variables = [(CHILD, root.as_ref()), ("PATH", bin.path().as_ref())];
    assert!(in_child(&variables).await.contains("az not found on PATH"));

    let token =
        json!({"accessToken": "lent", "tokenType": "Bearer", "expires_on": 4_000_000_000_u64});
    let arguments = "account get-access-token -o json --scope api://arm/.default --tenant tenant";
    for (script, outcome) in [
        (
            format!("[ \"$*\" = '{arguments}' ] && echo '{token}'"),
            "got lent",
        ),
        (
            "echo 'Please run az login' >&2; exit 1".to_owned(),
            "Azure CLI: Please run az login",
        ),
        (
            r#"echo '"lent"'"#.to_owned(),
            "Azure CLI: its output holds no token",
        ),
    ] {
        let az = bin.path().join("az");
        std::fs::write(&az, format!("#!/bin/sh\n{script}\n")).unwrap();
        std::fs::set_permissions(&az, PermissionsExt::from_mode(0o755)).unwrap();
        let printed = in_child(&variables).await;
        assert!(printed.contains(outcome), "{printed}");
    }
}
