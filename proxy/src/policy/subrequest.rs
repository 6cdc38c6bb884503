//! A request that the proxy makes itself, on a connection of a pool.

use std::future::poll_fn;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use bytes::{Bytes, BytesMut};
use rota_http::h1::Decoder;
use rota_http::{Accounting, Event, HeadError, HeadLimits, RequestHead, ResponseHead, write_field};
use rota_protocol::config::HeaderRule;
use tokio::time::timeout;

use super::header_rules::HeaderChanges;
use super::variables::Variables;
use crate::budget::client_of;
use crate::routing::has_dot_segment;
use crate::upstream::pool::{LeaseError, LeaseOptions, Outcome, Pool};
use crate::upstream::{
    self, BackendError, BackendStream, ClientBackends, Grant, Leased, Opened, RequestInfo,
};

const MAX_RESPONSE_HEAD: usize = 128 << 10;
/// These describe the client's body, or how the client wants its own response.
const NOT_COPIED: [&str; 3] = ["content-length", "transfer-encoding", "expect"];

#[derive(Debug, thiserror::Error)]
pub enum SubrequestError {
    #[error("the request cannot be written: {0}")]
    BadHead(HeadError),
    #[error(transparent)]
    Lease(#[from] LeaseError),
    #[error(transparent)]
    Backend(#[from] BackendError),
}

pub struct Subrequest {
    head: Result<RequestHead, HeadError>,
    body: Bytes,
    client: IpAddr,
}

pub struct Subresponse {
    pub head: ResponseHead,
    /// `None` if the body was over the limit.
    pub body: Option<Vec<u8>>,
}

/// Parses a head that the proxy has written, of a request that has met its listener's limits.
pub fn parse_head(text: &[u8]) -> Result<RequestHead, HeadError> {
    let limits = HeadLimits {
        initial_size: text.len(),
        large_size: text.len(),
        large_count: 1,
        max_fields: text.len(),
        accounting: Accounting::Packed,
    };
    let head = Decoder::request(&limits).decode_head(&mut BytesMut::from(text))?;
    head.ok_or(HeadError::Invalid("an incomplete head"))
}

impl Subrequest {
    /// Makes a request with the headers of the client's, changed by each of `rules` in turn.
    pub fn new(
        variables: &Variables,
        [method, target]: [&[u8]; 2],
        rules: [&[HeaderRule]; 2],
        body: Bytes,
    ) -> Self {
        let mut fields = variables.request.fields.clone();
        NOT_COPIED.iter().for_each(|name| fields.remove(name));
        for rules in rules {
            HeaderChanges::new(rules, variables, None).apply(&mut fields);
        }
        let mut text = [method, b" ", target, b" HTTP/1.1\r\n"].concat();
        if fields.value("host").is_none() {
            write_field(&mut text, b"Host", variables.request.authority());
        }
        for (name, value) in fields.iter() {
            write_field(&mut text, name, value);
        }
        if !body.is_empty() || !matches!(method, b"GET" | b"HEAD") {
            write_field(
                &mut text,
                b"Content-Length",
                body.len().to_string().as_bytes(),
            );
        }
        text.extend(b"\r\n");
        // With a variable in the path, a client could reach any other path of the service.
        let head = parse_head(&text).and_then(|head| match has_dot_segment(head.path()) {
            true => Err(HeadError::Invalid("a path with a dot segment")),
            false => Ok(head),
        });
        Self {
            head,
            body,
            client: variables.client,
        }
    }

    /// Sends the request within the pool's timeouts. If `may_repeat`, an attempt that fails before
    /// its timeout is followed by others, up to the pool's `retries.max`.
    pub async fn send(
        self,
        pool: &Arc<Pool>,
        may_repeat: bool,
        max_body: usize,
    ) -> Result<Subresponse, SubrequestError> {
        let head = self.head.map_err(SubrequestError::BadHead)?;
        let mut retries = if may_repeat {
            pool.settings.retries.max.get()
        } else {
            0
        };
        let mut options = LeaseOptions {
            client: Some(client_of(self.client)),
            is_repeatable: retries > 0,
            ..LeaseOptions::default()
        };
        loop {
            let grant = lease(pool, &options).await?;
            let target = grant.target().clone();
            match attempt(grant, pool, &head, &self.body, max_body).await {
                Err(error) if retries > 0 && !matches!(error, BackendError::TimedOut(_)) => {
                    retries -= 1;
                    options.is_retry = true;
                    options.needs_fresh = true;
                    options
                        .avoid
                        .extend((!error.is_routine()).then_some(target));
                }
                result => return Ok(result?),
            }
        }
    }
}

async fn lease(pool: &Arc<Pool>, options: &LeaseOptions) -> Result<Grant, LeaseError> {
    let mut queued = match upstream::lease(pool, options)? {
        Leased::Granted(grant) => return Ok(grant),
        Leased::Queued(queued) => queued,
    };
    let limit = pool.settings.queue.timeout.get();
    let granted = timeout(limit, poll_fn(|cx| queued.poll(cx))).await;
    granted.unwrap_or(Err(LeaseError::QueueTimeout(limit)))
}

async fn attempt(
    grant: Grant,
    pool: &Pool,
    head: &RequestHead,
    body: &Bytes,
    max_body: usize,
) -> Result<Subresponse, BackendError> {
    let info = RequestInfo {
        is_head: head.is_head(),
        max_response_head: MAX_RESPONSE_HEAD,
        is_complete: true,
    };
    let mut stream = match grant.open(pool, info) {
        Opened::Stream(stream) => stream,
        Opened::Dialling(mut dial) => poll_fn(|cx| dial.poll(cx, pool)).await?,
    };
    // This client never freezes, so an HTTP/2 connection stays in this worker until the stream
    // ends.
    let mut client = ClientBackends::default();
    stream.set_client(&mut client);
    stream.queue(Event::Head(head));
    if !body.is_empty() {
        stream.queue(Event::Data(body.clone()));
    }
    stream.queue(Event::End);

    let limit = pool.settings.timeouts.response.get();
    let received = timeout(limit, receive(&mut *stream, max_body)).await;
    let result = received.unwrap_or(Err(BackendError::TimedOut(limit)));
    match &result {
        Ok(response) if response.body.is_some() && !stream.has_output() => stream.finish(None),
        Ok(_) => stream.record_failure(Outcome::Responded),
        Err(error) if error.counts_towards_ejection() => stream.record_failure(Outcome::Failed),
        Err(_) => stream.record_failure(Outcome::Unknown),
    }
    result
}

async fn receive(
    stream: &mut dyn BackendStream,
    max_body: usize,
) -> Result<Subresponse, BackendError> {
    let mut can_write = true;
    let mut next = async || poll_fn(|cx| poll_event(cx, stream, &mut can_write)).await;
    let head = loop {
        match next().await? {
            Event::Head(head) if head.is_interim() => {}
            Event::Head(head) if !head.switches_protocols() => break head,
            _ => {
                return Err(BackendError::BadHead(HeadError::Invalid(
                    "no final response",
                )));
            }
        }
    };
    let mut body = Vec::new();
    while body.len() <= max_body {
        match next().await? {
            Event::Data(data) => body.extend(data),
            Event::End => {
                return Ok(Subresponse {
                    head,
                    body: Some(body),
                });
            }
            _ => {}
        }
    }
    Ok(Subresponse { head, body: None })
}

/// A backend that stops reading may still have responded.
fn poll_event(
    cx: &mut Context,
    stream: &mut dyn BackendStream,
    can_write: &mut bool,
) -> Poll<Result<Event<ResponseHead>, BackendError>> {
    while *can_write
        && stream.has_output()
        && let Poll::Ready(written) = stream.poll_write(cx)
    {
        *can_write = written.is_ok();
    }
    loop {
        match stream.next_event() {
            Some(Event::Reset(reset)) => return Poll::Ready(Err(stream.explain_reset(reset))),
            Some(event) => return Poll::Ready(Ok(event)),
            None => drop(ready!(stream.poll_read(cx, false))),
        }
    }
}
