//! What a release consists of: a container image, and an archive of the command.

use std::path::Path;

use anyhow::Context;
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

use crate::build::{self, Build};

const VERSION: &str = env!("CARGO_PKG_VERSION");
const OCI: &str = "application/vnd.oci.image";
/// Where TLS libraries look on Debian, and so where they look in the image.
pub(crate) const ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";

pub(crate) fn publish_image(roots: &Path) -> anyhow::Result<()> {
    publish("capz-image.tar", &manager_image(roots)?)
}

pub(crate) fn manager_image(roots: &Path) -> anyhow::Result<Vec<u8>> {
    let roots = read(roots).context("name a bundle of CA certificates with --roots")?;
    let capz = read(&build::run(Build::Manager)?)?;
    let files: [File; _] = [("capz", 0o755, &capz), (&ROOTS[1..], 0o644, &roots)];
    let config = json!({"Entrypoint": ["/capz", "manager"], "User": "65532:65532"});
    image(&files, &config, Compression::default())
}

/// An OCI layout in a tar file. The same inputs give the same bytes.
pub(crate) fn image(
    files: &[File],
    config: &Value,
    compression: Compression,
) -> anyhow::Result<Vec<u8>> {
    let layer = tar(files)?;
    let config = json!({
        "architecture": architecture(),
        "os": "linux",
        "config": config,
        "rootfs": {"type": "layers", "diff_ids": [digest(&layer)]},
    });
    let (layer, config) = (gzip(&layer, compression)?, config.to_string().into_bytes());
    let manifest = json!({
        "schemaVersion": 2,
        "mediaType": format!("{OCI}.manifest.v1+json"),
        "config": descriptor("config.v1+json", &config),
        "layers": [descriptor("layer.v1.tar+gzip", &layer)],
    });
    let manifest = manifest.to_string().into_bytes();
    let mut entry = descriptor("manifest.v1+json", &manifest);
    entry["annotations"] = json!({"org.opencontainers.image.ref.name": format!("v{VERSION}")});
    let index = json!({"schemaVersion": 2, "manifests": [entry]}).to_string();

    let blobs = [&layer, &config, &manifest];
    let paths = blobs.map(|blob| format!("blobs/{}", digest(blob).replace(':', "/")));
    let mut files: Vec<File> = vec![
        ("oci-layout", 0o644, br#"{"imageLayoutVersion":"1.0.0"}"#),
        ("index.json", 0o644, index.as_bytes()),
    ];
    for (path, blob) in paths.iter().zip(blobs) {
        files.push((path, 0o644, blob));
    }
    tar(&files)
}

pub(crate) fn archive() -> anyhow::Result<()> {
    let capz = read(&build::run(Build::Portable)?)?;
    let texts = archived_texts()?;
    let mut files: Vec<File> = vec![("capz", 0o755, &capz)];
    files.extend(texts.iter().map(|(path, text)| (&**path, 0o644, &**text)));
    let files = tar(&files)?;
    let name = format!("capz-v{VERSION}-linux-{}.tar.gz", architecture());
    publish(&name, &gzip(&files, Compression::default())?)
}

/// The licence, and the examples that the manual names by their paths.
fn archived_texts() -> anyhow::Result<Vec<(String, Vec<u8>)>> {
    let root = crate::repository();
    let mut paths = vec!["LICENSE".to_owned()];
    for entry in std::fs::read_dir(root.join("templates"))? {
        paths.push(format!("templates/{}", entry?.file_name().display()));
    }
    paths.sort();
    let with_text = |path: String| read(&root.join(&path)).map(|text| (path, text));
    paths.into_iter().map(with_text).collect()
}

fn architecture() -> &'static str {
    match std::env::consts::ARCH {
        "x86_64" => "amd64",
        "aarch64" => "arm64",
        other => other,
    }
}

/// A path, a mode and the content.
type File<'a> = (&'a str, u32, &'a [u8]);

pub(crate) fn tar(files: &[File]) -> anyhow::Result<Vec<u8>> {
    let mut archive = tar::Builder::new(Vec::new());
    let mut append = |path: &Path, type_, mode, content: &[u8]| {
        let mut header = tar::Header::new_gnu();
        header.set_entry_type(type_);
        header.set_mode(mode);
        header.set_size(content.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        archive.append_data(&mut header, path, content)
    };
    // Folders are listed, so that their modes do not depend on who unpacks them.
    let folders = files
        .iter()
        .flat_map(|(path, ..)| Path::new(path).ancestors().skip(1));
    for folder in std::collections::BTreeSet::from_iter(folders.filter(|path| *path != "")) {
        append(folder, tar::EntryType::Directory, 0o755, &[])?;
    }
    for (path, mode, content) in files {
        append(Path::new(path), tar::EntryType::Regular, *mode, content)?;
    }
    Ok(archive.into_inner()?)
}

fn gzip(bytes: &[u8], compression: Compression) -> std::io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), compression);
    std::io::Write::write_all(&mut encoder, bytes)?;
    encoder.finish()
}

fn digest(bytes: &[u8]) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, bytes);
    let hex = String::from_iter(hash.as_ref().iter().map(|byte| format!("{byte:02x}")));
    format!("sha256:{hex}")
}

fn descriptor(media_type: &str, bytes: &[u8]) -> Value {
    json!({"mediaType": format!("{OCI}.{media_type}"), "digest": digest(bytes), "size": bytes.len()})
}

pub(crate) fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    std::fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

fn publish(name: &str, content: &[u8]) -> anyhow::Result<()> {
    let dir = build::target().join("dist");
    std::fs::create_dir_all(&dir)?;
    let file = dir.canonicalize()?.join(name);
    std::fs::write(&file, content).with_context(|| format!("cannot write {}", file.display()))?;
    println!("{}", file.display());
    Ok(())
}
