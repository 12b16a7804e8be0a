//! The single port through which other pods connect. It forwards only to this pod's loopback.
//!
//! `CONNECT 127.0.0.1:<port>` is tunnelled to that port, which is how a kubeconfig with `proxy-url`
//! reaches a simulated cluster. Anything else goes to the simulator, which refuses all hosts except
//! Azure's.

use std::convert::Infallible;
use std::net::Ipv4Addr;

use tokio::io::{self, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;

const LONGEST_HEAD: u64 = 16 << 10;
const OPEN: &[u8] = b"HTTP/1.1 200 OK\r\n\r\n";
const CLOSED: &[u8] = b"HTTP/1.1 502 Bad Gateway\r\nContent-Length: 0\r\n\r\n";

/// `simulator` is the loopback port of the simulator's proxy.
pub(super) async fn serve(mut listener: TcpListener, simulator: u16) -> Infallible {
    let mut connections = JoinSet::new();
    loop {
        tokio::select! {
            (stream, _) = axum::serve::Listener::accept(&mut listener) => {
                connections.spawn(forward(stream, simulator));
            }
            Some(ended) = connections.join_next() => {
                if let Ok(Err(error)) = ended {
                    tracing::debug!("a connection through the gateway broke: {error}");
                }
            }
        }
    }
}

async fn forward(client: TcpStream, simulator: u16) -> io::Result<()> {
    client.set_nodelay(true)?;
    let mut client = BufReader::new(client);
    let (mut head, mut rest) = (Vec::new(), (&mut client).take(LONGEST_HEAD));
    while rest.read_until(b'\n', &mut head).await? > "\r\n".len() {}

    let port = loopback_port(&head);
    let server = TcpStream::connect((Ipv4Addr::LOCALHOST, port.unwrap_or(simulator))).await;
    let Ok(mut server) = server else {
        return client.write_all(CLOSED).await;
    };
    server.set_nodelay(true)?;
    match port {
        Some(_) => client.write_all(OPEN).await?,
        None => server.write_all(&head).await?,
    }
    let copied = io::copy_bidirectional(&mut client, &mut server).await;
    copied.map(drop)
}

fn loopback_port(head: &[u8]) -> Option<u16> {
    let rest = str::from_utf8(head.strip_prefix(b"CONNECT 127.0.0.1:")?).ok()?;
    rest.split_once(' ')?.0.parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    async fn listen() -> (TcpListener, u16) {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let port = listener.local_addr().unwrap().port();
        (listener, port)
    }

    /// A server that sends its name, and then all that it received.
    async fn echo(name: &'static str) -> u16 {
        let (listener, port) = listen().await;
        tokio::spawn(async move {
            while let Ok((mut stream, _)) = listener.accept().await {
                let mut text = name.to_owned();
                stream.read_to_string(&mut text).await.unwrap();
                stream.write_all(text.as_bytes()).await.unwrap();
            }
        });
        port
    }

    #[tokio::test]
    async fn only_loopback_is_tunnelled_and_the_rest_is_left_to_the_simulator() {
        let (listener, gateway) = listen().await;
        tokio::spawn(serve(listener, echo("simulator: ").await));
        let cluster = echo("cluster: ").await;
        let ask = async |request: &str| {
            let mut stream = TcpStream::connect(("127.0.0.1", gateway)).await.unwrap();
            stream.write_all(request.as_bytes()).await.unwrap();
            stream.shutdown().await.unwrap();
            let mut answer = String::new();
            stream.read_to_string(&mut answer).await.unwrap();
            answer
        };

        let tunnel = format!("CONNECT 127.0.0.1:{cluster} HTTP/1.1\r\nHost: x\r\n\r\nhello");
        assert_eq!(ask(&tunnel).await, "HTTP/1.1 200 OK\r\n\r\ncluster: hello");
        for other in [
            "CONNECT example.invalid:443 HTTP/1.1\r\n\r\n",
            "CONNECT 127.0.0.1:1@example.invalid:443 HTTP/1.1\r\n\r\n",
            "POST /control HTTP/1.1\r\n\r\n{}",
        ] {
            assert_eq!(ask(other).await, format!("simulator: {other}"));
        }
    }
}
