//! A kubelet that does nothing but forward a port to the pods of etcd and the API server.

use std::error::Error;
use std::sync::Arc;

use parking_lot::Mutex;
use rcgen::{CertificateParams, DnType, KeyPair};
use rustls::ServerConfig;
use rustls::pki_types::PrivateKeyDer;
use tokio::io::{
    self, AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader,
};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinSet;
use tokio_rustls::TlsAcceptor;

use super::members::{self, Members};

type Outcome<T = ()> = Result<T, Box<dyn Error + Send + Sync>>;

const UPGRADE: &[u8] = b"HTTP/1.1 101 Switching Protocols\r\nConnection: Upgrade\r\n\
    Upgrade: SPDY/3.1\r\nX-Stream-Protocol-Version: portforward.k8s.io\r\n\r\n";
const REFUSAL: &[u8] = b"HTTP/1.1 404 Not Found\r\nContent-Length: 0\r\n\r\n";

/// The first 32-bit word of each SPDY/3 control frame. In a data frame, that word is the stream ID.
const SYN_STREAM: u32 = 0x8003_0001;
const SYN_REPLY: u32 = 0x8003_0002;
const PING: u32 = 0x8003_0006;
const GO_AWAY: u32 = 0x8003_0007;
/// The ID of the data stream. A client opens the error stream first, and this one second.
const DATA_STREAM: u32 = 3;
/// The zlib header. All header blocks of a connection form one zlib stream.
const ZLIB: [u8; 2] = [0x78, 0x01];
/// A SPDY header block with no headers, as an uncompressed deflate block followed by a sync flush.
const NO_HEADERS: [u8; 14] = [0, 4, 0, 0xfb, 0xff, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff];

/// Starts the kubelet's server, and returns its port.
pub(super) async fn start(members: Arc<Mutex<Members>>, tasks: &mut JoinSet<()>) -> Outcome<u16> {
    let mut listener = TcpListener::bind("127.0.0.1:0").await?;
    let (port, tls) = (listener.local_addr()?.port(), acceptor()?);
    tasks.spawn(async move {
        let mut connections = JoinSet::new();
        loop {
            tokio::select! {
                (stream, _) = axum::serve::Listener::accept(&mut listener) => {
                    connections.spawn(serve(stream, tls.clone(), members.clone()));
                }
                Some(Ok(Err(error))) = connections.join_next() => {
                    tracing::debug!("a forwarded connection ended: {error}");
                }
            }
        }
    });
    Ok(port)
}

/// No client verifies this certificate. The control plane provider only reads the API server's
/// certificate expiry from it.
fn acceptor() -> Outcome<TlsAcceptor> {
    let (key, mut params) = (KeyPair::generate()?, CertificateParams::default());
    params
        .distinguished_name
        .push(DnType::CommonName, "kube-apiserver");
    let chain = vec![params.self_signed(&key)?.der().clone()];
    let mut config = ServerConfig::builder_with_provider(capz_runtime::serve::crypto().into())
        .with_safe_default_protocol_versions()?
        .with_no_client_auth()
        .with_single_cert(chain, PrivateKeyDer::Pkcs8(key.serialize_der().into()))?;
    config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
    Ok(Arc::new(config).into())
}

async fn serve(stream: TcpStream, tls: TlsAcceptor, members: Arc<Mutex<Members>>) -> Outcome {
    stream.set_nodelay(true)?;
    let mut stream = BufReader::new(tls.accept(stream).await?);
    let mut head = String::new();
    while (&mut stream).take(4096).read_line(&mut head).await? > "\r\n".len() {}
    let path = head.split(' ').nth(1).unwrap_or_default();
    if !path.starts_with("/portForward/kube-system/") {
        return Ok(stream.write_all(REFUSAL).await?);
    }
    stream.write_all(UPGRADE).await?;
    stream.flush().await?;

    let (tunnel, pod) = io::duplex(1 << 16);
    let pod = async {
        members::serve(tls.accept(pod).await?, &members)
            .await
            .map_err(Into::into)
    };
    tokio::try_join!(forward(stream, tunnel), pod).map(drop)
}

/// Carries the data stream of a SPDY connection to the pod and back.
async fn forward(client: impl AsyncRead + AsyncWrite, pod: impl AsyncRead + AsyncWrite) -> Outcome {
    let ((mut from_client, mut to_client), (mut from_pod, mut to_pod)) =
        (io::split(client), io::split(pod));
    let (frames, mut outgoing) = mpsc::unbounded_channel::<(u32, Vec<u8>)>();
    let inward = async {
        let mut opening = ZLIB.as_slice();
        loop {
            let word = from_client.read_u32().await?;
            let mut body = vec![0; (from_client.read_u32().await? & 0xff_ffff) as usize];
            from_client.read_exact(&mut body).await?;
            match word {
                SYN_STREAM => {
                    let stream = body.get(..4).unwrap_or_default();
                    frames.send((
                        SYN_REPLY,
                        [stream, std::mem::take(&mut opening), &NO_HEADERS].concat(),
                    ))?;
                }
                PING => frames.send((PING, body))?,
                DATA_STREAM => to_pod.write_all(&body).await?,
                GO_AWAY => return Outcome::Ok(()),
                _ => {}
            }
        }
    };
    let outward = async {
        loop {
            let mut data = Vec::with_capacity(1 << 14);
            let (word, body) = tokio::select! {
                Some(frame) = outgoing.recv() => frame,
                read = from_pod.read_buf(&mut data) => match read? {
                    0 => return Outcome::Ok(()),
                    _ => (DATA_STREAM, data),
                },
            };
            let length = u32::try_from(body.len())?;
            to_client
                .write_all(&[&word.to_be_bytes(), &length.to_be_bytes(), &body[..]].concat())
                .await?;
            to_client.flush().await?;
        }
    };
    tokio::select! {
        ended = inward => ended,
        ended = outward => ended,
    }
}
