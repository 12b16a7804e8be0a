//! One certificate for Azure's hosts and for loopback.

use std::sync::Arc;

use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa,
    KeyPair, KeyUsagePurpose,
};
use rustls_pki_types::pem::PemObject;
use rustls_pki_types::{CertificateDer, PrivateKeyDer};
use serde::{Deserialize, Serialize};
use tokio_rustls::TlsAcceptor;

use crate::folder::{self, AUTHORITY_CERTIFICATE, Folder};
use crate::{Cloud, Error};

const FILE: &str = "tls.json";

/// The CA's private key is discarded, so a client that trusts the CA trusts only this server.
#[derive(Serialize, Deserialize)]
struct Pems {
    authority: String,
    certificate: String,
    key: String,
}

#[expect(
    deprecated,
    reason = "aws-lc would need more than a C compiler to build"
)]
pub(crate) fn crypto() -> rustls::crypto::CryptoProvider {
    rustls::crypto::ring::default_provider()
}

/// Returns the TLS acceptor, and the CA certificate as PEM.
pub(super) fn acceptor(folder: &Folder) -> Result<(TlsAcceptor, String), Error> {
    let pems: Pems = folder.load_or_create(FILE, || generate().map_err(Error::serve))?;
    folder::replace(
        &folder.private(AUTHORITY_CERTIFICATE),
        pems.authority.as_bytes(),
    )?;
    let damaged = |error| Error::damaged(&folder.private(FILE), error);
    let certificate =
        CertificateDer::from_pem_slice(pems.certificate.as_bytes()).map_err(damaged)?;
    let key = PrivateKeyDer::from_pem_slice(pems.key.as_bytes()).map_err(damaged)?;
    let config = rustls::ServerConfig::builder_with_provider(Arc::new(crypto()))
        .with_safe_default_protocol_versions()
        .and_then(|builder| {
            builder
                .with_no_client_auth()
                .with_single_cert(vec![certificate], key)
        })
        .map_err(Error::serve)?;
    Ok((TlsAcceptor::from(Arc::new(config)), pems.authority))
}

fn generate() -> Result<Pems, rcgen::Error> {
    let new_key = || KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256);
    let mut authority = CertificateParams::default();
    let name = format!("capz simulator authority {}", crate::digest::guid());
    authority.distinguished_name.push(DnType::CommonName, name);
    authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
    let authority = CertifiedIssuer::self_signed(authority, new_key()?)?;

    let hosts = Cloud::ALL
        .into_iter()
        .flat_map(|cloud| [cloud.login_host(), cloud.arm_host()]);
    let hosts: Vec<_> = hosts
        .chain(["localhost", "127.0.0.1"])
        .map(str::to_owned)
        .collect();
    let mut server = CertificateParams::new(hosts)?;
    server
        .distinguished_name
        .push(DnType::CommonName, "capz simulator");
    server.extended_key_usages = vec![ExtendedKeyUsagePurpose::ServerAuth];
    // Python requires this extension from 3.13 on.
    server.use_authority_key_identifier_extension = true;
    let key = new_key()?;
    Ok(Pems {
        certificate: server.signed_by(&key, &authority)?.pem(),
        authority: authority.pem(),
        key: key.serialize_pem(),
    })
}
