//! Packs the small edits of a region's active memstores into large buffers, which saves an
//! allocation and a reference count for each edit.

use bytes::{Bytes, BytesMut};

const MAX_BUFFER_BYTES: usize = 256 << 10;
/// A new buffer is this many times smaller than all earlier edits together, and an edit must be
/// this many times smaller than a buffer. Both rules keep the unused space small.
const SIZE_RATIO: usize = 16;

#[derive(Default)]
pub struct Arena {
    buffer: BytesMut,
    /// Each small edit is encoded here first. Unlike a new allocation, this memory is in the
    /// processor's cache.
    scratch: Vec<u8>,
    kept_bytes: usize,
}

impl Arena {
    /// Returns an empty vector for an edit of about `size_bytes`, to be passed to `keep`.
    pub fn empty_vector(&mut self, size_bytes: usize) -> Vec<u8> {
        if !self.is_small(size_bytes) {
            return Vec::with_capacity(size_bytes);
        }
        let mut vector = std::mem::take(&mut self.scratch);
        vector.clear();
        vector.reserve_exact(size_bytes);
        vector
    }

    /// Returns the same bytes, either in a shared buffer or, if they are large, in their own.
    pub fn keep(&mut self, mut bytes: Vec<u8>) -> Bytes {
        self.kept_bytes += bytes.len();
        if !self.is_small(bytes.len()) {
            // If the edit has outgrown its estimated size, the vector may have doubled.
            if bytes.capacity() - bytes.len() > bytes.len() / 8 + 64 {
                bytes.shrink_to_fit();
            }
            return bytes.into();
        }
        if self.buffer.capacity() < bytes.len() {
            self.buffer = BytesMut::with_capacity(self.next_buffer_bytes());
        }
        self.buffer.extend_from_slice(&bytes);
        self.scratch = bytes;
        self.buffer.split().freeze()
    }

    fn is_small(&self, edit_bytes: usize) -> bool {
        edit_bytes <= self.next_buffer_bytes() / SIZE_RATIO
    }

    fn next_buffer_bytes(&self) -> usize {
        MAX_BUFFER_BYTES.min(self.kept_bytes / SIZE_RATIO)
    }
}
