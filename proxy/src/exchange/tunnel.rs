//! CONNECT, and a switch of protocols such as to WebSocket: bytes in both directions, until each side has ended its own.

use std::future::poll_fn;
use std::task::{Context, Poll};

use super::flow::{Broken, Flow};
use super::retry::Tries;
use super::{Client, Failure, Then};
use crate::http1::{Framing, Request, Transcoder, Version};
use crate::pool::{Access, Connection, Lease, Pool, Wish};
use crate::wire::{Stream, Wire};

pub async fn serve(client: &mut Client, request: &Request, pool: &Pool) -> Then {
    let (_lease, mut server) = match connect(client, pool).await {
        Ok(connected) => connected,
        Err(failure) => return client.decline(request, &Box::from(failure), Some(pool)).await,
    };
    run(client, &mut server.wire, b"HTTP/1.1 200 Connection established\r\n\r\n".into()).await
}

/// `head` is what tells the client that the tunnel is open.
pub async fn run(client: &mut Client<impl Stream>, server: &mut Wire, head: Vec<u8>) -> Then {
    let (mut up, mut down) = (Direction::new(Vec::new(), &mut client.wire), Direction::new(head, server));
    let timeout = client.patience();
    poll_fn(|cx| {
        up.advance(cx, &mut client.wire, server);
        down.advance(cx, server, &mut client.wire);
        match (&up.end, &down.end) {
            (Some(Ok(())), Some(_)) | (Some(Err(Broken::Source(_))), _) | (_, Some(Err(Broken::Sink))) => {
                Poll::Ready(Then::Close)
            }
            // The server has stopped listening, and all that it said before has been passed on.
            (Some(Err(Broken::Sink)), Some(_)) | (_, Some(Err(Broken::Source(_)))) => Poll::Ready(Then::CloseInStages),
            _ => {
                if std::mem::take(&mut up.flow.progressed) | std::mem::take(&mut down.flow.progressed) {
                    client.timer.restart(timeout);
                }
                client.timer.poll(cx).map(|()| Then::Close)
            }
        }
    })
    .await
}

/// A tunnel always gets a new connection, and never gives it back.
async fn connect(client: &mut Client, pool: &Pool) -> Result<(Lease, Connection), Failure> {
    let mut tries = Tries::new(pool, Wish { needs_fresh: true, ..Wish::default() });
    loop {
        let Access::Own(mut lease, _) = pool.acquire(&tries.wish, &mut client.timer, tries.patience()).await? else {
            unreachable!("a wish that may not pipeline gets no seat");
        };
        match lease.dial(pool.settings.timeouts.connect.get()).await.map_err(Failure::Dial) {
            Ok(connection) => return Ok((lease, connection)),
            Err(failure) if tries.again(&failure, &lease.target) => {}
            Err(failure) => return Err(failure),
        }
    }
}

struct Direction {
    flow: Flow,
    end: Option<Result<(), Broken>>,
}

impl Direction {
    /// What `from` has sent already follows `head`.
    fn new(head: Vec<u8>, from: &mut impl Stream) -> Self {
        let mut flow = Flow::new(head, Transcoder::new(Framing::UntilClose, Version::Http10));
        Self { end: flow.absorb(from.input()).err().map(|error| Err(Broken::Source(error))), flow }
    }

    fn advance(&mut self, cx: &mut Context, from: &mut impl Stream, to: &mut impl Stream) {
        if self.end.is_none()
            && let Poll::Ready(end) = self.flow.poll_all(cx, from, to)
        {
            to.close_half();
            self.end = Some(end);
        }
    }
}
