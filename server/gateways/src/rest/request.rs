//! A request's parameters and body.

use std::io::Read;
use std::sync::Arc;

use axum::body::{Body, BodyDataStream, HttpBody};
use axum::http::StatusCode;
use axum::http::header::{CONTENT_ENCODING, EXPECT};
use axum::http::request::Parts;
use bytes::Bytes;
use flate2::read::MultiGzDecoder;
use futures::StreamExt;
use memchr::memchr_iter;
use prost::Message;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use widecol_client::Client;
use widecol_proto::access::Principal;
use widecol_transport::{Account, Fields, Meter};

use super::media::MediaType;
use super::path::{self, KeyEncoding, RowSpec};
use super::refusal::{Refusal, Result, bad_request, malformed, too_large};
use crate::common::routing::{LINGER, RoutingGateway};

/// The memory that one member of a body takes once it is decoded and on its way to a region.
const MEMBER_BYTES: usize = 160;
/// The depth of the most deeply nested protobuf model.
const PROTOBUF_LEVELS: usize = 3;

pub struct Request {
    pub gateway: Arc<RoutingGateway>,
    pub caller: Principal,
    pub client: Client,
    pub account: Arc<Account>,
    pub head: Parts,
}

/// A request's body, with a reservation for the memory of everything that is made from it.
pub struct Upload {
    pub bytes: Bytes,
    pub weight_bytes: usize,
    media: MediaType,
    _meter: Meter,
}

impl Request {
    pub async fn new(gateway: Arc<RoutingGateway>, mut head: Parts) -> Result<Self> {
        let account = head
            .extensions
            .remove()
            .expect("a node serves only what `Connections` has accepted");
        let caller = head
            .extensions
            .remove()
            .expect("the node's guard has let it in");
        Ok(Self {
            client: gateway.client(&caller).await?,
            caller,
            gateway,
            account,
            head,
        })
    }

    pub fn parameters(&self, name: &str) -> Vec<Bytes> {
        let query = self.head.uri.query().unwrap_or("");
        let mut values = Vec::new();
        for pair in query.split('&') {
            let (key, value) = pair.split_once('=').unwrap_or((pair, ""));
            if key == name {
                values.push(path::decode(value));
            }
        }
        values
    }

    /// Returns the first value of a query parameter that is not empty.
    pub fn parameter(&self, name: &str) -> Option<Bytes> {
        self.parameters(name)
            .into_iter()
            .find(|value| !value.is_empty())
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.parameter(name)
            .map(|digits| path::number(name, &digits))
            .transpose()
    }

    pub fn flag(&self, name: &str) -> Option<bool> {
        self.parameter(name)
            .map(|word| word.eq_ignore_ascii_case(b"true"))
    }

    pub fn header(&self, name: &str) -> Option<&[u8]> {
        self.head.headers.get(name).map(|value| value.as_bytes())
    }

    pub fn key_encoding(&self) -> Result<KeyEncoding> {
        KeyEncoding::named(self.header("encoding").or(self.parameter("e").as_deref()))
    }

    pub fn row_spec(&self, segments: &[&str]) -> Result<RowSpec> {
        self.key_encoding()?
            .row_spec(segments.iter().map(|segment| segment.as_bytes()))
    }

    pub fn accepted(&self, offers: &[MediaType]) -> Result<MediaType> {
        MediaType::accepted(&self.head.headers, offers)
    }

    pub fn reply_meter(&self) -> Meter {
        self.gateway.reply_meter(&self.account)
    }

    /// Reads the body, which must have one of the offered media types.
    pub async fn upload(&self, body: Body, offers: &[MediaType]) -> Result<Upload> {
        let announced_bytes = body.size_hint().lower() as usize;
        let mut chunks = body.into_data_stream();
        let upload = self.receive(&mut chunks, announced_bytes, offers).await;
        if upload.is_err() && !self.head.headers.contains_key(EXPECT) {
            // Discard the rest of the body. Otherwise the connection would be reset, and a client
            // that is still sending would not see the refusal.
            tokio::spawn(timeout(LINGER, discard(chunks)));
        }
        upload
    }

    async fn receive(
        &self,
        chunks: &mut BodyDataStream,
        announced_bytes: usize,
        offers: &[MediaType],
    ) -> Result<Upload> {
        let media = MediaType::sent(&self.head.headers, offers)?;
        let mut meter = self.gateway.request_meter(&self.account);

        // The bytes count twice, because they are copied once more when they are passed on.
        meter
            .cover(announced_bytes.saturating_mul(2))
            .await
            .map_err(too_large)?;
        let mut bytes = Vec::with_capacity(announced_bytes);
        let transfer = self.account.begin_transfer();
        while let Some(chunk) = chunks.next().await {
            let chunk = chunk.map_err(|cause| bad_request(cause.to_string()))?;
            let size_bytes = bytes.len() + chunk.len();
            meter.cover(2 * size_bytes).await.map_err(too_large)?;
            bytes.extend_from_slice(&chunk);
        }
        drop(transfer);
        if self.is_gzipped()? {
            bytes = inflate(&bytes, &mut meter).await?;
        }

        // Reserve memory for the decoded model before it is made.
        let members = match media {
            MediaType::Json | MediaType::Xml => count_members(&bytes),
            MediaType::Protobuf(_) => count_fields(&bytes, PROTOBUF_LEVELS),
            MediaType::Text | MediaType::Raw => 0,
        };
        let weight_bytes = 2 * bytes.len() + members * MEMBER_BYTES;
        meter.cover(weight_bytes).await.map_err(too_large)?;
        Ok(Upload {
            bytes: bytes.into(),
            weight_bytes,
            media,
            _meter: meter,
        })
    }

    fn is_gzipped(&self) -> Result<bool> {
        let Some(encoding) = self.head.headers.get(CONTENT_ENCODING) else {
            return Ok(false);
        };
        match &encoding.as_bytes().to_ascii_lowercase()[..] {
            b"identity" => Ok(false),
            b"gzip" => Ok(true),
            _ => Err(Refusal::new(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "Content-Encoding must be gzip or identity",
            )),
        }
    }
}

async fn discard(mut chunks: BodyDataStream) {
    while let Some(Ok(_)) = chunks.next().await {}
}

/// Decompresses in small steps and reserves each, because a small body can inflate hugely.
async fn inflate(gzipped: &[u8], meter: &mut Meter) -> Result<Vec<u8>> {
    const STEP_BYTES: u64 = 64 << 10;
    let mut decoder = MultiGzDecoder::new(gzipped);
    let mut bytes = Vec::new();
    loop {
        let step = (&mut decoder).take(STEP_BYTES).read_to_end(&mut bytes);
        let added_bytes =
            step.map_err(|cause| bad_request(format!("the body is not gzip: {cause}")))?;
        if added_bytes == 0 {
            return Ok(bytes);
        }
        let size_bytes = gzipped.len() + bytes.len();
        meter.cover(2 * size_bytes).await.map_err(too_large)?;
        tokio::task::yield_now().await;
    }
}

/// Estimates the number of members in JSON or XML from their punctuation.
fn count_members(text: &[u8]) -> usize {
    // Each count of a single byte uses the processor's vector instructions.
    let count = |&byte| memchr_iter(byte, text).count();
    b",<=[".iter().map(count).sum()
}

fn count_fields(message: &[u8], levels: usize) -> usize {
    let mut count = 0;
    for (_, inner) in Fields::of(message) {
        count += 1;
        if levels > 1 {
            count += count_fields(inner, levels - 1);
        }
    }
    count
}

impl Upload {
    pub fn media(&self) -> MediaType {
        self.media
    }

    pub fn model<M: Message + Default + DeserializeOwned>(&self) -> Result<M> {
        let model = match self.media {
            MediaType::Json => {
                serde_json::from_slice(&self.bytes).map_err(|cause| cause.to_string())
            }
            MediaType::Xml => {
                quick_xml::de::from_reader(&self.bytes[..]).map_err(|cause| cause.to_string())
            }
            _ => M::decode(self.bytes.clone()).map_err(|cause| cause.to_string()),
        };
        model.map_err(|cause| malformed(self.media.name(), &cause))
    }
}
