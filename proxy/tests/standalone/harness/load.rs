use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};

use super::{Peer, eventually};

/// Clients that never retry, in front of echo backends: GET and POST, on lasting and on fresh connections.
/// Each checks that every answer is its own.
pub struct Load {
    clients: Vec<JoinHandle<()>>,
    answered: Arc<AtomicUsize>,
    is_over: Arc<AtomicBool>,
}

impl Load {
    pub fn start(address: SocketAddr) -> Self {
        let (answered, is_over) = (Arc::<AtomicUsize>::default(), Arc::<AtomicBool>::default());
        let start = |client: usize| {
            let (answered, is_over) = (answered.clone(), is_over.clone());
            thread::spawn(move || {
                let mut peer = Peer::connect(address).unwrap();
                for number in (0..1_000_000).take_while(|_| !is_over.load(SeqCst)) {
                    if client < 2 {
                        peer = Peer::connect(address).unwrap();
                    }
                    let mark = format!("/{client}/{number}/");
                    let answer =
                        if client.is_multiple_of(2) { peer.get(&mark) } else { peer.send_body("POST", "/", &mark) };
                    assert!(answer.status() == 200 && answer.text().contains(&mark), "{mark} got {}", answer.head);
                    answered.fetch_add(1, SeqCst);
                }
            })
        };
        let load = Self { clients: (0..6).map(start).collect(), answered, is_over };
        load.flow();
        load
    }

    /// Waits for some more answers.
    pub fn flow(&self) {
        let goal = self.answered.load(SeqCst) + 50;
        eventually("requests flow", || {
            self.answered.load(SeqCst) >= goal || self.clients.iter().any(JoinHandle::is_finished)
        });
    }

    /// Panics if any request has failed.
    pub fn finish(mut self) {
        self.flow();
        self.is_over.store(true, SeqCst);
        self.clients.drain(..).for_each(|client| client.join().unwrap());
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.is_over.store(true, SeqCst);
    }
}
