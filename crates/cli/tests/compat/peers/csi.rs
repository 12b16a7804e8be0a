//! The three calls of the Container Storage Interface that a provisioner and an attacher make.

use std::collections::HashMap;

use bytes::{BufMut, Bytes};
use prost::Message;

#[derive(Clone, Message)]
struct Empty {}

#[derive(Clone, Message)]
struct Capability {
    #[prost(message, tag = 2)]
    mount: Option<Empty>,
    #[prost(message, tag = 3)]
    access_mode: Option<Number>,
}

/// An access mode, or the least size of a capacity range.
#[derive(Clone, Message)]
struct Number {
    #[prost(int64, tag = 1)]
    value: i64,
}

#[derive(Clone, Message)]
struct Topology {
    #[prost(map = "string, string", tag = 1)]
    segments: HashMap<String, String>,
}

#[derive(Message)]
struct Placement {
    #[prost(message, repeated, tag = 1)]
    requisite: Vec<Topology>,
}

#[derive(Message)]
struct CreateVolume {
    #[prost(string, tag = 1)]
    name: String,
    #[prost(message, tag = 2)]
    capacity: Option<Number>,
    #[prost(message, repeated, tag = 3)]
    capabilities: Vec<Capability>,
    #[prost(map = "string, string", tag = 4)]
    parameters: HashMap<String, String>,
    #[prost(message, tag = 7)]
    placement: Option<Placement>,
}

#[derive(Message)]
struct Created {
    #[prost(message, tag = 1)]
    volume: Option<Volume>,
}

#[derive(Message)]
struct Volume {
    #[prost(string, tag = 2)]
    id: String,
}

/// Without a capability, this is also the request to detach.
#[derive(Message)]
struct Attachment {
    #[prost(string, tag = 1)]
    volume: String,
    #[prost(string, tag = 2)]
    node: String,
    #[prost(message, tag = 3)]
    capability: Option<Capability>,
}

/// A file system that one Node may write.
const SINGLE_WRITER: Capability = Capability {
    mount: Some(Empty {}),
    access_mode: Some(Number { value: 1 }),
};

/// A driver's controller on a loopback port. An error is its message.
pub(super) struct Controller(pub(super) u16);

impl Controller {
    /// Returns the volume's ID.
    pub(super) async fn create(
        &self,
        name: &str,
        zone: &str,
        parameters: HashMap<String, String>,
    ) -> Result<String, String> {
        let segments = [(
            "topology.disk.csi.azure.com/zone".to_owned(),
            zone.to_owned(),
        )]
        .into();
        let request = CreateVolume {
            name: name.to_owned(),
            capacity: Some(Number { value: 8 << 30 }),
            capabilities: vec![SINGLE_WRITER],
            parameters,
            placement: Some(Placement {
                requisite: vec![Topology { segments }],
            }),
        };
        let answer = self.call("CreateVolume", request).await?;
        Ok(Created::decode(answer).unwrap().volume.unwrap().id)
    }

    pub(super) async fn set_attached(
        &self,
        volume: &str,
        node: &str,
        is_attached: bool,
    ) -> Result<(), String> {
        let method = if is_attached {
            "ControllerPublishVolume"
        } else {
            "ControllerUnpublishVolume"
        };
        let request = Attachment {
            volume: volume.to_owned(),
            node: node.to_owned(),
            capability: is_attached.then_some(SINGLE_WRITER),
        };
        self.call(method, request).await.map(drop)
    }

    async fn call(&self, method: &str, message: impl Message) -> Result<Bytes, String> {
        let stream = tokio::net::TcpStream::connect(("127.0.0.1", self.0)).await;
        let (mut client, connection) = h2::client::handshake(stream.unwrap()).await.unwrap();
        tokio::spawn(connection);
        let request = http::Request::post(format!("http://driver/csi.v1.Controller/{method}"));
        let request = request
            .header("content-type", "application/grpc")
            .body(())
            .unwrap();
        let (answer, mut sending) = client.send_request(request, false).unwrap();
        let mut frame = vec![0];
        frame.put_u32(message.encoded_len() as u32);
        frame.extend(message.encode_to_vec());
        sending.send_data(frame.into(), true).unwrap();

        let (head, mut body) = answer.await.unwrap().into_parts();
        if let Some(problem) = head.headers.get("grpc-message") {
            return Err(problem.to_str().unwrap().to_owned());
        }
        Ok(body.data().await.unwrap().unwrap().slice(5..))
    }
}
