use std::io;
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicUsize};
use std::thread::{self, JoinHandle};

use super::{Message, Peer, free_address};

/// A server that runs a script on each connection, and counts them.
pub struct Backend {
    pub address: SocketAddr,
    counts: Arc<Counts>,
    accepting: Option<JoinHandle<()>>,
}

#[derive(Default)]
struct Counts {
    accepted: AtomicUsize,
    open: AtomicUsize,
    is_stopped: AtomicBool,
}

impl Backend {
    pub fn script(script: impl Fn(&mut Peer) -> io::Result<()> + Send + Sync + 'static) -> Self {
        let address = free_address();
        let (socket, counts, script) =
            (TcpListener::bind(address).unwrap(), Arc::<Counts>::default(), Arc::new(script));
        let shared = counts.clone();
        let accepting = thread::spawn(move || {
            for stream in socket.incoming().take_while(|_| !shared.is_stopped.load(SeqCst)) {
                let (script, counts) = (script.clone(), shared.clone());
                counts.accepted.fetch_add(1, SeqCst);
                counts.open.fetch_add(1, SeqCst);
                thread::spawn(move || {
                    let mut peer = Peer::new(stream.unwrap());
                    let _ = script(&mut peer);
                    counts.open.fetch_sub(1, SeqCst);
                });
            }
        });
        Self { address, counts, accepting: Some(accepting) }
    }

    /// Answers every request with the body that `body` makes of it.
    pub fn answering(body: impl Fn(Message) -> Vec<u8> + Send + Sync + 'static) -> Self {
        Self::script(move |peer| {
            peer.stream().set_read_timeout(None)?;
            loop {
                let request = peer.read()?;
                peer.answer(body(request))?;
            }
        })
    }

    pub fn named(name: &'static str) -> Self {
        Self::answering(move |_| name.into())
    }

    /// Answers with the request as it arrived, head and body.
    pub fn echo() -> Self {
        Self::answering(|request| [request.head.into_bytes(), request.body].concat())
    }

    pub fn accepted(&self) -> usize {
        self.counts.accepted.load(SeqCst)
    }

    pub fn open(&self) -> usize {
        self.counts.open.load(SeqCst)
    }
}

impl Drop for Backend {
    fn drop(&mut self) {
        self.counts.is_stopped.store(true, SeqCst);
        if TcpStream::connect(self.address).is_ok() {
            let _ = self.accepting.take().map(JoinHandle::join);
        }
    }
}
