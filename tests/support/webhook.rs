//! A server on loopback that receives webhooks.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};

use super::until;

/// A request's first line, its headers and its body.
pub type Request = (String, BTreeMap<String, String>, String);

/// Records requests, and answers each with the status line and the headers that are set.
pub struct Receiver {
    pub url: String,
    pub answer: Arc<Mutex<String>>,
    pub requests: Arc<Mutex<Vec<Request>>>,
}

impl Receiver {
    pub fn start(answer: &str) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let own =
            Self { url, answer: Arc::new(Mutex::new(answer.into())), requests: Arc::default() };
        let answer = Arc::clone(&own.answer);
        let requests = Arc::clone(&own.requests);
        let serve = move |stream: std::net::TcpStream| {
            let mut reader = BufReader::new(&stream);
            let mut head =
                (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
            let first = head.next()?;
            let header = |line: String| {
                line.split_once(": ").map(|(name, value)| (name.into(), value.into()))
            };
            let headers: BTreeMap<String, String> = head.filter_map(header).collect();
            let mut body = String::new();
            reader
                .take(headers.get("content-length")?.parse().ok()?)
                .read_to_string(&mut body)
                .ok()?;
            let answer = answer.lock().unwrap().clone();
            requests.lock().unwrap().push((first, headers, body));
            write!(&stream, "HTTP/1.1 {answer}\r\ncontent-length: 0\r\n\r\n").ok()
        };
        std::thread::spawn(move || {
            listener.incoming().flatten().for_each(|stream| _ = serve(stream))
        });
        own
    }

    pub fn wait_for(&self, count: usize) -> Vec<Request> {
        until("the webhook is called", || {
            Some(self.requests.lock().unwrap().clone()).filter(|it| it.len() >= count)
        })
    }
}
