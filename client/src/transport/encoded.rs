//! Requests in their encoded form.
//!
//! A request is encoded once, as soon as it is made. Its many small allocations are then freed
//! while they are still in the processor's cache, and each attempt only copies bytes. The `RetryId`
//! differs between attempts, so it is appended to the encoded request, which protobuf allows. The
//! field numbers here must match widecol/v1/data.proto.

use bytes::Bytes;
use prost::Message;
use prost::encoding::{WireType, encode_key, encode_varint, encoded_len_varint, message, uint64};
use widecol_proto::v1::call::Request;
use widecol_proto::v1::{
    DeleteRangeRequest, GetRequest, LoadRequest, MutateRequest, RetryId, ScanRequest,
};

/// The most that a call's id, its framing and its `RetryId` add to a request.
const ENVELOPE_BYTES: usize = 64;

/// The number of the field `Calls.calls`.
const CALLS_FIELD: u32 = 1;

// The numbers of the fields of `Call`.
const ID_FIELD: u32 = 1;
const GET_FIELD: u32 = 2;
const MUTATE_FIELD: u32 = 3;
const SCAN_FIELD: u32 = 4;
const DELETE_RANGE_FIELD: u32 = 5;
const LOAD_FIELD: u32 = 6;

// The numbers of the field `retry_id` in the requests that have one.
const MUTATE_RETRY_ID_FIELD: u32 = 5;
const DELETE_RANGE_RETRY_ID_FIELD: u32 = 4;

/// A request without its `RetryId`.
#[derive(Clone)]
pub struct EncodedRequest {
    /// The field of `Call` that holds this type of request.
    field: u32,
    /// The field of the request that holds its `RetryId`, if it is a write.
    retry_id_field: Option<u32>,
    bytes: Bytes,
}

impl EncodedRequest {
    /// The request must have no `retry_id`.
    pub fn of(request: &Request) -> Self {
        let (field, retry_id_field, bytes) = match request {
            Request::Get(get) => (GET_FIELD, None, get.encode_to_vec()),
            Request::Mutate(mutation) => (
                MUTATE_FIELD,
                Some(MUTATE_RETRY_ID_FIELD),
                mutation.encode_to_vec(),
            ),
            Request::Scan(scan) => (SCAN_FIELD, None, scan.encode_to_vec()),
            Request::DeleteRange(delete) => (
                DELETE_RANGE_FIELD,
                Some(DELETE_RANGE_RETRY_ID_FIELD),
                delete.encode_to_vec(),
            ),
            Request::Load(load) => (LOAD_FIELD, None, load.encode_to_vec()),
        };
        Self {
            field,
            retry_id_field,
            bytes: bytes.into(),
        }
    }

    /// Undoes `of`.
    pub fn decode(&self) -> Request {
        self.decode_with(None)
    }

    /// Returns the request as a server would receive it with this `retry_id`.
    pub fn decode_with(&self, retry_id: Option<&RetryId>) -> Request {
        let bytes = self.bytes.clone();
        let retry_id = retry_id.copied();
        let decoded = match self.field {
            GET_FIELD => GetRequest::decode(bytes).map(Request::Get),
            SCAN_FIELD => ScanRequest::decode(bytes).map(Request::Scan),
            MUTATE_FIELD => MutateRequest::decode(bytes).map(|mutation| {
                Request::Mutate(MutateRequest {
                    retry_id,
                    ..mutation
                })
            }),
            DELETE_RANGE_FIELD => DeleteRangeRequest::decode(bytes)
                .map(|delete| Request::DeleteRange(DeleteRangeRequest { retry_id, ..delete })),
            _ => LoadRequest::decode(bytes).map(Request::Load),
        };
        decoded.expect("it was encoded here")
    }

    /// An upper bound on the bytes that the request takes in a message.
    pub fn size_bytes(&self) -> usize {
        self.bytes.len() + ENVELOPE_BYTES
    }

    pub(super) fn into_bytes(self) -> Bytes {
        self.bytes
    }

    pub(super) fn is_load(&self) -> bool {
        self.field == LOAD_FIELD
    }

    pub(crate) fn takes_retry_id(&self) -> bool {
        self.retry_id_field.is_some()
    }

    /// Appends the request to an encoded `Calls` message, as the call with this `id`.
    pub(super) fn add_to(&self, id: u64, retry_id: Option<&RetryId>, calls: &mut Vec<u8>) {
        let request_bytes = self.request_bytes(retry_id);
        let id_bytes = uint64::encoded_len(ID_FIELD, &id);
        // The request is preceded by a key of one byte and by its length.
        let header_bytes = 1 + encoded_len_varint(request_bytes);
        let call_bytes = id_bytes + header_bytes + request_bytes as usize;
        encode_key(CALLS_FIELD, WireType::LengthDelimited, calls);
        encode_varint(call_bytes as u64, calls);

        uint64::encode(ID_FIELD, &id, calls);
        encode_key(self.field, WireType::LengthDelimited, calls);
        encode_varint(request_bytes, calls);
        calls.extend_from_slice(&self.bytes);
        if let Some(field) = self.retry_id_field
            && let Some(retry_id) = retry_id
        {
            message::encode(field, retry_id, calls);
        }
    }

    fn request_bytes(&self, retry_id: Option<&RetryId>) -> u64 {
        let mut bytes = self.bytes.len();
        if let Some(field) = self.retry_id_field
            && let Some(retry_id) = retry_id
        {
            bytes += message::encoded_len(field, retry_id);
        }
        bytes as u64
    }
}

#[cfg(test)]
mod tests {
    use widecol_proto::v1::{Call, Calls};

    use super::*;

    #[test]
    fn each_kind_of_request_decodes_as_it_was_and_a_write_with_its_retry_id() {
        let requests = |retry_id| {
            let row = Bytes::from(vec![7; 200]);
            [
                Request::Get(GetRequest {
                    row: row.clone(),
                    ..Default::default()
                }),
                Request::Scan(ScanRequest {
                    start_row: row.clone(),
                    ..Default::default()
                }),
                Request::Mutate(MutateRequest {
                    row: row.clone(),
                    retry_id,
                    ..Default::default()
                }),
                Request::DeleteRange(DeleteRangeRequest {
                    start_row: row,
                    retry_id,
                    ..Default::default()
                }),
            ]
        };
        let most = RetryId {
            client: u64::MAX,
            number: u64::MAX,
            lowest_unanswered: u64::MAX,
            age_ms: u32::MAX,
        };
        for (plain, expected) in requests(None).into_iter().zip(requests(Some(most))) {
            let encoded = EncodedRequest::of(&plain);
            assert_eq!(encoded.decode_with(Some(&most)), expected);
            let mut message = Vec::new();
            encoded.add_to(4095, Some(&most), &mut message);
            assert_eq!(
                Calls::decode(&message[..]).unwrap().calls,
                [Call {
                    id: 4095,
                    request: Some(expected)
                }]
            );
            assert!(encoded.decode() == plain && message.len() <= encoded.size_bytes());
        }
    }
}
