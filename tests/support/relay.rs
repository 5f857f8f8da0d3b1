//! A TCP relay to a port on loopback, which can be slowed down or cut.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

/// A connection is cut only after it has downloaded this much, so small calls are not affected.
const CUT_AT_BYTES: usize = 200_000;

#[derive(Default)]
struct Faults {
    upload_bytes_a_second: Option<u64>,
    cut_after: Option<Duration>,
    holds_deletions: bool,
    uploaded_bytes: usize,
}

pub struct Relay {
    pub port: u16,
    faults: Arc<Mutex<Faults>>,
}

impl Relay {
    pub fn start(target: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { port: listener.local_addr().unwrap().port(), faults: Arc::default() };
        let faults = Arc::clone(&relay.faults);
        thread::spawn(move || {
            for near in listener.incoming().flatten() {
                let Ok(far) = TcpStream::connect(("127.0.0.1", target)) else { continue };
                near.set_nodelay(true).and(far.set_nodelay(true)).ok();
                for (from, to, is_upload) in [(&near, &far, true), (&far, &near, false)] {
                    let from = from.try_clone().unwrap();
                    let to = to.try_clone().unwrap();
                    let faults = Arc::clone(&faults);
                    thread::spawn(move || {
                        pass(&from, &to, is_upload, &faults).ok();
                        to.shutdown(Shutdown::Both).ok();
                    });
                }
            }
        });
        relay
    }

    pub fn slow_uploads_to(&self, bytes_a_second: u64) {
        self.faults.lock().unwrap().upload_bytes_a_second = Some(bytes_a_second);
    }

    /// Makes the next large download stall for `pause`, and then cuts it.
    pub fn cut_a_download_after(&self, pause: Duration) {
        self.faults.lock().unwrap().cut_after = Some(pause);
    }

    /// Makes each HTTP `DELETE` wait, or lets them go on.
    pub fn hold_deletions(&self, are_held: bool) {
        self.faults.lock().unwrap().holds_deletions = are_held;
    }

    pub fn uploaded_bytes(&self) -> usize {
        self.faults.lock().unwrap().uploaded_bytes
    }

    pub fn has_cut(&self) -> bool {
        self.faults.lock().unwrap().cut_after.is_none()
    }
}

fn pass(
    mut from: &TcpStream,
    mut to: &TcpStream,
    is_upload: bool,
    faults: &Mutex<Faults>,
) -> io::Result<()> {
    let mut piece = [0; 8192];
    let mut passed = 0;
    loop {
        let length @ 1.. = from.read(&mut piece)? else { return Ok(()) };
        passed += length;
        faults.lock().unwrap().uploaded_bytes += if is_upload { length } else { 0 };
        let speed = faults.lock().unwrap().upload_bytes_a_second.filter(|_| is_upload);
        let cut = faults.lock().unwrap().cut_after.take_if(|_| !is_upload && passed > CUT_AT_BYTES);
        if let Some(pause) = cut {
            thread::sleep(pause);
            return Ok(());
        } else if let Some(speed) = speed {
            thread::sleep(Duration::from_secs_f64(length as f64 / speed as f64));
        }
        while piece.starts_with(b"DELETE ") && faults.lock().unwrap().holds_deletions {
            thread::sleep(Duration::from_millis(10));
        }
        to.write_all(&piece[..length])?;
    }
}
