//! Clients that hold on to whatever a proxy gives them.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::future::join_all;
use futures_util::{StreamExt, stream};
use http_body_util::{BodyExt, Empty, StreamBody};
use hyper::Request;
use hyper::body::{Bytes, Frame};
use hyper::client::conn::http2;
use hyper_util::rt::{TokioExecutor, TokioIo};
use rota_e2e::backend::streams::WEBSOCKET_PATH;
use rota_e2e::tls;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpSocket;
use tokio::runtime::Runtime;
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsConnector;

use super::site::{APP, FAR_BUFFER, STALLED, Site};

/// A client that is refused or cut off tries again after this long.
const RETRY_PAUSE: Duration = Duration::from_secs(10);
/// A slow reader takes this much at this interval.
const SIP: usize = 1 << 10;
const SIP_INTERVAL: Duration = Duration::from_secs(5);
/// An HTTP/2 client gives up its streams and asks anew after this long.
const HTTP2_LIFE: Duration = Duration::from_secs(60);

static PIECE: [u8; 16 << 10] = [0; _];

#[derive(Clone, Copy)]
pub enum Habit {
    /// Opens a WebSocket, and sends nothing.
    IdleTunnel,
    /// Sends half of a POST of 2 KB.
    HalfUpload,
    /// Asks for the path, and reads it slowly.
    SlowRead(&'static str),
    /// Uploads to the stalled backend.
    StalledUpload,
    /// Asks for the path on so many streams, with this `Accept-Encoding`, and reads none.
    Http2Unread(&'static str, usize, &'static str),
    /// Uploads to the stalled backend on so many streams.
    Http2StalledUploads(usize),
}

/// So many connections with one habit. HTTP/2 always has TLS.
#[derive(Clone, Copy)]
pub struct Crowd {
    pub habit: Habit,
    pub connections: u32,
    pub has_tls: bool,
}

trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}

/// Starts the clients, evenly over `ramp`. They stop when the result is dropped.
pub fn start(
    site: &Site,
    crowds: &[Crowd],
    ramp: Duration,
    runtime: &Runtime,
) -> Result<JoinSet<()>> {
    let mut tasks = JoinSet::new();
    for crowd in crowds {
        let habit = crowd.habit;
        let mut config = tls::trusting(&site.proxy.certificate()?)?;
        if let Habit::Http2Unread(..) | Habit::Http2StalledUploads(_) = habit {
            config.alpn_protocols = vec!["h2".into()];
        }
        let tls = crowd.has_tls.then(|| TlsConnector::from(Arc::new(config)));
        let address = if crowd.has_tls {
            site.tls
        } else {
            site.proxy.address
        };
        for index in 0..crowd.connections {
            let delay = ramp * index / crowd.connections;
            let tls = tls.clone();
            let client = async move {
                sleep(delay).await;
                loop {
                    if let Ok(stream) = connect(address, tls.as_ref()).await {
                        let _ = habit.run(stream).await;
                    }
                    sleep(RETRY_PAUSE).await;
                }
            };
            tasks.spawn_on(client, runtime.handle());
        }
    }
    Ok(tasks)
}

async fn connect(address: SocketAddr, tls: Option<&TlsConnector>) -> Result<Box<dyn Io>> {
    let socket = TcpSocket::new_v4()?;
    socket.set_recv_buffer_size(FAR_BUFFER)?;
    socket.set_send_buffer_size(FAR_BUFFER)?;
    let stream = socket.connect(address).await?;
    Ok(match tls {
        Some(tls) => Box::new(tls.connect(address.ip().into(), stream).await?),
        None => Box::new(stream),
    })
}

impl Habit {
    /// Returns when the proxy has refused the client or cut it off.
    async fn run(self, mut stream: Box<dyn Io>) -> Result<()> {
        let head =
            |line: &str, fields: &str| format!("{line} HTTP/1.1\r\nHost: test\r\n{fields}\r\n");
        let request = match self {
            Self::IdleTunnel => head(
                &format!("GET {WEBSOCKET_PATH}"),
                "Connection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Key: a\r\n",
            ),
            Self::HalfUpload => {
                head(&format!("POST {APP}"), "Content-Length: 2000\r\n") + &"x".repeat(1000)
            }
            Self::SlowRead(path) => head(&format!("GET {path}"), ""),
            Self::StalledUpload => {
                head(&format!("POST {STALLED}"), "Content-Length: 1000000000\r\n")
            }
            Self::Http2Unread(path, streams, codings) => {
                return run_http2(stream, "GET", path, streams, codings).await;
            }
            Self::Http2StalledUploads(streams) => {
                return run_http2(stream, "POST", STALLED, streams, "identity").await;
            }
        };
        stream.write_all(request.as_bytes()).await?;
        let (mut reader, mut writer) = tokio::io::split(stream);
        let upload = async {
            while let Self::StalledUpload = self {
                writer.write_all(&PIECE).await?;
            }
            std::future::pending().await
        };
        let download = async {
            let mut buffer = [0; SIP];
            let mut length = reader.read(&mut buffer).await?;
            ensure!(matches!(&buffer[9..12], b"101" | b"200"), "refused");
            while length > 0 {
                sleep(SIP_INTERVAL).await;
                length = reader.read(&mut buffer).await?;
            }
            Ok(())
        };
        tokio::select! {
            result = upload => result,
            result = download => result,
        }
    }
}

async fn run_http2(
    stream: Box<dyn Io>,
    method: &str,
    path: &str,
    streams: usize,
    codings: &str,
) -> Result<()> {
    let (sender, connection) = http2::Builder::new(TokioExecutor::new())
        .initial_stream_window_size(65_535)
        .initial_connection_window_size(1 << 20)
        .handshake(TokioIo::new(stream))
        .await?;
    let send = async |mut sender: http2::SendRequest<_>| -> Result<()> {
        let body = match method {
            "GET" => Empty::new().boxed(),
            _ => {
                let piece = |_| Ok::<_, Infallible>(Frame::data(Bytes::from_static(&PIECE)));
                BodyExt::boxed(StreamBody::new(stream::iter(0u64..).map(piece)))
            }
        };
        let request = Request::builder()
            .method(method)
            .uri(format!("https://test{path}"))
            .header("accept-encoding", codings);
        let response = sender.send_request(request.body(body)?).await?;
        ensure!(response.status().is_success(), "refused");
        // The response is kept, and not read.
        std::future::pending().await
    };
    let requests = timeout(
        HTTP2_LIFE,
        join_all((0..streams).map(|_| send(sender.clone()))),
    );
    tokio::select! {
        _ = requests => Ok(()),
        result = connection => Ok(result?),
    }
}
