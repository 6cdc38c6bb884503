//! One try at one backend. The request's body goes up while the answer is awaited, and while it comes down.

use std::future::poll_fn;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use super::flow::{Broken, Flow};
use super::{Client, Failure};
use crate::http1::{HeadScanner, Response};
use crate::wire::Wire;

/// The first read of a response. Most fit, head and body.
const FIRST_READ: usize = 16 << 10;

/// How long each side may go without progress.
#[derive(Clone, Copy)]
pub struct Patience {
    pub client: Duration,
    pub backend: Duration,
}

pub struct Attempt<'a> {
    pub client: &'a mut Client,
    pub backend: &'a mut Wire,
    pub upload: &'a mut Flow,
    pub patience: Patience,
    /// The backend has stopped reading. It may have answered before it did.
    pub upload_is_refused: bool,
}

impl Attempt<'_> {
    /// Waits for the next head, final or interim.
    pub async fn response(&mut self, max_size: usize, to_head: bool) -> Result<Response, Failure> {
        let mut scanner = HeadScanner::for_response(max_size);
        let mut progressed = true;
        poll_fn(|cx| {
            self.push_upload(cx)?;
            loop {
                if !self.backend.input.is_empty()
                    && let Some(response) =
                        Response::take(&mut self.backend.input, &mut scanner, to_head).map_err(Failure::BadResponse)?
                {
                    return Poll::Ready(Ok(response));
                }
                match self.backend.poll_fill(cx, FIRST_READ) {
                    Poll::Ready(Ok(0) | Err(_)) => return Poll::Ready(Err(Failure::Unanswered)),
                    Poll::Ready(Ok(_)) => progressed = true,
                    Poll::Pending => return self.poll_patience(cx, std::mem::take(&mut progressed), false).map(Err),
                }
            }
        })
        .await
    }

    /// Streams the response until the backend has sent all of it. Its last part may still have to be flushed.
    pub async fn relay(&mut self, download: &mut Flow) -> Result<(), Failure> {
        download.progressed = true;
        poll_fn(|cx| {
            self.push_upload(cx)?;
            match download.poll_read(cx, self.backend, &mut self.client.wire) {
                Poll::Ready(Ok(())) => Poll::Ready(Ok(())),
                Poll::Ready(Err(Broken::Source(error))) => Poll::Ready(Err(Failure::BadResponseBody(error))),
                Poll::Ready(Err(Broken::Sink)) => Poll::Ready(Err(Failure::ClientGone)),
                Poll::Pending => {
                    self.poll_patience(cx, std::mem::take(&mut download.progressed), !download.is_flushed()).map(Err)
                }
            }
        })
        .await
    }

    /// Whether the backend has been sent the whole request.
    pub fn upload_is_complete(&self) -> bool {
        self.upload.is_read() && self.upload.is_flushed()
    }

    fn push_upload(&mut self, cx: &mut Context) -> Result<(), Failure> {
        if self.upload_is_refused || self.upload_is_complete() {
            return Ok(());
        }
        let mut push = || {
            ready!(self.upload.poll_read(cx, &mut self.client.wire, self.backend))?;
            self.upload.poll_flush(cx, self.backend)
        };
        match push() {
            Poll::Ready(Err(Broken::Source(error))) => return Err(Failure::BadBody(error)),
            Poll::Ready(Err(Broken::Sink)) => self.upload_is_refused = true,
            Poll::Ready(Ok(())) | Poll::Pending => {}
        }
        Ok(())
    }

    /// Runs the timer of whichever side is being waited for.
    fn poll_patience(&mut self, cx: &mut Context, progressed: bool, client_is_full: bool) -> Poll<Failure> {
        let awaits_client = client_is_full || !self.upload.is_read() && self.upload.is_flushed();
        let timeout = if awaits_client { self.patience.client } else { self.patience.backend };
        if std::mem::take(&mut self.upload.progressed) || progressed {
            self.client.timer.restart(timeout);
        }
        ready!(self.client.timer.poll(cx));
        Poll::Ready(if awaits_client { Failure::SlowClient(timeout) } else { Failure::SlowBackend(timeout) })
    }
}
