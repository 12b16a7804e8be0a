//! Signs client assertions with a certificate. The SDK's own support needs OpenSSL and cannot read PEM.

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD};
use jiff::Timestamp;
use p12_keystore::Pkcs12Archive;
use ring::digest::{SHA1_FOR_LEGACY_USE_ONLY, digest};
use ring::rand::SystemRandom;
use ring::signature::{RSA_PKCS1_SHA256, RsaKeyPair};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use serde_json::json;

use super::Principal;
use crate::{Error, Secret};

/// The longest life that Entra advises for an assertion.
const ASSERTION_SECONDS: i64 = 600;

/// An RSA key and its certificate chain, leaf first.
pub(super) struct Certificate {
    key: RsaKeyPair,
    chain: Vec<Vec<u8>>,
}

impl Certificate {
    /// Reads PEM or PKCS#12 on a blocking thread, since PKCS#12 key derivation is slow by design.
    pub(super) async fn load(data: Secret, password: Option<Secret>) -> Result<Self, Error> {
        tokio::task::spawn_blocking(move || Self::parse(data.expose(), password.as_ref()))
            .await
            .unwrap_or_else(|_| Err(unusable("cannot be read")))
    }

    fn parse(data: &[u8], password: Option<&Secret>) -> Result<Self, Error> {
        check_shape(data)?;
        let (key, mut chain) = if contains(data, b"-----BEGIN ") {
            from_pem(data)?
        } else {
            from_pkcs12(data, password)?
        };
        let key = RsaKeyPair::from_pkcs8(&key)
            .or_else(|_| RsaKeyPair::from_der(&key))
            .map_err(|_| unusable("has a key that is not RSA of 2,048 to 4,096 bits"))?;
        // A bundle may be in any order. The leaf is the certificate that contains our public key.
        let leaf = chain
            .iter()
            .position(|certificate| contains(certificate, key.public().as_ref()))
            .ok_or_else(|| unusable("has no certificate that matches its key"))?;
        chain[..=leaf].rotate_right(1);
        Ok(Self { key, chain })
    }

    /// A signed client assertion (a JWT) for `principal`. Entra finds an uploaded certificate by its
    /// thumbprint, but needs the chain for one that it trusts by subject and issuer.
    pub(super) fn assertion(
        &self,
        principal: &Principal,
        send_chain: bool,
    ) -> Result<String, Error> {
        let thumbprint = digest(&SHA1_FOR_LEGACY_USE_ONLY, &self.chain[0]);
        let mut header =
            json!({"alg": "RS256", "typ": "JWT", "x5t": URL_SAFE_NO_PAD.encode(thumbprint)});
        if send_chain {
            header["x5c"] = self.chain.iter().map(|der| STANDARD.encode(der)).collect();
        }
        let now = Timestamp::now().as_second();
        let claims = json!({
            "aud": format!("{}/{}/oauth2/v2.0/token", principal.authority, principal.tenant_id),
            "iss": principal.client_id,
            "sub": principal.client_id,
            "jti": uuid::Uuid::new_v4().to_string(),
            "iat": now,
            "nbf": now,
            "exp": now + ASSERTION_SECONDS,
        });
        let signed = [header, claims]
            .map(|part| URL_SAFE_NO_PAD.encode(part.to_string()))
            .join(".");
        let mut signature = vec![0; self.key.public().modulus_len()];
        let rng = SystemRandom::new();
        self.key
            .sign(&RSA_PKCS1_SHA256, &rng, signed.as_bytes(), &mut signature)
            .map_err(|_| unusable("has a key that cannot sign"))?;
        Ok(format!("{signed}.{}", URL_SAFE_NO_PAD.encode(signature)))
    }
}

/// A cheap check that refuses data that cannot be a key with its certificate.
pub(super) fn check_shape(data: &[u8]) -> Result<(), Error> {
    // An ASN.1 SEQUENCE with a two-byte, three-byte or indefinite length that starts with version 3.
    let pkcs12 = matches!(
        data,
        [0x30, 0x82, _, _, 2, 1, 3, ..]
            | [0x30, 0x83, _, _, _, 2, 1, 3, ..]
            | [0x30, 0x80, 2, 1, 3, ..]
    );
    if pkcs12 || contains(data, b"PRIVATE KEY-----") && contains(data, b"BEGIN CERTIFICATE-----") {
        return Ok(());
    }
    Err(unusable(
        "is neither PKCS#12 nor PEM with a private key and a certificate",
    ))
}

type KeyAndChain = (Vec<u8>, Vec<Vec<u8>>);

fn from_pem(data: &[u8]) -> Result<KeyAndChain, Error> {
    if contains(data, b"BEGIN ENCRYPTED PRIVATE KEY") || contains(data, b"Proc-Type: 4,ENCRYPTED") {
        return Err(unusable("has an encrypted PEM key"));
    }
    let key =
        PrivateKeyDer::from_pem_slice(data).map_err(|_| unusable("has no readable private key"))?;
    let chain = CertificateDer::pem_slice_iter(data)
        .map(|certificate| certificate.map(|der| der.to_vec()))
        .collect::<Result<_, _>>()
        .map_err(|_| unusable("is damaged PEM"))?;
    Ok((key.secret_der().to_vec(), chain))
}

fn from_pkcs12(data: &[u8], password: Option<&Secret>) -> Result<KeyAndChain, Error> {
    let password = password.and_then(Secret::expose_str).unwrap_or_default();
    let archive = Pkcs12Archive::from_pkcs12(data, password)
        .map_err(|_| unusable("is PKCS#12 that is damaged or has another password"))?;
    let key = archive.keys.first();
    let key = key.ok_or_else(|| unusable("has no private key"))?;
    let chain = archive.certs.iter().map(|bag| bag.cert.as_der().to_vec());
    Ok((key.key.as_der().to_vec(), chain.collect()))
}

fn contains(data: &[u8], part: &[u8]) -> bool {
    data.windows(part.len()).any(|window| window == part)
}

fn unusable(problem: &str) -> Error {
    Error::misconfigured(
        "InvalidCertificate",
        &format!("the identity's certificate data {problem}"),
        "provide an RSA key and its certificate as unencrypted PEM, or as PKCS#12 with its password",
    )
}
