//! A client's connection to one service of one server, for one call at a time.

use std::io;

use bytes::Bytes;
use prost::Message;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufStream};

use crate::cells::Block;
use crate::frame;
use crate::wire::{ConnectionHeader, Failure, RequestHeader, ResponseHeader};

pub struct Connection<S> {
    socket: BufStream<S>,
    calls: u32,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Connection<S> {
    pub async fn open(socket: S, header: &ConnectionHeader) -> io::Result<Self> {
        let (mut socket, header) = (BufStream::new(socket), header.encode_to_vec());
        socket.write_all(&[frame::SIMPLE_PREAMBLE, &(header.len() as u32).to_be_bytes()[..], &header].concat()).await?;
        Ok(Self { socket, calls: 0 })
    }

    /// After an outer error the connection is of no use.
    pub async fn call<R: Message + Default>(
        &mut self,
        method: &str,
        parameter: &impl Message,
        cells: &[u8],
    ) -> io::Result<Result<(R, Block), Failure>> {
        match self.call_encoded(method, &parameter.encode_to_vec(), cells).await? {
            Ok((message, cells)) => Ok(Ok((R::decode(message)?, cells))),
            Err(failure) => Ok(Err(failure)),
        }
    }

    pub async fn call_encoded(
        &mut self,
        method: &str,
        parameter: &[u8],
        cells: &[u8],
    ) -> io::Result<Result<(Bytes, Block), Failure>> {
        self.calls = self.calls.wrapping_add(1) & i32::MAX as u32;
        let cell_block = frame::cell_block_size(cells.len());
        let header = RequestHeader { call: self.calls, method: method.into(), has_parameter: true, cell_block };
        self.socket.write_all(&frame::head(&header, Some(parameter), cells.len())).await?;
        self.socket.write_all(cells).await?;
        self.socket.flush().await?;

        let (length, mut reply) = (self.socket.read_u32().await?, Vec::new());
        (&mut self.socket).take(length.into()).read_to_end(&mut reply).await?;
        let mut reply = Bytes::from(reply);
        let header: ResponseHeader = frame::take_header(&mut reply).map_err(io::Error::other)?;
        if let Some(failure) = header.failure {
            return Ok(Err(failure));
        }
        if header.call != self.calls {
            return Err(io::Error::other("the server has answered another call"));
        }
        frame::split_body(reply, true, header.cell_block).map(Ok).map_err(io::Error::other)
    }
}
