//! A client that sends a target exactly as it is given.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::Arc;
use std::time::Duration;

use rota_protocol::config::crypto_provider;
use rustls::pki_types::CertificateDer;
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};

use super::model::{Outcome, Request};
use crate::server::SERVER_NAME;

trait Stream: Read + Write + Sync {}
impl<T: Read + Write + Sync> Stream for T {}

pub struct Client {
    /// The server's HTTP address and its HTTPS address.
    addresses: [SocketAddr; 2],
    idle: [Option<BufReader<Box<dyn Stream>>>; 2],
    tls: Arc<ClientConfig>,
}

impl Client {
    pub fn new(addresses: [SocketAddr; 2], certificate: &CertificateDer<'static>) -> Self {
        let mut roots = RootCertStore::empty();
        roots.add(certificate.clone()).unwrap();
        let tls = ClientConfig::builder_with_provider(crypto_provider())
            .with_safe_default_protocol_versions()
            .unwrap();
        Self {
            addresses,
            idle: [None, None],
            tls: Arc::new(tls.with_root_certificates(roots).with_no_client_auth()),
        }
    }

    fn connect(&self, is_https: bool) -> Box<dyn Stream> {
        let socket = TcpStream::connect(self.addresses[usize::from(is_https)]).unwrap();
        socket
            .set_read_timeout(Some(Duration::from_secs(60)))
            .unwrap();
        socket.set_nodelay(true).unwrap();
        if !is_https {
            return Box::new(socket);
        }
        let session =
            ClientConnection::new(self.tls.clone(), SERVER_NAME.try_into().unwrap()).unwrap();
        Box::new(StreamOwned::new(session, socket))
    }

    pub fn send(
        &mut self,
        Request {
            is_https,
            host,
            target,
        }: &Request,
    ) -> Outcome {
        let idle = self.idle[usize::from(*is_https)].take();
        let mut stream = idle.unwrap_or_else(|| BufReader::new(self.connect(*is_https)));
        stream
            .get_mut()
            .write_all(format!("GET {target} HTTP/1.1\r\nHost: {host}\r\n\r\n").as_bytes())
            .unwrap();
        let mut lines = stream
            .by_ref()
            .lines()
            .map(Result::unwrap)
            .take_while(|line| !line.is_empty());
        let status = lines
            .next()
            .unwrap()
            .split(' ')
            .nth(1)
            .unwrap()
            .parse()
            .unwrap();
        let header = |line: String| {
            line.split_once(": ")
                .map(|(name, value)| (name.to_lowercase(), value.to_owned()))
        };
        let mut headers: BTreeMap<_, _> = lines.filter_map(header).collect();
        let mut take = |name: &str| headers.remove(name).unwrap_or_default();
        stream
            .read_exact(&mut vec![0; take("content-length").parse().unwrap()])
            .unwrap();
        if take("connection") != "close" {
            self.idle[usize::from(*is_https)] = Some(stream);
        }
        Outcome {
            status,
            location: take("location"),
            service: take("seen-service"),
            target: take("seen-target"),
            host: take("seen-host"),
            forwarded_prefix: take("seen-x-forwarded-prefix"),
        }
    }
}
