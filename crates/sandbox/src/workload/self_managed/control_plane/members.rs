//! The membership calls of etcd's gRPC API, for a cluster that is always healthy and holds no data.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use h2::RecvStream;
use h2::server::SendResponse;
use http::header::CONTENT_TYPE;
use http::{HeaderMap, HeaderValue, Request, Response};
use parking_lot::Mutex;
use tokio::io::{AsyncRead, AsyncWrite};

/// The length of a gRPC message's prefix: a compression flag and the message length.
const PREFIX: usize = 5;

#[derive(Default)]
pub(super) struct Members {
    /// The names of the Nodes, by member ID.
    names: BTreeMap<u64, String>,
    /// The IDs of members that were removed from etcd, although their machines still run.
    removed: BTreeSet<u64>,
    last_id: u64,
    leader: u64,
}

impl Members {
    /// Adds and drops members so that there is one for each of these Nodes.
    pub(super) fn follow(&mut self, nodes: &BTreeSet<String>) {
        self.names.retain(|_, name| nodes.contains(name));
        for node in nodes {
            if !self.names.values().any(|name| name == node) {
                self.last_id += 1;
                self.names.insert(self.last_id, node.clone());
            }
        }
    }

    /// Answers a call. Request and response are encoded as protobuf. Returns `None` for an unknown
    /// method.
    fn answer(&mut self, method: &str, request: &[u8]) -> Option<Vec<u8>> {
        // The requests that matter have one field, a member's ID.
        let groups = request.iter().skip(1).take(10).rev();
        let id = groups.fold(0, |id, byte| id << 7 | u64::from(byte & 0x7f));
        let present = || {
            self.names
                .iter()
                .filter(|(id, _)| !self.removed.contains(id))
        };
        let mut answer = nested(1, &[]);
        match method {
            "Status" => {
                let leader = present().max_by_key(|(id, _)| **id == self.leader);
                self.leader = leader.map_or(0, |(id, _)| *id);
                answer.extend(number(4, self.leader));
            }
            "MemberList" => {
                for (id, name) in present() {
                    answer.extend(nested(
                        2,
                        &[number(1, *id), nested(2, name.as_bytes())].concat(),
                    ));
                }
            }
            "MemberRemove" => drop(self.removed.insert(id)),
            "MoveLeader" => self.leader = id,
            "Alarm" => {}
            _ => return None,
        }
        Some(answer)
    }
}

fn number(field: u8, value: u64) -> Vec<u8> {
    [vec![field << 3], varint(value)].concat()
}

fn nested(field: u8, content: &[u8]) -> Vec<u8> {
    [
        &[field << 3 | 2][..],
        &varint(content.len() as u64),
        content,
    ]
    .concat()
}

fn varint(value: u64) -> Vec<u8> {
    match value {
        ..0x80 => vec![value as u8],
        _ => [vec![value as u8 | 0x80], varint(value >> 7)].concat(),
    }
}

pub(super) async fn serve(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    members: &Mutex<Members>,
) -> Result<(), h2::Error> {
    let (mut connection, mut calls) = (
        h2::server::handshake(stream).await?,
        FuturesUnordered::new(),
    );
    loop {
        tokio::select! {
            accepted = connection.accept() => match accepted.transpose()? {
                Some((request, response)) => calls.push(call(request, response, members)),
                None => return Ok(()),
            },
            Some(ended) = calls.next() => ended?,
        }
    }
}

async fn call(
    mut request: Request<RecvStream>,
    mut response: SendResponse<Bytes>,
    members: &Mutex<Members>,
) -> Result<(), h2::Error> {
    let mut body = Vec::new();
    while let Some(chunk) = request.body_mut().data().await {
        body.extend(chunk?);
    }
    let method = request.uri().path().rsplit('/').next().unwrap_or_default();
    let answer = members
        .lock()
        .answer(method, body.get(PREFIX..).unwrap_or_default());

    let mut head = Response::new(());
    head.headers_mut()
        .insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
    let mut stream = response.send_response(head, false)?;
    if let Some(message) = &answer {
        let length = (message.len() as u32).to_be_bytes();
        stream.send_data([&[0][..], &length, message].concat().into(), false)?;
    }
    // "OK" and "unimplemented".
    let status = if answer.is_some() { "0" } else { "12" };
    let mut trailers = HeaderMap::new();
    trailers.insert("grpc-status", HeaderValue::from_static(status));
    stream.send_trailers(trailers)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_removed_member_stays_removed_and_loses_leadership() {
        let nodes = BTreeSet::from(["a".to_owned(), "b".to_owned()]);
        let mut members = Members {
            last_id: 299,
            ..Members::default()
        };
        members.follow(&nodes);
        // IDs 300 and 301 take two bytes.
        members.answer("MoveLeader", &[0x08, 0xac, 0x02]);
        assert_eq!(
            members.answer("Status", &[]).unwrap(),
            [0x0a, 0, 0x20, 0xac, 0x02]
        );

        members.answer("MemberRemove", &[0x08, 0xac, 0x02]);
        members.follow(&nodes);
        assert_eq!(
            members.answer("Status", &[]).unwrap(),
            [0x0a, 0, 0x20, 0xad, 0x02]
        );
        let only_b = [0x0a, 0, 0x12, 6, 0x08, 0xad, 0x02, 0x12, 1, b'b'];
        assert_eq!(members.answer("MemberList", &[]).unwrap(), only_b);
        assert_eq!(members.answer("Range", &[]), None);
    }
}
