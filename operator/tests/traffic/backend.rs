//! A backend that echoes each request, and does what the request's headers tell it.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustls::{ServerConfig, ServerConnection, StreamOwned};

/// A request or a response.
#[derive(Clone, Debug, Default)]
pub struct Message {
    pub head: String,
    pub body: String,
}

impl Message {
    pub fn parse(text: &str) -> Self {
        let (head, body) = text.split_once("\r\n\r\n").unwrap_or((text, ""));
        Self {
            head: head.into(),
            body: body.into(),
        }
    }

    /// Returns a request's target, or a response's status.
    pub fn target(&self) -> &str {
        self.head.split(' ').nth(1).unwrap_or("0")
    }

    /// Returns 0 if there was no response.
    pub fn status(&self) -> u16 {
        self.target().parse().unwrap()
    }

    /// Returns the values of a header, joined. They are empty if it is missing.
    pub fn header(&self, name: &str) -> String {
        let fields = self.head.lines().filter_map(|line| line.split_once(':'));
        let values = fields.filter(|(found, _)| found.eq_ignore_ascii_case(name));
        Vec::from_iter(values.map(|(_, value)| value.trim())).join(" & ")
    }

    /// Returns the name of the backend that has responded.
    pub fn backend(&self) -> String {
        self.header("backend")
    }

    /// Returns the request that the backend has echoed.
    pub fn seen(&self) -> Self {
        Self::parse(&self.body)
    }

    pub fn redirect(&self) -> String {
        format!("{} {}", self.status(), self.header("location"))
    }
}

/// The request header `Tell-NAME` has orders for the backend NAME, separated
/// by `|`: a status, `sleep` and milliseconds, `size` and bytes, or a header for the response.
pub struct Backend {
    pub address: SocketAddr,
    pub requests: Arc<Mutex<Vec<Message>>>,
}

impl Backend {
    pub fn start(name: &str, tls: Option<Arc<ServerConfig>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let backend = Self {
            address: listener.local_addr().unwrap(),
            requests: Arc::default(),
        };
        let shared = (name.to_owned(), backend.requests.clone(), tls);
        thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                let (name, requests, tls) = shared.clone();
                thread::spawn(move || match tls {
                    Some(tls) => serve(
                        StreamOwned::new(ServerConnection::new(tls).ok()?, stream),
                        &name,
                        &requests,
                    ),
                    None => serve(stream, &name, &requests),
                });
            }
        });
        backend
    }
}

fn serve(stream: impl Read + Write, name: &str, requests: &Mutex<Vec<Message>>) -> Option<()> {
    let mut stream = BufReader::new(stream);
    loop {
        let request = read_request(&mut stream)?;
        requests.lock().unwrap().push(request.clone());
        let (mut status, mut headers) = (200, format!("Backend: {name}\r\n"));
        let mut body = format!("{}\r\n\r\n{}", request.head, request.body);
        let orders = request.header(&format!("tell-{name}"));
        for order in orders.split('|').filter(|order| !order.is_empty()) {
            match order.split_once(' ') {
                None => status = order.parse().unwrap(),
                Some(("sleep", time)) => {
                    thread::sleep(Duration::from_millis(time.parse().unwrap()))
                }
                Some(("size", size)) => body = "x".repeat(size.parse().unwrap()),
                Some(_) => headers += &format!("{order}\r\n"),
            }
        }
        let response = format!(
            "HTTP/1.1 {status} -\r\n{headers}Content-Length: {}\r\n\r\n{body}",
            body.len()
        );
        stream.get_mut().write_all(response.as_bytes()).ok()?;
        stream.get_mut().flush().ok()?;
    }
}

fn read_request(stream: &mut impl BufRead) -> Option<Message> {
    let mut read_until = |end: &str| {
        let mut text = String::new();
        while !text.ends_with(end) {
            stream
                .read_line(&mut text)
                .ok()
                .filter(|length| *length > 0)?;
        }
        Some(text)
    };
    let mut request = Message::parse(&read_until("\r\n\r\n")?);
    if request.header("transfer-encoding") == "chunked" {
        request.body = read_until("0\r\n\r\n")?;
    } else {
        let mut body = vec![0; request.header("content-length").parse().unwrap_or(0)];
        stream.read_exact(&mut body).ok()?;
        request.body = String::from_utf8_lossy(&body).into();
    }
    Some(request)
}
