//! As much of ZooKeeper as HBase's clients need in order to find a cluster: three znodes, to be read.
//!
//! They never change, as each node names itself. So no watch ever fires, and a session is nothing but its number.
//! They hold only the cluster's id and the node's address, and so are open to anyone.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::timeout;
use widecol_hbase::frame::{PROTOBUF_MAGIC, put_string, take_string};
use widecol_hbase::wire::{MetaServer, OneServer, RegionState, ServerName, Text};
use widecol_regionserver::Account;

use crate::Backend;
use crate::frames::Frames;

pub const HEALTH_CHECK: &[u8; 4] = b"ruok";
const MAX_REQUEST_BYTES: usize = 64 << 10;
/// A client leaves a frozen node after two thirds of its session's timeout.
const SESSION_TIMEOUTS_MS: (i32, i32) = (2000, 12_000);
/// A live client pings every few seconds.
const SILENCE: Duration = Duration::from_secs(120);
const LEAVES: [&str; 3] = ["hbaseid", "master", "meta-region-server"];

const EXISTS: i32 = 3;
const GET_DATA: i32 = 4;
const GET_CHILDREN: i32 = 8;
const SYNC: i32 = 9;
const GET_CHILDREN_AND_STAT: i32 = 12;
const SASL: i32 = 102;
const CLOSE: i32 = -11;
/// Ping, add credentials, and set watches in two versions.
const WITHOUT_EFFECT: [i32; 4] = [11, 100, 101, 105];
/// The kinds of create, delete, set data, set ACL, multi and reconfigure.
const WRITES: [i32; 9] = [1, 15, 19, 21, 2, 5, 7, 14, 16];

#[derive(Clone, Copy)]
enum Refusal {
    Unimplemented = -6,
    NoNode = -101,
    AuthenticationFailed = -115,
    ReadOnly = -119,
}

struct Znode {
    data: Vec<u8>,
    children: &'static [&'static str],
}

struct Tree {
    cluster_id: String,
    server: ServerName,
}

pub async fn serve(
    backend: &Backend,
    socket: impl AsyncRead + AsyncWrite + Unpin,
    account: Arc<Account>,
) -> io::Result<()> {
    let (mut frames, mut first) = (Frames::new(socket, account), [0; 4]);
    frames.reader.read_exact(&mut first).await?;
    if first == *HEALTH_CHECK {
        frames.reader.write_all(b"imok").await?;
        return frames.reader.shutdown().await;
    }
    let request = frames.take(u32::from_be_bytes(first) as usize).await?;
    let cluster_id = || (backend.cluster_id)().ok_or_else(|| io::Error::other("the node is not ready"));
    let tree = Tree { cluster_id: crate::as_uuid(&cluster_id()?), server: ServerName::of(&backend.settings.address) };
    let (mut reply, mut is_last) = (open_session(request, backend.env.random.next_u64())?, false);
    loop {
        frames.reader.write_all(&[&(reply.len() as u32).to_be_bytes()[..], &reply].concat()).await?;
        frames.reader.flush().await?;
        if is_last {
            return frames.reader.shutdown().await;
        }
        let mut request = timeout(SILENCE, frames.next(MAX_REQUEST_BYTES)).await??;
        cluster_id()?;
        let (call, operation) = (request.try_get_i32()?, request.try_get_i32()?);
        let (code, body) =
            tree.answer(operation, request)?.map_or_else(|code| (code as i32, Vec::new()), |body| (0, body));
        // In the middle is the number of the last transaction, of which there are none.
        reply = [&call.to_be_bytes()[..], &[0; 8], &code.to_be_bytes(), &body].concat();
        is_last = operation == CLOSE;
    }
}

fn open_session(mut request: Bytes, random: u64) -> io::Result<Vec<u8>> {
    let (_version, _last_transaction) = (request.try_get_i32()?, request.try_get_i64()?);
    let (timeout_ms, session) = (request.try_get_i32()?, request.try_get_u64()?);
    let password = take_string(&mut request)?;
    let mut reply = vec![0; 4];
    reply.put_i32(timeout_ms.clamp(SESSION_TIMEOUTS_MS.0, SESSION_TIMEOUTS_MS.1));
    reply.put_u64(if session == 0 { random >> 1 | 1 } else { session });
    put_string(&mut reply, &password);
    // "Not read-only", or the client would look for a better server.
    reply.extend(request.first().map(|_| 0));
    Ok(reply)
}

impl Tree {
    fn answer(&self, operation: i32, mut request: Bytes) -> io::Result<Result<Vec<u8>, Refusal>> {
        let mut body = Vec::new();
        match operation {
            EXISTS | GET_DATA | GET_CHILDREN | GET_CHILDREN_AND_STAT => {
                let path = take_string(&mut request)?;
                return Ok(self
                    .find(&String::from_utf8_lossy(&path))
                    .map(|znode| znode.show(operation))
                    .ok_or(Refusal::NoNode));
            }
            SYNC => put_string(&mut body, &take_string(&mut request)?),
            SASL => return Ok(Err(Refusal::AuthenticationFailed)),
            _ if operation == CLOSE || WITHOUT_EFFECT.contains(&operation) => {}
            _ if WRITES.contains(&operation) => return Ok(Err(Refusal::ReadOnly)),
            _ => return Ok(Err(Refusal::Unimplemented)),
        }
        Ok(Ok(body))
    }

    /// Any `zookeeper.znode.parent` will do that has one level, or ends in a name with `hbase` in it.
    fn find(&self, path: &str) -> Option<Znode> {
        let is_parent =
            |path: &str| path.rsplit_once('/').is_some_and(|(above, name)| above.is_empty() || name.contains("hbase"));
        let (parent, name) = path.rsplit_once('/')?;
        let server = self.server.clone();
        let content = match name {
            _ if path == "/" => return Some(Znode { data: Vec::new(), children: &["hbase"] }),
            "hbaseid" if is_parent(parent) => Text { text: self.cluster_id.clone() }.encode_to_vec(),
            "master" if is_parent(parent) => OneServer { server }.encode_to_vec(),
            "meta-region-server" if is_parent(parent) => {
                MetaServer { server, state: RegionState::Open.into() }.encode_to_vec()
            }
            _ => return is_parent(path).then(|| Znode { data: Vec::new(), children: &LEAVES }),
        };
        // HBase begins with the name of the process that wrote the znode.
        let mut data = vec![0xff];
        put_string(&mut data, b"widecol");
        Some(Znode { data: [&data, &PROTOBUF_MAGIC[..], &content].concat(), children: &[] })
    }
}

impl Znode {
    fn show(&self, operation: i32) -> Vec<u8> {
        let mut body = Vec::new();
        if operation == GET_DATA {
            put_string(&mut body, &self.data);
        } else if operation != EXISTS {
            body.put_u32(self.children.len() as u32);
            self.children.iter().for_each(|child| put_string(&mut body, child.as_bytes()));
        }
        if operation != GET_CHILDREN {
            // Its statistics, of which the transactions, times, versions and owner are all 0.
            body.put_bytes(0, 52);
            body.put_u32(self.data.len() as u32);
            body.put_u32(self.children.len() as u32);
            body.put_u64(0);
        }
        body
    }
}
