//! Certificate authorities, one for each cluster.

use std::path::{Path, PathBuf};

use rcgen::{
    BasicConstraints, CertificateParams, DistinguishedName, DnType, ExtendedKeyUsagePurpose, IsCa,
    Issuer, KeyPair, KeyUsagePurpose,
};

use crate::error::{Action, Result};
use crate::files;

/// A certificate and its private key, as PEM.
pub(crate) struct Identity {
    pub(crate) certificate: String,
    pub(crate) key: String,
}

/// A certificate authority, stored in a folder together with a serving certificate that it issued.
pub(crate) struct Authority {
    dir: PathBuf,
    issuer: Issuer<'static, KeyPair>,
    pub(crate) certificate: String,
}

impl Authority {
    /// Opens the authority in `dir`, making one if there is none.
    pub(crate) fn open(dir: &Path) -> Result<Self> {
        let key = key_in(&dir.join("ca.key"))?;
        let mut params = CertificateParams::default();
        params.distinguished_name = subject("capz-sandbox-ca", None);
        params.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
        params.key_usages = vec![KeyUsagePurpose::KeyCertSign, KeyUsagePurpose::CrlSign];
        let file = dir.join("ca.crt");
        if !file.exists() {
            let certificate = params.self_signed(&key).action("make a certificate")?;
            files::write(&file, certificate.pem())?;
        }
        let authority = Self {
            dir: dir.to_owned(),
            issuer: Issuer::new(params, key),
            certificate: files::read(&file)?,
        };
        let server = authority.issue("localhost", None)?;
        files::write(&authority.file("tls.crt"), server.certificate)?;
        files::write(&authority.file("tls.key"), server.key)?;
        Ok(authority)
    }

    pub(crate) fn dir(&self) -> &Path {
        &self.dir
    }

    /// The path of `ca.crt`, `tls.crt`, `tls.key` or another file kept with them.
    pub(crate) fn file(&self, name: &str) -> PathBuf {
        self.dir.join(name)
    }

    /// Issues a certificate that is valid both for serving on loopback and for authenticating as
    /// `user`.
    pub(crate) fn issue(&self, user: &str, group: Option<&str>) -> Result<Identity> {
        let issue = || -> Result<_, rcgen::Error> {
            let mut params = CertificateParams::new(["127.0.0.1", "localhost"].map(String::from))?;
            params.distinguished_name = subject(user, group);
            params.use_authority_key_identifier_extension = true;
            params.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            params.extended_key_usages = vec![
                ExtendedKeyUsagePurpose::ServerAuth,
                ExtendedKeyUsagePurpose::ClientAuth,
            ];
            let key = new_key()?;
            Ok(Identity {
                certificate: params.signed_by(&key, &self.issuer)?.pem(),
                key: key.serialize_pem(),
            })
        };
        issue().action("make a certificate")
    }
}

/// The API server verifies a client's certificate at every request, which is slow with P-384.
fn new_key() -> Result<KeyPair, rcgen::Error> {
    KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256)
}

/// Reads the private key in `file`, making one if there is none.
pub(crate) fn key_in(file: &Path) -> Result<KeyPair> {
    if file.exists() {
        return KeyPair::from_pem(&files::read(file)?)
            .action(format_args!("read {}", file.display()));
    }
    let key = new_key().action("make a key")?;
    files::write(file, key.serialize_pem())?;
    Ok(key)
}

fn subject(user: &str, group: Option<&str>) -> DistinguishedName {
    let mut name = DistinguishedName::new();
    name.push(DnType::CommonName, user);
    if let Some(group) = group {
        name.push(DnType::OrganizationName, group);
    }
    name
}
