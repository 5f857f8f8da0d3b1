//! Decodes a frame as each of the messages, and checks that whatever decodes can be encoded and decoded again.

use idlegrid_common::frame;
use idlegrid_common::protocol::{
    ExchangeReply, ExchangeRequest, JoinReply, JoinRequest, RestRequest, SplitRequest, SyncReply,
    SyncRequest, plain_lines, plain_text,
};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub fn framed(json: &[u8], payload: &[u8]) -> Vec<u8> {
    let [first, second] = [json, payload].map(|part| (part.len() as u32).to_le_bytes());
    [&first, &second, json, payload].concat()
}

/// Encodes and decodes a message, as sending it would.
pub fn sent<T: Serialize + DeserializeOwned>(message: &T) -> T {
    let frame = frame::encode(message, b"payload").unwrap();
    let (message, payload) = frame::decode(&frame)
        .unwrap_or_else(|error| panic!("{error}: {}", String::from_utf8_lossy(&frame)));
    assert_eq!(payload, b"payload");
    message
}

pub fn decode<T: Serialize + DeserializeOwned>(frame: &[u8]) -> Option<T> {
    frame::decode(frame).ok().map(|(message, _)| sent(&message))
}

pub fn decode_all(frame: &[u8]) {
    decode::<JoinReply>(frame);
    decode::<SplitRequest>(frame);
    decode::<RestRequest>(frame);
    decode::<SyncRequest>(frame);
    decode::<SyncReply>(frame);
    decode::<ExchangeRequest>(frame);
    decode::<ExchangeReply>(frame);
    if let Some(JoinRequest { name, version, .. }) = decode(frame) {
        let most = version as usize;
        for text in [plain_text(&name, most), plain_lines(&name, most).replace('\n', " ")] {
            assert!(text.len() <= most && !text.contains(char::is_control));
        }
    }
}
