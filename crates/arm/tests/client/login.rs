//! What each way to sign in puts on the wire, and how tokens are kept.

use std::time::Duration;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use capz_arm::{Azure, Class, Cloud, Credential, Error, Login, Options, Secret, Token};
use futures::future::join_all;
use jiff::Timestamp;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use ring::signature::{RSA_PKCS1_2048_8192_SHA256, UnparsedPublicKey};
use serde_json::{Value, json};

use crate::keys::{KEYS, pem};
use crate::mock::{MockAzure, ReceivedRequest, Reply, credential};
use crate::{VERSION, cloud, refusal, vnet};

const SCOPE: &str = "api://arm/.default";

async fn sign_in(azure: &Azure, login: Login) -> Result<Token, Error> {
    azure
        .client(&cloud(), &credential(login))?
        .token(SCOPE)
        .await
}

fn certificate(data: impl Into<Secret>, password: Option<&str>) -> Login {
    Login::Certificate {
        data: data.into(),
        password: password.map(Secret::from),
    }
}

/// Checks an assertion as Entra would, and returns its header.
fn verified_assertion(request: &ReceivedRequest) -> Value {
    let jwt = request.field("client_assertion").unwrap();
    let (signed, signature) = jwt.rsplit_once('.').unwrap();
    UnparsedPublicKey::new(&RSA_PKCS1_2048_8192_SHA256, &KEYS.public)
        .verify(
            signed.as_bytes(),
            &URL_SAFE_NO_PAD.decode(signature).unwrap(),
        )
        .unwrap();
    let (header, claims) = signed.split_once('.').unwrap();
    let [header, claims] = [header, claims].map(|part| {
        serde_json::from_slice::<Value>(&URL_SAFE_NO_PAD.decode(part).unwrap()).unwrap()
    });
    assert_eq!(header["alg"], "RS256");
    assert_eq!(
        header["x5t"],
        URL_SAFE_NO_PAD.encode(digest(&SHA1_FOR_LEGACY_USE_ONLY, &KEYS.certificate))
    );
    assert_eq!(claims["aud"], request.url.as_str());
    assert_eq!(claims["iss"], request.field("client_id").unwrap());
    assert_eq!(claims["sub"], claims["iss"]);
    assert!(
        (claims["nbf"].as_i64()..claims["exp"].as_i64())
            .contains(&Some(Timestamp::now().as_second()))
    );
    header
}

#[tokio::test]
async fn each_cloud_gets_its_own_login_and_requests() {
    let mock = MockAzure::start().await;
    let azure = mock.azure();
    let identity = credential(Login::ClientSecret("s3cret&+=\n".into()));
    let clouds = [
        (
            "AzurePublicCloud",
            "login.microsoftonline.com",
            "management.azure.com",
            "management.core.windows.net",
        ),
        (
            "AzureUSGovernmentCloud",
            "login.microsoftonline.us",
            "management.usgovcloudapi.net",
            "management.core.usgovcloudapi.net",
        ),
        (
            "AzureChinaCloud",
            "login.chinacloudapi.cn",
            "management.chinacloudapi.cn",
            "management.core.chinacloudapi.cn",
        ),
    ];
    for (number, (name, authority, arm, audience)) in (1..).zip(clouds) {
        let client = azure
            .client(&Cloud::named(name, None).unwrap(), &identity)
            .unwrap();
        client.get(&vnet(), VERSION).await.unwrap();

        let (login, request) = (mock.logins.last(), mock.arm.last());
        assert_eq!(
            login.url.as_str(),
            format!("https://{authority}/tenant/oauth2/v2.0/token")
        );
        assert_eq!(
            login.field("scope").unwrap(),
            format!("https://{audience}//.default")
        );
        assert_eq!(login.field("client_secret").unwrap(), "s3cret&+=");
        assert_eq!(request.url.host_str(), Some(arm));
        assert_eq!(
            request.header("authorization"),
            format!("Bearer token-{number}")
        );
    }
}

#[tokio::test]
async fn a_certificate_signs_in_every_form() {
    let mock = MockAzure::start().await;
    let azure = mock.azure();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, KEYS.pkcs12("")).unwrap();
    let issuer_first = format!(
        "Bag Attributes\n{}{}{}",
        mock.root,
        pem("CERTIFICATE", &KEYS.certificate),
        pem("RSA PRIVATE KEY", &KEYS.pkcs1)
    );
    let logins = [
        certificate(KEYS.pem(), None),
        certificate(issuer_first, Some("")),
        certificate(KEYS.pkcs12("pässword"), Some("pässword")),
        certificate(KEYS.old_pkcs12("password"), Some("password")),
        Login::CertificateFile(file.path().into()),
    ];
    for login in logins.clone() {
        sign_in(&azure, login).await.unwrap();
        assert_eq!(verified_assertion(&mock.logins.last()).get("x5c"), None);
    }
    assert_eq!(mock.logins.seen().len(), logins.len());
}

#[tokio::test]
async fn a_credentials_file_brings_its_own_identity_and_login_host() {
    let mock = MockAzure::start().await;
    let azure = mock.azure();
    for (endpoint, cloud_type, host) in [
        ("https://other.test/issued-tenant", "china", "other.test"),
        ("", "USGovernment", "login.microsoftonline.us"),
        ("", "", "login.test"),
    ] {
        let file = tempfile::NamedTempFile::new().unwrap();
        let content = json!({
            "client_id": "issued-app",
            "tenant_id": "issued-tenant",
            "client_secret": STANDARD.encode(KEYS.pem()),
            "authentication_endpoint": endpoint,
            "not_after": "2100-01-01T00:00:00Z",
        });
        std::fs::write(&file, content.to_string()).unwrap();
        sign_in(
            &azure,
            Login::CredentialsFile {
                path: file.path().into(),
                cloud_type: cloud_type.into(),
            },
        )
        .await
        .unwrap();

        let login = mock.logins.last();
        assert_eq!(
            login.url.as_str(),
            format!("https://{host}/issued-tenant/oauth2/v2.0/token")
        );
        assert_eq!(login.field("client_id").unwrap(), "issued-app");
        assert_eq!(
            verified_assertion(&login)["x5c"],
            json!([STANDARD.encode(&KEYS.certificate)])
        );
    }
}

#[tokio::test]
async fn workload_identity_follows_a_rotating_token_file() {
    let mock = MockAzure::start().await;
    let file = tempfile::NamedTempFile::new().unwrap();
    let identity = credential(Login::WorkloadIdentity {
        token_file: file.path().into(),
    });
    let client = mock.azure().client(&cloud(), &identity).unwrap();
    for (scope, projected) in [
        ("one/.default", "first.jwt"),
        ("two/.default", "second.jwt"),
    ] {
        std::fs::write(&file, format!("{projected}\n")).unwrap();
        client.token(scope).await.unwrap();
        assert_eq!(
            mock.logins.last().field("client_assertion").unwrap(),
            projected
        );
    }
}

#[tokio::test]
async fn managed_identity_asks_the_given_host_once_and_without_the_proxy() {
    let mock = MockAzure::start().await;
    let elsewhere = MockAzure::start().await;
    let azure = Azure::new(Options {
        managed_identity_host: Some(mock.metadata.clone()),
        ..elsewhere.options()
    })
    .unwrap();
    sign_in(&azure, Login::ManagedIdentity).await.unwrap();

    let login = mock.logins.last();
    assert_eq!(login.url.path(), "/metadata/identity/oauth2/token");
    assert_eq!(login.header("metadata"), "true");
    assert_eq!(login.field("client_id").unwrap(), "app");
    assert_eq!(login.field("resource").unwrap(), "api://arm");

    let client = azure
        .client(&cloud(), &credential(Login::ManagedIdentity))
        .unwrap();
    for (status, class) in [
        (400, Class::NeedsUser),
        (410, Class::RetrySoon),
        (500, Class::RetrySoon),
    ] {
        mock.logins.push(Reply::new(
            status,
            json!({"error_description": "Identity not found"}),
        ));
        assert_eq!(
            client
                .token(&format!("{status}/.default"))
                .await
                .unwrap_err()
                .class(),
            class
        );
    }
    assert_eq!(mock.logins.seen().len(), 4);
    assert!(elsewhere.logins.seen().is_empty());
}

#[tokio::test]
async fn unusable_credentials_are_explained_without_being_quoted_or_sent() {
    let mock = MockAzure::start().await;
    let azure = mock.azure();
    let folder = tempfile::tempdir().unwrap();
    let wrong = folder.path().join("wrong");
    std::fs::write(&wrong, r#""hunter2""#).unwrap();
    let elliptic = rcgen::generate_simple_self_signed([]).unwrap();
    let cases = [
        (Login::ClientSecret("\n".into()), "secret is empty"),
        (certificate("hunter2", None), "neither PKCS#12 nor PEM"),
        (
            certificate(KEYS.pkcs12("right"), Some("hunter2")),
            "has another password",
        ),
        (
            certificate(pem("CERTIFICATE", &KEYS.certificate), None),
            "with a private key",
        ),
        (
            certificate(pem("PRIVATE KEY", &KEYS.pkcs8) + &mock.root, None),
            "no certificate that matches",
        ),
        (
            certificate(
                pem("ENCRYPTED PRIVATE KEY", b"x") + &mock.root,
                Some("hunter2"),
            ),
            "encrypted PEM",
        ),
        (
            certificate(
                elliptic.signing_key.serialize_pem() + &elliptic.cert.pem(),
                None,
            ),
            "not RSA",
        ),
        (
            Login::CertificateFile(folder.path().into()),
            "not a regular file",
        ),
        (
            Login::WorkloadIdentity {
                token_file: folder.path().join("absent"),
            },
            "absent",
        ),
        (
            Login::CredentialsFile {
                path: wrong,
                cloud_type: String::new(),
            },
            "is not JSON with client_id",
        ),
    ];
    for (login, explanation) in cases {
        let error = sign_in(&azure, login.clone()).await.unwrap_err();
        assert_eq!(error.class(), Class::NeedsUser, "{error}");
        assert!(error.message().contains(explanation), "{error}");
        assert!(!format!("{error:?} {login:?}").contains("hunter2"));
    }
    for other_file in [
        b"service.account.token".to_vec(),
        pem("PRIVATE KEY", &KEYS.pkcs8).into(),
        KEYS.pkcs8.clone(),
    ] {
        let identity = credential(certificate(other_file, None));
        assert_eq!(
            azure.client(&cloud(), &identity).unwrap_err().code(),
            "InvalidCertificate"
        );
    }
    for tenant in ["", "..", "a/b", "tenant\n", "--debug"] {
        let identity = Credential {
            tenant_id: tenant.into(),
            ..credential(Login::ClientSecret("x".into()))
        };
        assert_eq!(
            azure.client(&cloud(), &identity).unwrap_err().code(),
            "InvalidCredential"
        );
    }
    assert!(mock.logins.seen().is_empty());
}

#[tokio::test]
async fn a_changed_secret_or_type_is_used_for_the_very_next_request() {
    let mock = MockAzure::start().await;
    let azure = mock.azure();
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, "projected.jwt").unwrap();
    for (login, field, proof, token) in [
        (
            Login::ClientSecret("old".into()),
            "client_secret",
            "old",
            "token-1",
        ),
        (
            Login::ClientSecret("new".into()),
            "client_secret",
            "new",
            "token-2",
        ),
        (
            Login::WorkloadIdentity {
                token_file: file.path().into(),
            },
            "client_assertion",
            "projected.jwt",
            "token-3",
        ),
    ] {
        azure
            .client(&cloud(), &credential(login))
            .unwrap()
            .get(&vnet(), VERSION)
            .await
            .unwrap();
        assert_eq!(mock.logins.last().field(field).unwrap(), proof);
        assert_eq!(
            mock.arm.last().header("authorization"),
            format!("Bearer {token}")
        );
    }
}

#[tokio::test]
async fn concurrent_clients_of_one_identity_share_one_login() {
    let mock = MockAzure::start().await;
    let azure = mock.azure();
    let tokens =
        join_all((0..30).map(|_| sign_in(&azure, Login::ClientSecret("shared".into())))).await;

    assert_eq!(mock.logins.seen().len(), 1);
    for token in tokens.into_iter().map(Result::unwrap) {
        assert_eq!(token.secret, "token-1".into());
        assert!(token.expires_at.duration_since(token.renew_at).as_mins() >= 25);
    }
}

#[tokio::test]
async fn a_refused_login_is_explained_and_not_repeated_for_every_resource() {
    let mock = MockAzure::start().await;
    let description =
        "AADSTS7000215: Invalid client secret first-secret.\r\nTrace ID: 1\r\nTimestamp: 2";
    mock.logins.push(
        Reply::new(
            401,
            json!({"error_description": description, "error_codes": [7_000_215]}),
        )
        .header("retry-after", "600"),
    );
    let (client, id) = (mock.client(), vnet());

    for outcome in join_all((0..30).map(|_| client.get(&id, VERSION))).await {
        let error = outcome.unwrap_err();
        assert_eq!(
            error.to_string(),
            "AADSTS7000215: could not sign in: Invalid client secret ***."
        );
        assert_eq!(error.class(), Class::NeedsUser);
        assert!(error.remedy().contains("current client secret"));
        assert!(error.retry_after() > Some(Duration::from_secs(60)));
    }
    assert_eq!(mock.logins.seen().len(), 1);
    assert!(mock.arm.seen().is_empty());
}

#[tokio::test]
async fn a_malformed_login_response_is_a_transient_error() {
    let mock = MockAzure::start().await;
    let client = mock.client();
    let replies = [
        Reply::new(503, "<html>Unavailable</html>"),
        Reply::new(200, "<html>Sign in to the network</html>"),
        Reply::new(200, json!({})),
        Reply::new(
            200,
            json!({"access_token": "issued", "expires_in": i64::MAX}),
        ),
        Reply::new(200, json!({"access_token": "issued", "expires_in": -5})),
        Reply::new(
            200,
            json!({"access_token": "issued\r\n", "expires_in": 3600}),
        ),
        Reply::new(200, json!({"expires_in": "issued"})),
    ];
    for (number, reply) in (1..).zip(replies) {
        mock.logins.push(reply);
        let error = client
            .token(&format!("{number}/.default"))
            .await
            .unwrap_err();
        assert_eq!(error.class(), Class::RetrySoon, "{number}: {error}");
        assert!(!error.message().contains("issued"));
        assert_eq!(mock.logins.seen().len(), number);
    }
}

#[tokio::test]
async fn a_rejected_token_is_replaced() {
    let mock = MockAzure::start().await;
    let client = mock.client();
    mock.arm.push(refusal(401, "ExpiredAuthenticationToken"));

    assert_eq!(
        client.get(&vnet(), VERSION).await.unwrap_err().class(),
        Class::RetrySoon
    );
    client.get(&vnet(), VERSION).await.unwrap();
    assert_eq!(mock.arm.last().header("authorization"), "Bearer token-2");
}
