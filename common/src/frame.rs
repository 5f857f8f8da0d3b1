//! A JSON message followed by raw bytes, so that results travel at their own size.
//!
//! The layout is: the JSON's length and the payload's length, as little-endian `u32`s, then both.

use std::io::{self, Read, Write};

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The media type of a frame.
pub const MEDIA_TYPE: &str = "application/vnd.idlegrid.frame";
/// The size of the two lengths at a frame's start.
pub const HEAD_BYTES: usize = 8;
/// The most that a frame's JSON and payload may hold together.
pub const MAX_BYTES: usize = 64 << 20;

/// Why bytes are not a frame.
#[derive(Debug, thiserror::Error)]
pub enum FrameError {
    /// There are more or fewer bytes than its head says.
    #[error("the frame's length is not the one that its head states")]
    Length,
    /// It is larger than [`MAX_BYTES`].
    #[error("the frame is larger than {} MiB", MAX_BYTES >> 20)]
    TooLarge,
    /// Its JSON is not the expected message.
    #[error("the frame's message is malformed: {0}")]
    Message(#[from] serde_json::Error),
}

/// Joins `message` and `payload` into a frame.
pub fn encode(message: &impl Serialize, payload: &[u8]) -> Result<Vec<u8>, FrameError> {
    Ok([&head(message, payload.len())?, payload].concat())
}

/// All of a frame that comes before its payload.
pub fn head(message: &impl Serialize, payload_bytes: usize) -> Result<Vec<u8>, FrameError> {
    let json = serde_json::to_vec(message)?;
    if json.len() + payload_bytes > MAX_BYTES {
        return Err(FrameError::TooLarge);
    }
    let length = |bytes: usize| (bytes as u32).to_le_bytes();
    Ok([&length(json.len())[..], &length(payload_bytes), &json].concat())
}

/// The length of the whole frame that starts with `head`.
pub fn length(head: &[u8; HEAD_BYTES]) -> Result<usize, FrameError> {
    let (json, payload) = lengths(head);
    let body = json.checked_add(payload).filter(|&body| body <= MAX_BYTES);
    Ok(HEAD_BYTES + body.ok_or(FrameError::TooLarge)?)
}

/// The length of its JSON alone.
pub fn message_length(head: &[u8; HEAD_BYTES]) -> usize {
    lengths(head).0
}

/// Splits a frame into its message and payload.
pub fn decode<T: DeserializeOwned>(frame: &[u8]) -> Result<(T, &[u8]), FrameError> {
    let (head, body) = frame.split_first_chunk().ok_or(FrameError::Length)?;
    if length(head)? != frame.len() {
        return Err(FrameError::Length);
    }
    let (json, payload) = body.split_at(lengths(head).0);
    Ok((serde_json::from_slice(json)?, payload))
}

/// Writes a frame to a pipe.
pub fn write(pipe: &mut impl Write, message: &impl Serialize, payload: &[u8]) -> io::Result<()> {
    pipe.write_all(&encode(message, payload).map_err(io::Error::other)?)
}

/// Reads the next frame from a pipe.
pub fn read<T: DeserializeOwned>(pipe: &mut impl Read) -> io::Result<(T, Vec<u8>)> {
    let mut head = [0; HEAD_BYTES];
    pipe.read_exact(&mut head)?;
    length(&head).map_err(io::Error::other)?;
    let (message_bytes, payload_bytes) = lengths(&head);
    let mut message = vec![0; message_bytes];
    let mut payload = vec![0; payload_bytes];
    pipe.read_exact(&mut message)?;
    pipe.read_exact(&mut payload)?;
    Ok((serde_json::from_slice(&message).map_err(io::Error::other)?, payload))
}

fn lengths(&[a, b, c, d, e, f, g, h]: &[u8; HEAD_BYTES]) -> (usize, usize) {
    (u32::from_le_bytes([a, b, c, d]) as usize, u32::from_le_bytes([e, f, g, h]) as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_and_refuses_every_cut() {
        let frame = encode(&"hello", &[1, 2, 3]).unwrap();
        assert_eq!(decode::<String>(&frame).unwrap(), ("hello".to_owned(), &[1, 2, 3][..]));
        assert!((0..frame.len()).all(|cut| decode::<String>(&frame[..cut]).is_err()));
        assert!(matches!(decode::<String>(&[255; 12]), Err(FrameError::TooLarge)));
    }
}
